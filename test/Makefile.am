include test/sim/Makefile.am
