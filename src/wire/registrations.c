#include "wire/registrations.h"

#include "base/quantity.h"

#include <stdlib.h>

#define SWEEP_INTERVAL (2 * CULVERT_MILLISECOND)
#define SWEEP_CHUNKS 64
#define RANGE_ALIGNMENT (UINT64_C(2) << 20)

static culvert_registration_t *registration_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_registration_t, link);
}

static void destroy(culvert_registration_t *registration)
{
    culvert_gpudirect_t *gpudirect = registration->gpudirect;
    gpudirect->entries--;
    if (registration->registered.packed_rkey != NULL) {
        gpudirect->bytes -= registration->chunks.bytes;
        culvert_count(&gpudirect->owner->registered_now, -1);
    }
    culvert_table_remove(&gpudirect->by_buffer_id, &registration->entry);
    culvert_list_remove(&registration->link);
    culvert_rdma_domain_deregister(gpudirect->rdma_domain, &registration->registered);
    culvert_chunks_free(&registration->chunks);
    free(registration);
}

static culvert_reason_t refuse(const culvert_buffer_t *buffer)
{
    if (buffer->view.layout != NULL) {
        return CULVERT_REASON_NOT_CONTIGUOUS;
    }
    if (buffer->kind == CULVERT_MEMORY_IMPORTED || buffer->kind == CULVERT_MEMORY_MANAGED) {
        return culvert_buffer_refusal(buffer);
    }
    return CULVERT_REASON_NONE;
}

static culvert_status_t try_once(culvert_registration_t *registration)
{
    const culvert_gpudirect_t *gpudirect = registration->gpudirect;
    const culvert_chunks_t *chunks = &registration->chunks;
    /* Given no dma-buf, UCX would try peer memory, and the path's name would be untrue. */
    culvert_status_t status = gpudirect->method == CULVERT_PATH_RDMA_DMABUF
                                  ? culvert_chunks_try_dmabuf(chunks, gpudirect->gpu)
                                  : CULVERT_OK;
    if (status == CULVERT_OK && (status = culvert_gpu_enter(gpudirect->gpu)) == CULVERT_OK) {
        status = culvert_rdma_domain_register(gpudirect->rdma_domain, chunks->address,
                                              chunks->bytes, &registration->registered);
        culvert_gpu_leave();
    }
    return status;
}

/* Registered memory takes room in the GPU's BAR1, which may be small. False if none came free. */
static bool make_room(culvert_gpudirect_t *gpudirect)
{
    const uint64_t before = gpudirect->bytes;
    CULVERT_LIST_EACH(link, &gpudirect->idle) {
        if (registration_of(link)->registered.packed_rkey != NULL) {
            destroy(registration_of(link));
        }
    }
    return gpudirect->bytes < before;
}

typedef struct {
    uintptr_t low;
    uintptr_t high;
} range_t;

/* The aligned part of the chunks that holds the buffer. */
static range_t range_round(const culvert_buffer_t *buffer, const culvert_chunks_t *chunks)
{
    const uintptr_t start = (uintptr_t)culvert_view_pointer(buffer->view);
    return (range_t){culvert_max(start - start % RANGE_ALIGNMENT, chunks->address),
                     culvert_min(culvert_round_up(start + buffer->bytes, RANGE_ALIGNMENT),
                                 chunks->address + chunks->bytes)};
}

static bool can_narrow(const culvert_buffer_t *buffer, const culvert_chunks_t *chunks)
{
    const range_t range = range_round(buffer, chunks);
    return range.high - range.low < chunks->bytes;
}

static culvert_registration_t *insert(culvert_gpudirect_t *gpudirect,
                                      const culvert_buffer_t *buffer, bool narrow)
{
    culvert_registration_t *registration = calloc(1, sizeof *registration);
    if (registration == NULL) {
        return NULL;
    }
    if (culvert_chunks_find(&registration->chunks, buffer) != CULVERT_OK) {
        culvert_chunks_free(&registration->chunks);
        free(registration);
        return NULL;
    }
    if (narrow) {
        const range_t range = range_round(buffer, &registration->chunks);
        registration->chunks.address = range.low;
        registration->chunks.bytes = range.high - range.low;
    }
    registration->gpudirect = gpudirect;

    culvert_status_t status = try_once(registration);
    if (status == CULVERT_ERROR_WIRE && !can_narrow(buffer, &registration->chunks) &&
        make_room(gpudirect)) {
        status = try_once(registration);
    }
    if (status == CULVERT_OK) {
        gpudirect->bytes += registration->chunks.bytes;
        culvert_count(&gpudirect->owner->registered, 1);
        culvert_count(&gpudirect->owner->registered_now, 1);
    } else {
        culvert_log(gpudirect->owner->log, CULVERT_LOG_FALLBACKS,
                    "%s of an allocation cannot be registered on %s (%s). Trying %s.",
                    culvert_format_bytes(registration->chunks.bytes).text, gpudirect->ports,
                    culvert_cause(),
                    can_narrow(buffer, &registration->chunks) ? "a part" : "the next path");
    }
    gpudirect->entries++;
    culvert_list_append(&gpudirect->idle, &registration->link);
    culvert_table_append(&gpudirect->by_buffer_id, &registration->entry, buffer->id);
    return registration;
}

