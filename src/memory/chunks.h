/*
 * The physical allocations behind a buffer: one, or for virtual memory, each chunk of its range.
 * The driver never reuses their ids, so they tell whether something that was made for the buffer,
 * such as an export or a registration, still is of the same memory.
 */
#ifndef CULVERT_MEMORY_CHUNKS_H
#define CULVERT_MEMORY_CHUNKS_H

#include "memory/buffer.h"

typedef struct {
    uintptr_t address;
    uint64_t bytes;
    unsigned long long id;
    unsigned long long handle_types;
    CUmemoryPool pool;
} culvert_chunk_t;

typedef struct {
    culvert_chunk_t *all;
    size_t count;
    uintptr_t address; /* the range of all; its user may narrow it */
    uint64_t bytes;
} culvert_chunks_t;

/* The chunks start as zeros, and need freeing even if this fails. */
culvert_status_t culvert_chunks_find(culvert_chunks_t *chunks, const culvert_buffer_t *buffer);
void culvert_chunks_free(culvert_chunks_t *chunks);

/* Whether they hold all of a buffer that starts in the first of them. */
bool culvert_chunks_hold(const culvert_chunks_t *chunks, const culvert_buffer_t *buffer);
/* Whether any is known to have been freed or replaced. */
bool culvert_chunks_are_gone(const culvert_chunks_t *chunks);

/* Whether the driver exports them as a dma-buf. */
culvert_status_t culvert_chunks_try_dmabuf(const culvert_chunks_t *chunks,
                                           const culvert_gpu_t *gpu);

#endif
