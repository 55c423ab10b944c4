m4_define([culvert_major], [0])
m4_define([culvert_minor], [1])
m4_define([culvert_patch], [0])
AC_INIT([Culvert], [culvert_major.culvert_minor.culvert_patch], [], [culvert])
AC_CONFIG_SRCDIR([src/core/core.c])
AC_CONFIG_AUX_DIR([config/aux])
AC_CONFIG_MACRO_DIR([config])
AC_CONFIG_HEADERS([config/culvert_config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wno-portability])
AM_SILENT_RULES([yes])
AC_DEFINE([CULVERT_VERSION_MAJOR], [culvert_major], [Major version])
AC_DEFINE([CULVERT_VERSION_MINOR], [culvert_minor], [Minor version])
AC_DEFINE([CULVERT_VERSION_PATCH], [culvert_patch], [Patch level])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AS
LT_INIT([disable-static])

CULVERT_CHECK_OMPI
CULVERT_CHECK_HWLOC
CULVERT_CHECK_UCX
CULVERT_CHECK_CUDA
CULVERT_CHECK_FORTRAN
CULVERT_CHECK_OMPI_HEADERS

AC_CHECK_HEADER([cmocka.h], [have_cmocka=yes], [have_cmocka=no],
  [#include <setjmp.h>
   #include <stdarg.h>
   #include <stddef.h>
   #include <stdint.h>])
AM_CONDITIONAL([HAVE_CMOCKA], [test $have_cmocka = yes])

AC_CHECK_DECL([ibv_reg_dmabuf_mr], [have_verbs=yes], [have_verbs=no], [#include <infiniband/verbs.h>])
AM_CONDITIONAL([HAVE_VERBS], [test $have_verbs = yes])

WARNINGS="-Wall -Wextra -Wshadow"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])
AC_ARG_ENABLE([assertions], [AS_HELP_STRING([--enable-assertions], [check internal state at run time])])
AS_IF([test "$enable_assertions" = yes], [AC_DEFINE([CULVERT_ASSERTIONS], [1], [Check internal state.])])

dnl The path of a small message crosses many files, and wide loads of its fresh fields stall.
AC_ARG_ENABLE([lto], [AS_HELP_STRING([--disable-lto], [do not optimise at link time])])
LTO=
tuning="-flto=auto -ffat-lto-objects -fno-tree-slp-vectorize"
AS_IF([test "$enable_lto" != no],
  [AC_MSG_CHECKING([whether $CC optimises at link time])
   culvert_saved=$CFLAGS
   CFLAGS="$CFLAGS -Werror $tuning"
   AC_LINK_IFELSE([AC_LANG_PROGRAM([], [])], [LTO=$tuning])
   CFLAGS=$culvert_saved
   AC_MSG_RESULT([${LTO:-no}])])
AC_SUBST([LTO])

dnl The copies that "make distcheck" and "make deb" build are for the same machine.
for name in ompi ompi-source ucx hwloc cuda cuda-arch; do
  eval "value=\$with_$(echo $name | tr - _)"
  test -z "$value" || WITH_FLAGS="$WITH_FLAGS --with-$name='$value'"
done
AC_SUBST([WITH_FLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_IF([test $have_cmocka = yes], [unit_tests=yes], [unit_tests="no (install libcmocka-dev)"])
cat <<SUMMARY

Culvert $PACKAGE_VERSION
  prefix      $prefix
  Open MPI    $ompi_version ($MPIRUN)
  its headers ${with_ompi_source:-installed}
  UCX         ${with_ucx:-from the system}
  hwloc       ${with_hwloc:-from the system}
  CUDA        $CUDA_MAJOR.$((cuda_version % 1000 / 10)) ($NVCC), for $cuda_archs
  unit tests  $unit_tests

Next: make install
SUMMARY
