EXTRA_DIST += test/mpi/cases

check_LTLIBRARIES += libharness.la
libharness_la_SOURCES = test/mpi/buffers.c test/mpi/calls.c test/mpi/calls.h test/mpi/exposure.c \
	test/mpi/exposure.h test/mpi/harness.c test/mpi/harness.h test/mpi/shapes.c test/mpi/shapes.h test/mpi/states.c \
	test/mpi/states.h test/mpi/window.c test/mpi/window.h
libharness_la_LIBADD = libtools.la -lm

check_PROGRAMS += test/mpi/allreduce
test_mpi_allreduce_LDADD = libharness.la
check_PROGRAMS += test/mpi/cache
test_mpi_cache_LDADD = libharness.la
check_PROGRAMS += test/mpi/collectives
test_mpi_collectives_LDADD = libharness.la
check_PROGRAMS += test/mpi/conformance
test_mpi_conformance_LDADD = libharness.la
check_PROGRAMS += test/mpi/conformance_streams
test_mpi_conformance_streams_LDADD = libharness.la
check_PROGRAMS += test/mpi/contexts
test_mpi_contexts_LDADD = libharness.la
check_PROGRAMS += test/mpi/datatypes
test_mpi_datatypes_LDADD = libharness.la
check_PROGRAMS += test/mpi/eager
test_mpi_eager_LDADD = libharness.la
check_PROGRAMS += test/mpi/delegated_copies
test_mpi_delegated_copies_LDADD = libharness.la
check_PROGRAMS += test/mpi/epochs
test_mpi_epochs_LDADD = libharness.la
check_PROGRAMS += test/mpi/failures
test_mpi_failures_LDADD = libharness.la
check_PROGRAMS += test/mpi/halves
test_mpi_halves_LDADD = libharness.la libculvert_mpix.la
test_mpi_halves_LDFLAGS = -no-install
check_PROGRAMS += test/mpi/host_only
test_mpi_host_only_LDADD = libharness.la
check_PROGRAMS += test/mpi/managed
test_mpi_managed_LDADD = libharness.la
check_PROGRAMS += test/mpi/many_gpus
test_mpi_many_gpus_LDADD = libharness.la
check_PROGRAMS += test/mpi/mixed
test_mpi_mixed_LDADD = libharness.la
check_PROGRAMS += test/mpi/nccl
test_mpi_nccl_LDADD = libharness.la
check_PROGRAMS += test/mpi/network
test_mpi_network_LDADD = libharness.la
check_PROGRAMS += test/mpi/one_sided
test_mpi_one_sided_LDADD = libharness.la
check_PROGRAMS += test/mpi/operations
test_mpi_operations_LDADD = libharness.la
check_PROGRAMS += test/mpi/owners
test_mpi_owners_LDADD = libharness.la
check_PROGRAMS += test/mpi/paths
test_mpi_paths_LDADD = libharness.la
check_PROGRAMS += test/mpi/processes
test_mpi_processes_LDADD = libharness.la
check_PROGRAMS += test/mpi/outstanding
test_mpi_outstanding_LDADD = libharness.la
check_PROGRAMS += test/mpi/progress_thread
test_mpi_progress_thread_LDADD = libharness.la
check_PROGRAMS += test/mpi/scratch
test_mpi_scratch_LDADD = libharness.la
check_PROGRAMS += test/mpi/two_copiers
test_mpi_two_copiers_LDADD = libharness.la
check_PROGRAMS += test/mpi/semantics
test_mpi_semantics_LDADD = libharness.la
check_PROGRAMS += test/mpi/site
test_mpi_site_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS)
test_mpi_site_LDADD = libharness.la
check_PROGRAMS += test/mpi/small
test_mpi_small_LDADD = libharness.la
check_PROGRAMS += test/mpi/stream_collectives
test_mpi_stream_collectives_SOURCES = test/mpi/stream_collectives.c test/mpi/ordered.c test/mpi/ordered.h
test_mpi_stream_collectives_LDADD = libharness.la libculvert_mpix.la
test_mpi_stream_collectives_LDFLAGS = -no-install
check_PROGRAMS += test/mpi/streams
test_mpi_streams_SOURCES = test/mpi/streams.c test/mpi/ordered.c test/mpi/ordered.h
test_mpi_streams_LDADD = libharness.la libculvert_mpix.la
test_mpi_streams_LDFLAGS = -no-install
check_PROGRAMS += test/commands/stream_user
test_commands_stream_user_LDFLAGS = $(imported_allreduce_LDFLAGS) -no-install
test_commands_stream_user_LDADD = libculvert_mpix.la $(imported_allreduce_LDADD)
check_PROGRAMS += test/mpi/undisturbed
test_mpi_undisturbed_LDADD = libharness.la

check_LTLIBRARIES += test/mpi/libprofiler.la
test_mpi_libprofiler_la_SOURCES = test/mpi/profiler.c
test_mpi_libprofiler_la_LDFLAGS = -module -avoid-version -rpath /nowhere

check_PROGRAMS += test/mpi/other_open_mpi
test_mpi_other_open_mpi_CPPFLAGS = $(COMPONENT_CPPFLAGS)
test_mpi_other_open_mpi_LDFLAGS = -rdynamic
test_mpi_other_open_mpi_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/own_kernel
test_mpi_own_kernel_SOURCES =
nodist_EXTRA_test_mpi_own_kernel_SOURCES = linked_as.cpp
test_mpi_own_kernel_LDFLAGS = $(imported_allreduce_LDFLAGS)
test_mpi_own_kernel_LDADD = own_kernel.o $(SHARED_CUDART)
EXTRA_DIST += test/mpi/own_kernel.cu
CLEANFILES += own_kernel.o

own_kernel.o: test/mpi/own_kernel.cu
	$(AM_V_GEN)$(NVCC) $(NVCCFLAGS) -Xcompiler -fPIE -c -o $@ $(srcdir)/test/mpi/own_kernel.cu
