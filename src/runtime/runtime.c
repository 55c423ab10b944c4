#include "runtime/runtime.h"

#include "p2p/eager_device.h"
#include "peer/owner_search.h"
#include "runtime/connections.h"
#include "runtime/progress.h"
#include "transfer/delegated_copy.h"
#include "transfer/rndv.h"

#include <inttypes.h>

static culvert_status_t dispatch(culvert_runtime_t *runtime, const culvert_arrival_t *arrival)
{
    culvert_peer_t *peer = arrival->peer;
    const culvert_header_t *header = &arrival->header;
    if (header->kind <= CULVERT_KIND_RTS) {
        return culvert_p2p_arrived(&runtime->p2p, arrival);
    }
    switch (header->kind) {
    case CULVERT_KIND_TEAM_MESSAGE:
        return culvert_team_message_arrived(&runtime->team_messages, arrival);
    case CULVERT_KIND_CREDIT:
        return culvert_peer_credited(peer, header->count);
    case CULVERT_KIND_REVOKE:
        culvert_mappings_revoke(&runtime->core.mappings, peer->name, header->count);
        culvert_owners_revoke(&runtime->core.owners, peer->name, header->count);
        return CULVERT_OK;
    case CULVERT_KIND_OWNER_QUERY:
    case CULVERT_KIND_OWNER_ANSWER:
    case CULVERT_KIND_HOLD:
        culvert_owner_search_arrived(arrival);
        return CULVERT_OK;
    case CULVERT_KIND_WARNING:
        return culvert_stats_warning_arrived(&runtime->stats, header->count);
    case CULVERT_KIND_CLOSE:
        peer->their_close = culvert_max(peer->their_close, header->count);
        return CULVERT_OK;
    case CULVERT_KIND_DELEGATE:
        return culvert_delegated_copy_arrived(&runtime->transfers, arrival);
    default:
        return culvert_rndv_arrived(&runtime->transfers, arrival);
    }
}

static CULVERT_HOT void on_arrival(void *owner, const void *header, size_t header_bytes,
                                   const culvert_payload_t *payload)
{
    culvert_runtime_t *runtime = owner;
    culvert_peers_t *peers = &runtime->peers;
    culvert_arrival_t arrival;
    uint64_t sender = 0;
    culvert_status_t status = culvert_header_decode(
        header, header_bytes, payload, runtime->core.launcher.name, &sender, &arrival.header);
    arrival.payload = *payload;
    arrival.peer = sender != UINT64_MAX ? culvert_peer_find(peers, sender) : NULL;
    if (arrival.peer == NULL) {
        culvert_log(&runtime->core.log, CULVERT_LOG_ALWAYS, "a message was dropped: %s.",
                    culvert_cause());
        culvert_payload_drop(peers, payload);
        return;
    }
    arrival.peer->received++;
    peers->need_attention |= arrival.peer->closing;
    if (status == CULVERT_OK && !arrival.peer->failed) {
        status = dispatch(runtime, &arrival);
    } else {
        culvert_payload_drop(peers, payload);
    }
    if (status != CULVERT_OK) {
        culvert_peer_fail(arrival.peer);
    }
}

static void on_failure(void *peer)
{
    culvert_peer_fail(peer);
}

static void revoke_export(void *peers, uint64_t holder, uint64_t id)
{
    culvert_peer_t *peer = culvert_peer_find(peers, holder);
    if (peer != NULL) {
        culvert_peer_tell(peer, &(culvert_header_t){.kind = CULVERT_KIND_REVOKE, .count = id});
    }
}

culvert_status_t culvert_runtime_open(culvert_runtime_t *runtime,
                                      const culvert_parameters_t *parameters,
                                      const culvert_launcher_t *launcher, culvert_wire_t *wire)
{
    culvert_core_open(&runtime->core, parameters, launcher, revoke_export, &runtime->peers);
    const culvert_status_t status = culvert_peers_open(&runtime->peers, &runtime->core, wire);
    if (status != CULVERT_OK) {
        wire->ops->destroy(wire);
        runtime->peers.wire = NULL;
        culvert_core_close(&runtime->core);
        return status;
    }
    runtime->core.poll = culvert_progress_poll;
    runtime->core.progress_thread.pass = culvert_progress_in_background;
    wire->ops->listen(wire, &(culvert_wire_handlers_t){on_arrival, on_failure, runtime});
    culvert_stats_open(&runtime->stats, &runtime->peers);
    culvert_team_messages_open(&runtime->team_messages, &runtime->peers);
    culvert_transfers_open(&runtime->transfers, &runtime->peers);
    culvert_p2p_open(&runtime->p2p, &runtime->transfers, &runtime->stats);
    culvert_coll_open(&runtime->coll, &runtime->p2p, &runtime->team_messages);
    culvert_rma_open(&runtime->rma, &runtime->p2p);
    culvert_stream_comms_open(&runtime->stream_comms, &runtime->coll);
    return CULVERT_OK;
}

void culvert_runtime_stop_thread(culvert_runtime_t *runtime)
{
    culvert_handover_queue_lose_thread(&runtime->stream_comms.queue);
    culvert_progress_thread_stop(&runtime->core.progress_thread);
}

static size_t remaining_peers(culvert_runtime_t *runtime)
{
    culvert_core_lock(&runtime->core);
    const size_t remaining = culvert_connections_remaining(runtime);
    culvert_core_unlock(&runtime->core);
    return remaining;
}

void culvert_runtime_drain(culvert_runtime_t *runtime)
{
    culvert_core_t *core = &runtime->core;
    const uint64_t timeout = core->parameters.close_timeout;
    culvert_runtime_stop_thread(runtime);
    uint64_t last_event = culvert_now();
    culvert_core_lock(core);
    culvert_connections_close(runtime);
    culvert_core_unlock(core);
    for (size_t remaining; (remaining = remaining_peers(runtime)) > 0;) {
        if (culvert_progress(runtime) > 0) {
            last_event = culvert_now();
        } else if (culvert_now() - last_event > timeout * CULVERT_SECOND) {
            culvert_log(&core->log, CULVERT_LOG_ALWAYS,
                        "%zu of its peers stayed silent for %" PRIu64 " s in MPI_Finalize. "
                        "Leaving without them. pml_culvert_close_timeout sets the wait.",
                        remaining, timeout);
            return;
        } else {
            core->launcher.idle();
        }
    }
}

void culvert_runtime_close(culvert_runtime_t *runtime)
{
    culvert_wire_t *wire = runtime->peers.wire;
    culvert_runtime_stop_thread(runtime);
    runtime->core.closing = true;
    /* What follows waits for the GPU's work, so no stream may go on waiting for the host. */
    culvert_stream_comms_close(&runtime->stream_comms);
    culvert_nccl_close(&runtime->coll.nccl);
    /* First stop all that could still touch a transfer's memory. */
    culvert_p2p_close(&runtime->p2p);
    culvert_core_stop_gpu_work(&runtime->core);
    culvert_delegated_copies_close(&runtime->transfers);
    wire->ops->destroy(wire);
    runtime->peers.wire = NULL;
    culvert_transfers_close(&runtime->transfers);
    culvert_eager_copies_close(&runtime->p2p);
    culvert_team_messages_close(&runtime->team_messages);
    culvert_stats_close(&runtime->stats);
    culvert_peers_close(&runtime->peers);
    culvert_core_close(&runtime->core);
}
