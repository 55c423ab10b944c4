/*
 * Delegated copies: copies that a receiver leaves to its GPU's executor. Private to p2p. The caller
 * holds the context lock.
 *
 * Where processes take turns on a GPU, every further one that launches costs a context switch. So a
 * sender names the lowest rank of its GPU that it has lately heard of, and its receiver asks that
 * rank to copy. No message depends on the executor being in MPI: a delegated copy that is not taken
 * on soon is taken back, and the end of one that is can be told by the GPU itself.
 */
#ifndef CULVERT_P2P_DELEGATED_COPY_H
#define CULVERT_P2P_DELEGATED_COPY_H

#include "p2p/transfer.h"

/* For the RTS of a device send. Returns the name, or the receiver's if there is none. */
uint64_t culvert_delegated_copy_name_executor(const culvert_transfer_t *send,
                                              culvert_message_body_t *body);
/* Learns from a RTS. NULL unless an executor is worth asking. */
culvert_peer_t *culvert_delegated_copy_find_executor(const culvert_transfer_t *receive,
                                                     const culvert_message_body_t *body);
/* Asks that one, once, to copy the whole message. If it returns true, `done` will be called, with
 * CULVERT_BUSY if the data is still to be moved, or an error if the executor was lost meanwhile. */
bool culvert_delegated_copy_ask(culvert_part_t *part, culvert_part_done_t *done);
/* Returns how many have ended. */
unsigned culvert_delegated_copies_watch(culvert_context_t *context);

/* The executor's side. */
culvert_status_t culvert_delegated_copy_arrived(const culvert_arrival_t *arrival);
/* Whether progress must go on, because a receiver would otherwise be left waiting. */
bool culvert_delegated_copies_need_attending(culvert_context_t *context);
/* After the engine has closed, and before the wire does. */
void culvert_delegated_copies_close(culvert_context_t *context);

#endif
