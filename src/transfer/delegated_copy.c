#include "transfer/delegated_copy.h"

#include "peer/attach.h"
#include "peer/expose.h"
#include "peer/mailboxes.h"

#include <string.h>

/* How long an executor stays in progress for its copies, before it leaves their end to the GPU. */
#define ATTENDING_TIME (2 * CULVERT_MILLISECOND)

/* The receiver. */

/* After a request times out, that executor is skipped until it has read the request, so that its
 * ring does not fill. */
bool culvert_delegated_copy_can_ask(culvert_peer_t *executor)
{
    uint64_t *unread = &executor->transfers.unread_request;
    if (culvert_peer_reach(executor) != CULVERT_OK || executor->mailboxes_to == NULL) {
        return false;
    }
    if (*unread != 0 &&
        __atomic_load_n(&executor->mailboxes_to->copies_read, __ATOMIC_RELAXED) >= *unread) {
        *unread = 0;
    }
    return *unread == 0;
}

static void restart_timeout(culvert_transfers_t *transfers)
{
    transfers->delegated_copy.timeout_at =
        culvert_now() + transfers->core->parameters.executor_patience * 1000;
}

/* If the executor did not do the copy, IPC may still work, so no fact changes. */
static void on_answered(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    culvert_fragment_free(fragment);
    if (status == CULVERT_OK) {
        culvert_transfer_land(receive, receive->buffer.bytes);
    } else if (status == CULVERT_BUSY) {
        culvert_transfer_refuse(receive);
    } else {
        culvert_transfer_finish(receive, status);
    }
}

static bool send_request(culvert_fragment_t *fragment, culvert_peer_t *executor)
{
    const culvert_transfer_t *receive = fragment->transfer;
    culvert_mailbox_t *mailbox = culvert_mailboxes_find_free(executor);
    culvert_remote_t target;
    if (mailbox == NULL ||
        !culvert_peer_has_room(executor, CULVERT_WIRE_MAX_HEADER + sizeof(culvert_remote_t)) ||
        culvert_expose_is_premature(executor, &receive->buffer) ||
        culvert_expose_to(executor, executor->name, &receive->buffer, &target) !=
            CULVERT_REASON_NONE) {
        return false;
    }
    const uint64_t id = ++receive->transfers->delegated_copy.last_id;
    const culvert_header_t header = {
        .kind = CULVERT_KIND_DELEGATE,
        .delegation = {.id = id,
                       .bytes = fragment->range.bytes,
                       .send = receive->their_id,
                       .sender = culvert_name_rank(receive->peer->name),
                       .mailbox = culvert_mailboxes_index(executor, mailbox)},
        .attachment = &target,
        .attachment_bytes = culvert_remote_bytes(&target)};
    const culvert_remote_t *source = &receive->remote;
    culvert_mailbox_set(mailbox, id, CULVERT_MAILBOX_ASKED);
    if (culvert_peer_send(executor, &header, source,
                          executor == receive->peer ? 0 : culvert_remote_bytes(source), false,
                          NULL) != CULVERT_OK) {
        return false;
    }
    culvert_mailboxes_hold(executor, mailbox);
    fragment->delegation.executor = executor;
    fragment->delegation.mailbox = mailbox;
    fragment->delegation.id = id;
    return true;
}

static void ask(culvert_transfer_t *receive)
{
    culvert_transfers_t *transfers = receive->transfers;
    culvert_peer_t *executor = receive->receive.executor;
    culvert_fragment_t *fragment =
        culvert_fragment_create(receive, culvert_transfer_whole(receive));
    receive->receive.executor = NULL;
    if (fragment == NULL) {
        culvert_transfer_refuse(receive);
    } else if (!send_request(fragment, executor)) {
        on_answered(fragment, CULVERT_BUSY);
    } else {
        culvert_fragment_then(fragment, on_answered);
        if (culvert_list_is_empty(&transfers->delegated_copy.asked)) {
            restart_timeout(transfers);
        }
        culvert_list_append(&transfers->delegated_copy.asked, &fragment->queue);
    }
}

const culvert_protocol_t culvert_delegated_copy = {.start = ask};

/* CULVERT_BUSY if the data is still to be moved. `absent` is an executor that has just let a
 * request time out. Its other requests are withdrawn too, so that their copies share a launch here.
 */
