#include "memory/exports.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SWEEP_INTERVAL (2 * CULVERT_MILLISECOND)
#define SWEEP_CHUNKS 64
/* Nanoseconds. Giving a block back to the driver and getting another takes several times as long.
 */
#define REUSE_TIME 20000

typedef struct {
    uintptr_t address;
    uint64_t bytes;
    unsigned long long id;
    unsigned long long handle_types;
    CUmemoryPool pool;
} chunk_t;

struct culvert_export {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_handle_t handle;
    chunk_t *chunks;
    size_t chunk_count;
    uint64_t *holders;
    size_t holder_count;
};

void culvert_exports_init(culvert_exports_t *exports, bool threaded, culvert_revoke_t *revoke,
                          void *owner)
{
    *exports = (culvert_exports_t){.threaded = threaded, .revoke = revoke, .owner = owner};
    culvert_list_init(&exports->all);
    pthread_mutex_init(&exports->list_lock, NULL);
}

static void free_export(culvert_export_t *export)
{
    free(export->chunks);
    free(export->holders);
    free(export);
}

void culvert_exports_close(culvert_exports_t *exports)
{
    culvert_courier_stop(&exports->courier);
    for (culvert_link_t *link; (link = culvert_list_pop(&exports->all)) != NULL;) {
        free_export(CULVERT_CONTAINER(link, culvert_export_t, link));
    }
    culvert_table_clear(&exports->by_buffer_id);
    pthread_mutex_destroy(&exports->list_lock);
}

static culvert_status_t chunk_at(uintptr_t address, chunk_t *chunk)
{
    static CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    *chunk = (chunk_t){0};
    void *values[] = {&chunk->address, &chunk->bytes, &chunk->id, &chunk->handle_types};
    return CULVERT_CUDA(cuPointerGetAttributes, CULVERT_COUNT_OF(names), names, values, address);
}

typedef enum {
    INTACT,
    REPLACED,
    UNKNOWN
} condition_t;

/* Whether the chunks from `first` on are still the ones that were exported. */
static condition_t condition_of(const culvert_export_t *export, size_t first)
{
    for (size_t i = first; i < export->chunk_count; i++) {
        chunk_t now;
        if (chunk_at(export->chunks[i].address, &now) != CULVERT_OK) {
            return UNKNOWN;
        }
        if (now.id != export->chunks[i].id) {
            return REPLACED;
        }
    }
    return INTACT;
}

static culvert_status_t share_chunk(const chunk_t *chunk, CUmemAllocationHandleType type,
                                    void *shareable)
{
    if (chunk->pool != NULL) {
        return CULVERT_CUDA(cuMemPoolExportToShareableHandle, shareable, chunk->pool, type, 0);
    }
    CUmemGenericAllocationHandle memory = 0;
    culvert_status_t status =
        CULVERT_CUDA(cuMemRetainAllocationHandle, &memory, (void *)chunk->address);
    if (status != CULVERT_OK) {
        return status;
    }
    status = CULVERT_CUDA(cuMemExportToShareableHandle, shareable, memory, type, 0);
    const culvert_status_t released = CULVERT_CUDA(cuMemRelease, memory);
    return status != CULVERT_OK ? status : released;
}

static culvert_status_t wrap_chunk(const chunk_t *chunk, culvert_parcel_t *parcel)
{
    parcel->bytes = chunk->bytes;
    return chunk->handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
               ? share_chunk(chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, &parcel->descriptor)
               : share_chunk(chunk, CU_MEM_HANDLE_TYPE_FABRIC, parcel->fabric);
}

static culvert_status_t pack_parcel(void *owner, uint64_t id, uint64_t index,
                                    culvert_parcel_t *parcel)
{
    culvert_exports_t *exports = owner;
    chunk_t chunk = {0};
    pthread_mutex_lock(&exports->list_lock);
    CULVERT_LIST_EACH(link, &exports->all) {
        const culvert_export_t *export = CULVERT_CONTAINER(link, culvert_export_t, link);
        if (export->handle.id == id && index < export->chunk_count) {
            chunk = export->chunks[index];
        }
    }
    pthread_mutex_unlock(&exports->list_lock);
    return chunk.bytes > 0 ? wrap_chunk(&chunk, parcel) : CULVERT_ERROR_ARGUMENT;
}

static culvert_status_t add_chunk(culvert_export_t *export, const chunk_t *chunk)
{
    chunk_t *chunks = realloc(export->chunks, (export->chunk_count + 1) * sizeof *chunks);
    if (chunks == NULL) {
        return CULVERT_OUT_OF_MEMORY("an export");
    }
    export->chunks = chunks;
    chunks[export->chunk_count++] = *chunk;
    export->handle.address = chunks[0].address;
    export->handle.bytes += chunk->bytes;
    return CULVERT_OK;
}

