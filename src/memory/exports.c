#include "memory/exports.h"

#include "base/worker.h"
#include "cuda/host_function.h"
#include "memory/chunks.h"
#include "memory/import.h"
#include "memory/trial.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SWEEP_INTERVAL (2 * CULVERT_MILLISECOND)
#define SWEEP_CHUNKS 64
/* The progress thread sweeps seldom, and so has to check all exports now and then. */
#define FULL_SWEEP_INTERVAL (300 * CULVERT_MILLISECOND)
/* Nanoseconds. Giving a block back to the driver and getting another takes several times as long.
 */
#define PAUSE_TIME 20000

/* Searching so many bytes takes as long as checking one export. */
#define BYTES_PER_CHECK 512

struct culvert_export {
    culvert_exports_t *exports;
    const culvert_gpu_t *gpu;
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_handle_t handle;
    culvert_chunks_t chunks;
    uint64_t *holders;
    size_t holder_count;
};

void culvert_exports_init(culvert_exports_t *exports, bool threaded, culvert_revoke_t *revoke,
                          void *owner)
{
    *exports = (culvert_exports_t){
        .threaded = threaded, .process_id = (uint64_t)getpid(), .revoke = revoke, .owner = owner};
    culvert_list_init(&exports->all);
    pthread_mutex_init(&exports->list_lock, NULL);
}

static void free_export(culvert_export_t *export)
{
    culvert_chunks_free(&export->chunks);
    free(export->holders);
    free(export);
}

void culvert_exports_close(culvert_exports_t *exports)
{
    culvert_fd_server_stop(&exports->fd_server);
    for (culvert_link_t *link; (link = culvert_list_pop(&exports->all)) != NULL;) {
        free_export(CULVERT_CONTAINER(link, culvert_export_t, link));
    }
    culvert_table_clear(&exports->by_buffer_id);
    pthread_mutex_destroy(&exports->list_lock);
}

static culvert_status_t share_chunk(const culvert_chunk_t *chunk, CUmemAllocationHandleType type,
                                    void *shareable)
{
    culvert_driver_relax_capture_mode();
    const culvert_status_t status =
        chunk->pool != NULL
            ? CULVERT_CUDA(cuMemPoolExportToShareableHandle, shareable, chunk->pool, type, 0)
            : culvert_virtual_export(chunk->address, type, shareable);
    culvert_driver_restore_capture_mode();
    return status;
}

static culvert_status_t wrap_chunk(const culvert_chunk_t *chunk, culvert_fd_message_t *fd_message)
{
    fd_message->bytes = chunk->bytes;
    return chunk->handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
               ? share_chunk(chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                             &fd_message->descriptor)
               : share_chunk(chunk, CU_MEM_HANDLE_TYPE_FABRIC, fd_message->fabric);
}

static culvert_status_t pack_fd_message(void *owner, uint64_t id, uint64_t index,
                                        culvert_fd_message_t *fd_message)
{
    culvert_exports_t *exports = owner;
    culvert_chunk_t chunk = {0};
    const culvert_gpu_t *gpu = NULL;
    pthread_mutex_lock(&exports->list_lock);
    CULVERT_LIST_EACH(link, &exports->all) {
        const culvert_export_t *export = CULVERT_CONTAINER(link, culvert_export_t, link);
        if (export->handle.id == (id & ~CULVERT_TRIAL_ORDER) && index < export->chunks.count) {
            gpu = export->gpu;
            chunk = export->chunks.all[index];
        }
    }
    pthread_mutex_unlock(&exports->list_lock);
    if (id & CULVERT_TRIAL_ORDER) {
        return gpu != NULL && index == 0 ? culvert_trial_pack(gpu, fd_message)
                                         : CULVERT_ERROR_ARGUMENT;
    }
    return gpu != NULL ? wrap_chunk(&chunk, fd_message) : CULVERT_ERROR_ARGUMENT;
}

static culvert_status_t export_virtual(culvert_exports_t *exports, culvert_export_t *export)
{
    const culvert_chunks_t *chunks = &export->chunks;
    for (size_t i = 0; i < chunks->count; i++) {
        if (chunks->all[i].handle_types == 0) {
            return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                "a part of the range has no handle type");
        }
    }
    if (chunks->count == 1 && (chunks->all->handle_types & CU_MEM_HANDLE_TYPE_FABRIC) &&
        share_chunk(chunks->all, CU_MEM_HANDLE_TYPE_FABRIC, export->handle.opaque) == CULVERT_OK) {
        export->handle.kind = CULVERT_HANDLE_FABRIC;
        return CULVERT_OK;
    }
    const culvert_status_t status =
        culvert_fd_server_start(&exports->fd_server, pack_fd_message, exports);
    export->handle.kind = CULVERT_HANDLE_CHUNKS;
    export->handle.fd_server = exports->fd_server.name;
    return status;
}

