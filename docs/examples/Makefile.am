exampledir = $(pkglibdir)/examples
example_PROGRAMS = imported_allreduce
imported_allreduce_SOURCES = docs/examples/imported_allreduce.c
imported_allreduce_CPPFLAGS = $(MPI_CPPFLAGS) $(CUDA_CPPFLAGS)
# A run path, unlike the older rpath, lets --sim put its own libcudart first.
imported_allreduce_LDFLAGS = -Wl,--enable-new-dtags -Wl,-rpath,$(CUDA_LIBDIR)
imported_allreduce_LDADD = $(MPI_LIBS) -L$(CUDA_LIBDIR) -lcudart
