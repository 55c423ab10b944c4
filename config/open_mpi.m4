dnl The installation: its programs, its version and its public interface.
AC_DEFUN([CULVERT_CHECK_OMPI],
  [CULVERT_WITH([ompi], [Open MPI])
   ompi_path=${with_ompi:+$with_ompi/bin}
   AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc], [], [${ompi_path:-$PATH}])
   AC_PATH_PROGS([MPIRUN], [mpirun.openmpi mpirun], [], [${ompi_path:-$PATH}])
   AC_PATH_PROG([OMPI_INFO], [ompi_info], [], [${ompi_path:-$PATH}])
   test -n "$MPICC" && test -n "$MPIRUN" && test -n "$OMPI_INFO" &&
     ompi_folders=$("$MPICC" --showme:incdirs 2>/dev/null) &&
     ompi_facts=$(unset OMPI_MCA_mca_base_component_path
                  HOME=/@HOME@ "$OMPI_INFO" --parsable --version 2>/dev/null
                  HOME=/@HOME@ "$OMPI_INFO" --parsable --config --path prefix --param mca base --level 9) ||
     CULVERT_MISSING([Open MPI], [the packages libopenmpi-dev and openmpi-bin], [--with-ompi])
   ompi_fact() { echo "$ompi_facts" | sed -n "s/^$[]1://p" | tr -d '"'; }

   ompi_version=$(echo "$ompi_facts" | sed -n 's/^Open MPI v\([[0-9]]*\.[[0-9]]*\.[[0-9]]*\).*/\1/p')
   AS_CASE([$ompi_version], [4.0.[[01]]], [ompi_version_fits=no],
     [4.0.*|4.1.*|5.0.*], [ompi_version_fits=yes], [ompi_version_fits=no])
   test $ompi_version_fits = yes ||
     AC_MSG_ERROR([this is Open MPI $ompi_version, and Culvert needs 4.0.2 to 5.0. Use --with-ompi.])
   ompi_series=${ompi_version%.*}
   AC_DEFINE_UNQUOTED([CULVERT_OMPI_MAJOR], [${ompi_series%.*}], [Open MPI's major version])
   AC_DEFINE_UNQUOTED([CULVERT_OMPI_MINOR], [${ompi_series@%:@*.}], [Open MPI's minor version])
   AC_DEFINE_UNQUOTED([CULVERT_OMPI_RELEASE], [${ompi_version@%:@@%:@*.}], [Open MPI's release])
   AC_SUBST([OMPI_VERSION], [$ompi_version])
   AM_CONDITIONAL([HAVE_OMPI_5], [test $ompi_series = 5.0])
   AS_IF([test "$(ompi_fact compiler:fortran:value:true)" = 1],
     [AC_DEFINE([CULVERT_FORTRAN_TRUE_IS_ONE], [1], [Whether Open MPI's .TRUE. is C's])])

   dnl For culvert-run, since asking at each start would take a quarter of a second.
   AC_SUBST([OMPI_COMPONENT_PATH], [$(ompi_fact mca:mca:base:param:mca_base_component_path:value)])
   AC_SUBST([OMPI_PARAMETER_FILES], [$(ompi_fact mca:mca:base:param:mca_base_param_files:value)])
   test -n "$OMPI_COMPONENT_PATH" || AC_MSG_ERROR([$OMPI_INFO did not tell its component path.])
   AS_CASE([$with_ompi:$(ompi_fact path:prefix)], [:/usr], [], [:*], [with_ompi=$(ompi_fact path:prefix)])

   MPI_CPPFLAGS=
   for folder in $ompi_folders; do
     test "$folder" = /usr/include || MPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $folder"
   done
   MPI_LIBS=
   for folder in $("$MPICC" --showme:libdirs); do
     MPI_LIBS="$MPI_LIBS -L$folder"
     CULVERT_RUN_PATH([$folder])
   done
   AC_SUBST([MPI_CPPFLAGS])
   AC_SUBST([MPI_LIBS], ["$MPI_LIBS -lmpi"])])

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

dnl CULVERT_CONFIGURE_OMPI_SOURCE(folder): makes the generated headers of $with_ompi_source there,
dnl with those of the installation's options that change a structure, and as little else as will do.
AC_DEFUN([CULVERT_CONFIGURE_OMPI_SOURCE],
  [ompi_options=$(ompi_fact config:cli | tr -s "' " '\n' | grep -E \
     '^--(en|dis)able-(debug|mem-debug|heterogeneous|peruse|sparse-groups)|^--with(out)?-(ft|max-)' |
     tr '\n' ' ')
   ompi_unneeded=accelerator,btl,coll,common,crs,dl,ess,fbtl,fcoll,fs,hook,io,memory,mpool,mtl,odls,op
   ompi_unneeded=$ompi_unneeded,osc,part,patcher,plm,pmix,pml,ras,rcache,rmaps,sharedfp,smsc,topo
   ompi_options="$ompi_options --disable-mpi-fortran --disable-dependency-tracking
     --disable-dlopen --disable-io-romio --disable-oshmem --disable-sphinx --without-prrte
     --with-hwloc=${with_hwloc:-external} --with-libevent=external --with-pmix=external
     --enable-mca-no-build=$ompi_unneeded"
   AS_IF([test "$(cat $1/made-from 2>/dev/null)" != "$with_ompi_source $ompi_options"],
     [AC_MSG_NOTICE([configuring $with_ompi_source for its headers, which takes a minute])
      rm -rf $1
      (mkdir $1 && cd $1 && unset CC CFLAGS CPPFLAGS CXX CXXFLAGS LDFLAGS LIBS &&
        "$with_ompi_source/configure" $ompi_options >output 2>&1) ||
        AC_MSG_ERROR([Open MPI's configure failed: $(tail -n 1 $1/output) See $1/output.])
      echo "$with_ompi_source $ompi_options" >$1/made-from])])

dnl Sets ompi_folders to those of the private headers.
AC_DEFUN([CULVERT_FIND_OMPI_HEADERS],
  [AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=DIR],
     [for an Open MPI installed without its MCA headers: its unpacked source, configured or not])])
   AS_IF([test -z "$with_ompi_source" || test "$with_ompi_source" = no],
     [with_ompi_source=
      ompi_folders=$(for folder in $ompi_folders; do echo "$folder/openmpi"; done)],
     [test -f "$with_ompi_source/ompi/mca/pml/pml.h" ||
        AC_MSG_ERROR([--with-ompi-source: $with_ompi_source has no ompi/mca/pml/pml.h.])
      with_ompi_source=$(cd "$with_ompi_source" && pwd)
      ompi_trees=$with_ompi_source
      AS_IF([test ! -f "$with_ompi_source/opal_config.h" &&
             test ! -f "$with_ompi_source/opal/include/opal_config.h"],
        [CULVERT_CONFIGURE_OMPI_SOURCE([ompi-headers])
         ompi_trees="$PWD/ompi-headers $ompi_trees"])
      ompi_folders=$(for tree in $ompi_trees; do
                       echo "$tree" "$tree"/opal/include "$tree"/orte/include "$tree"/ompi/include
                     done)])
   dnl An Open MPI 4 may have been configured with its own copies of hwloc and libevent.
   for folder in $ompi_folders; do
     if grep -qs '^@%:@define MCA_hwloc_IMPLEMENTATION_HEADER.*hwloc201' "$folder/opal_config.h"; then
       ompi_folders="$ompi_folders ${with_ompi_source:-$folder}/opal/mca/hwloc/hwloc201/hwloc/include"
     fi
     if grep -qs '^@%:@define MCA_event_IMPLEMENTATION_HEADER.*libevent2022' "$folder/opal_config.h"; then
       folder=${with_ompi_source:-$folder}/opal/mca/event/libevent2022/libevent
       ompi_folders="$ompi_folders $folder $folder/include"
     fi
   done])

dnl The private headers include those of hwloc, libevent and, since 5.0, PMIx.
AC_DEFUN([CULVERT_CHECK_OMPI_HEADERS],
  [CULVERT_FIND_OMPI_HEADERS
   OMPI_CPPFLAGS=$MPI_CPPFLAGS
   for folder in $ompi_folders; do
     test ! -d "$folder" || OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $folder"
   done
   AC_PATH_PROG([PKG_CONFIG], [pkg-config], [false])
   OMPI_CPPFLAGS="$OMPI_CPPFLAGS $hwloc_cppflags $("$PKG_CONFIG" --cflags-only-I pmix 2>/dev/null |
     sed 's/-I/-isystem /g')"
   dnl Its inline functions use a 16-byte compare-and-swap.
   AS_CASE([$host_cpu], [x86_64], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -mcx16"])
   AC_SUBST([OMPI_CPPFLAGS])

   culvert_saved=$CPPFLAGS
   CPPFLAGS="$CPPFLAGS -D_GNU_SOURCE -I$srcdir/src -I$srcdir/ompi_component $OMPI_CPPFLAGS $CUDA_CPPFLAGS"
   CPPFLAGS="$CPPFLAGS -idirafter $srcdir/ompi_component/common/stand_in"
   AC_CHECK_HEADER([ompi_config.h], [],
     [AC_MSG_ERROR(m4_normalize([Open MPI's MCA headers not found. Install the package libopenmpi-dev,
        or unpack the source of Open MPI $ompi_version and name it with --with-ompi-source.]))])
   AC_COMPUTE_INT([ompi_headers_major], [OMPI_MAJOR_VERSION], [@%:@include <ompi_config.h>])
   test "$ompi_headers_major" = "${ompi_series%.*}" ||
     AC_MSG_ERROR([these are the headers of Open MPI $ompi_headers_major, but $MPIRUN is $ompi_version.])
   AC_CHECK_HEADER([common/version.h], [],
     [AC_MSG_ERROR(m4_normalize([Open MPI's headers do not compile (see config.log). They need those
        of the packages libevent-dev and libpmix-dev.]))],
     [@%:@include <ompi_config.h>])
   CULVERT_CHECK_OMPI_LAYOUTS
   CPPFLAGS=$culvert_saved])

dnl The check that each job makes, so that a build that could never run is not begun.
AC_DEFUN([CULVERT_CHECK_OMPI_LAYOUTS],
  [AC_MSG_CHECKING([whether these headers fit Open MPI $ompi_version])
   culvert_saved_libs=$LIBS
   LIBS="$MPI_LIBS -ldl $LIBS"
   rm -f conftest.cause
   AC_RUN_IFELSE([AC_LANG_PROGRAM([[
       @%:@include "base/status.c"
       @%:@include "common/layouts.c"]], [[
       if (culvert_ompi_check_layouts() != CULVERT_OK) {
           return fputs(culvert_cause(), fopen("conftest.cause", "w")) * 0 + 1;
       }]])],
     [AC_MSG_RESULT([yes])],
     [AC_MSG_RESULT([no])
      AC_MSG_ERROR(m4_normalize([Culvert would refuse to start: $(sed 's/\. Build.*//' conftest.cause ||
        echo see config.log). Name the source of Open MPI $ompi_version with --with-ompi-source.]))],
     [AC_MSG_RESULT([unknown])])
   LIBS=$culvert_saved_libs])
