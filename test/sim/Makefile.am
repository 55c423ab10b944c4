simdir = $(pkglibdir)/sim
sim_LTLIBRARIES = libcuda.la libcudart.la

libcuda_la_CPPFLAGS = $(AM_CPPFLAGS)
libcuda_la_CXXFLAGS = -std=c++17 -pthread -fno-strict-aliasing -ffp-contract=off $(WARNINGS) \
	-Wno-unknown-pragmas
libcuda_la_LDFLAGS = $(AM_LDFLAGS) -version-number 1
libcuda_la_LIBADD = -ldl
libcuda_la_SOURCES = \
	test/sim/backing.c \
	test/sim/capture.c \
	test/sim/context.c \
	test/sim/copy.c \
	test/sim/device.c \
	test/sim/device_code.h \
	test/sim/errors.c \
	test/sim/faults.c \
	test/sim/graph.c \
	test/sim/ipc.c \
	test/sim/kernels.cpp \
	test/sim/memory.c \
	test/sim/pools.c \
	test/sim/regions.c \
	test/sim/sim.h \
	test/sim/stream.c \
	test/sim/traffic.c \
	test/sim/virtual.c
nodist_libcuda_la_SOURCES = sim_unsupported.c
EXTRA_DIST += test/sim/unsupported.sh test/sim/unsupported_runtime.sh
CLEANFILES += sim_unsupported.c sim_unsupported_runtime.c

sim_unsupported.c: test/sim/unsupported.sh
	$(AM_V_GEN)echo '#include <cuda.h>' | $(CC) $(CUDA_CPPFLAGS) -E -P - | \
		$(srcdir)/test/sim/unsupported.sh >$@

sim_unsupported_runtime.c: test/sim/unsupported_runtime.sh
	$(AM_V_GEN)for streams in -UCUDA_API_PER_THREAD_DEFAULT_STREAM -DCUDA_API_PER_THREAD_DEFAULT_STREAM; do \
		echo '#include <cuda_runtime_api.h>' | $(CC) $(CUDA_CPPFLAGS) $$streams -E -P -; \
	done | $(srcdir)/test/sim/unsupported_runtime.sh >$@

libcudart_la_SOURCES = test/sim/runtime.c test/sim/runtime_refusals.c
nodist_libcudart_la_SOURCES = sim_unsupported_runtime.c
libcudart_la_LDFLAGS = $(AM_LDFLAGS) -version-number $(CUDA_MAJOR) -Wl,--default-symver
libcudart_la_LIBADD = libcuda.la

# It is not installed. With -rpath, libtool makes a shared library of it all the same.
check_LTLIBRARIES += test/sim/libnccl.la
test_sim_libnccl_la_CPPFLAGS = $(AM_CPPFLAGS)
test_sim_libnccl_la_SOURCES = src/base/shared_file.c test/sim/nccl.c
test_sim_libnccl_la_LDFLAGS = $(AM_LDFLAGS) -version-number 2 -rpath $(libdir)
test_sim_libnccl_la_LIBADD = -ldl
