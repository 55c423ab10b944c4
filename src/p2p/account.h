/*
 * What the user is told of the routes that data took: the tally, each new decision at a high enough
 * verbosity, and a warning when a large transfer falls to a slow path. The caller holds the context
 * lock.
 */
#ifndef CULVERT_P2P_ACCOUNT_H
#define CULVERT_P2P_ACCOUNT_H

#include "p2p/peer.h"

/* For a receive that has its data. `peer` is NULL for a message to self. */
void culvert_account_message(const culvert_request_t *receive, culvert_peer_t *peer,
                             const culvert_route_t *taken);
void culvert_account_collective(culvert_context_t *context, const char *name,
                                culvert_algorithm_t algorithm, const culvert_route_t *route,
                                uint64_t bytes);
culvert_status_t culvert_account_warning_arrived(culvert_context_t *context, uint64_t word);
void culvert_account_close(culvert_context_t *context);

static inline culvert_traffic_t culvert_traffic_of(int32_t tag)
{
    return tag < 0 ? CULVERT_TRAFFIC_INTERNAL : CULVERT_TRAFFIC_MESSAGES;
}

/* The same as for any message, in a few instructions. */
static inline void culvert_account_eager(const culvert_request_t *receive, culvert_peer_t *peer)
{
    static const culvert_route_t eager = {.path = CULVERT_PATH_EAGER};
    culvert_context_t *context = receive->context;
    if (context->log.verbosity >= CULVERT_LOG_DECISIONS) {
        culvert_account_message(receive, peer, &eager);
        return;
    }
    culvert_tally_path(&context->tally, culvert_traffic_of(receive->match.tag), CULVERT_PATH_EAGER,
                       receive->buffer.bytes);
    culvert_volume_add(&peer->delivered[CULVERT_PATH_EAGER], receive->buffer.bytes);
}

#endif
