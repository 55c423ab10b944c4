/* An MPI operation on a datatype, as a culvert_reduction_t. */
#ifndef CULVERT_OMPI_REDUCTION_H
#define CULVERT_OMPI_REDUCTION_H

#include "common/datatype.h"
#include "engine/reduction.h"
#include "ompi/op/op.h"

/* The caller keeps both handles alive. With predefined ones, any thread may call this. */
culvert_status_t culvert_ompi_reduction(ompi_op_t *op, ompi_datatype_t *type,
                                        culvert_reduction_t *reduction);
/* The same for a 16-bit float, whose handle this rank may not have. */
culvert_status_t culvert_ompi_half_reduction(culvert_op_t op, culvert_element_t element,
                                             culvert_reduction_t *reduction);
/* From a buffer's address to its view's base. */
uintptr_t culvert_ompi_reduction_shift(const culvert_reduction_t *reduction);

#endif
