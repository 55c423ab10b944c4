#include "p2p/eager_ipc.h"

#include "p2p/mailboxes.h"

/* Nanoseconds. A blocking sender has nothing else to do, and loses all the time that it waits. */
#define BLOCKING_PATIENCE 4000
/* A non-blocking one is usually waiting for its own receives, from a peer that is a little late. */
#define NON_BLOCKING_PATIENCE 500000

#define UNWELCOME_MESSAGES 256

typedef enum {
    WELCOME_NEVER,
    WELCOME_WITH_KERNELS, /* a launch costs a context switch, so only if there is one anyway */
    WELCOME_ALWAYS
} welcome_t;

static bool is_small(const culvert_context_t *context, uint64_t bytes)
{
    return bytes <= culvert_min(context->parameters.eager_limit, CULVERT_MAILBOX_BYTES);
}

static void set_deadline(culvert_transfer_t *transfer, uint64_t patience)
{
    culvert_context_t *context = transfer->peer->context;
    transfer->deadline = culvert_now() + patience;
    context->first_deadline = culvert_list_is_empty(&context->timed)
                                  ? transfer->deadline
                                  : culvert_min(context->first_deadline, transfer->deadline);
    culvert_list_append(&context->timed, &transfer->timed);
}

CULVERT_APART bool culvert_eager_ipc_is_better(culvert_peer_t *peer, const culvert_request_t *send)
{
    culvert_context_t *context = peer->context;
    const culvert_buffer_t *buffer = &send->buffer;
    const welcome_t needed = buffer->view.layout != NULL || context->large_device_requests > 0
                                 ? WELCOME_WITH_KERNELS
                                 : WELCOME_ALWAYS;
    return peer->mailboxes_to != NULL && send->flags == 0 && send->envelope.tag >= 0 &&
           is_small(context, buffer->bytes) && culvert_share_is_cheap(peer->context, buffer) &&
           culvert_exports_count_use(&context->exports, buffer) >= context->parameters.eager_uses &&
           __atomic_load_n(&peer->mailboxes_to->welcome, __ATOMIC_RELAXED) >= needed &&
           culvert_mailboxes_find_free(peer) != NULL;
}

void culvert_eager_ipc_offer(culvert_transfer_t *transfer, culvert_message_body_t *body)
{
    culvert_peer_t *peer = transfer->peer;
    const culvert_context_t *context = peer->context;
    const culvert_request_t *send = transfer->request;
    const bool small = send->flags == 0 && is_small(context, send->bytes) &&
                       culvert_paths_contain(context->parameters.paths, CULVERT_PATH_EAGER);
    if (!small || (transfer->mailbox = culvert_mailboxes_find_free(peer)) == NULL) {
        return;
    }
    body->mailbox = culvert_mailboxes_index(peer, transfer->mailbox) + 1;
    culvert_mailboxes_hold(peer, transfer->mailbox);
    culvert_mailbox_set(transfer->mailbox, transfer->entry.key, CULVERT_MAILBOX_OPEN);
    set_deadline(transfer, send->on_complete == NULL ? BLOCKING_PATIENCE : NON_BLOCKING_PATIENCE);
}

void culvert_eager_ipc_end(culvert_transfer_t *transfer)
{
    culvert_list_remove(&transfer->timed);
    culvert_mailboxes_release(transfer->peer, transfer->mailbox);
}

CULVERT_APART culvert_status_t culvert_eager_ipc_take(const culvert_arrival_t *arrival,
                                                      const void **data)
{
    const culvert_message_body_t *body = &arrival->header.message;
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(arrival->peer);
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

void culvert_eager_ipc_empty(const culvert_arrival_t *arrival)
{
    const culvert_message_body_t *body = &arrival->header.message;
    culvert_mailbox_set(&arrival->peer->mailboxes_from->all[body->mailbox - 1], body->id,
                        CULVERT_MAILBOX_FREE);
}

static void set_welcome(culvert_peer_t *peer, welcome_t welcome)
{
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(peer);
    /* The sender reads it for every message, so it is written only to change it. */
    if (mailboxes != NULL && __atomic_load_n(&mailboxes->welcome, __ATOMIC_RELAXED) != welcome) {
        __atomic_store_n(&mailboxes->welcome, welcome, __ATOMIC_RELAXED);
    }
}

CULVERT_APART void culvert_eager_ipc_note_eager(culvert_peer_t *peer,
                                                const culvert_buffer_t *buffer)
{
    const culvert_context_t *context = peer->context;
    /* Copy engines need no context switch. Kernels need none only if one process runs them all. */
    const uint64_t crowd =
        culvert_max((uint64_t)context->gpus.visible, context->parameters.one_executor ? 2 : 1);
    const bool switches = buffer->gpu->sliced && context->launcher.node_size > crowd;
    peer->unwelcome_for -= peer->unwelcome_for > 0;
    set_welcome(peer, peer->unwelcome_for > 0 || !culvert_share_is_cheap(peer->context, buffer)
                          ? WELCOME_NEVER
                      : switches ? WELCOME_WITH_KERNELS
                                 : WELCOME_ALWAYS);
}

void culvert_eager_ipc_note_unmapped(culvert_peer_t *peer)
{
    peer->unwelcome_for = UNWELCOME_MESSAGES;
    set_welcome(peer, WELCOME_NEVER);
}

/* If the download fails, the message is left to its receiver, like a large one. */
static bool fill(culvert_transfer_t *transfer)
{
    culvert_peer_t *peer = transfer->peer;
    const size_t index = culvert_mailboxes_index(peer, transfer->mailbox);
    const culvert_buffer_t room =
        culvert_host_buffer(peer->mailboxes_to->data[index], transfer->buffer.bytes);
    if (culvert_mailbox_state(transfer->mailbox) != CULVERT_MAILBOX_OPEN ||
        culvert_engine_copy_now(&peer->context->engine, &room, &transfer->buffer, room.bytes) !=
            CULVERT_OK ||
        !culvert_mailbox_change(transfer->mailbox, transfer->entry.key, CULVERT_MAILBOX_OPEN,
                                CULVERT_MAILBOX_FILLED)) {
        return false;
    }
    culvert_mailboxes_note_filled(peer, transfer->mailbox);
    culvert_transfer_finish(transfer, CULVERT_OK);
    return true;
}

CULVERT_APART unsigned culvert_eager_ipc_progress(culvert_context_t *context)
{
    const uint64_t now = culvert_now();
    if (now < context->first_deadline) {
        return 0;
    }
    unsigned taken_back = 0;
    context->first_deadline = UINT64_MAX;
    CULVERT_LIST_EACH(link, &context->timed) {
        culvert_transfer_t *transfer = CULVERT_CONTAINER(link, culvert_transfer_t, timed);
        if (now < transfer->deadline) {
            context->first_deadline = culvert_min(context->first_deadline, transfer->deadline);
            continue;
        }
        culvert_list_remove(link);
        taken_back += fill(transfer);
        culvert_transfer_settle(transfer);
    }
    return taken_back;
}
