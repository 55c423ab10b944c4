#include "p2p/query.h"

#include "p2p/transfer.h"

static bool exports_dmabuf(const culvert_buffer_t *buffer)
{
    culvert_chunks_t chunks = {0};
    const bool exports = buffer->gpu != NULL &&
                         culvert_chunks_find(&chunks, buffer) == CULVERT_OK &&
                         culvert_chunks_try_dmabuf(&chunks, buffer->gpu) == CULVERT_OK;
    culvert_chunks_free(&chunks);
    return exports;
}

static void forecast_to(culvert_peer_t *peer, const culvert_buffer_t *buffer,
                        culvert_route_facts_t *facts, culvert_forecast_t *forecast)
{
    culvert_context_t *context = peer->context;
    const bool by_ring = buffer->gpu == NULL && peer->mailboxes_to != NULL;
    const bool small = buffer->bytes <= (by_ring ? culvert_ring_eager_limit(context)
                                                 : context->parameters.eager_limit);
    culvert_remote_t remote;
    facts->eager_refusal = culvert_route_eager(facts->paths, buffer->gpu != NULL, small, true);
    if (buffer->gpu == NULL || facts->eager_refusal == CULVERT_REASON_NONE) {
        return;
    }
    facts->sender.refusal = culvert_share(peer, buffer, &remote);
    facts->receiver.refusal = facts->sender.refusal;
    if (!peer->same_node) {
        const bool fabric =
            !peer->unmappable && culvert_fabric_works(&buffer->gpu->fabric, buffer->gpu->device);
        culvert_gpudirect_t *gpudirect = NULL;
        culvert_registration_t *registration = NULL;
        facts->bounce_refusal = fabric ? CULVERT_REASON_NONE : CULVERT_REASON_OTHER_NODE;
        facts->by_network = true;
        facts->rdma_sender = culvert_rdma_survey(context, buffer, &gpudirect, &registration);
        facts->rdma_receiver = facts->rdma_sender;
        culvert_registration_release(&registration);
        forecast->gpudirect = gpudirect;
    }
}

static culvert_status_t forecast_locked(culvert_context_t *context, uint64_t name,
                                        culvert_buffer_t *buffer, culvert_forecast_t *forecast)
{
    culvert_status_t status =
        culvert_buffer_classify(&context->gpus, buffer->view, buffer->bytes, buffer);
    if (status != CULVERT_OK ||
        (status = culvert_buffer_trim(buffer, buffer->bytes)) != CULVERT_OK) {
        return status;
    }
    culvert_route_facts_t facts = {.paths = context->parameters.paths,
                                   .same_process = name == context->launcher.name,
                                   .sender.device = buffer->gpu != NULL,
                                   .receiver.device = buffer->gpu != NULL};
    if (!facts.same_process) {
        culvert_peer_t *peer = culvert_peer_find(context, name);
        if ((status = peer != NULL ? culvert_peer_reach(peer) : CULVERT_ERROR_NO_MEMORY) !=
            CULVERT_OK) {
            return status;
        }
        forecast_to(peer, buffer, &facts, forecast);
    }
    forecast->route = culvert_route(&facts);
    forecast->exports_dmabuf = exports_dmabuf(buffer);
    return CULVERT_OK;
}

culvert_status_t culvert_forecast(culvert_context_t *context, uint64_t peer, const void *data,
                                  uint64_t bytes, culvert_forecast_t *forecast)
{
    culvert_buffer_t buffer = culvert_host_buffer(data, bytes);
    *forecast = (culvert_forecast_t){0};
    culvert_context_lock(context);
    const culvert_status_t status = forecast_locked(context, peer, &buffer, forecast);
    culvert_context_unlock(context);
    return status;
}
