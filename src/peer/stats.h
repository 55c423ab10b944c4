/*
 * What the user is told of the routes that data took: the tally, each new decision at a high enough
 * verbosity, and a warning when a large transfer falls to a slow path.
 */
#ifndef CULVERT_PEER_STATS_H
#define CULVERT_PEER_STATS_H

#include "peer/peer.h"

typedef struct {
    culvert_core_t *core;
    culvert_peers_t *peers;
    culvert_tally_t tally;
    culvert_volume_t delivered_to_self[CULVERT_PATH_COUNT];
    unsigned long long collectives[CULVERT_ALGORITHM_COUNT];
    uint64_t warned;           /* a bit for each culvert_reason_t */
    culvert_table_t decisions; /* that have been logged */
    culvert_link_t all_decisions;
} culvert_stats_t;

/* They are all zeros, or have been closed. */
void culvert_stats_open(culvert_stats_t *stats, culvert_peers_t *peers);
void culvert_stats_close(culvert_stats_t *stats);

/* For a message that has arrived in `buffer`. `sender` is NULL for a message to self. */
void culvert_stats_message(culvert_stats_t *stats, culvert_peer_t *sender,
                           culvert_traffic_t traffic, const culvert_buffer_t *buffer,
                           const culvert_route_t *route);
void culvert_stats_collective(culvert_stats_t *stats, const char *name,
                              culvert_algorithm_t algorithm, const culvert_route_t *route,
                              uint64_t bytes);
/* For a one-sided call at its origin, or for an enqueued one. */
void culvert_stats_call(culvert_stats_t *stats, culvert_traffic_t traffic, const char *name,
                        const culvert_route_t *route, uint64_t bytes);
culvert_status_t culvert_stats_warning_arrived(culvert_stats_t *stats, uint64_t word);

/* As culvert_stats_message, in a few instructions. */
static inline void culvert_stats_eager(culvert_stats_t *stats, culvert_peer_t *sender,
                                       culvert_traffic_t traffic, const culvert_buffer_t *buffer)
{
    static const culvert_route_t eager = {.path = CULVERT_PATH_EAGER};
    if (sender->core->log.verbosity >= CULVERT_LOG_DECISIONS) {
        culvert_stats_message(stats, sender, traffic, buffer, &eager);
        return;
    }
    culvert_tally_path(&stats->tally, traffic, CULVERT_PATH_EAGER, buffer->bytes);
    culvert_volume_add(&sender->delivered[CULVERT_PATH_EAGER], buffer->bytes);
}

#endif
