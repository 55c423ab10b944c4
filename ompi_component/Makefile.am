EXTRA_DIST += ompi_component/common/stand_in ompi_component/common/exports.map

COMPONENT_CPPFLAGS = -I$(srcdir)/ompi_component $(AM_CPPFLAGS) $(OMPI_CPPFLAGS) \
	-idirafter $(srcdir)/ompi_component/common/stand_in

# The components share one context, and so one library. It is never unloaded: PMIx's thread may still
# be returning from its callback when MPI_Finalize ends.
pkglib_LTLIBRARIES += libmca_common_culvert.la
libmca_common_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS) $(UCX_CPPFLAGS)
libmca_common_culvert_la_CFLAGS = $(AM_CFLAGS) $(LTO)
libmca_common_culvert_la_LDFLAGS = $(LIBRARY_LDFLAGS) -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/ompi_component/common/exports.map
libmca_common_culvert_la_LIBADD = libculvert.la $(MPI_LIBS)
EXTRA_libmca_common_culvert_la_DEPENDENCIES = ompi_component/common/exports.map
libmca_common_culvert_la_SOURCES = \
	ompi_component/accelerator/accelerator.h \
	ompi_component/accelerator/component.c \
	ompi_component/accelerator/module.c \
	ompi_component/coll/assertion.c \
	ompi_component/coll/assertion.h \
	ompi_component/coll/blocking.c \
	ompi_component/coll/by_nccl.c \
	ompi_component/coll/by_nccl.h \
	ompi_component/coll/call.c \
	ompi_component/coll/call.h \
	ompi_component/coll/coll.h \
	ompi_component/coll/component.c \
	ompi_component/coll/describe.c \
	ompi_component/coll/describe.h \
	ompi_component/coll/request.c \
	ompi_component/coll/selection.c \
	ompi_component/coll/selection.h \
	ompi_component/coll/slots.c \
	ompi_component/coll/staging.c \
	ompi_component/coll/staging.h \
	ompi_component/common/datatype.c \
	ompi_component/common/datatype.h \
	ompi_component/common/flatten.c \
	ompi_component/common/flatten.h \
	ompi_component/common/halves.c \
	ompi_component/common/halves.h \
	ompi_component/common/handover.h \
	ompi_component/common/kernels.c \
	ompi_component/common/kernels.h \
	ompi_component/common/query.c \
	ompi_component/common/reduction.c \
	ompi_component/common/reduction.h \
	ompi_component/common/refusal.h \
	ompi_component/common/report.c \
	ompi_component/common/runtime.c \
	ompi_component/common/runtime.h \
	ompi_component/common/services.c \
	ompi_component/common/spelling.c \
	ompi_component/common/tuning.c \
	ompi_component/common/unmap_events.c \
	ompi_component/common/variables.c \
	ompi_component/common/version.c \
	ompi_component/common/version.h \
	ompi_component/common/waits.c \
	ompi_component/common/waits.h \
	ompi_component/osc/access.c \
	ompi_component/osc/access.h \
	ompi_component/osc/calls.c \
	ompi_component/osc/calls.h \
	ompi_component/osc/component.c \
	ompi_component/osc/component.h \
	ompi_component/osc/module.c \
	ompi_component/osc/module.h \
	ompi_component/osc/staging.c \
	ompi_component/osc/staging.h \
	ompi_component/pml/component.c \
	ompi_component/pml/pml.h \
	ompi_component/pml/receive.c \
	ompi_component/pml/request.c \
	ompi_component/pml/send.c \
	ompi_component/streams/call.c \
	ompi_component/streams/call.h \
	ompi_component/streams/collectives.c \
	ompi_component/streams/comm.c \
	ompi_component/streams/messages.c \
	ompi_component/streams/streams.h

# What Open MPI itself loads. loader.h says why it is so little.
noinst_LTLIBRARIES += libloader.la
libloader_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
libloader_la_LIBADD = $(MPI_LIBS) -ldl
libloader_la_SOURCES = \
	ompi_component/common/layouts.c \
	ompi_component/common/loader.c \
	ompi_component/common/loader.h \
	src/base/status.c

componentdir = $(pkglibdir)/openmpi
component_LTLIBRARIES = mca_pml_culvert.la mca_coll_culvert.la mca_osc_culvert.la
ENTRY_LDFLAGS = $(LIBRARY_LDFLAGS) -module -export-symbols-regex '^mca_.*_culvert_component$$'

mca_pml_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
mca_pml_culvert_la_LDFLAGS = $(ENTRY_LDFLAGS)
mca_pml_culvert_la_LIBADD = libloader.la
mca_pml_culvert_la_SOURCES = ompi_component/pml/entry.c

mca_coll_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
mca_coll_culvert_la_LDFLAGS = $(ENTRY_LDFLAGS)
mca_coll_culvert_la_LIBADD = libloader.la
mca_coll_culvert_la_SOURCES = ompi_component/coll/entry.c

mca_osc_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
mca_osc_culvert_la_LDFLAGS = $(ENTRY_LDFLAGS)
mca_osc_culvert_la_LIBADD = libloader.la
mca_osc_culvert_la_SOURCES = ompi_component/osc/entry.c

if HAVE_OMPI_5
component_LTLIBRARIES += mca_accelerator_culvert.la
mca_accelerator_culvert_la_CPPFLAGS = $(COMPONENT_CPPFLAGS)
# When a session follows the end of the last one, Open MPI uses the component that it has unloaded.
mca_accelerator_culvert_la_LDFLAGS = $(ENTRY_LDFLAGS) -Wl,-z,nodelete
mca_accelerator_culvert_la_LIBADD = libloader.la
mca_accelerator_culvert_la_SOURCES = ompi_component/accelerator/entry.c
endif

include ompi_component/mpix/Makefile.am
include ompi_component/shim/Makefile.am
