/*
 * Eager IPC: a small device message that is announced like a large one, and still does not wait for
 * its receive. One kernel moves it in half the time of a download and an upload, and moves many in
 * the same time.
 *
 * The RTS names an open mailbox. If the receiver takes the mailbox, the message is a rendezvous. If
 * the sender's timeout comes first, it puts the data in the mailbox and completes, and no FIN is
 * sent.
 */
#ifndef CULVERT_TRANSFER_EAGER_IPC_H
#define CULVERT_TRANSFER_EAGER_IPC_H

#include "transfer/transfer.h"

/* Which small device messages a receiver wants by eager IPC. */
typedef enum {
    CULVERT_PREFER_NONE,
    CULVERT_PREFER_WITH_KERNELS, /* a launch costs a context switch, so only if one is made anyway
                                  */
    CULVERT_PREFER_ALL
} culvert_preference_t;

extern const culvert_protocol_t culvert_eager_ipc;

/* Opens a mailbox, if one is free, and names it in the RTS. */
void culvert_eager_ipc_start(culvert_transfer_t *send, bool blocking, culvert_message_body_t *rts);
/* Fills the mailboxes whose time is up, and returns how many. */
unsigned culvert_eager_ipc_progress(culvert_transfers_t *transfers);

/* For an RTS with a mailbox. If the sender has filled it, `data` points there until the second
 * call. Otherwise `data` is NULL, and the message is a rendezvous. */
culvert_status_t culvert_eager_ipc_take(const culvert_arrival_t *rts, const void **data);
void culvert_eager_ipc_empty(const culvert_arrival_t *rts);

/* These two tell a sender this rank's preference: after an eager message into a device buffer, and
 * after an eager IPC message that could not be mapped. */
void culvert_eager_ipc_note_eager(culvert_peer_t *sender, const culvert_buffer_t *buffer);
void culvert_eager_ipc_note_unmapped(culvert_peer_t *sender);

static inline culvert_preference_t culvert_eager_ipc_preference(const culvert_peer_t *receiver)
{
    return receiver->mailboxes_to != NULL
               ? __atomic_load_n(&receiver->mailboxes_to->preference, __ATOMIC_RELAXED)
               : CULVERT_PREFER_NONE;
}

/* Tells a receiver which GPU sends come from, so that it knows whether they share one. */
void culvert_eager_ipc_name_gpu(const culvert_peer_t *receiver, const culvert_gpu_t *gpu);
/* Whether that is the last that the sender has named. */
bool culvert_eager_ipc_is_from(culvert_peer_t *sender, const culvert_gpu_t *gpu);

#endif