/* Of the entries that hold the buffer, one that is registered, or else the smallest that failed. */
static culvert_registration_t *find(const culvert_gpudirect_t *gpudirect,
                                    const culvert_buffer_t *buffer)
{
    culvert_registration_t *failed = NULL;
    for (culvert_entry_t *entry = culvert_table_first(&gpudirect->by_buffer_id, buffer->id);
         entry != NULL; entry = culvert_table_next(&gpudirect->by_buffer_id, entry)) {
        culvert_registration_t *each = CULVERT_CONTAINER(entry, culvert_registration_t, entry);
        if (!culvert_chunks_hold(&each->chunks, buffer)) {
            continue;
        }
        if (each->registered.packed_rkey != NULL) {
            return each;
        }
        failed = failed == NULL || each->chunks.bytes < failed->chunks.bytes ? each : failed;
    }
    return failed;
}

culvert_reason_t culvert_registration_acquire(culvert_gpudirect_t *gpudirect,
                                              const culvert_buffer_t *buffer,
                                              culvert_registration_t **acquired)
{
    const culvert_reason_t refusal = refuse(buffer);
    if (refusal != CULVERT_REASON_NONE) {
        return refusal;
    }
    *acquired = find(gpudirect, buffer);
    if (*acquired == NULL) {
        *acquired = insert(gpudirect, buffer, false);
    }
    /* A slab may be too large for BAR1, though the message fits. */
    if (*acquired != NULL && (*acquired)->registered.packed_rkey == NULL &&
        can_narrow(buffer, &(*acquired)->chunks)) {
        *acquired = insert(gpudirect, buffer, true);
    }
    if (*acquired == NULL) {
        return CULVERT_REASON_REGISTRATION_FAILED;
    }
    culvert_list_remove(&(*acquired)->link);
    (*acquired)->users++;
    if ((*acquired)->registered.packed_rkey == NULL) {
        culvert_registration_release(acquired);
        return CULVERT_REASON_REGISTRATION_FAILED;
    }
    return CULVERT_REASON_NONE;
}

CULVERT_APART void culvert_registration_release(culvert_registration_t **released)
{
    culvert_registration_t *registration = *released;
    *released = NULL;
    if (registration == NULL || --registration->users > 0) {
        return;
    }
    culvert_gpudirect_t *gpudirect = registration->gpudirect;
    const culvert_parameters_t *limits = gpudirect->owner->parameters;
    culvert_list_append(&gpudirect->idle, &registration->link);
    CULVERT_LIST_EACH(link, &gpudirect->idle) {
        if (gpudirect->entries <= limits->mapping_cache_entries &&
            gpudirect->bytes <= limits->mapping_cache_size) {
            break;
        }
        destroy(registration_of(link));
    }
}

/* Each sweep goes on from where the last one stopped. Only live entries count towards its share. */
void culvert_registrations_sweep(culvert_gpudirect_t *gpudirect)
{
    const uint64_t now = culvert_list_is_empty(&gpudirect->idle) ? 0 : culvert_now();
    if (now <= gpudirect->next_sweep) {
        return;
    }
    gpudirect->next_sweep = now + SWEEP_INTERVAL;
    size_t position = 0;
    size_t checked = 0;
    CULVERT_LIST_EACH(link, &gpudirect->idle) {
        culvert_registration_t *registration = registration_of(link);
        if (checked >= SWEEP_CHUNKS) {
            gpudirect->swept = position;
            return;
        }
        if (position < gpudirect->swept) {
            position++;
        } else if (culvert_chunks_are_gone(&registration->chunks)) {
            destroy(registration);
        } else {
            position++;
            checked += registration->chunks.count;
        }
    }
    gpudirect->swept = 0;
}

void culvert_registrations_close(culvert_gpudirect_t *gpudirect)
{
    CULVERT_LIST_EACH(link, &gpudirect->idle) {
        destroy(registration_of(link));
    }
    culvert_table_clear(&gpudirect->by_buffer_id);
}
