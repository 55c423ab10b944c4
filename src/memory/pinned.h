/* Host memory that a GPU reaches at the same address. The caller holds the lock. */
#ifndef CULVERT_MEMORY_PINNED_H
#define CULVERT_MEMORY_PINNED_H

#include "cuda/gpu.h"
#include "topology/topology.h"

culvert_status_t culvert_pin(const culvert_gpu_t *gpu, void *data, uint64_t bytes);
/* False if the driver still knows the addresses. */
bool culvert_unpin(const culvert_gpu_t *gpu, void *data);

/* It is ours and not the driver's, so it stays readable when the application destroys the context.
 */
culvert_status_t culvert_pinned_allocate(const culvert_gpu_t *gpu, culvert_topology_t *topology,
                                         uint64_t bytes, void **data);
/* The same for memory from mmap, which it unmaps if it fails. */
culvert_status_t culvert_pinned_adopt(const culvert_gpu_t *gpu, culvert_topology_t *topology,
                                      void *memory, uint64_t bytes);
void culvert_pinned_free(const culvert_gpu_t *gpu, void *data, uint64_t bytes);

#endif
