#include "p2p/connections.h"

#include "p2p/message.h"
#include "p2p/transfer.h"

#include <inttypes.h>

culvert_status_t culvert_connection_hold(culvert_context_t *context, uint64_t name)
{
    culvert_context_lock(context);
    culvert_peer_t *peer = culvert_peer_find(context, name);
    if (peer != NULL) {
        peer->communicators++;
        peer->closing = false;
        culvert_list_remove(&peer->disconnected);
    }
    culvert_context_unlock(context);
    return peer != NULL ? CULVERT_OK : CULVERT_ERROR_NO_MEMORY;
}

void culvert_connection_release(culvert_context_t *context, uint64_t name)
{
    culvert_context_lock(context);
    culvert_peer_t *peer = culvert_peer_find(context, name);
    if (peer != NULL && --peer->communicators == 0) {
        culvert_peer_close(peer);
        culvert_mappings_forget_owner(&context->mappings, name);
        if (peer->same_node && peer->endpoint != NULL &&
            context->wire->ops->release_if_ended != NULL) {
            culvert_list_append(&context->disconnected, &peer->disconnected);
        }
    }
    culvert_context_unlock(context);
}

void culvert_connections_close(culvert_context_t *context)
{
    culvert_context_lock(context);
    context->closing = true;
    culvert_channels_empty(context);
    CULVERT_LIST_EACH(link, &context->peers) {
        culvert_peer_close(CULVERT_CONTAINER(link, culvert_peer_t, link));
    }
    culvert_context_unlock(context);
}

size_t culvert_connections_remaining(culvert_context_t *context)
{
    size_t remaining = 0;
    bool any_failed = false;
    culvert_context_lock(context);
    CULVERT_LIST_EACH(link, &context->peers) {
        culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        any_failed |= peer->failed;
        if (!culvert_peer_is_drained(peer)) {
            remaining++;
            continue;
        }
        /* Nobody waits for these: their requests were freed, or their receives never posted. */
        culvert_transfers_abandon(peer, CULVERT_ERROR_PEER);
        remaining += !peer->failed && !culvert_list_is_empty(&peer->transfers);
    }
    /* Our own CLOSE may not have left yet. What waits for a failed peer may never leave. */
    remaining += remaining == 0 && context->wire->ops->pending(context->wire) > 0 && !any_failed;
    culvert_context_unlock(context);
    return remaining;
}

void culvert_connections_drain(culvert_context_t *context)
{
    const uint64_t timeout = context->parameters.close_timeout;
    uint64_t last_event = culvert_now();
    culvert_connections_close(context);
    for (size_t remaining; (remaining = culvert_connections_remaining(context)) > 0;) {
        if (culvert_context_progress(context) > 0) {
            last_event = culvert_now();
        } else if (culvert_now() - last_event > timeout * CULVERT_SECOND) {
            culvert_log(&context->log, CULVERT_LOG_ALWAYS,
                        "%zu of its peers stayed silent for %" PRIu64 " s in MPI_Finalize. "
                        "Leaving without them. pml_culvert_close_timeout sets the wait.",
                        remaining, timeout);
            return;
        } else {
            context->launcher.idle();
        }
    }
}
