#include "transfer/eager_ipc.h"

#include "peer/expose.h"
#include "peer/mailboxes.h"

/* Nanoseconds. A blocking sender has nothing else to do, and loses all the time that it waits. */
#define BLOCKING_TIMEOUT 4000
/* A non-blocking sender is usually waiting for its own receives, from a peer that is a little late.
 */
#define NON_BLOCKING_TIMEOUT 500000

/* After a message that could not be mapped, so many are eager. */
#define PAUSE_MESSAGES 256

static void release(culvert_transfer_t *send)
{
    culvert_list_remove(&send->send.waiting);
    culvert_mailboxes_release(send->peer, send->send.mailbox);
    send->send.waiting_time = 0;
}

const culvert_protocol_t culvert_eager_ipc = {.release = release};

void culvert_eager_ipc_start(culvert_transfer_t *send, bool blocking, culvert_message_body_t *rts)
{
    culvert_transfers_t *transfers = send->transfers;
    culvert_mailbox_t *mailbox = culvert_mailboxes_find_free(send->peer);
    if (mailbox == NULL) {
        return;
    }
    culvert_transfer_run(send, &culvert_eager_ipc);
    send->send.mailbox = mailbox;
    rts->mailbox = culvert_mailboxes_index(send->peer, mailbox) + 1;
    culvert_mailboxes_hold(send->peer, mailbox);
    culvert_mailbox_set(mailbox, send->entry.key, CULVERT_MAILBOX_OPEN);

    const uint64_t deadline = culvert_now() + (blocking ? BLOCKING_TIMEOUT : NON_BLOCKING_TIMEOUT);
    send->send.waiting_time = deadline;
    transfers->eager_ipc.first_deadline =
        culvert_list_is_empty(&transfers->eager_ipc.sends)
            ? deadline
            : culvert_min(transfers->eager_ipc.first_deadline, deadline);
    culvert_list_append(&transfers->eager_ipc.sends, &send->send.waiting);
}

/* If the download fails, the mailbox stays open, and the send waits for its receive. */
static bool fill(culvert_transfer_t *send)
{
    culvert_peer_t *peer = send->peer;
    culvert_mailbox_t *mailbox = send->send.mailbox;
    const culvert_buffer_t room = culvert_host_buffer(
        peer->mailboxes_to->data[culvert_mailboxes_index(peer, mailbox)], send->buffer.bytes);
    if (culvert_mailbox_state(mailbox) != CULVERT_MAILBOX_OPEN ||
        culvert_engine_copy_now(&peer->core->engine, &room, &send->buffer, room.bytes) !=
            CULVERT_OK ||
        !culvert_mailbox_change(mailbox, send->entry.key, CULVERT_MAILBOX_OPEN,
                                CULVERT_MAILBOX_FILLED)) {
        return false;
    }
    culvert_mailboxes_note_filled(peer, mailbox);
    send->route.path = CULVERT_PATH_EAGER;
    culvert_transfer_finish(send, CULVERT_OK);
    return true;
}

CULVERT_APART unsigned culvert_eager_ipc_progress(culvert_transfers_t *transfers)
{
    const uint64_t now = culvert_now();
    uint64_t *first_deadline = &transfers->eager_ipc.first_deadline;
    if (now < *first_deadline) {
        return 0;
    }
    unsigned filled = 0;
    *first_deadline = UINT64_MAX;
    CULVERT_LIST_EACH(link, &transfers->eager_ipc.sends) {
        culvert_transfer_t *send = CULVERT_CONTAINER(link, culvert_transfer_t, send.waiting);
        if (now < send->send.waiting_time) {
            *first_deadline = culvert_min(*first_deadline, send->send.waiting_time);
            continue;
        }
        culvert_list_remove(link);
        filled += fill(send);
        culvert_transfer_settle(send);
    }
    return filled;
}

