#include "wire/registrations.h"

#include "base/quantity.h"

#include <stdlib.h>

#define SWEEP_INTERVAL (2 * CULVERT_MILLISECOND)
#define SWEEP_CHUNKS 64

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
        gpudirect->owner->registered_now--;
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

static culvert_registration_t *insert(culvert_gpudirect_t *gpudirect,
                                      const culvert_buffer_t *buffer)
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
    registration->gpudirect = gpudirect;
    culvert_list_init(&registration->link);
    culvert_status_t status = try_once(registration);
    if (status == CULVERT_ERROR_WIRE && make_room(gpudirect)) {
        status = try_once(registration);
    }
    if (status == CULVERT_OK) {
        gpudirect->bytes += registration->chunks.bytes;
        gpudirect->owner->registered++;
        gpudirect->owner->registered_now++;
    } else {
        culvert_log(gpudirect->owner->log, CULVERT_LOG_FALLBACKS,
                    "an allocation of %s cannot be registered on %s (%s). Trying the next path.",
                    culvert_format_bytes(registration->chunks.bytes).text, gpudirect->ports,
                    culvert_cause());
    }
    gpudirect->entries++;
    culvert_table_append(&gpudirect->by_buffer_id, &registration->entry, buffer->id);
    return registration;
}

culvert_reason_t culvert_registration_acquire(culvert_gpudirect_t *gpudirect,
                                              const culvert_buffer_t *buffer,
                                              culvert_registration_t **acquired)
{
    const culvert_reason_t refusal = refuse(buffer);
    if (refusal != CULVERT_REASON_NONE) {
        return refusal;
    }
    culvert_entry_t *entry = culvert_table_first(&gpudirect->by_buffer_id, buffer->id);
    while (entry != NULL &&
           !culvert_chunks_hold(&CULVERT_CONTAINER(entry, culvert_registration_t, entry)->chunks,
                                buffer)) {
        entry = culvert_table_next(&gpudirect->by_buffer_id, entry);
    }
    *acquired = entry != NULL ? CULVERT_CONTAINER(entry, culvert_registration_t, entry)
                              : insert(gpudirect, buffer);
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
