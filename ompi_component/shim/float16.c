/* mpi4py looks for this symbol of Open MPI 5, and has no float16 without it. */
#include "mpix/rooms.h"

#if CULVERT_OMPI_MAJOR < 5
CULVERT_DATATYPE_ROOM(ompi_mpi_short_float);
#endif