static culvert_status_t answer_to(const culvert_transfers_t *transfers,
                                  const culvert_fragment_t *fragment, const culvert_peer_t *absent)
{
    culvert_peer_t *executor = fragment->delegation.executor;
    culvert_mailbox_t *mailbox = fragment->delegation.mailbox;
    const uint64_t id = fragment->delegation.id;
    /* Acquire: a copy that could not start is marked FAILED before the GPU can write this word. */
    const uint64_t ended = __atomic_load_n(&executor->mailboxes_to->copies_ended, __ATOMIC_ACQUIRE);
    const culvert_mailbox_state_t state = culvert_mailbox_state(mailbox);
    if (state == CULVERT_MAILBOX_DONE || (state == CULVERT_MAILBOX_RUNNING && ended >= id)) {
        return CULVERT_OK;
    }
    /* The executor's GPU may still be writing to the buffer, so no second copy can be trusted. */
    if (state == CULVERT_MAILBOX_RUNNING && executor->failed) {
        return culvert_peer_failure(executor);
    }
    if (state == CULVERT_MAILBOX_ASKED &&
        (executor == absent || executor->failed ||
         culvert_now() > transfers->delegated_copy.timeout_at) &&
        culvert_mailbox_change(mailbox, id, CULVERT_MAILBOX_ASKED, CULVERT_MAILBOX_FREE)) {
        executor->transfers.unread_request = id;
        return CULVERT_BUSY;
    }
    return state == CULVERT_MAILBOX_FAILED ? CULVERT_BUSY : CULVERT_PENDING;
}

/* Only the first request is polled. They end in order, and polling a mailbox slows its writer. */
CULVERT_APART unsigned culvert_delegated_copies_progress(culvert_transfers_t *transfers)
{
    culvert_link_t *asked = &transfers->delegated_copy.asked;
    const culvert_peer_t *absent = NULL;
    unsigned ended = 0;
    for (; !culvert_list_is_empty(asked); ended++) {
        culvert_fragment_t *fragment = CULVERT_CONTAINER(asked->next, culvert_fragment_t, queue);
        const culvert_status_t status = answer_to(transfers, fragment, absent);
        if (status == CULVERT_PENDING) {
            break;
        }
        if (status != CULVERT_OK) {
            absent = fragment->delegation.executor;
        }
        restart_timeout(transfers);
        culvert_list_remove(&fragment->queue);
        culvert_mailboxes_release(fragment->delegation.executor, fragment->delegation.mailbox);
        fragment->job.completion.done(&fragment->job.completion, status);
    }
    return ended;
}

/* The executor. */

typedef struct {
    culvert_job_t job;
    culvert_link_t link;
    culvert_transfers_t *transfers;
    culvert_peer_t *receiver;
    culvert_gpu_t *gpu;
    culvert_mailbox_t *mailbox;
    uint64_t id;
    bool for_others; /* the executor is not the sender */
    culvert_mapping_t *target;
    culvert_mapping_t *source;
} copy_t;

/* The exchange fails, harmlessly, if the GPU has reported the end and the receiver has gone on. */
static void answer(const copy_t *copy, culvert_status_t status)
{
    culvert_mailbox_change(copy->mailbox, copy->id, CULVERT_MAILBOX_RUNNING,
                           status == CULVERT_OK ? CULVERT_MAILBOX_DONE : CULVERT_MAILBOX_FAILED);
}

static void destroy(copy_t *copy)
{
    culvert_transfers_t *transfers = copy->transfers;
    culvert_mappings_release(&transfers->core->mappings, copy->target);
    culvert_mappings_release(&transfers->core->mappings, copy->source);
    transfers->delegated_copy.for_others -= copy->for_others;
    culvert_list_remove(&copy->link);
    culvert_free_list_put(&transfers->delegated_copy.free_copies, copy);
}

static void on_copied(culvert_completion_t *completion, culvert_status_t status)
{
    copy_t *copy = CULVERT_CONTAINER(completion, copy_t, job.completion);
    if (status != CULVERT_OK && status != CULVERT_BUSY) {
        culvert_log(
            &copy->receiver->core->log, CULVERT_LOG_FALLBACKS,
            "a message to process %u cannot be copied here (%s). Leaving it to that process.",
            culvert_name_rank(copy->receiver->name), culvert_cause());
    }
    answer(copy, status);
    destroy(copy);
}

static culvert_status_t attach(const copy_t *copy, uint64_t owner, culvert_payload_t described,
                               uint64_t bytes, culvert_attachment_t *end,
                               culvert_mapping_t **mapping)
{
    memset(&end->remote, 0, sizeof end->remote);
    if (described.bytes > 0) {
        memcpy(&end->remote, described.data, described.bytes);
    }
    if (!culvert_uuid_equal(&end->remote.gpu, &copy->gpu->uuid) ||
        end->remote.handle.kind == CULVERT_HANDLE_POOL) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is on another GPU, or in a pool");
    }
    return culvert_attach_remote(copy->receiver->peers, owner, copy->gpu, bytes, end, mapping);
}

static culvert_status_t find_own_send(const copy_t *copy, const culvert_delegation_body_t *body,
                                      culvert_place_t *place)
{
    const culvert_transfer_t *send = culvert_transfer_find(copy->transfers, body->send);
    if (send == NULL || !send->is_send || send->peer != copy->receiver ||
        send->buffer.gpu != copy->gpu || body->bytes > send->buffer.bytes) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is not being sent from this GPU");
    }
    *place = culvert_place_in(&send->buffer, 0);
    return CULVERT_OK;
}

