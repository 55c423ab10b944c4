componentdir = $(pkglibdir)/openmpi
component_LTLIBRARIES = mca_pml_culvert.la mca_coll_culvert.la
EXTRA_DIST += ompi_component/common/stand_in

COMPONENT_CPPFLAGS = -I$(srcdir)/ompi_component $(AM_CPPFLAGS) $(OMPI_CPPFLAGS) \
	-idirafter $(srcdir)/ompi_component/common/stand_in

# Both components use one context, so it lives in a library of their own.
pkglib_LTLIBRARIES += libmca_common_culvert.la
libmca_common_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
libmca_common_culvert_la_CFLAGS = $(AM_CFLAGS) $(LTO)
# It is never unloaded: PMIx's thread may still be returning from its callback when MPI_Finalize ends.
libmca_common_culvert_la_LDFLAGS = $(LIBRARY_LDFLAGS) -Wl,-z,nodelete
libmca_common_culvert_la_LIBADD = libculvert.la $(MPI_LIBS)
libmca_common_culvert_la_SOURCES = \
	ompi_component/common/datatype.c \
	ompi_component/common/datatype.h \
	ompi_component/common/layouts.c \
	ompi_component/common/query.c \
	ompi_component/common/report.c \
	ompi_component/common/runtime.c \
	ompi_component/common/runtime.h \
	ompi_component/common/services.c \
	ompi_component/common/spelling.c \
	ompi_component/common/tuning.c \
	ompi_component/common/variables.c

mca_pml_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
mca_pml_culvert_la_CFLAGS = $(AM_CFLAGS) $(LTO)
mca_pml_culvert_la_LDFLAGS = $(LIBRARY_LDFLAGS) -module
mca_pml_culvert_la_LIBADD = libmca_common_culvert.la
mca_pml_culvert_la_SOURCES = \
	ompi_component/pml/component.c \
	ompi_component/pml/pml.h \
	ompi_component/pml/receive.c \
	ompi_component/pml/request.c \
	ompi_component/pml/send.c

mca_coll_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
mca_coll_culvert_la_CFLAGS = $(AM_CFLAGS) $(LTO)
mca_coll_culvert_la_LDFLAGS = $(LIBRARY_LDFLAGS) -module
mca_coll_culvert_la_LIBADD = libmca_common_culvert.la
mca_coll_culvert_la_SOURCES = \
	ompi_component/coll/blocking.c \
	ompi_component/coll/call.c \
	ompi_component/coll/call.h \
	ompi_component/coll/coll.h \
	ompi_component/coll/component.c \
	ompi_component/coll/describe.c \
	ompi_component/coll/describe.h \
	ompi_component/coll/kernels.c \
	ompi_component/coll/request.c \
	ompi_component/coll/slots.c \
	ompi_component/coll/staging.c \
	ompi_component/coll/staging.h

# Libtool links the components again as it installs them, against the installed library.
INSTALL_COMPONENTS = install-componentLTLIBRARIES
$(INSTALL_COMPONENTS): install-pkglibLTLIBRARIES

include ompi_component/shim/Makefile.am
