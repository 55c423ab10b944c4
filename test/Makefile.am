EXTRA_DIST += test/checks.sh test/commands test/environment.sh test/packages/run test/run \
	test/suites/mpi4py_on_cupy.py test/suites/run test/tsan.suppressions

include test/sim/Makefile.am
include test/mpi/Makefile.am
include test/shim/Makefile.am
include test/soak/Makefile.am
include test/versions/Makefile.am
include test/rigs/Makefile.am
include test/unit/Makefile.am

# test/run runs them, against an installation.
test-programs: $(check_LTLIBRARIES) $(check_PROGRAMS)

# It tests the installed Culvert, so it follows "make install".
suites:
	$(srcdir)/test/suites/run suites $(prefix) $(SUITES)

.PHONY: suites test-programs
