/*
 * Finds the executor of a GPU that ranks take turns on: the one rank that should launch all their
 * copies, since each further rank that launches costs a context switch.
 *
 * No rank knows all that share its GPU. So each RTS proposes the lowest that its sender knows, and
 * a receiver adopts a proposal from a lower rank for its own next sends.
 */
#ifndef CULVERT_TRANSFER_ELECTION_H
#define CULVERT_TRANSFER_ELECTION_H

#include "transfer/transfer.h"

/* Puts a proposal in the RTS of a device send. It returns that process's name, or the receiver's if
 * it proposes none. */
uint64_t culvert_election_propose(const culvert_transfer_t *send, culvert_message_body_t *rts);
/* Learns from an RTS. It returns whether that proposes a lower rank on the receive buffer's GPU. */
bool culvert_election_hear(const culvert_transfer_t *receive, const culvert_message_body_t *rts,
                           uint64_t *executor);

#endif
