exampledir = $(pkglibdir)/examples
example_PROGRAMS = imported_allreduce
imported_allreduce_SOURCES = docs/examples/imported_allreduce.c
imported_allreduce_CPPFLAGS = $(MPI_CPPFLAGS) $(CUDA_CPPFLAGS)
# A run path, unlike the older rpath, lets --sim put its own libcudart first.
imported_allreduce_LDFLAGS = -Wl,--enable-new-dtags -Wl,-rpath,$(CUDA_LIBDIR)
# NVIDIA's wheels have no libcudart.so without a version.
SHARED_CUDART = -L$(CUDA_LIBDIR) -l:libcudart.so.$(CUDA_MAJOR)
imported_allreduce_LDADD = $(MPI_LIBS) $(SHARED_CUDART)

dist_example_DATA = docs/examples/cupy_arrays.py docs/examples/jax_arrays.py \
	docs/examples/torch_bfloat16.py docs/examples/torch_tensors.py

# Automake knows no CUDA. The source that does not exist makes it link as C++.
example_PROGRAMS += jacobi jacobi_graph
STATIC_CUDART = -L$(CUDA_LIBDIR) -lcudart_static -ldl -lrt
jacobi_SOURCES =
nodist_EXTRA_jacobi_SOURCES = linked_as.cpp
jacobi_LDADD = jacobi.o $(MPI_LIBS) $(STATIC_CUDART)
jacobi_graph_SOURCES =
nodist_EXTRA_jacobi_graph_SOURCES = linked_as.cpp
jacobi_graph_LDADD = jacobi_graph.o libculvert_mpix.la $(MPI_LIBS) $(STATIC_CUDART)
CLEANFILES += jacobi.o jacobi_graph.o

COMPILE_EXAMPLE = $(NVCC) -std=c++17 -O2 $(NVCC_ARCHS) $(NVCCFLAGS) -Xcompiler -fPIE -c -o $@

jacobi.o: docs/examples/jacobi.cu docs/examples/jacobi.cuh
	$(AM_V_GEN)$(COMPILE_EXAMPLE) $(MPI_CPPFLAGS) $(srcdir)/docs/examples/jacobi.cu

jacobi_graph.o: docs/examples/jacobi_graph.cu docs/examples/jacobi.cuh include/culvert/mpix.h
	$(AM_V_GEN)$(COMPILE_EXAMPLE) -I$(srcdir)/include/culvert/mpix -I$(srcdir)/include $(MPI_CPPFLAGS) \
		$(srcdir)/docs/examples/jacobi_graph.cu
