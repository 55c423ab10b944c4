/* Which kernel does a predefined operation on a predefined type. */
#ifndef CULVERT_OMPI_KERNELS_H
#define CULVERT_OMPI_KERNELS_H

#include "engine/reduction.h"

#include <mpi.h>

extern const MPI_Op culvert_ompi_ops[CULVERT_OP_COUNT];

/* CULVERT_OP_COUNT if it is none of those. */
culvert_op_t culvert_ompi_find_op(MPI_Op op);
/* Sets the reduction's kernel, if there is one. It has its size and extent already. */
void culvert_ompi_find_kernel(MPI_Op op, MPI_Datatype type, culvert_reduction_t *reduction);

#endif
