/* How the ranks of a communicator agree to give a call to NCCL. The caller does not hold the lock.
 */
#ifndef CULVERT_OMPI_BY_NCCL_H
#define CULVERT_OMPI_BY_NCCL_H

#include "coll/coll.h"

/* Every rank calls it. If NCCL does not start, `*made` is NULL or has no handle, on all ranks, and
 * the user has been told why. It returns an MPI error only if the ranks could not agree. */
int culvert_ompi_start_nccl(MPI_Comm comm, const culvert_gpu_t *gpu, bool is_shared,
                            culvert_nccl_comm_t **made);
/* For a blocking call. If it returns true, on all ranks, it has done the call and set the result.
 */
bool culvert_coll_try_nccl(coll_module_t *module, const coll_call_t *call, int *result);

#endif
