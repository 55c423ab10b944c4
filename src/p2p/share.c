#include "p2p/share.h"

#define DESCRIPTOR_MAPPING_COST 16

culvert_reason_t culvert_share_refusal(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    if (buffer->gpu != NULL && !peer->same_node &&
        (peer->unmappable || (buffer->handle_types & CU_MEM_HANDLE_TYPE_FABRIC) == 0)) {
        return CULVERT_REASON_OTHER_NODE;
    }
    return culvert_buffer_refusal(buffer);
}

bool culvert_share_is_premature(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    culvert_context_t *context = peer->context;
    const uint64_t factor = buffer->kind == CULVERT_MEMORY_DEVICE ? 1 : DESCRIPTOR_MAPPING_COST;
    return buffer->bytes <= factor * context->parameters.first_use_limit &&
           context->parameters.paths == CULVERT_ALL_PATHS &&
           culvert_share_refusal(peer, buffer) == CULVERT_REASON_NONE &&
           culvert_exports_first_sight(&context->exports, buffer);
}

culvert_reason_t culvert_share_through(culvert_peer_t *peer, uint64_t executor,
                                       const culvert_buffer_t *buffer, culvert_remote_t *remote)
{
    const culvert_reason_t refusal = culvert_share_refusal(peer, buffer);
    if (refusal != CULVERT_REASON_NONE) {
        return refusal;
    }
    culvert_context_t *context = peer->context;
    culvert_export_t *export = NULL;
    if (culvert_exports_find(&context->exports, buffer, &export) != CULVERT_OK ||
        culvert_export_add_holder(export, peer->name) != CULVERT_OK ||
        (executor != peer->name && executor != context->launcher.name &&
         culvert_export_add_holder(export, executor) != CULVERT_OK)) {
        culvert_log(&context->log, CULVERT_LOG_FALLBACKS,
                    "a buffer cannot be exported (%s). Trying the next path.", culvert_cause());
        return CULVERT_REASON_EXPORT_FAILED;
    }
    culvert_export_describe(export, buffer, remote);
    return peer->same_node || remote->handle.kind == CULVERT_HANDLE_FABRIC
               ? CULVERT_REASON_NONE
               : CULVERT_REASON_OTHER_NODE;
}

culvert_reason_t culvert_share(culvert_peer_t *peer, const culvert_buffer_t *buffer,
                               culvert_remote_t *remote)
{
    return culvert_share_through(peer, peer->name, buffer, remote);
}

/* Importing pool memory blocks, for every message anew. */
bool culvert_share_is_cheap(const culvert_context_t *context, const culvert_buffer_t *buffer)
{
    const culvert_parameters_t *parameters = &context->parameters;
    return culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC) &&
           parameters->mapping_cache_entries > 0 && buffer->kind != CULVERT_MEMORY_POOL &&
           culvert_buffer_refusal(buffer) == CULVERT_REASON_NONE;
}
