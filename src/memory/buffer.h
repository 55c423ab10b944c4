/*
 * What kind of memory a user's buffer is, from one driver query. The same address may be another
 * kind of memory by the next call, so an earlier answer is used only once the driver has confirmed
 * its buffer id. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_BUFFER_H
#define CULVERT_MEMORY_BUFFER_H

#include "base/path.h"
#include "base/view.h"
#include "cuda/gpu.h"
#include "memory/host.h"

/* The driver hands out and maps cudaMalloc memory in whole blocks, which small allocations share.
 */
#define CULVERT_LEGACY_BLOCK_BYTES (UINT64_C(2) << 20)

typedef enum {
    CULVERT_MEMORY_HOST, /* pinned or not */
    CULVERT_MEMORY_DEVICE,
    CULVERT_MEMORY_IMPORTED,
    CULVERT_MEMORY_POOL,
    CULVERT_MEMORY_VIRTUAL,
    CULVERT_MEMORY_MANAGED,
    CULVERT_MEMORY_SCATTERED, /* a datatype over several allocations that one GPU reaches */
    CULVERT_MEMORY_MIXED,     /* a datatype with blocks on the host too, or on several GPUs */
    /* The processor copies it. It is never given to UCX, since a NIC would keep pages that move. */
    CULVERT_MEMORY_MANAGED_ON_HOST,
    CULVERT_MEMORY_STAGING /* host memory that Culvert has pinned; classifying never finds it */
} culvert_memory_kind_t;

typedef struct {
    culvert_view_t view;
    uint64_t bytes;
    culvert_memory_kind_t kind;
    culvert_gpu_t *gpu; /* NULL for host memory, and then the fields below are unset */
    uint64_t id;        /* the driver's buffer id, which it never reuses */
    uintptr_t allocation;
    uint64_t allocation_bytes;
    uint64_t handle_types;
    CUmemoryPool pool;
} culvert_buffer_t;

culvert_status_t culvert_buffer_query(culvert_gpus_t *gpus, culvert_buffer_t *buffer);

/* For an address that the application has not named, so this changes none of its attributes. It
 * sets the range that the driver knows there, of 0 bytes if none. Only if that is a cudaMalloc
 * allocation of `bytes` does it set the rest, and with it `gpu`. */
culvert_status_t culvert_buffer_probe(culvert_gpus_t *gpus, uintptr_t address, uint64_t bytes,
                                      culvert_buffer_t *buffer);

/* The driver's buffer id of what is there now, or 0. It takes a fraction of a whole query's time.
 */
uint64_t culvert_buffer_id_at(uintptr_t address);

/* Whether the address was device memory a moment ago. It asks no driver, and is only a hint. */
bool culvert_buffer_was_on_device(const culvert_gpus_t *gpus, const void *address);

static inline void culvert_buffer_set_host(culvert_buffer_t *buffer, culvert_view_t view,
                                           uint64_t bytes)
{
    culvert_view_set(&buffer->view, view.base, view.layout, view.position);
    buffer->bytes = bytes;
    buffer->kind = CULVERT_MEMORY_HOST;
    buffer->gpu = NULL;
}

static inline culvert_status_t culvert_buffer_classify(culvert_gpus_t *gpus, culvert_view_t view,
                                                       uint64_t bytes, culvert_buffer_t *buffer)
{
    culvert_buffer_set_host(buffer, view, bytes);
    const bool on_host =
        !culvert_driver.loaded || bytes == 0 ||
        (view.layout == NULL && culvert_is_heap_or_stack(view.base + view.position));
    return on_host ? CULVERT_OK : culvert_buffer_query(gpus, buffer);
}

/* For a buffer that is used in a stream's order, so that no earlier copy has to be waited for. It
 * also trims the buffer. */
culvert_status_t culvert_buffer_classify_in_stream(culvert_gpus_t *gpus, culvert_view_t view,
                                                   uint64_t bytes, culvert_buffer_t *buffer);

static inline culvert_buffer_t culvert_host_buffer(const void *address, uint64_t bytes)
{
    return (culvert_buffer_t){.view = culvert_view_of(address), .bytes = bytes};
}

static inline bool culvert_buffer_is_plain_host(const culvert_buffer_t *buffer)
{
    return buffer->gpu == NULL && buffer->kind == CULVERT_MEMORY_HOST &&
           buffer->view.layout == NULL;
}

/* Shortens the buffer to the bytes that will move. It fails if they overrun their allocation: a
 * kernel would destroy the application's context. */
culvert_status_t culvert_buffer_trim(culvert_buffer_t *buffer, uint64_t bytes);
/* Makes pool memory count as unexportable, since a progress thread cannot map it. */
static inline void culvert_buffer_withhold_pool(culvert_buffer_t *buffer)
{
    if (buffer->kind == CULVERT_MEMORY_POOL && buffer->handle_types != 0) {
        buffer->handle_types = 0;
        buffer->pool = NULL;
    }
}

/* Why another process cannot map this buffer, as far as is known without trying. */
culvert_reason_t culvert_buffer_refusal(const culvert_buffer_t *buffer);

/* The part of that which depends on its datatype. */
static inline culvert_reason_t culvert_buffer_shape_refusal(const culvert_buffer_t *buffer)
{
    const culvert_layout_t *layout = buffer->view.layout;
    return layout != NULL && layout->run_count > 1 ? CULVERT_REASON_IRREGULAR : CULVERT_REASON_NONE;
}

#endif