static CULVERT_APART culvert_status_t export_virtual(culvert_exports_t *exports,
                                                     culvert_export_t *export, uintptr_t low,
                                                     uintptr_t high)
{
    chunk_t chunk;
    do {
        culvert_status_t status = chunk_at(low, &chunk);
        if (status == CULVERT_OK && (chunk.handle_types == 0 || chunk.bytes == 0)) {
            status = CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                  "a part of the range is unmapped or has no handle type");
        }
        if (status != CULVERT_OK || (status = add_chunk(export, &chunk)) != CULVERT_OK) {
            return status;
        }
        low = chunk.address + chunk.bytes;
    } while (low < high);
    if (export->chunk_count == 1 && (chunk.handle_types & CU_MEM_HANDLE_TYPE_FABRIC) &&
        share_chunk(&chunk, CU_MEM_HANDLE_TYPE_FABRIC, export->handle.opaque) == CULVERT_OK) {
        export->handle.kind = CULVERT_HANDLE_FABRIC;
        return CULVERT_OK;
    }
    const culvert_status_t status = culvert_courier_start(&exports->courier, pack_parcel, exports);
    export->handle.kind = CULVERT_HANDLE_CHUNKS;
    export->handle.courier = exports->courier.name;
    return status;
}

static CULVERT_APART culvert_status_t export_legacy(culvert_export_t *export,
                                                    const culvert_buffer_t *buffer)
{
    const chunk_t chunk = {buffer->allocation, buffer->allocation_bytes, buffer->id, 0, NULL};
    culvert_status_t status = add_chunk(export, &chunk);
    if (status != CULVERT_OK || (status = culvert_gpu_enter(buffer->gpu)) != CULVERT_OK) {
        return status;
    }
    CUipcMemHandle handle = {{0}};
    status = CULVERT_CUDA(cuIpcGetMemHandle, &handle, buffer->allocation);
    culvert_gpu_leave();
    export->handle.kind = CULVERT_HANDLE_LEGACY;
    memcpy(export->handle.opaque, &handle, sizeof handle);
    return status;
}

static CULVERT_APART culvert_status_t export_pooled(culvert_exports_t *exports,
                                                    culvert_export_t *export,
                                                    const culvert_buffer_t *buffer)
{
    const chunk_t chunk = {buffer->allocation, buffer->allocation_bytes, buffer->id,
                           buffer->handle_types, buffer->pool};
    culvert_parcel_t parcel = {.descriptor = -1};
    /* The driver exports a pointer only once its pool has been exported. */
    culvert_status_t status = add_chunk(export, &chunk);
    if (status != CULVERT_OK || (status = wrap_chunk(&chunk, &parcel)) != CULVERT_OK) {
        return status;
    }
    if (parcel.descriptor >= 0) {
        close(parcel.descriptor);
    }
    CUmemPoolPtrExportData data = {{0}};
    status = CULVERT_CUDA(cuMemPoolExportPointer, &data, buffer->allocation);
    if (status == CULVERT_OK) {
        status = culvert_courier_start(&exports->courier, pack_parcel, exports);
    }
    export->handle.kind = CULVERT_HANDLE_POOL;
    export->handle.courier = exports->courier.name;
    memcpy(export->handle.opaque, &data, sizeof data);
    return status;
}

static culvert_export_t *look_up(const culvert_exports_t *exports, uint64_t id, uintptr_t high)
{
    for (culvert_entry_t *entry = culvert_table_first(&exports->by_buffer_id, id); entry != NULL;
         entry = culvert_table_next(&exports->by_buffer_id, entry)) {
        culvert_export_t *export = CULVERT_CONTAINER(entry, culvert_export_t, entry);
        if (high <= export->handle.address + export->handle.bytes &&
            condition_of(export, 1) == INTACT) {
            return export;
        }
    }
    return NULL;
}

bool culvert_exports_first_sight(culvert_exports_t *exports, const culvert_buffer_t *buffer)
{
    uint64_t *seen = &exports->seen[buffer->id % CULVERT_SEEN_BUFFERS];
    if (*seen == buffer->id || culvert_table_first(&exports->by_buffer_id, buffer->id) != NULL) {
        return false;
    }
    *seen = buffer->id;
    return true;
}

