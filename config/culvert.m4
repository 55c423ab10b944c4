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

dnl CULVERT_CHECK_HEADER(name, header, description, package): sets NAME_cppflags.
AC_DEFUN([CULVERT_CHECK_HEADER],
  [$1_cppflags=
   AS_IF([test -n "$with_$1"],
     [test -f "$with_$1/include/$2" || CULVERT_MISSING([$with_$1/include/$2], [$4], [--with-$1])
      test "$with_$1" = /usr || $1_cppflags="-isystem $with_$1/include"])
   culvert_saved=$CPPFLAGS
   CPPFLAGS="$CPPFLAGS $$1_cppflags"
   AC_CHECK_HEADER([$2], [], [CULVERT_MISSING([$3], [$4], [--with-$1])])
   CPPFLAGS=$culvert_saved])

AC_DEFUN([CULVERT_CHECK_UCX],
  [CULVERT_WITH([ucx], [UCX])
   CULVERT_CHECK_HEADER([ucx], [ucp/api/ucp.h], [UCX], [the package libucx-dev])
   UCX_LIBS="-lucp -luct -lucs"
   test -z "$ucx_cppflags" || UCX_LIBS="-L$with_ucx/lib -Wl,-rpath,$with_ucx/lib $UCX_LIBS"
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
   AC_SUBST([CUDA_CPPFLAGS], [$cuda_cppflags])
   AC_SUBST([CUDA_LIBDIR], [${CUDA_LIBDIR:-/usr/lib}])
   AC_SUBST([CUDA_MAJOR], [$((cuda_version / 1000))])
   AC_SUBST([NVCC_ARCHS])
   AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc])])

dnl Open MPI's private headers include those of hwloc, libevent and, in some builds, PMIx.
AC_DEFUN([CULVERT_CHECK_OMPI],
  [CULVERT_WITH([ompi], [Open MPI])
   CULVERT_WITH([hwloc], [the hwloc that Open MPI uses])
   ompi_path=${with_ompi:+$with_ompi/bin}
   AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc], [], [${ompi_path:-$PATH}])
   AC_PATH_PROGS([MPIRUN], [mpirun.openmpi mpirun], [], [${ompi_path:-$PATH}])
   AC_PATH_PROG([OMPI_INFO], [ompi_info], [], [${ompi_path:-$PATH}])
   test -n "$MPICC" && test -n "$MPIRUN" && test -n "$OMPI_INFO" &&
     ompi_folders=$("$MPICC" --showme:incdirs 2>/dev/null) ||
     CULVERT_MISSING([Open MPI], [the packages libopenmpi-dev and openmpi-bin], [--with-ompi])
   MPI_CPPFLAGS=
   OMPI_CPPFLAGS=
   for folder in $ompi_folders; do
     test "$folder" = /usr/include || MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $folder"
     test ! -d "$folder/openmpi" || OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $folder/openmpi"
   done
   MPI_LIBS=
   for folder in $("$MPICC" --showme:libdirs); do
     MPI_LIBS="$MPI_LIBS -L$folder"
   done
   MPI_LIBS="$MPI_LIBS -lmpi"

   CULVERT_CHECK_HEADER([hwloc], [hwloc.h], [hwloc], [the package libhwloc-dev])
   HWLOC_LIBS=-lhwloc
   test -z "$hwloc_cppflags" || HWLOC_LIBS="-L$with_hwloc/lib -Wl,-rpath,$with_hwloc/lib $HWLOC_LIBS"
   culvert_saved=$LIBS
   LIBS="$HWLOC_LIBS $LIBS"
   AC_CHECK_FUNC([hwloc_topology_set_io_types_filter], [],
     [CULVERT_MISSING([hwloc 2.0 or later], [the package libhwloc-dev], [--with-hwloc])])
   LIBS=$culvert_saved
   AC_SUBST([HWLOC_CPPFLAGS], [$hwloc_cppflags])
   AC_SUBST([HWLOC_LIBS])
   AC_PATH_PROG([PKG_CONFIG], [pkg-config], [false])
   AS_IF([pmix_version=$("$PKG_CONFIG" --modversion pmix 2>/dev/null)],
     [OMPI_CPPFLAGS="$OMPI_CPPFLAGS $("$PKG_CONFIG" --cflags-only-I pmix | sed 's/-I/-isystem /g')"],
     [pmix_version="Open MPI's own"])
   OMPI_CPPFLAGS="$MPI_CPPFLAGS $OMPI_CPPFLAGS $hwloc_cppflags"

   culvert_saved=$CPPFLAGS
   CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS"
   AC_CHECK_HEADER([ompi_config.h], [],
     [CULVERT_MISSING([Open MPI's MCA headers],
        [the package libopenmpi-dev (from source: configure --with-devel-headers)], [--with-ompi])])
   ompi_version=$("$OMPI_INFO" --parsable | sed -n 's/^ompi:version:full://p')
   AS_CASE([$ompi_version], [4.1.*], [],
     [AC_MSG_ERROR([this is Open MPI $ompi_version, and Culvert needs 4.1. Use --with-ompi.])])
   AC_CHECK_HEADER([opal/mca/event/event.h], [],
     [AC_MSG_ERROR([Open MPI's headers need libevent's. Install the package libevent-dev.])],
     [#include <ompi_config.h>])
   AC_CHECK_HEADER([opal/mca/pmix/pmix.h], [],
     [AC_MSG_ERROR([Open MPI's PMIx header does not compile. Install the package libpmix-dev.])],
     [#include <ompi_config.h>])
   CPPFLAGS=$culvert_saved
   dnl Its inline functions use a 16-byte compare-and-swap.
   AS_CASE([$host_cpu], [x86_64], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -mcx16"])
   AC_SUBST([MPI_CPPFLAGS])
   AC_SUBST([MPI_LIBS])
   AC_SUBST([OMPI_CPPFLAGS])])

dnl Only a test is in Fortran. Debian installs the wrapper even where there is no compiler behind it.
AC_DEFUN([CULVERT_CHECK_FORTRAN],
  [AC_PATH_PROGS([MPIFORT], [mpifort.openmpi mpifort], [false], [${ompi_path:-$PATH}])
   AC_MSG_CHECKING([whether $MPIFORT builds a program])
   printf '%s\n' 'program p' 'use mpi_f08' 'call MPI_Init()' 'end program' >conftest.f90
   AS_IF(["$MPIFORT" -o conftest conftest.f90 >&AS_MESSAGE_LOG_FD 2>&1],
     [have_fortran=yes], [have_fortran=no])
   rm -f conftest conftest.f90
   AC_MSG_RESULT([$have_fortran])
   AM_CONDITIONAL([HAVE_FORTRAN], [test $have_fortran = yes])])
