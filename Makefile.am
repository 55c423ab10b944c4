ACLOCAL_AMFLAGS = -I config

AM_CPPFLAGS = -D_GNU_SOURCE -include config/culvert_config.h -I$(srcdir)/src -I$(srcdir)/include \
	$(CUDA_CPPFLAGS) $(MPI_CPPFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -fno-semantic-interposition -fno-plt $(WARNINGS)
AM_LDFLAGS = -pthread
# Calls within a library bind directly, which matters on the path of a small message.
LIBRARY_LDFLAGS = $(AM_LDFLAGS) -avoid-version -Wl,-Bsymbolic-functions
# Folders are known only to make, so it and not configure fills in a template.
FILLED_IN = MPIRUN OMPI_COMPONENT_PATH OMPI_INFO OMPI_PARAMETER_FILES OMPI_VERSION VERSION includedir \
	pkglibdir prefix
FILL_IN = sed $(foreach name,$(FILLED_IN),-e 's|[@]$(name)@|$($(name))|g')

bin_PROGRAMS =
bin_SCRIPTS =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_PROGRAMS =
check_LTLIBRARIES =
dist_man1_MANS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE README.md autogen.sh docs quickstart

pkginclude_HEADERS = include/culvert/culvert.h

include docs/examples/Makefile.am
include src/Makefile.am
include ompi_component/Makefile.am
include test/Makefile.am

LINTED = $(shell cd $(srcdir) && find docs include ompi_component src test -name '*.c' -o -name '*.h' \
	-o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
SCRIPTS_LINTED = .ci/run autogen.sh quickstart src/tools/culvert-run.in test/commands/*.sh test/run \
	test/environment.sh test/sim/unsupported.sh test/suites/run test/rigs/agent test/rigs/fetch \
	test/rigs/guest_init test/rigs/namespaces.sh test/rigs/soft_roce.sh
TIDY_TARGETS = $(addprefix tidy/,$(filter %.c,$(LINTED)))

lint: $(TIDY_TARGETS)
	cd $(srcdir) && clang-format --dry-run -Werror $(LINTED)
	cd $(srcdir) && shellcheck -x $(SCRIPTS_LINTED)
	@echo "lint: clean"

tidy/%:
	@clang-tidy --quiet --config-file=$(srcdir)/.clang-tidy $(srcdir)/$* -- -I. $(COMPONENT_CPPFLAGS) $(UCX_CPPFLAGS) -std=gnu11 \
		-DSOURCE_FOLDER='""' -fno-caret-diagnostics

.PHONY: lint
