#include "transfer/forecast.h"

#include "peer/expose.h"
#include "transfer/rdma_get.h"
#include "transfer/select.h"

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
    culvert_core_t *core = peer->core;
    const bool by_ring = buffer->gpu == NULL && peer->mailboxes_to != NULL;
    const bool small =
        buffer->bytes <= (by_ring ? culvert_ring_eager_limit(core) : core->parameters.eager_limit);
    culvert_remote_t remote;
    facts->eager_refusal = culvert_route_eager(facts->paths, buffer->gpu != NULL, small, true);
    if (buffer->gpu == NULL || facts->eager_refusal == CULVERT_REASON_NONE) {
        return;
    }
    facts->sender.refusal = culvert_expose_to(peer, peer->name, buffer, &remote);
    facts->receiver.refusal = facts->sender.refusal;
    if (!peer->same_node) {
        const bool fabric =
            !peer->unmappable && culvert_fabric_works(&buffer->gpu->fabric, buffer->gpu->device);
        culvert_gpudirect_t *gpudirect = NULL;
        culvert_registration_t *registration = NULL;
        facts->bounce_refusal = fabric ? CULVERT_REASON_NONE : CULVERT_REASON_OTHER_NODE;
        facts->by_network = true;
        facts->rdma_sender = culvert_rdma_prepare(core, buffer, &gpudirect, &registration);
        facts->rdma_receiver = facts->rdma_sender;
        culvert_registration_release(&registration);
        forecast->gpudirect = gpudirect;
    }
}

culvert_status_t culvert_forecast(culvert_peers_t *peers, uint64_t name, const void *data,
                                  uint64_t bytes, culvert_forecast_t *forecast)
{
    culvert_core_t *core = peers->core;
    culvert_buffer_t buffer;
    *forecast = (culvert_forecast_t){0};
    culvert_status_t status = culvert_core_classify(core, culvert_view_of(data), bytes, &buffer);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_route_facts_t facts = {.paths = core->parameters.paths,
                                   .same_process = name == core->launcher.name,
                                   .sender.device = buffer.gpu != NULL,
                                   .receiver.device = buffer.gpu != NULL};
    if (!facts.same_process) {
        culvert_peer_t *peer = culvert_peer_find(peers, name);
        status = peer != NULL ? culvert_peer_reach(peer) : CULVERT_ERROR_NO_MEMORY;
        if (status != CULVERT_OK) {
            return status;
        }
        forecast_to(peer, &buffer, &facts, forecast);
    }
    forecast->route = culvert_route(&facts);
    forecast->exports_dmabuf = exports_dmabuf(&buffer);
    return CULVERT_OK;
}
