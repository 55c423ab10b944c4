# What programs link for <culvert/mpix.h>. It is never unloaded, since MPI keeps its addresses.
lib_LTLIBRARIES = libculvert_mpix.la
libculvert_mpix_la_CPPFLAGS = -I$(srcdir)/ompi_component $(AM_CPPFLAGS)
libculvert_mpix_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0 -Wl,-z,nodelete
libculvert_mpix_la_LIBADD = $(MPI_LIBS) -ldl
libculvert_mpix_la_SOURCES = ompi_component/mpix/datatypes.c ompi_component/mpix/rooms.h \
	ompi_component/mpix/stream_calls.h ompi_component/mpix/streams.c

mpixincludedir = $(pkgincludedir)/mpix
mpixinclude_HEADERS = include/culvert/mpix/mpi.h

moduledir = $(pkglibdir)/python
dist_module_DATA = ompi_component/mpix/culvert_mpix.py
