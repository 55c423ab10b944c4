/* Who the executor is, and the receiver's side of a delegated copy. */
#include "p2p/delegated_copy.h"
#include "p2p/mailboxes.h"

#include <string.h>

/* For so many sends, what a rank has last heard still counts. */
#define SENDS_REMEMBERED 128
/* A larger copy takes longer than the context switch that a delegated copy saves. */
#define LARGEST_DELEGATED_COPY (UINT64_C(128) << 20)
#define LONGEST_PAUSE (64 * CULVERT_MILLISECOND)

static bool has_executors(const culvert_transfer_t *transfer)
{
    const culvert_peer_t *peer = transfer->peer;
    const culvert_context_t *context = peer->context;
    return transfer->buffer.gpu != NULL && transfer->buffer.gpu->sliced && peer->same_node &&
           context->parameters.one_executor &&
           culvert_name_job(peer->name) == culvert_name_job(context->launcher.name);
}

uint64_t culvert_delegated_copy_name_executor(const culvert_transfer_t *send,
                                              culvert_message_body_t *body)
{
    culvert_peer_t *peer = send->peer;
    culvert_context_t *context = peer->context;
    culvert_delegated_copies_asked_t *asked = &context->asked;
    if (!has_executors(send)) {
        return peer->name;
    }
    uint64_t executor = peer->name;
    if (asked->sends_left > 0 && asked->gpu == send->buffer.gpu) {
        asked->sends_left--;
        executor = asked->executor;
    } else if (peer->exchanging_for > 0 || (body->flags & CULVERT_RTS_WAITING)) {
        /* Not on a one-way stream, where its receiver does all copies anyway. */
        executor = context->launcher.name;
        context->running.gpu = send->buffer.gpu;
    }
    peer->exchanging_for -= peer->exchanging_for > 0;
    body->executor = executor < peer->name ? culvert_name_rank(executor) + 1 : 0;
    return culvert_min(executor, peer->name);
}

/* It is heard only from lower ranks, so that no ring of ranks keeps an old name alive. */
static void remember(const culvert_transfer_t *receive, uint64_t executor)
{
    culvert_context_t *context = receive->peer->context;
    culvert_delegated_copies_asked_t *asked = &context->asked;
    if (receive->peer->name < context->launcher.name &&
        (asked->sends_left == 0 || executor <= asked->executor)) {
        asked->gpu = receive->buffer.gpu;
        asked->executor = executor;
        asked->sends_left = SENDS_REMEMBERED;
    }
}

/* One that is away is not asked again until it has seen what it missed, so that nothing piles up.
 */
static bool is_worth_asking(culvert_peer_t *executor)
{
    const culvert_delegated_copies_asked_t *asked = &executor->context->asked;
    if (culvert_peer_reach(executor) != CULVERT_OK || executor->mailboxes_to == NULL) {
        return false;
    }
    if (executor->delegated_copy_unseen != 0 &&
        __atomic_load_n(&executor->mailboxes_to->delegated_copy_seen, __ATOMIC_RELAXED) >=
            executor->delegated_copy_unseen) {
        executor->delegated_copy_unseen = 0;
    }
    return executor->delegated_copy_unseen == 0 &&
           (asked->pause == 0 || culvert_now() > asked->paused_until);
}

culvert_peer_t *culvert_delegated_copy_find_executor(const culvert_transfer_t *receive,
                                                     const culvert_message_body_t *body)
{
    culvert_peer_t *sender = receive->peer;
    culvert_context_t *context = sender->context;
    const culvert_buffer_t *buffer = &receive->buffer;
    if (!has_executors(receive)) {
        return NULL;
    }
    sender->exchanging_for = SENDS_REMEMBERED;
    const uint64_t name = culvert_name_beside(sender->name, body->executor - 1);
    if (body->executor == 0 || name >= context->launcher.name ||
        memcmp(&receive->in.remote.gpu, &buffer->gpu->uuid, sizeof(culvert_uuid_t)) != 0) {
        return NULL;
    }
    remember(receive, name);
    /* A sender that waits can simply be told to push. */
    if ((name == sender->name && (body->flags & CULVERT_RTS_WAITING)) ||
        buffer->bytes > LARGEST_DELEGATED_COPY ||
        receive->in.remote.handle.kind == CULVERT_HANDLE_POOL ||
        !culvert_share_is_cheap(context, buffer)) {
        return NULL;
    }
    culvert_peer_t *executor = culvert_peer_find(context, name);
    return executor != NULL && is_worth_asking(executor) ? executor : NULL;
}

static void restart_patience(culvert_context_t *context)
{
    context->asked.deadline = culvert_now() + context->parameters.executor_patience * 1000;
}

