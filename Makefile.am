ACLOCAL_AMFLAGS = -I config

AM_CPPFLAGS = -D_GNU_SOURCE -include config/culvert_config.h -I$(srcdir)/src -I$(srcdir)/include \
	$(CUDA_CPPFLAGS) $(MPI_CPPFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -fno-semantic-interposition -fno-plt $(WARNINGS)
AM_LDFLAGS = -pthread
# Calls within a library bind directly, which matters on the path of a small message.
LIBRARY_LDFLAGS = $(AM_LDFLAGS) -avoid-version -Wl,-Bsymbolic-functions
# Folders are known only to make, so it and not configure fills in a template.
FILLED_IN = MPIRUN OMPI_COMPONENT_PATH OMPI_INFO OMPI_PARAMETER_FILES OMPI_VERSION VERSION bindir \
	includedir libdir pkgconfigdir pkglibdir prefix
FILL_IN = sed $(foreach name,$(FILLED_IN),-e 's|[@]$(name)@|$($(name))|g')

bin_PROGRAMS =
bin_SCRIPTS =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_PROGRAMS =
check_LTLIBRARIES =
dist_man1_MANS = docs/man/culvert-bench.1 docs/man/culvert-run.1
dist_man7_MANS = docs/man/culvert.7
BUILT_SOURCES =
CLEANFILES =
# By file, since a folder would also bring what is built in it.
DOCUMENTS = $(shell cd $(srcdir) && find docs -name '*.md' -o -name '*.py' -o -name '*.cu' -o -name '*.cuh' \
	-o -name '*.svg' -o -name '*.png' -o -name '*.csv')
EXTRA_DIST = .clang-format .clang-tidy LICENSE README.md autogen.sh config/toolkit quickstart $(DOCUMENTS)

pkginclude_HEADERS = include/culvert/culvert.h include/culvert/mpix.h

include config/packages.am
include docs/examples/Makefile.am
include src/Makefile.am
include ompi_component/Makefile.am
include test/Makefile.am

LINTED = $(shell cd $(srcdir) && find docs include ompi_component src test -name '*.c' -o -name '*.h' \
	-o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
SOURCE_FILES = $(shell cd $(srcdir) && find .ci autogen.sh config docs ompi_component quickstart src test \
	-path config/aux -prune -o -type f -print)
SCRIPTS_LINTED = $(sort $(filter %.sh,$(SOURCE_FILES)) \
	$(shell cd $(srcdir) && grep -IlE '^.!/bin/(ba|busybox )?sh' $(SOURCE_FILES)))
PYTHON_LINTED = $(filter %.py,$(SOURCE_FILES))
TIDY_TARGETS = $(addprefix tidy/,$(filter %.c,$(LINTED)))

lint: $(TIDY_TARGETS)
	cd $(srcdir) && clang-format --dry-run -Werror $(LINTED)
	cd $(srcdir) && shellcheck -x $(SCRIPTS_LINTED)
	cd $(srcdir) && ruff check --no-cache $(PYTHON_LINTED)
	cd $(srcdir) && mypy --strict --ignore-missing-imports --cache-dir=/dev/null $(PYTHON_LINTED)
	cd $(srcdir) && ! groff -man -ww -z docs/man/* 2>&1 | grep .
	@echo "lint: clean"

tidy/%:
	@clang-tidy --quiet --config-file=$(srcdir)/.clang-tidy $(srcdir)/$* -- -I. $(COMPONENT_CPPFLAGS) $(UCX_CPPFLAGS) -std=gnu11 \
		-DSOURCE_FOLDER='""' -DSIMULATED_DRIVER='""' -fno-caret-diagnostics $(TIDYFLAGS)

.PHONY: lint