CULVERT_APART culvert_status_t culvert_eager_ipc_take(const culvert_arrival_t *rts,
                                                      const void **data)
{
    const culvert_message_body_t *body = &rts->header.message;
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(rts->peer);
    culvert_mailbox_t *mailbox = mailboxes != NULL ? &mailboxes->all[body->mailbox - 1] : NULL;
    *data = NULL;
    if (mailbox != NULL &&
        culvert_mailbox_change(mailbox, body->id, CULVERT_MAILBOX_OPEN, CULVERT_MAILBOX_TAKEN)) {
        return CULVERT_OK;
    }
    if (mailbox == NULL || body->bytes > CULVERT_MAILBOX_BYTES ||
        !culvert_mailbox_change(mailbox, body->id, CULVERT_MAILBOX_FILLED,
                                CULVERT_MAILBOX_FILLED)) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "its sender has given it up");
    }
    *data = mailboxes->data[body->mailbox - 1];
    return CULVERT_OK;
}

void culvert_eager_ipc_empty(const culvert_arrival_t *rts)
{
    const culvert_message_body_t *body = &rts->header.message;
    culvert_mailbox_set(&rts->peer->mailboxes_from->all[body->mailbox - 1], body->id,
                        CULVERT_MAILBOX_FREE);
}

static void set_preference(culvert_peer_t *sender, culvert_preference_t preference)
{
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(sender);
    /* The sender reads the word for every message, so it is written only to change it. */
    if (mailboxes != NULL &&
        __atomic_load_n(&mailboxes->preference, __ATOMIC_RELAXED) != preference) {
        __atomic_store_n(&mailboxes->preference, preference, __ATOMIC_RELAXED);
    }
}

void culvert_eager_ipc_name_gpu(const culvert_peer_t *receiver, const culvert_gpu_t *gpu)
{
    culvert_mailboxes_t *mailboxes = receiver->mailboxes_to;
    const uint64_t digest = culvert_uuid_digest(&gpu->uuid);
    if (mailboxes != NULL && __atomic_load_n(&mailboxes->sender_gpu, __ATOMIC_RELAXED) != digest) {
        __atomic_store_n(&mailboxes->sender_gpu, digest, __ATOMIC_RELAXED);
    }
}

/* A digest of its UUID, or 0. */
static uint64_t gpu_named_by(culvert_peer_t *sender)
{
    const culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(sender);
    return mailboxes != NULL ? __atomic_load_n(&mailboxes->sender_gpu, __ATOMIC_RELAXED) : 0;
}

bool culvert_eager_ipc_is_from(culvert_peer_t *sender, const culvert_gpu_t *gpu)
{
    return gpu_named_by(sender) == culvert_uuid_digest(&gpu->uuid);
}

/* A launcher may show each rank one GPU, so the number that are visible counts only above one. */
static bool may_be_shared(culvert_peer_t *sender, culvert_gpu_t *gpu)
{
    const culvert_core_t *core = sender->core;
    const uint64_t theirs = gpu_named_by(sender);
    gpu->is_shared |= theirs == culvert_uuid_digest(&gpu->uuid);
    return gpu->is_shared || theirs == 0 ||
           (core->gpus.visible > 1 && core->launcher.node_size > (uint32_t)core->gpus.visible);
}

CULVERT_APART void culvert_eager_ipc_note_eager(culvert_peer_t *sender,
                                                const culvert_buffer_t *buffer)
{
    const culvert_core_t *core = sender->core;
    /* Copy engines need no context switch. Kernels need none only if one process runs them all. */
    const bool switches = buffer->gpu->sliced &&
                          core->launcher.node_size > (core->parameters.one_executor ? 2 : 1) &&
                          may_be_shared(sender, buffer->gpu);
    unsigned *pause = &sender->transfers.eager_ipc_pause;
    *pause -= *pause > 0;
    set_preference(sender, *pause > 0 || !culvert_expose_is_cheap(core, buffer)
                               ? CULVERT_PREFER_NONE
                           : switches ? CULVERT_PREFER_WITH_KERNELS
                                      : CULVERT_PREFER_ALL);
}

void culvert_eager_ipc_note_unmapped(culvert_peer_t *sender)
{
    sender->transfers.eager_ipc_pause = PAUSE_MESSAGES;
    set_preference(sender, CULVERT_PREFER_NONE);
}