bool culvert_delegated_copy_ask(culvert_part_t *part, culvert_part_done_t *done)
{
    culvert_transfer_t *receive = part->transfer;
    culvert_peer_t *executor = receive->in.executor;
    culvert_context_t *context = executor->context;
    culvert_mailbox_t *mailbox = culvert_mailboxes_find_free(executor);
    culvert_remote_t target;
    receive->in.executor = NULL;
    if (mailbox == NULL ||
        !context->wire->ops->has_room(context->wire, executor->endpoint,
                                      CULVERT_WIRE_MAX_HEADER + sizeof(culvert_remote_t)) ||
        culvert_share_is_premature(executor, &receive->buffer) ||
        culvert_share(executor, &receive->buffer, &target) != CULVERT_REASON_NONE) {
        return false;
    }
    const culvert_header_t header = {
        .kind = CULVERT_KIND_DELEGATED_COPY,
        .delegated_copy = {.id = ++context->asked.last_id,
                           .bytes = part->range.bytes,
                           .send = receive->their_id,
                           .sender = culvert_name_rank(receive->peer->name),
                           .mailbox = culvert_mailboxes_index(executor, mailbox)},
        .attachment = &target,
        .attachment_bytes = culvert_remote_bytes(&target)};
    const culvert_remote_t *source = &receive->in.remote;
    culvert_mailbox_set(mailbox, header.delegated_copy.id, CULVERT_MAILBOX_ASKED);
    if (culvert_peer_send(executor, &header, source,
                          executor == receive->peer ? 0 : culvert_remote_bytes(source), false,
                          NULL) != CULVERT_OK) {
        return false;
    }
    culvert_mailboxes_hold(executor, mailbox);
    part->delegated_copy.executor = executor;
    part->delegated_copy.mailbox = mailbox;
    part->delegated_copy.id = header.delegated_copy.id;
    culvert_part_then(part, done);
    if (culvert_list_is_empty(&context->asked.parts)) {
        restart_patience(context);
    }
    culvert_list_append(&context->asked.parts, &part->queue);
    return true;
}

/* `away` is an executor that has just missed a delegated copy. The rest of its own are taken back
 * with it, and so share a launch here. */
static culvert_status_t outcome_of(const culvert_part_t *part, const culvert_peer_t *away)
{
    culvert_peer_t *executor = part->delegated_copy.executor;
    /* Acquire: a delegated copy that could not start is marked so before the GPU can write this. */
    const uint64_t ended =
        __atomic_load_n(&executor->mailboxes_to->delegated_copy_ended, __ATOMIC_ACQUIRE);
    const culvert_mailbox_state_t state = culvert_mailbox_state(part->delegated_copy.mailbox);
    if (state == CULVERT_MAILBOX_DONE ||
        (state == CULVERT_MAILBOX_RUNNING && ended >= part->delegated_copy.id)) {
        return CULVERT_OK;
    }
    /* It may still be copying, so the buffer cannot be vouched for. */
    if (state == CULVERT_MAILBOX_RUNNING && executor->failed) {
        return culvert_peer_failure(executor);
    }
    if (state == CULVERT_MAILBOX_ASKED &&
        (executor == away || executor->failed ||
         culvert_now() > executor->context->asked.deadline) &&
        culvert_mailbox_change(part->delegated_copy.mailbox, part->delegated_copy.id,
                               CULVERT_MAILBOX_ASKED, CULVERT_MAILBOX_FREE)) {
        executor->delegated_copy_unseen = part->delegated_copy.id;
        return CULVERT_BUSY;
    }
    return state == CULVERT_MAILBOX_FAILED ? CULVERT_BUSY : CULVERT_PENDING;
}

/* Each miss in a row doubles the time in which none is asked. */
static void note_miss(culvert_delegated_copies_asked_t *asked)
{
    const uint64_t now = culvert_now();
    if (now > asked->paused_until) {
        asked->pause = culvert_min(2 * asked->pause + CULVERT_MILLISECOND / 8, LONGEST_PAUSE);
        asked->paused_until = now + asked->pause;
    }
}

/* Only the first is looked at. They end in order, and a mailbox that is read is slower to write. */
CULVERT_APART unsigned culvert_delegated_copies_watch(culvert_context_t *context)
{
    culvert_delegated_copies_asked_t *asked = &context->asked;
    const culvert_peer_t *away = NULL;
    unsigned ended = 0;
    for (; !culvert_list_is_empty(&asked->parts); ended++) {
        culvert_part_t *part = CULVERT_CONTAINER(asked->parts.next, culvert_part_t, queue);
        const culvert_status_t status = outcome_of(part, away);
        if (status == CULVERT_PENDING) {
            break;
        }
        if (status == CULVERT_OK) {
            asked->pause = 0;
        } else {
            away = part->delegated_copy.executor;
            note_miss(asked);
        }
        restart_patience(context);
        culvert_list_remove(&part->queue);
        culvert_mailboxes_release(part->delegated_copy.executor, part->delegated_copy.mailbox);
        part->job.completion.done(&part->job.completion, status);
    }
    return ended;
}
