# Programs link these few files and not libculvert, so that they need no UCX and run on any MPI.
noinst_LTLIBRARIES += libtools.la
libtools_la_CPPFLAGS = $(AM_CPPFLAGS)
libtools_la_LIBADD = $(MPI_LIBS) -ldl
libtools_la_SOURCES = \
	src/base/json.c \
	src/base/quantity.c \
	src/base/status.c \
	src/base/worker.c \
	src/cuda/nccl_library.c \
	src/memory/fd_server.c \
	src/tools/common/allocation.c \
	src/tools/common/allocation.h \
	src/tools/common/cuda_api.c \
	src/tools/common/cuda_api.h \
	src/tools/common/times.c \
	src/tools/common/times.h

bin_SCRIPTS += culvert-run
agentdir = $(pkglibdir)
agent_SCRIPTS = start-rank
modulefiledir = $(datadir)/modulefiles/culvert
modulefile_DATA = $(VERSION)
EXTRA_DIST += src/tools/culvert-run.in src/tools/modulefile.in src/tools/start-rank.in
CLEANFILES += culvert-run start-rank $(VERSION)

culvert-run: src/tools/culvert-run.in Makefile
	$(AM_V_GEN)$(FILL_IN) $(srcdir)/src/tools/culvert-run.in >$@ && chmod +x $@
start-rank: src/tools/start-rank.in Makefile
	$(AM_V_GEN)$(FILL_IN) $(srcdir)/src/tools/start-rank.in >$@ && chmod +x $@
$(VERSION): src/tools/modulefile.in Makefile
	$(AM_V_GEN)$(FILL_IN) $(srcdir)/src/tools/modulefile.in >$@

include src/tools/bench/Makefile.am
include src/tools/info/Makefile.am
include src/tools/tune/Makefile.am
