/*
 * Culvert's extensions of MPI. `pkg-config --cflags --libs culvert-mpix` gives the flags, and with
 * those a plain <mpi.h> includes this file too.
 */
#ifndef CULVERT_MPIX_H
#define CULVERT_MPIX_H

#include <mpi.h>
/* It comes first, so that a later include cannot undo what follows. */
#include <mpi-ext.h>

#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1

#ifdef __cplusplus
extern "C" {
#endif

extern struct ompi_predefined_datatype_t ompi_mpi_short_float;
extern struct ompi_predefined_datatype_t culvert_mpix_bfloat16;

#ifdef __cplusplus
}
#endif

/* For MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX. In a job that does not run on Culvert, a call with
 * one of these gives MPI_ERR_TYPE, unless it is the float16 of Open MPI 5. */
#undef MPIX_C_FLOAT16
#define MPIX_C_FLOAT16 OMPI_PREDEFINED_GLOBAL(MPI_Datatype, ompi_mpi_short_float)
#define MPIX_BFLOAT16 OMPI_PREDEFINED_GLOBAL(MPI_Datatype, culvert_mpix_bfloat16)
#define MPIX_C_BF16 MPIX_BFLOAT16

#endif
