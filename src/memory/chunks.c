#include "memory/chunks.h"

#include <stdlib.h>
#include <unistd.h>

static culvert_status_t chunk_at(uintptr_t address, culvert_chunk_t *chunk)
{
    static CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    *chunk = (culvert_chunk_t){0};
    void *values[] = {&chunk->address, &chunk->bytes, &chunk->id, &chunk->handle_types};
    return CULVERT_CUDA(cuPointerGetAttributes, CULVERT_COUNT_OF(names), names, values, address);
}

static culvert_status_t add(culvert_chunks_t *chunks, const culvert_chunk_t *chunk)
{
    culvert_chunk_t *all = realloc(chunks->all, (chunks->count + 1) * sizeof *all);
    if (all == NULL) {
        return CULVERT_OUT_OF_MEMORY("a buffer's chunks");
    }
    chunks->all = all;
    all[chunks->count++] = *chunk;
    chunks->address = all[0].address;
    chunks->bytes += chunk->bytes;
    return CULVERT_OK;
}

culvert_status_t culvert_chunks_find(culvert_chunks_t *chunks, const culvert_buffer_t *buffer)
{
    culvert_chunk_t chunk = {buffer->allocation, buffer->allocation_bytes, buffer->id,
                             buffer->handle_types, buffer->pool};
    uintptr_t low = 0;
    uintptr_t high = 0;
    if (buffer->kind != CULVERT_MEMORY_VIRTUAL) {
        return add(chunks, &chunk);
    }
    if (!culvert_view_span(buffer->view, buffer->bytes, &low, &high)) {
        return CULVERT_FAIL(CULVERT_ERROR_BUFFER, "the buffer leaves the address space");
    }
    do {
        culvert_status_t status = chunk_at(low, &chunk);
        if (status == CULVERT_OK && chunk.bytes == 0) {
            status = CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "a part of the range is unmapped");
        }
        if (status != CULVERT_OK || (status = add(chunks, &chunk)) != CULVERT_OK) {
            return status;
        }
        low = chunk.address + chunk.bytes;
    } while (low < high);
    return CULVERT_OK;
}

void culvert_chunks_free(culvert_chunks_t *chunks)
{
    free(chunks->all);
}

typedef enum {
    INTACT,
    REPLACED,
    UNKNOWN
} condition_t;

static condition_t condition_of(const culvert_chunks_t *chunks, size_t first)
{
    for (size_t i = first; i < chunks->count; i++) {
        culvert_chunk_t now;
        if (chunk_at(chunks->all[i].address, &now) != CULVERT_OK) {
            return UNKNOWN;
        }
        if (now.id != chunks->all[i].id) {
            return REPLACED;
        }
    }
    return INTACT;
}

bool culvert_chunks_hold(const culvert_chunks_t *chunks, const culvert_buffer_t *buffer)
{
    uintptr_t low = 0;
    uintptr_t high = 0;
    return culvert_view_span(buffer->view, buffer->bytes, &low, &high) && low >= chunks->address &&
           high <= chunks->address + chunks->bytes && condition_of(chunks, 1) == INTACT;
}

bool culvert_chunks_are_gone(const culvert_chunks_t *chunks)
{
    return condition_of(chunks, 0) == REPLACED;
}

culvert_status_t culvert_chunks_try_dmabuf(const culvert_chunks_t *chunks, const culvert_gpu_t *gpu)
{
    const uint64_t page = (uint64_t)getpagesize();
    const uintptr_t start = chunks->address - chunks->address % page;
    int descriptor = -1;
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuMemGetHandleForAddressRange, &descriptor, start,
                              culvert_round_up(chunks->address + chunks->bytes - start, page),
                              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
        culvert_gpu_leave();
    }
    if (status == CULVERT_OK) {
        close(descriptor);
    }
    return status;
}
