#include "peer/expose.h"

/* Mapping by a file descriptor takes about so many times as long as by a legacy handle. */
#define DESCRIPTOR_MAPPING_COST 16

static culvert_reason_t export_failed(const culvert_core_t *core)
{
    culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                "a buffer cannot be exported (%s). Trying the next path.", culvert_cause());
    return CULVERT_REASON_EXPORT_FAILED;
}

static bool ipc_is_allowed(const culvert_core_t *core)
{
    return culvert_paths_contain(core->parameters.paths, CULVERT_PATH_IPC);
}

static CULVERT_APART culvert_reason_t refuse_imported(const culvert_core_t *core,
                                                      const culvert_buffer_t *buffer)
{
    const culvert_ownership_t *record = culvert_owners_find(&core->owners, buffer->id);
    if (record == NULL) {
        return culvert_owners_are_sought(&core->parameters) ? CULVERT_REASON_OWNER_UNKNOWN
                                                            : CULVERT_REASON_IMPORTED;
    }
    return record->refusal != CULVERT_REASON_NONE ? record->refusal
                                                  : culvert_buffer_shape_refusal(buffer);
}

static culvert_reason_t refuse(const culvert_core_t *core, const culvert_buffer_t *buffer)
{
    return buffer->kind == CULVERT_MEMORY_IMPORTED ? refuse_imported(core, buffer)
                                                   : culvert_buffer_refusal(buffer);
}

static void describe(const culvert_buffer_t *buffer, const culvert_handle_t *handle,
                     culvert_remote_t *remote)
{
    const culvert_layout_t *layout = buffer->view.layout;
    *remote = (culvert_remote_t){.handle = *handle,
                                 .gpu = buffer->gpu->uuid,
                                 .base = buffer->view.base,
                                 .position = buffer->view.position};
    if (layout != NULL) {
        remote->extent = layout->extent;
        remote->run = layout->runs[0];
    }
}

culvert_reason_t culvert_expose(culvert_core_t *core, const culvert_buffer_t *buffer,
                                culvert_remote_t *remote, culvert_export_t **export)
{
    const culvert_reason_t refusal = refuse(core, buffer);
    *export = NULL;
    if (refusal != CULVERT_REASON_NONE) {
        return refusal;
    }
    if (buffer->kind == CULVERT_MEMORY_IMPORTED) {
        const culvert_candidate_t *found = &culvert_owners_find(&core->owners, buffer->id)->found;
        describe(buffer, &found->handle, remote);
        remote->owner = found->owner;
        return CULVERT_REASON_NONE;
    }
    if (culvert_exports_find(&core->exports, buffer, export) != CULVERT_OK) {
        *export = NULL;
        return export_failed(core);
    }
    describe(buffer, culvert_export_handle(*export), remote);
    return CULVERT_REASON_NONE;
}

culvert_reason_t culvert_expose_refusal(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    if (buffer->gpu != NULL && !peer->same_node &&
        (peer->unmappable || (buffer->handle_types & CU_MEM_HANDLE_TYPE_FABRIC) == 0)) {
        return CULVERT_REASON_OTHER_NODE;
    }
    return refuse(peer->core, buffer);
}

culvert_reason_t culvert_expose_to(culvert_peer_t *peer, uint64_t executor,
                                   const culvert_buffer_t *buffer, culvert_remote_t *remote)
{
    culvert_core_t *core = peer->core;
    culvert_export_t *export = NULL;
    culvert_reason_t refusal = culvert_expose_refusal(peer, buffer);
    if (refusal != CULVERT_REASON_NONE ||
        (refusal = culvert_expose(core, buffer, remote, &export)) != CULVERT_REASON_NONE) {
        return refusal;
    }
    if (export != NULL && (culvert_export_add_holder(export, peer->name) != CULVERT_OK ||
                           (executor != peer->name && executor != core->launcher.name &&
                            culvert_export_add_holder(export, executor) != CULVERT_OK))) {
        return export_failed(core);
    }
    return peer->same_node || remote->handle.kind == CULVERT_HANDLE_FABRIC
               ? CULVERT_REASON_NONE
               : CULVERT_REASON_OTHER_NODE;
}

/* Pool memory is imported anew for every message, and that blocks. */
bool culvert_expose_is_cheap(const culvert_core_t *core, const culvert_buffer_t *buffer)
{
    return ipc_is_allowed(core) && core->parameters.mapping_cache_entries > 0 &&
           buffer->kind != CULVERT_MEMORY_POOL && refuse(core, buffer) == CULVERT_REASON_NONE;
}

bool culvert_expose_is_premature(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    culvert_core_t *core = peer->core;
    const uint64_t factor = buffer->kind == CULVERT_MEMORY_DEVICE ? 1 : DESCRIPTOR_MAPPING_COST;
    return buffer->bytes <= factor * core->parameters.first_use_limit &&
           buffer->kind != CULVERT_MEMORY_IMPORTED && core->parameters.paths == CULVERT_ALL_PATHS &&
           culvert_expose_refusal(peer, buffer) == CULVERT_REASON_NONE &&
           culvert_exports_first_sight(&core->exports, buffer);
}
