SHIM_TEST_SHAPES = test/shim/shapes.c test/shim/shapes.h
# With a run path, libtool makes a shared library of one that is not installed.
SHIM_TEST_MODULE = $(AM_LDFLAGS) -module -avoid-version -rpath $(abs_builddir)

check_PROGRAMS += test/shim/calls
test_shim_calls_SOURCES = test/shim/calls.c $(SHIM_TEST_SHAPES)
test_shim_calls_LDADD = libharness.la

check_PROGRAMS += test/shim/files
test_shim_files_SOURCES = test/shim/files.c $(SHIM_TEST_SHAPES)
test_shim_files_LDADD = libharness.la

# The same program as a module, for a host that is not linked to MPI.
check_LTLIBRARIES += test/shim/calls_module.la
test_shim_calls_module_la_CPPFLAGS = $(AM_CPPFLAGS)
test_shim_calls_module_la_SOURCES = $(test_shim_calls_SOURCES)
test_shim_calls_module_la_LDFLAGS = $(SHIM_TEST_MODULE)
test_shim_calls_module_la_LIBADD = libharness.la

check_PROGRAMS += test/shim/module_host
test_shim_module_host_LDADD = -ldl

check_LTLIBRARIES += test/shim/profiler.la
test_shim_profiler_la_LDFLAGS = $(SHIM_TEST_MODULE)
test_shim_profiler_la_LIBADD = $(MPI_LIBS)

check_LTLIBRARIES += test/shim/saboteur.la
test_shim_saboteur_la_LDFLAGS = $(SHIM_TEST_MODULE)
test_shim_saboteur_la_LIBADD = $(MPI_LIBS)

EXTRA_DIST += test/shim/fortran.F90 test/shim/fortran_calls.inc
if HAVE_FORTRAN
check_PROGRAMS += test/shim/fortran
test_shim_fortran_SOURCES =
CLEANFILES += test/shim/device_memory.mod

test/shim/fortran$(EXEEXT): test/shim/fortran.F90 test/shim/fortran_calls.inc
	@$(MKDIR_P) test/shim
	$(AM_V_GEN)cd test/shim && $(MPIFORT) -o fortran$(EXEEXT) $(abs_srcdir)/test/shim/fortran.F90 \
		-Wl,--enable-new-dtags -Wl,-rpath,$(CUDA_LIBDIR) $(SHARED_CUDART)
endif
