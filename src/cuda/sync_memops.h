/*
 * A cudaMemcpy to the device may return before its data has arrived, and programs take it to be
 * finished. The context flag CU_CTX_SYNC_MEMOPS makes it so, for every kind of memory. But setting
 * the flag waits for the context and invalidates captures, so until it is safe, Culvert waits for
 * the default stream instead. The caller holds the lock.
 */
#ifndef CULVERT_CUDA_SYNC_MEMOPS_H
#define CULVERT_CUDA_SYNC_MEMOPS_H

#include "cuda/gpu.h"

/* Lets the application's earlier copies land, before Culvert touches one of its buffers. If
 * `allocation` is not 0, it also gets the pointer attribute SYNC_MEMOPS, which covers its later
 * copies, and which GPUDirect RDMA needs. That attribute does nothing for pool or virtual memory.
 */
void culvert_gpu_settle_copies(culvert_gpu_t *gpu, uintptr_t allocation);

#endif
