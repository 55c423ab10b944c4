/*
 * All that Culvert holds in one process: the state of each layer. The runtime opens and closes the
 * layers, and gives each arriving header to its own. It must not move once it is open.
 */
#ifndef CULVERT_RUNTIME_RUNTIME_H
#define CULVERT_RUNTIME_RUNTIME_H

#include "enqueue/stream_comm.h"
#include "rma/task.h"

typedef struct {
    culvert_core_t core;
    culvert_peers_t peers;
    culvert_transfers_t transfers;
    culvert_p2p_t p2p;
    culvert_coll_t coll;
    culvert_rma_t rma;
    culvert_stream_comms_t stream_comms;
    culvert_team_messages_t team_messages;
    culvert_stats_t stats;
} culvert_runtime_t;

/* The caller does not hold the lock for these. The runtime takes over the wire, also when
 * opening fails. */
culvert_status_t culvert_runtime_open(culvert_runtime_t *runtime,
                                      const culvert_parameters_t *parameters,
                                      const culvert_launcher_t *launcher, culvert_wire_t *wire);
/* From here on, work advances only within MPI calls. */
void culvert_runtime_stop_thread(culvert_runtime_t *runtime);
/* Closes every connection, and waits for the peers to do so, or to stay silent for close_timeout.
 */
void culvert_runtime_drain(culvert_runtime_t *runtime);
/* Call it once no peer will send any more. */
void culvert_runtime_close(culvert_runtime_t *runtime);

#endif
