/*
 * Small device messages that are offered for mapping, and can be taken back. Private to p2p. The
 * caller holds the context lock.
 *
 * One kernel moves a small device message in half the time of a download and an upload, and many of
 * them in the same time. But a small send must not wait for its receive. So it is announced like a
 * large one, and if it is not matched soon, its data goes into a mailbox and it completes.
 */
#ifndef CULVERT_P2P_EAGER_IPC_H
#define CULVERT_P2P_EAGER_IPC_H

#include "p2p/transfer.h"

/* Whether a send that could be eager is better announced. Ask once for a message. */
bool culvert_eager_ipc_is_better(culvert_peer_t *peer, const culvert_request_t *send);
/* Gives a device send a mailbox, if it has use for one, and says so in its RTS. */
void culvert_eager_ipc_offer(culvert_transfer_t *transfer, culvert_message_body_t *body);
void culvert_eager_ipc_end(culvert_transfer_t *transfer);

/* For an arrival with a mailbox. If that was filled, `data` points into it until the second call;
 * otherwise it is NULL, and the data stays in the sender's buffer. */
culvert_status_t culvert_eager_ipc_take(const culvert_arrival_t *arrival, const void **data);
void culvert_eager_ipc_empty(const culvert_arrival_t *arrival);
/* Tells the sender what suits the receives of its small messages. */
void culvert_eager_ipc_note_eager(culvert_peer_t *peer, const culvert_buffer_t *buffer);
void culvert_eager_ipc_note_unmapped(culvert_peer_t *peer);

/* Takes back the offers whose time is up, and returns how many. */
unsigned culvert_eager_ipc_progress(culvert_context_t *context);

#endif
