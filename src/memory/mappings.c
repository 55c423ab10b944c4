#include "memory/mappings.h"

#include "cuda/host_function.h"
#include "memory/import.h"
#include "memory/pool_import.h"

#include <stdlib.h>

#define RETRY_INTERVAL CULVERT_SECOND

struct culvert_mapping {
    culvert_entry_t entry;
    culvert_link_t link;
    uint64_t owner;
    culvert_handle_t handle;
    culvert_gpu_t *gpu;
    uintptr_t address; /* 0: opening it failed */
    uint64_t deadline; /* for trying again */
    culvert_pool_import_t pooled;
    unsigned users;
    bool revoked;
};

static uint64_t key_of(uint64_t owner, uint64_t id)
{
    return owner * UINT64_C(0x100000001b3) + id;
}

static culvert_mapping_t *mapping_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_mapping_t, link);
}

void culvert_mappings_init(culvert_mappings_t *mappings, const culvert_parameters_t *parameters,
                           const culvert_log_t *log)
{
    *mappings = (culvert_mappings_t){.parameters = parameters, .log = log};
    culvert_list_init(&mappings->idle);
    culvert_closer_init(&mappings->closer, log, &mappings->open_now);
}

static void destroy(culvert_mappings_t *mappings, culvert_mapping_t *mapping)
{
    culvert_list_remove(&mapping->link);
    if (mapping->pooled.pool != NULL) {
        culvert_pool_import_close(&mapping->pooled);
        culvert_count(&mappings->open_now, -1);
    } else if (mapping->address != 0) {
        /* A legacy mapping dies with its context; the others outlive it. */
        const bool alive = culvert_gpu_enter_if_alive(mapping->gpu);
        if ((alive || mapping->handle.kind != CULVERT_HANDLE_LEGACY) &&
            culvert_import_close(&mapping->handle, mapping->address) != CULVERT_OK) {
            culvert_log(mappings->log, CULVERT_LOG_FALLBACKS, "a mapping stays open (%s).",
                        culvert_cause());
        }
        if (alive) {
            culvert_gpu_leave();
        }
        culvert_count(&mappings->open_now, -1);
    }
    free(mapping);
}

/* Takes an unused mapping out of the cache. Closing a legacy handle waits for the application's
 * kernels, so unless it is `urgent`, that is left to the closer. */
static CULVERT_APART void retire(culvert_mappings_t *mappings, culvert_mapping_t *mapping,
                                 bool urgent)
{
    culvert_table_remove(&mappings->by_export, &mapping->entry);
    mappings->entries--;
    mappings->bytes -= mapping->handle.bytes;
    const bool waits = mapping->address != 0 && mapping->handle.kind == CULVERT_HANDLE_LEGACY;
    culvert_closing_t *closing = waits && !urgent ? malloc(sizeof *closing) : NULL;
    if (closing != NULL) {
        *closing = (culvert_closing_t){
            .gpu = mapping->gpu, .address = mapping->address, .handle = mapping->handle};
        culvert_closer_add(&mappings->closer, closing);
        mapping->address = 0;
    }
    destroy(mappings, mapping);
}

void culvert_mappings_close(culvert_mappings_t *mappings)
{
    CULVERT_LIST_EACH(link, &mappings->idle) {
        retire(mappings, mapping_of(link), true);
    }
    culvert_closer_stop(&mappings->closer);
    culvert_table_clear(&mappings->by_export);
}

static bool begins_before_end(const culvert_handle_t *first, const culvert_handle_t *second)
{
    return first->address < second->address + second->bytes + CULVERT_LEGACY_BLOCK_BYTES;
}

static bool is_superseded(const culvert_mapping_t *old, const culvert_mapping_t *wanted)
{
    return old->owner == wanted->owner && old->handle.kind == CULVERT_HANDLE_LEGACY &&
           begins_before_end(&old->handle, &wanted->handle) &&
           begins_before_end(&wanted->handle, &old->handle);
}

/* Closes the unused mappings that may be why this one was refused: all of them if memory is short,
 * and else those of freed allocations at the same addresses in its owner. False if there are none,
 * or if the GPU is too busy to close them soon. */
