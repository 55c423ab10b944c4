dnl CULVERT_MISSING(what, package, option)
AC_DEFUN([CULVERT_MISSING],
  [AC_MSG_ERROR([$1 not found. Install $2, or name its prefix with $3.])])

dnl CULVERT_WITH(name, description): sets with_NAME to a prefix, or to nothing.
AC_DEFUN([CULVERT_WITH],
  [AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1=DIR], [the prefix of $2])])
   AS_CASE([$with_$1],
     [no], [AC_MSG_ERROR([Culvert cannot be built without $2.])],
     [yes|''], [with_$1=],
     [test -d "$with_$1" || AC_MSG_ERROR([--with-$1: $with_$1 is not a folder.])])])

dnl CULVERT_RUN_PATH(folder). Among the libraries, libtool would not pass it on to what links them.
AC_DEFUN([CULVERT_RUN_PATH],
  [AS_CASE(["$1 $LDFLAGS "], [/usr/lib[[/\ ]]*|*"-rpath,$1 "*], [],
     [LDFLAGS="$LDFLAGS -Wl,--enable-new-dtags,-rpath,$1"])])

dnl CULVERT_CHECK_HEADER(name, header, description, package): sets NAME_cppflags. A copy beside
dnl Open MPI, as in a conda environment, is the one that a job will load, and so is the default.
AC_DEFUN([CULVERT_CHECK_HEADER],
  [$1_cppflags=
   test -n "$with_$1" || test ! -f "${with_ompi:-/nowhere}/include/$2" || with_$1=$with_ompi
   AS_IF([test -n "$with_$1"],
     [test -f "$with_$1/include/$2" || CULVERT_MISSING([$with_$1/include/$2], [$4], [--with-$1])
      test "$with_$1" = /usr || $1_cppflags="-isystem $with_$1/include"
      CULVERT_RUN_PATH([$with_$1/lib])])
   culvert_saved=$CPPFLAGS
   CPPFLAGS="$CPPFLAGS $$1_cppflags"
   AC_CHECK_HEADER([$2], [], [CULVERT_MISSING([$3], [$4], [--with-$1])])
   CPPFLAGS=$culvert_saved])

AC_DEFUN([CULVERT_CHECK_UCX],
  [CULVERT_WITH([ucx], [UCX])
   CULVERT_CHECK_HEADER([ucx], [ucp/api/ucp.h], [UCX], [the package libucx-dev])
   UCX_LIBS="-lucp -luct -lucs -lucm"
   test -z "$ucx_cppflags" || UCX_LIBS="-L$with_ucx/lib $UCX_LIBS"
   culvert_saved=$LIBS
   LIBS="$UCX_LIBS $LIBS"
   AC_CHECK_FUNC([ucp_am_recv_data_nbx], [],
     [CULVERT_MISSING([UCX 1.10 or later], [the package libucx-dev], [--with-ucx])])
   LIBS=$culvert_saved
   AC_SUBST([UCX_CPPFLAGS], [$ucx_cppflags])
   AC_SUBST([UCX_LIBS])])

AC_DEFUN([CULVERT_CHECK_CUDA],
  [CULVERT_WITH([cuda], [the CUDA toolkit])
   AS_IF([test -n "$with_cuda"],
     [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])],
     [AC_PATH_PROG([NVCC], [nvcc], [], [${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin])])
   test -n "$NVCC" ||
     CULVERT_MISSING([nvcc], [the CUDA toolkit, 12.4 or later (NVIDIA's package cuda-toolkit)],
                     [--with-cuda])
   cuda_root=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
   cuda_cppflags=
   CUDA_LIBDIR=
   for folder in "$cuda_root" "$cuda_root"/targets/*; do
     if test -f "$folder/include/cuda.h" && test "$folder" != /usr; then
       cuda_cppflags="-isystem $folder/include"
       CUDA_LIBDIR=$folder/lib
       test ! -d "$folder/lib64" || CUDA_LIBDIR=$folder/lib64
       break
     fi
   done
   culvert_saved=$CPPFLAGS
   CPPFLAGS="$CPPFLAGS $cuda_cppflags"
   AC_COMPUTE_INT([cuda_version], [CUDA_VERSION], [#include <cuda.h>], [cuda_version=0])
   CPPFLAGS=$culvert_saved
   test "$cuda_version" -ge 12040 ||
     CULVERT_MISSING([cuda.h of CUDA 12.4 or later], [NVIDIA's package cuda-toolkit], [--with-cuda])

   AC_ARG_WITH([cuda-arch],
     [AS_HELP_STRING([--with-cuda-arch=LIST],
       [compute capabilities to compile for, such as "80 90" (default: those of 70 75 80 90 100 120
        that nvcc knows). The lowest is also kept as PTX, for any other GPU])],
     [cuda_archs=$(echo "$withval" | tr ',;' '  ')],
     [cuda_archs=
      for arch in 70 75 80 90 100 120; do
        if "$NVCC" --list-gpu-arch | grep -qx "compute_$arch"; then
          cuda_archs="${cuda_archs:+$cuda_archs }$arch"
        fi
      done])
   NVCC_ARCHS=
   for arch in $cuda_archs; do
     test -n "$NVCC_ARCHS" || NVCC_ARCHS="-gencode arch=compute_$arch,code=compute_$arch"
     NVCC_ARCHS="$NVCC_ARCHS -gencode arch=compute_$arch,code=sm_$arch"
   done
   AC_DEFINE_UNQUOTED([CULVERT_CUDA_ARCHS], ["$cuda_archs"], [The compute capabilities of the kernels.])
   AC_SUBST([CUDA_CPPFLAGS], [$cuda_cppflags])
   AC_SUBST([CUDA_LIBDIR], [${CUDA_LIBDIR:-/usr/lib}])
   AC_SUBST([CUDA_MAJOR], [$((cuda_version / 1000))])
   AC_SUBST([NVCC_ARCHS])
   AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc])])

AC_DEFUN([CULVERT_CHECK_HWLOC],
  [CULVERT_WITH([hwloc], [the hwloc that Open MPI uses])
   CULVERT_CHECK_HEADER([hwloc], [hwloc.h], [hwloc], [the package libhwloc-dev])
   HWLOC_LIBS=-lhwloc
   test -z "$hwloc_cppflags" || HWLOC_LIBS="-L$with_hwloc/lib $HWLOC_LIBS"
   culvert_saved=$LIBS
   LIBS="$HWLOC_LIBS $LIBS"
   AC_CHECK_FUNC([hwloc_topology_set_io_types_filter], [],
     [CULVERT_MISSING([hwloc 2.0 or later], [the package libhwloc-dev], [--with-hwloc])])
   LIBS=$culvert_saved
   AC_SUBST([HWLOC_CPPFLAGS], [$hwloc_cppflags])
   AC_SUBST([HWLOC_LIBS])])
