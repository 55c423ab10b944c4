EXTRA_DIST += test/commands.sh test/run

include test/sim/Makefile.am
include test/mpi/Makefile.am

# test/run runs them, against an installation.
test-programs: $(check_PROGRAMS)
.PHONY: test-programs