culvert_status_t culvert_exports_find(culvert_exports_t *exports, const culvert_buffer_t *buffer,
                                      culvert_export_t **found)
{
    uintptr_t low = 0;
    uintptr_t high = 0;
    if (!culvert_view_span(buffer->view, buffer->bytes, &low, &high)) {
        return CULVERT_FAIL(CULVERT_ERROR_BUFFER, "the buffer leaves the address space");
    }
    *found = look_up(exports, buffer->id, high);
    if (*found != NULL) {
        return CULVERT_OK;
    }
    culvert_export_t *export = calloc(1, sizeof *export);
    if (export == NULL) {
        return CULVERT_OUT_OF_MEMORY("an export");
    }
    const culvert_status_t status =
        buffer->kind == CULVERT_MEMORY_VIRTUAL ? export_virtual(exports, export, low, high)
        : buffer->kind == CULVERT_MEMORY_POOL  ? export_pooled(exports, export, buffer)
                                               : export_legacy(export, buffer);
    if (status != CULVERT_OK) {
        free_export(export);
        return status;
    }
    export->handle.id = ++exports->last_id;
    culvert_table_append(&exports->by_buffer_id, &export->entry, buffer->id);
    pthread_mutex_lock(&exports->list_lock);
    culvert_list_append(&exports->all, &export->link);
    pthread_mutex_unlock(&exports->list_lock);
    *found = export;
    return CULVERT_OK;
}

const culvert_handle_t *culvert_export_handle(const culvert_export_t *export)
{
    return &export->handle;
}

void culvert_export_describe(const culvert_export_t *export, const culvert_buffer_t *buffer,
                             culvert_remote_t *remote)
{
    const culvert_layout_t *layout = buffer->view.layout;
    *remote = (culvert_remote_t){.handle = export->handle,
                                 .gpu = buffer->gpu->uuid,
                                 .base = buffer->view.base,
                                 .position = buffer->view.position};
    if (layout != NULL) {
        remote->extent = layout->extent;
        remote->run = layout->runs[0];
    }
}

culvert_status_t culvert_export_add_holder(culvert_export_t *export, uint64_t holder)
{
    for (size_t i = 0; i < export->holder_count; i++) {
        if (export->holders[i] == holder) {
            return CULVERT_OK;
        }
    }
    uint64_t *holders = realloc(export->holders, (export->holder_count + 1) * sizeof *holders);
    if (holders == NULL) {
        return CULVERT_OUT_OF_MEMORY("an export");
    }
    export->holders = holders;
    holders[export->holder_count++] = holder;
    return CULVERT_OK;
}

static void sweep(culvert_exports_t *exports, size_t most_chunks, bool legacy_only)
{
    pthread_mutex_lock(&exports->list_lock);
    size_t checked = 0;
    const culvert_link_t *first_kept = NULL;
    while (checked < most_chunks && !culvert_list_is_empty(&exports->all) &&
           exports->all.next != first_kept) {
        culvert_link_t *link = culvert_list_pop(&exports->all);
        culvert_export_t *export = CULVERT_CONTAINER(link, culvert_export_t, link);
        const bool skip = legacy_only && export->handle.kind != CULVERT_HANDLE_LEGACY;
        /* Only live exports count, so that the sweep keeps up with any rate of freeing. */
        if (skip || condition_of(export, 0) != REPLACED) {
            checked += export->chunk_count;
            culvert_list_append(&exports->all, link);
            first_kept = first_kept != NULL ? first_kept : link;
            continue;
        }
        for (size_t i = 0; i < export->holder_count; i++) {
            exports->revoke(exports->owner, export->holders[i], export->handle.id);
        }
        culvert_table_remove(&exports->by_buffer_id, &export->entry);
        free_export(export);
    }
    pthread_mutex_unlock(&exports->list_lock);
}

/* With several threads, one may be in here all the while that another frees. */
static uint64_t note_visit(culvert_exports_t *exports)
{
    const uint64_t now = culvert_now();
    exports->may_be_reused |= now - exports->last_visit > REUSE_TIME;
    exports->last_visit = exports->threaded ? exports->last_visit : now;
    return now;
}

CULVERT_APART void culvert_exports_sweep(culvert_exports_t *exports)
{
    const uint64_t now = note_visit(exports);
    if (now >= exports->next_sweep) {
        exports->next_sweep = now + SWEEP_INTERVAL;
        sweep(exports, SWEEP_CHUNKS, false);
    }
}

CULVERT_APART void culvert_exports_sweep_reused(culvert_exports_t *exports)
{
    note_visit(exports);
    if (exports->may_be_reused) {
        sweep(exports, SIZE_MAX, true);
        exports->may_be_reused = false;
        exports->last_visit = culvert_now();
    }
}
