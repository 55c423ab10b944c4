#include "runtime/connections.h"

#include "transfer/rndv.h"

culvert_status_t culvert_connection_hold(culvert_runtime_t *runtime, uint64_t name)
{
    culvert_peer_t *peer = culvert_peer_find(&runtime->peers, name);
    if (peer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    peer->communicators++;
    peer->closing = false;
    culvert_list_remove(&peer->disconnected);
    return CULVERT_OK;
}

void culvert_connection_release(culvert_runtime_t *runtime, uint64_t name)
{
    culvert_peer_t *peer = culvert_peer_find(&runtime->peers, name);
    if (peer != NULL && --peer->communicators == 0) {
        culvert_peer_close(peer);
        culvert_mappings_forget_owner(&runtime->core.mappings, name);
        if (peer->same_node && peer->endpoint != NULL &&
            runtime->peers.wire->ops->release_if_ended != NULL) {
            culvert_list_append(&runtime->peers.disconnected, &peer->disconnected);
        }
    }
}

static void clean_up_after(culvert_runtime_t *runtime, culvert_peer_t *peer)
{
    culvert_wire_t *wire = runtime->peers.wire;
    peer->cleaned_up = true;
    culvert_team_messages_abandon(&runtime->team_messages, peer);
    culvert_p2p_abandon(&runtime->p2p, peer);
    culvert_transfers_abandon(peer, culvert_peer_failure(peer));
    if (peer->endpoint != NULL) {
        wire->ops->disconnect(wire, peer->endpoint);
    }
    culvert_gpudirects_abandon(&runtime->core.gpudirects, peer->name);
    culvert_mappings_forget_owner(&runtime->core.mappings, peer->name);
}

CULVERT_APART void culvert_connections_attend(culvert_runtime_t *runtime)
{
    runtime->peers.need_attention = false;
    CULVERT_LIST_EACH(link, &runtime->peers.all) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        if (peer->failed && !peer->cleaned_up) {
            clean_up_after(runtime, peer);
        } else if (peer->closing) {
            culvert_peer_close(peer);
        }
    }
}

void culvert_connections_close(culvert_runtime_t *runtime)
{
    runtime->core.closing = true;
    culvert_p2p_drop_unmatched(&runtime->p2p);
    CULVERT_LIST_EACH(link, &runtime->peers.all) {
        culvert_peer_close(CULVERT_CONTAINER(link, culvert_peer_t, link));
    }
}

size_t culvert_connections_remaining(culvert_runtime_t *runtime)
{
    const culvert_wire_t *wire = runtime->peers.wire;
    size_t remaining = !culvert_list_is_empty(&runtime->p2p.eager_copies);
    CULVERT_LIST_EACH(link, &runtime->peers.all) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        if (!culvert_peer_is_drained(peer)) {
            remaining++;
            continue;
        }
        /* Nobody waits for these: their requests were freed, or their receives never posted. */
        culvert_transfers_abandon(peer, CULVERT_ERROR_PEER);
        remaining += !peer->failed && !culvert_list_is_empty(&peer->transfers.all);
    }
    /* This rank's own CLOSE may not have left yet. What waits for a failed peer may never leave. */
    return remaining == 0 && runtime->peers.failed == 0 ? wire->ops->pending(wire) > 0 : remaining;
}