static bool holds_process_id(const culvert_exports_t *exports, culvert_view_t view, uint64_t bytes)
{
    return culvert_view_contains(view, bytes, &exports->process_id, sizeof exports->process_id);
}

static culvert_status_t export_legacy(culvert_exports_t *exports, culvert_export_t *export)
{
    CUipcMemHandle handle = {{0}};
    const culvert_status_t status =
        CULVERT_CUDA(cuIpcGetMemHandle, &handle, export->chunks.address);
    if (status != CULVERT_OK) {
        return status;
    }
    export->handle.kind = CULVERT_HANDLE_LEGACY;
    memcpy(export->handle.opaque, &handle, sizeof handle);
    exports->handles_are_opaque |=
        !holds_process_id(exports, culvert_view_of(&handle), sizeof handle);
    /* Here the fd server serves only the trial of peer access, which can be done without. */
    culvert_fd_server_start(&exports->fd_server, pack_fd_message, exports);
    export->handle.fd_server = exports->fd_server.name;
    return CULVERT_OK;
}

static culvert_status_t export_pooled(culvert_exports_t *exports, culvert_export_t *export,
                                      const culvert_buffer_t *buffer)
{
    culvert_fd_message_t fd_message = {.descriptor = -1};
    /* The driver exports a pointer only once its pool has been exported. */
    culvert_status_t status = wrap_chunk(export->chunks.all, &fd_message);
    if (status != CULVERT_OK) {
        return status;
    }
    if (fd_message.descriptor >= 0) {
        close(fd_message.descriptor);
    }
    CUmemPoolPtrExportData data = {{0}};
    status = CULVERT_CUDA(cuMemPoolExportPointer, &data, buffer->allocation);
    if (status == CULVERT_OK) {
        status = culvert_fd_server_start(&exports->fd_server, pack_fd_message, exports);
    }
    export->handle.kind = CULVERT_HANDLE_POOL;
    export->handle.fd_server = exports->fd_server.name;
    memcpy(export->handle.opaque, &data, sizeof data);
    return status;
}

uint64_t culvert_exports_count_use(culvert_exports_t *exports, const culvert_buffer_t *buffer)
{
    const size_t index = buffer->id % CULVERT_SEEN_BUFFERS;
    if (exports->seen[index].id != buffer->id) {
        exports->seen[index].id = buffer->id;
        exports->seen[index].times = 0;
    }
    return exports->seen[index].times++;
}

bool culvert_exports_first_sight(culvert_exports_t *exports, const culvert_buffer_t *buffer)
{
    return culvert_table_first(&exports->by_buffer_id, buffer->id) == NULL &&
           culvert_exports_count_use(exports, buffer) == 0;
}

static CULVERT_APART culvert_status_t create(culvert_exports_t *exports,
                                             const culvert_buffer_t *buffer,
                                             culvert_export_t **found)
{
    culvert_export_t *export = calloc(1, sizeof *export);
    if (export == NULL) {
        return CULVERT_OUT_OF_MEMORY("an export");
    }
    culvert_status_t status = culvert_chunks_find(&export->chunks, buffer);
    if (status == CULVERT_OK && (status = culvert_gpu_enter(buffer->gpu)) == CULVERT_OK) {
        status = buffer->kind == CULVERT_MEMORY_VIRTUAL ? export_virtual(exports, export)
                 : buffer->kind == CULVERT_MEMORY_POOL  ? export_pooled(exports, export, buffer)
                                                        : export_legacy(exports, export);
        culvert_gpu_leave();
    }
    if (status != CULVERT_OK) {
        free_export(export);
        return status;
    }
    export->exports = exports;
    export->gpu = buffer->gpu;
    export->handle.address = export->chunks.address;
    export->handle.bytes = export->chunks.bytes;
    export->handle.id = ++exports->last_id;
    culvert_table_append(&exports->by_buffer_id, &export->entry, buffer->id);
    pthread_mutex_lock(&exports->list_lock);
    culvert_list_append(&exports->all, &export->link);
    pthread_mutex_unlock(&exports->list_lock);
    *found = export;
    return CULVERT_OK;
}