static bool make_way(culvert_mappings_t *mappings, const culvert_mapping_t *mapping,
                     culvert_status_t refusal)
{
    const unsigned long long before = mappings->open_now;
    CULVERT_LIST_EACH(link, &mappings->idle) {
        if (refusal == CULVERT_ERROR_NO_MEMORY || is_superseded(mapping_of(link), mapping)) {
            retire(mappings, mapping_of(link), false);
        }
    }
    culvert_closer_await(&mappings->closer);
    return mappings->open_now != before;
}

static CULVERT_APART culvert_status_t open_mapping(culvert_mappings_t *mappings,
                                                   culvert_mapping_t *mapping)
{
    /* A failed attempt is slow, and most causes last. */
    if (culvert_now() < mapping->deadline) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "mapping this buffer failed a moment ago");
    }
    culvert_status_t status = culvert_gpu_enter(mapping->gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    const CUdevice device = mapping->gpu->device;
    status = culvert_import_open(&mapping->handle, device, &mapping->address);
    if (status != CULVERT_OK && make_way(mappings, mapping, status)) {
        status = culvert_import_open(&mapping->handle, device, &mapping->address);
    }
    culvert_gpu_leave();
    if (status == CULVERT_OK) {
        culvert_count(&mappings->opened, 1);
        culvert_count(&mappings->open_now, 1);
    } else if (mappings->closer.count == 0) {
        mapping->deadline = culvert_now() + RETRY_INTERVAL;
    }
    return status;
}

/* Only the pool stays open between uses. */
static CULVERT_APART culvert_status_t borrow_pooled(culvert_mappings_t *mappings,
                                                    culvert_mapping_t *mapping)
{
    const bool was_open = mapping->pooled.pool != NULL;
    const culvert_status_t status =
        culvert_pool_import_borrow(&mapping->pooled, &mapping->handle, mapping->gpu);
    const bool opened = !was_open && mapping->pooled.pool != NULL;
    culvert_count(&mappings->opened, opened);
    culvert_count(&mappings->open_now, opened);
    mapping->address = status == CULVERT_OK ? mapping->pooled.address : 0;
    return status;
}

/* With no GPU named, any will do. */
static culvert_mapping_t *look_up(const culvert_mappings_t *mappings, uint64_t owner, uint64_t id,
                                  const culvert_gpu_t *gpu)
{
    for (culvert_entry_t *entry = culvert_table_first(&mappings->by_export, key_of(owner, id));
         entry != NULL; entry = culvert_table_next(&mappings->by_export, entry)) {
        culvert_mapping_t *mapping = CULVERT_CONTAINER(entry, culvert_mapping_t, entry);
        if (mapping->owner == owner && mapping->handle.id == id && !mapping->revoked &&
            (gpu == NULL || mapping->gpu == gpu)) {
            return mapping;
        }
    }
    return NULL;
}

static culvert_mapping_t *insert(culvert_mappings_t *mappings, uint64_t owner,
                                 const culvert_handle_t *handle, culvert_gpu_t *gpu)
{
    culvert_mapping_t *mapping = malloc(sizeof *mapping);
    if (mapping != NULL) {
        *mapping = (culvert_mapping_t){.owner = owner, .handle = *handle, .gpu = gpu};
        culvert_list_init(&mapping->link);
        culvert_table_append(&mappings->by_export, &mapping->entry, key_of(owner, handle->id));
        mappings->entries++;
        mappings->bytes += handle->bytes;
    }
    return mapping;
}

culvert_status_t culvert_handle_check(const culvert_handle_t *handle, culvert_view_t view,
                                      uint64_t bytes)
{
    uintptr_t low = 0;
    uintptr_t high = 0;
    return culvert_view_span(view, bytes, &low, &high) && low >= handle->address &&
                   high - handle->address <= handle->bytes
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a peer's buffer lies outside its export");
}

