EXTRA_DIST += test/versions/prepare.sh test/versions/run

if HAVE_OMPI_5
check_PROGRAMS += test/mpi/mpi4 test/mpi/sessions
test_mpi_mpi4_SOURCES = test/versions/mpi4.c
test_mpi_mpi4_LDADD = libharness.la
test_mpi_sessions_SOURCES = test/versions/sessions.c
test_mpi_sessions_LDADD = libharness.la
check_PROGRAMS += test/mpi/accelerator
test_mpi_accelerator_SOURCES = test/versions/accelerator.c
test_mpi_accelerator_LDADD = libharness.la -ldl
endif
