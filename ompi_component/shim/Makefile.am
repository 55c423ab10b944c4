# It links no MPI library, since it is also preloaded into processes that have none.
pkglib_LTLIBRARIES += libculvert_shim.la
libculvert_shim_la_CPPFLAGS = -I$(srcdir)/ompi_component $(AM_CPPFLAGS)
libculvert_shim_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
libculvert_shim_la_LDFLAGS = $(LIBRARY_LDFLAGS)
libculvert_shim_la_LIBADD = -ldl
libculvert_shim_la_SOURCES = \
	ompi_component/shim/abort.c \
	ompi_component/shim/attach.c \
	ompi_component/shim/compact.c \
	ompi_component/shim/compact.h \
	ompi_component/shim/early.c \
	ompi_component/shim/files.c \
	ompi_component/shim/float16.c \
	ompi_component/shim/interpose.c \
	ompi_component/shim/pack.c \
	ompi_component/shim/replace.c \
	ompi_component/shim/services.h \
	ompi_component/shim/shim.h \
	ompi_component/shim/stage.c \
	ompi_component/shim/stage.h \
	ompi_component/shim/support.c
