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

culvert_reason_t culvert_expose(culvert_core_t *core, const culvert_buffer_t *buffer,
                                culvert_export_t **export)
{
    const culvert_reason_t refusal = culvert_buffer_refusal(buffer);
    return refusal != CULVERT_REASON_NONE ? refusal
           : culvert_exports_find(&core->exports, buffer, export) != CULVERT_OK
               ? export_failed(core)
               : CULVERT_REASON_NONE;
}

culvert_reason_t culvert_expose_refusal(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    if (buffer->gpu != NULL && !peer->same_node &&
        (peer->unmappable || (buffer->handle_types & CU_MEM_HANDLE_TYPE_FABRIC) == 0)) {
        return CULVERT_REASON_OTHER_NODE;
    }
    return culvert_buffer_refusal(buffer);
}

culvert_reason_t culvert_expose_to(culvert_peer_t *peer, uint64_t executor,
                                   const culvert_buffer_t *buffer, culvert_remote_t *remote)
{
    culvert_core_t *core = peer->core;
    culvert_export_t *export = NULL;
    culvert_reason_t refusal = culvert_expose_refusal(peer, buffer);
    if (refusal != CULVERT_REASON_NONE ||
        (refusal = culvert_expose(core, buffer, &export)) != CULVERT_REASON_NONE) {
        return refusal;
    }
    if (culvert_export_add_holder(export, peer->name) != CULVERT_OK ||
        (executor != peer->name && executor != core->launcher.name &&
         culvert_export_add_holder(export, executor) != CULVERT_OK)) {
        return export_failed(core);
    }
    culvert_export_describe(export, buffer, remote);
    return peer->same_node || remote->handle.kind == CULVERT_HANDLE_FABRIC
               ? CULVERT_REASON_NONE
               : CULVERT_REASON_OTHER_NODE;
}

/* Pool memory is imported anew for every message, and that blocks. */
bool culvert_expose_is_cheap(const culvert_core_t *core, const culvert_buffer_t *buffer)
{
    return ipc_is_allowed(core) && core->parameters.mapping_cache_entries > 0 &&
           buffer->kind != CULVERT_MEMORY_POOL &&
           culvert_buffer_refusal(buffer) == CULVERT_REASON_NONE;
}

bool culvert_expose_is_premature(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    culvert_core_t *core = peer->core;
    const uint64_t factor = buffer->kind == CULVERT_MEMORY_DEVICE ? 1 : DESCRIPTOR_MAPPING_COST;
    return buffer->bytes <= factor * core->parameters.first_use_limit &&
           core->parameters.paths == CULVERT_ALL_PATHS &&
           culvert_expose_refusal(peer, buffer) == CULVERT_REASON_NONE &&
           culvert_exports_first_sight(&core->exports, buffer);
}
