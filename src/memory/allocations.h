/*
 * Lists this process's cudaMalloc allocations of one size, with no hook on the allocator. The
 * driver keeps their addresses in ranges that the processor may not touch, and is asked about every
 * block of those. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_ALLOCATIONS_H
#define CULVERT_MEMORY_ALLOCATIONS_H

#include "memory/buffer.h"

/* `like` is where another process has mapped the one that is sought. Returns how many it has
 * written to `found`, each as a whole buffer. It may miss some. */
size_t culvert_allocations_list(culvert_gpus_t *gpus, uint64_t bytes, uintptr_t like,
                                culvert_buffer_t *found, size_t most);

#endif