culvert_status_t culvert_exports_find(culvert_exports_t *exports, const culvert_buffer_t *buffer,
                                      culvert_export_t **found)
{
    for (culvert_entry_t *entry = culvert_table_first(&exports->by_buffer_id, buffer->id);
         entry != NULL; entry = culvert_table_next(&exports->by_buffer_id, entry)) {
        *found = CULVERT_CONTAINER(entry, culvert_export_t, entry);
        if (culvert_chunks_hold(&(*found)->chunks, buffer)) {
            return CULVERT_OK;
        }
    }
    return create(exports, buffer, found);
}

culvert_export_t *culvert_exports_look_up(const culvert_exports_t *exports, uintptr_t address,
                                          uint64_t id)
{
    for (culvert_entry_t *entry =
             culvert_table_first(&exports->by_buffer_id, culvert_buffer_id_at(address));
         entry != NULL; entry = culvert_table_next(&exports->by_buffer_id, entry)) {
        culvert_export_t *export = CULVERT_CONTAINER(entry, culvert_export_t, entry);
        if (export->handle.id == id) {
            return export;
        }
    }
    return NULL;
}

const culvert_handle_t *culvert_export_handle(const culvert_export_t *export)
{
    return &export->handle;
}

const culvert_gpu_t *culvert_export_gpu(const culvert_export_t *export)
{
    return export->gpu;
}

/* Only these can be why the driver refuses the application a new handle. */
static bool is_held_legacy(const culvert_export_t *export)
{
    return export->handle.kind == CULVERT_HANDLE_LEGACY && export->holder_count > 0;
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
    export->exports->legacy_count += export->holder_count == 1 && is_held_legacy(export);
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
        const bool skip = legacy_only && !is_held_legacy(export);
        /* Only live exports count, so that the sweep keeps up with any rate of freeing. */
        if (skip || !culvert_chunks_are_gone(&export->chunks)) {
            checked += export->chunks.count;
            culvert_list_append(&exports->all, link);
            first_kept = first_kept != NULL ? first_kept : link;
            continue;
        }
        for (size_t i = 0; i < export->holder_count; i++) {
            exports->revoke(exports->owner, export->holders[i], export->handle.id);
        }
        exports->legacy_count -= is_held_legacy(export);
        culvert_table_remove(&exports->by_buffer_id, &export->entry);
        free_export(export);
    }
    pthread_mutex_unlock(&exports->list_lock);
}

/* Notes whether the application has been away from MPI for a while. With several threads it
 * always may have been, since one may free while another stays in MPI. */
static uint64_t note_visit(culvert_exports_t *exports)
{
    const uint64_t now = culvert_now();
    exports->has_paused |= now - exports->last_visit > PAUSE_TIME;
    exports->last_visit = exports->threaded ? exports->last_visit : now;
    return now;
}

CULVERT_APART void culvert_exports_sweep(culvert_exports_t *exports)
{
    const bool background = culvert_thread_is_background();
    const uint64_t now = background ? culvert_now() : note_visit(exports);
    if (now >= exports->next_sweep) {
        const bool full = background && now >= exports->next_full_sweep;
        exports->next_sweep = now + SWEEP_INTERVAL;
        exports->next_full_sweep = full ? now + FULL_SWEEP_INTERVAL : exports->next_full_sweep;
        sweep(exports, full ? SIZE_MAX : SWEEP_CHUNKS, false);
    }
}

/* The data is searched only if that is quicker than checking all exports, less `spare_checks`. So a
 * send's cost does not grow with their number. */
static bool may_hold_own_handle(const culvert_exports_t *exports, const culvert_buffer_t *sent,
                                size_t spare_checks)
{
    return exports->legacy_count <= spare_checks + sent->bytes / BYTES_PER_CHECK ||
           exports->handles_are_opaque || holds_process_id(exports, sent->view, sent->bytes);
}

/* A small allocation can be replaced within microseconds, so every send counts. After a pause, few
 * exports are all checked, which also covers a handle that is sent encoded. */
CULVERT_APART void culvert_exports_sweep_for(culvert_exports_t *exports,
                                             const culvert_buffer_t *sent)
{
    /* The application is running meanwhile, so this sweep cannot stand in for a later one. */
    if (culvert_thread_is_background()) {
        if (may_hold_own_handle(exports, sent, SWEEP_CHUNKS)) {
            sweep(exports, SIZE_MAX, true);
        }
        return;
    }
    note_visit(exports);
    if (may_hold_own_handle(exports, sent, exports->has_paused ? SWEEP_CHUNKS : 0) &&
        !culvert_in_host_function()) {
        sweep(exports, SIZE_MAX, true);
        exports->has_paused = false;
        exports->last_visit = culvert_now();
    }
}