culvert_status_t culvert_mappings_acquire(culvert_mappings_t *mappings, uint64_t owner,
                                          const culvert_handle_t *handle, culvert_gpu_t *gpu,
                                          culvert_view_t *view, uint64_t bytes,
                                          culvert_mapping_t **acquired)
{
    culvert_mapping_t *mapping = look_up(mappings, owner, handle->id, gpu);
    if (culvert_handle_check(mapping != NULL ? &mapping->handle : handle, *view, bytes) !=
        CULVERT_OK) {
        return CULVERT_ERROR_PROTOCOL;
    }
    if (mapping == NULL && (mapping = insert(mappings, owner, handle, gpu)) == NULL) {
        return CULVERT_OUT_OF_MEMORY("a mapping");
    }
    culvert_list_remove(&mapping->link);
    mapping->users++;
    const culvert_status_t status = mapping->address != 0 ? CULVERT_OK
                                    : mapping->handle.kind == CULVERT_HANDLE_POOL
                                        ? borrow_pooled(mappings, mapping)
                                        : open_mapping(mappings, mapping);
    if (status != CULVERT_OK) {
        culvert_mappings_release(mappings, mapping);
        return status;
    }
    view->base += mapping->address - mapping->handle.address;
    *acquired = mapping;
    return CULVERT_OK;
}

void culvert_mappings_release(culvert_mappings_t *mappings, culvert_mapping_t *mapping)
{
    if (mapping == NULL || --mapping->users > 0) {
        return;
    }
    if (mapping->handle.kind == CULVERT_HANDLE_POOL) {
        culvert_pool_import_return(&mapping->pooled, mapping->gpu);
        mapping->address = 0;
    }
    if (mapping->revoked) {
        retire(mappings, mapping, false);
        return;
    }
    culvert_list_append(&mappings->idle, &mapping->link);
    const culvert_parameters_t *limits = mappings->parameters;
    CULVERT_LIST_EACH(link, &mappings->idle) {
        if (mappings->entries <= limits->mapping_cache_entries &&
            mappings->bytes <= limits->mapping_cache_size) {
            break;
        }
        /* Whoever turns the cache off wants nothing left open when the call returns. */
        retire(mappings, mapping_of(link),
               limits->mapping_cache_entries == 0 && culvert_may_wait_for_context());
    }
}

void culvert_mappings_discard(culvert_mappings_t *mappings, culvert_mapping_t *mapping)
{
    mapping->revoked = true;
    culvert_mappings_release(mappings, mapping);
}

uintptr_t culvert_mappings_locate(culvert_mappings_t *mappings, const culvert_handle_t *handle,
                                  culvert_gpu_t *gpu)
{
    culvert_closing_t *closing = malloc(sizeof *closing);
    uintptr_t address = 0;
    if (closing != NULL && culvert_gpu_enter(gpu) == CULVERT_OK) {
        culvert_import_open(handle, gpu->device, &address);
        culvert_gpu_leave();
    }
    if (address == 0) {
        free(closing);
        return 0;
    }
    culvert_count(&mappings->open_now, 1);
    *closing = (culvert_closing_t){.gpu = gpu, .address = address, .handle = *handle};
    culvert_closer_add(&mappings->closer, closing);
    culvert_closer_progress(&mappings->closer);
    return address;
}

CULVERT_APART void culvert_mappings_revoke(culvert_mappings_t *mappings, uint64_t owner,
                                           uint64_t id)
{
    for (culvert_mapping_t *mapping; (mapping = look_up(mappings, owner, id, NULL)) != NULL;) {
        mapping->revoked = true;
        if (mapping->users == 0) {
            retire(mappings, mapping, false);
        }
    }
}

void culvert_mappings_forget_owner(culvert_mappings_t *mappings, uint64_t owner)
{
    CULVERT_LIST_EACH(link, &mappings->idle) {
        if (mapping_of(link)->owner == owner) {
            retire(mappings, mapping_of(link), false);
        }
    }
}

culvert_status_t culvert_remote_view(const culvert_remote_t *remote, culvert_layout_t *layout,
                                     culvert_view_t *view)
{
    *view = (culvert_view_t){.base = remote->base, .position = remote->position};
    if (remote->run.length == 0) {
        return CULVERT_OK;
    }
    view->layout = layout;
    return culvert_layout_init(layout, &remote->run, 1, remote->extent);
}
