/*
 * The rendezvous: a message that is announced by an RTS, and moved once it has been matched. This
 * is the interface of the transfer layer. It sends RTS, handles FIN and ABORT, and gives each other
 * header to its protocol.
 */
#ifndef CULVERT_TRANSFER_RNDV_H
#define CULVERT_TRANSFER_RNDV_H

#include "transfer/select.h"

void culvert_transfers_open(culvert_transfers_t *transfers, culvert_peers_t *peers);
/* Frees all transfers, and calls no completion. The wire and the engine are gone. */
void culvert_transfers_close(culvert_transfers_t *transfers);
/* Finishes all transfers with this peer. The cause is recorded. */
void culvert_transfers_abandon(culvert_peer_t *peer, culvert_status_t status);

/* Returns CULVERT_PENDING if, and only if, the outcome's completion will be called. Without an
 * `eager_refusal`, the data goes with the RTS, and the send only waits to be matched. */
culvert_status_t culvert_rndv_send(culvert_transfers_t *transfers, culvert_peer_t *peer,
                                   const culvert_send_t *send, culvert_reason_t eager_refusal,
                                   culvert_outcome_t *outcome);
/* Moves a matched message into `buffer`. The completion may be called before this returns. If this
 * fails, it has touched neither the arrival nor the outcome. */
culvert_status_t culvert_rndv_receive(culvert_transfers_t *transfers, const culvert_arrival_t *rts,
                                      const culvert_buffer_t *buffer, bool self_contained,
                                      culvert_outcome_t *outcome);
/* For a header that names a transfer. */
culvert_status_t culvert_rndv_arrived(culvert_transfers_t *transfers,
                                      const culvert_arrival_t *arrival);

/* The FIN for an RTS that needs no transfer: it held the data, or its message is dropped. */
static inline culvert_header_t culvert_rndv_fin_for(const culvert_arrival_t *rts)
{
    return (culvert_header_t){
        .kind = CULVERT_KIND_FIN,
        .transfer = {.to = rts->header.message.id, .path = CULVERT_PATH_EAGER}};
}

#endif
