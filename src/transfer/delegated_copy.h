/*
 * A delegated copy: the receiver asks its GPU's executor (election.h) to copy the message.
 *
 *   sender -- RTS + handle --> receiver -- DELEGATE + both handles --> executor
 *   sender <------ FIN ------- receiver <------- by mailbox ---------- executor
 *
 * No message depends on the executor being in MPI. A request that it does not accept soon times
 * out, and the receiver copies. If an accepted copy takes long, the GPU itself reports its end.
 */
#ifndef CULVERT_TRANSFER_DELEGATED_COPY_H
#define CULVERT_TRANSFER_DELEGATED_COPY_H

#include "transfer/transfer.h"

extern const culvert_protocol_t culvert_delegated_copy;

/* The receiver's side. */
bool culvert_delegated_copy_can_ask(culvert_peer_t *executor);
/* Ends the requests that are done or have timed out, and returns how many. */
unsigned culvert_delegated_copies_progress(culvert_transfers_t *transfers);

/* The executor's side. */
culvert_status_t culvert_delegated_copy_arrived(culvert_transfers_t *transfers,
                                                const culvert_arrival_t *arrival);
/* Whether progress must go on, because a receiver would otherwise be left waiting. */
bool culvert_delegated_copies_need_attending(culvert_transfers_t *transfers);
/* After the engine has closed, and before the wire does. */
void culvert_delegated_copies_close(culvert_transfers_t *transfers);

#endif
