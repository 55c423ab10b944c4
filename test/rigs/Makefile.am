EXTRA_DIST += test/rigs/agent test/rigs/cluster.sh test/rigs/fabrics.sh test/rigs/fetch \
	test/rigs/guest_init test/rigs/namespaces.sh test/rigs/soft_roce.sh

# With -rpath, libtool makes a shared library of one that is not installed.
check_LTLIBRARIES += test/rigs/own_gpu.la
test_rigs_own_gpu_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath $(libdir)

if HAVE_VERBS
check_LTLIBRARIES += test/rigs/verbs_shim.la test/rigs/libnvidia-ml.la
test_rigs_verbs_shim_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -rpath $(libdir)
test_rigs_verbs_shim_la_LIBADD = -ldl
test_rigs_libnvidia_ml_la_SOURCES = test/rigs/nvml.c
test_rigs_libnvidia_ml_la_LDFLAGS = $(AM_LDFLAGS) -version-number 1 -rpath $(libdir)
endif
