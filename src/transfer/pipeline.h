/*
 * The protocol in which the sender sends the message in fragments.
 *
 *   staged, host:  RTS ->   <- RTR_PIPELINE   DATA ->  ...                <- FIN
 *   shared:        RTS ->   <- RTR_PIPELINE   SHARED ->  <- RELEASE  ...  <- FIN
 *   bounced:       RTS ->   <- RTR_PIPELINE   BOUNCE ->  <- RELEASE  ...  <- FIN
 *
 * A bounced fragment waits in the sender's bounce buffer, where the receiver maps it (ipc-bounce)
 * or reads it (rdma-bounce). Each fragment names its own range, so if bouncing fails at either end,
 * the sender stages the rest. Within a node, a staged fragment is shared: the receiver reads it in
 * the sender's staging buffer.
 */
#ifndef CULVERT_TRANSFER_PIPELINE_H
#define CULVERT_TRANSFER_PIPELINE_H

#include "transfer/transfer.h"

extern const culvert_protocol_t culvert_pipeline;

/* Runs the protocol with one fragment, which is the rendezvous payload of the RTS itself. */
void culvert_pipeline_take_whole(culvert_transfer_t *receive, const culvert_payload_t *payload);
/* Resumes the sends that wait for room in a bounce buffer, or have had their turn. */
unsigned culvert_pipeline_progress(culvert_transfers_t *transfers);

#endif
