/* Stands in front of Open MPI's <mpi.h>, for programs that look for the extensions there. */
#pragma GCC system_header

#include_next <mpi.h>

#include <culvert/mpix.h>