static culvert_status_t start_copy(copy_t *copy, const culvert_arrival_t *arrival)
{
    culvert_core_t *core = arrival->peer->core;
    const culvert_header_t *header = &arrival->header;
    const culvert_delegation_body_t *body = &header->delegation;
    culvert_attachment_t target;
    culvert_attachment_t source;
    if (core->closing) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "this rank is in MPI_Finalize");
    }
    /* The copy could be held up by a kernel that the application is running. */
    if (culvert_thread_is_background()) {
        return CULVERT_BUSY;
    }
    /* Other ranks' messages must not make this rank wait for its own application's work. */
    if (copy->gpu == NULL || !culvert_engine_has_kernels(&core->engine, copy->gpu)) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "the kernels are not loaded");
    }
    culvert_status_t status =
        copy->for_others ? attach(copy, culvert_name_beside(arrival->peer->name, body->sender),
                                  arrival->payload, body->bytes, &source, &copy->source)
                         : find_own_send(copy, body, &source.place);
    if (status == CULVERT_OK) {
        status = attach(copy, arrival->peer->name,
                        (culvert_payload_t){header->attachment, header->attachment_bytes, NULL},
                        body->bytes, &target, &copy->target);
    }
    return status != CULVERT_OK ? status
                                : culvert_engine_copy(&core->engine, copy->gpu, target.place,
                                                      source.place, body->bytes, &copy->job);
}

CULVERT_APART culvert_status_t culvert_delegated_copy_arrived(culvert_transfers_t *transfers,
                                                              const culvert_arrival_t *arrival)
{
    const culvert_delegation_body_t *body = &arrival->header.delegation;
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(arrival->peer);
    if (mailboxes == NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for a copy without a mailbox");
    }
    __atomic_store_n(&mailboxes->copies_read, body->id, __ATOMIC_RELAXED);
    copy_t *copy = culvert_free_list_get(&transfers->delegated_copy.free_copies, sizeof *copy);
    if (copy == NULL) {
        return CULVERT_OK;
    }
    *copy =
        (copy_t){.job.completion.done = on_copied,
                 .transfers = transfers,
                 .receiver = arrival->peer,
                 .gpu = transfers->election.offered_gpu,
                 .mailbox = &mailboxes->all[body->mailbox],
                 .id = body->id,
                 .for_others = body->sender != culvert_name_rank(transfers->core->launcher.name)};
    transfers->delegated_copy.for_others += copy->for_others;
    if (culvert_list_is_empty(&transfers->delegated_copy.attended)) {
        transfers->delegated_copy.attend_until = culvert_now() + ATTENDING_TIME;
    }
    culvert_list_append(&transfers->delegated_copy.attended, &copy->link);
    if (!culvert_mailbox_change(copy->mailbox, body->id, CULVERT_MAILBOX_ASKED,
                                CULVERT_MAILBOX_RUNNING)) {
        destroy(copy);
        return CULVERT_OK;
    }
    const culvert_status_t status = start_copy(copy, arrival);
    if (status != CULVERT_OK) {
        on_copied(&copy->job.completion, status);
    }
    return CULVERT_OK;
}

/* The word means "all copies up to this one", so only one stream may ever write it. */
static bool have_gpu_answer(const copy_t *copy)
{
    culvert_peer_t *receiver = copy->receiver;
    const culvert_gpu_t **writer = &receiver->transfers.ended_writer;
    uint64_t *ended = &receiver->mailboxes_from->copies_ended;
    if ((*writer == NULL || !culvert_gpu_is_alive(*writer)) &&
        culvert_pin(copy->gpu, ended, sizeof *ended) == CULVERT_OK) {
        *writer = copy->gpu;
    }
    return *writer == copy->gpu &&
           culvert_engine_write(&receiver->core->engine, copy->gpu, ended, copy->id);
}

CULVERT_APART bool culvert_delegated_copies_need_attending(culvert_transfers_t *transfers)
{
    if (culvert_now() < transfers->delegated_copy.attend_until) {
        return true;
    }
    culvert_engine_flush(&transfers->core->engine);
    CULVERT_LIST_EACH(link, &transfers->delegated_copy.attended) {
        copy_t *copy = CULVERT_CONTAINER(link, copy_t, link);
        if (copy->job.status != CULVERT_OK) {
            answer(copy, copy->job.status);
        } else if (!have_gpu_answer(copy)) {
            transfers->delegated_copy.attend_until = culvert_now() + ATTENDING_TIME;
            return true;
        }
        culvert_list_remove(link);
        culvert_list_append(&transfers->delegated_copy.unattended, link);
    }
    return false;
}

void culvert_delegated_copies_close(culvert_transfers_t *transfers)
{
    CULVERT_LIST_EACH(link, &transfers->delegated_copy.unattended) {
        destroy(CULVERT_CONTAINER(link, copy_t, link));
    }
    culvert_free_list_clear(&transfers->delegated_copy.free_copies);
    CULVERT_LIST_EACH(link, &transfers->peers->all) {
        const culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        if (peer->transfers.ended_writer != NULL) {
            culvert_unpin(peer->transfers.ended_writer, &peer->mailboxes_from->copies_ended);
        }
    }
}
