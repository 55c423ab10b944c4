/* The executor's side of a delegated copy. */
#include "p2p/delegated_copy.h"
#include "p2p/mailboxes.h"

#include <string.h>

/* How long progress stays to see delegated copies through, before it leaves their end for the GPU
 * to tell.
 */
#define ATTENDING_TIME (2 * CULVERT_MILLISECOND)

typedef struct {
    culvert_job_t job;
    culvert_link_t link;
    culvert_peer_t *receiver;
    culvert_gpu_t *gpu;
    culvert_mailbox_t *mailbox;
    uint64_t id;
    bool for_others;
    culvert_mapping_t *target;
    culvert_mapping_t *source;
} delegated_copy_t;

/* This fails if the GPU has told already, and the receiver has gone on. */
static void tell(const delegated_copy_t *delegated_copy, culvert_status_t status)
{
    culvert_mailbox_change(delegated_copy->mailbox, delegated_copy->id, CULVERT_MAILBOX_RUNNING,
                           status == CULVERT_OK ? CULVERT_MAILBOX_DONE : CULVERT_MAILBOX_FAILED);
}

static void destroy(delegated_copy_t *delegated_copy)
{
    culvert_context_t *context = delegated_copy->receiver->context;
    if (delegated_copy->target != NULL) {
        culvert_mappings_release(&context->mappings, delegated_copy->target);
    }
    if (delegated_copy->source != NULL) {
        culvert_mappings_release(&context->mappings, delegated_copy->source);
    }
    context->running.for_others -= delegated_copy->for_others;
    culvert_list_remove(&delegated_copy->link);
    culvert_free_list_put(&context->running.spares, delegated_copy);
}

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    delegated_copy_t *delegated_copy =
        CULVERT_CONTAINER(completion, delegated_copy_t, job.completion);
    if (status != CULVERT_OK) {
        culvert_log(
            &delegated_copy->receiver->context->log, CULVERT_LOG_FALLBACKS,
            "a message to process %u cannot be copied here (%s). Leaving it to that process.",
            culvert_name_rank(delegated_copy->receiver->name), culvert_cause());
    }
    tell(delegated_copy, status);
    destroy(delegated_copy);
}

/* One end of the copy, with the storage that its view refers to. */
typedef struct {
    culvert_place_t place;
    culvert_remote_t remote;
    culvert_layout_t layout;
} end_t;

static culvert_status_t map(const delegated_copy_t *delegated_copy, uint64_t owner,
                            culvert_payload_t described, uint64_t bytes, end_t *end,
                            culvert_mapping_t **mapping)
{
    memset(&end->remote, 0, sizeof end->remote);
    if (described.bytes > 0) {
        memcpy(&end->remote, described.data, described.bytes);
    }
    if (memcmp(&end->remote.gpu, &delegated_copy->gpu->uuid, sizeof end->remote.gpu) != 0 ||
        end->remote.handle.kind == CULVERT_HANDLE_POOL) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is on another GPU, or in a pool");
    }
    end->place = (culvert_place_t){.space = CULVERT_SPACE_DEVICE};
    const culvert_status_t status =
        culvert_remote_view(&end->remote, &end->layout, &end->place.view);
    return status != CULVERT_OK
               ? status
               : culvert_mappings_acquire(&delegated_copy->receiver->context->mappings, owner,
                                          &end->remote.handle, delegated_copy->gpu,
                                          &end->place.view, bytes, mapping);
}

static culvert_status_t find_own(const delegated_copy_t *delegated_copy,
                                 const culvert_delegated_copy_body_t *body, culvert_place_t *place)
{
    const culvert_transfer_t *send =
        culvert_transfer_find(delegated_copy->receiver->context, body->send);
    if (send == NULL || !send->is_send || send->peer != delegated_copy->receiver ||
        send->buffer.gpu != delegated_copy->gpu || body->bytes > send->buffer.bytes) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is not being sent from this GPU");
    }
    *place = culvert_place_in(&send->buffer, 0);
    return CULVERT_OK;
}

static culvert_status_t start(delegated_copy_t *delegated_copy, const culvert_arrival_t *arrival)
{
    culvert_context_t *context = arrival->peer->context;
    const culvert_header_t *header = &arrival->header;
    const culvert_delegated_copy_body_t *body = &header->delegated_copy;
    end_t target;
    end_t source;
    if (context->closing) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "this rank is in MPI_Finalize");
    }
    /* Others' messages must not make this rank wait for its own application's work. */
    if (delegated_copy->gpu == NULL ||
        !culvert_engine_has_kernels(&context->engine, delegated_copy->gpu)) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "the kernels are not loaded");
    }
    culvert_status_t status =
        delegated_copy->for_others
            ? map(delegated_copy, culvert_name_beside(arrival->peer->name, body->sender),
                  arrival->payload, body->bytes, &source, &delegated_copy->source)
            : find_own(delegated_copy, body, &source.place);
    if (status == CULVERT_OK) {
        status = map(delegated_copy, arrival->peer->name,
                     (culvert_payload_t){header->attachment, header->attachment_bytes, NULL},
                     body->bytes, &target, &delegated_copy->target);
    }
    return status != CULVERT_OK
               ? status
               : culvert_engine_copy(&context->engine, delegated_copy->gpu, target.place,
                                     source.place, body->bytes, &delegated_copy->job);
}

CULVERT_APART culvert_status_t culvert_delegated_copy_arrived(const culvert_arrival_t *arrival)
{
    culvert_context_t *context = arrival->peer->context;
    culvert_delegated_copies_running_t *running = &context->running;
    const culvert_delegated_copy_body_t *body = &arrival->header.delegated_copy;
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(arrival->peer);
    if (mailboxes == NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for a copy without a mailbox");
    }
    __atomic_store_n(&mailboxes->delegated_copy_seen, body->id, __ATOMIC_RELAXED);
    delegated_copy_t *delegated_copy =
        culvert_free_list_get(&running->spares, sizeof *delegated_copy);
    if (delegated_copy == NULL) {
        return CULVERT_OK;
    }
    *delegated_copy =
        (delegated_copy_t){.job.completion.done = on_ended,
                           .receiver = arrival->peer,
                           .gpu = running->gpu,
                           .mailbox = &mailboxes->all[body->mailbox],
                           .id = body->id,
                           .for_others = body->sender != culvert_name_rank(context->launcher.name)};
    running->for_others += delegated_copy->for_others;
    if (culvert_list_is_empty(&running->attended)) {
        running->deadline = culvert_now() + ATTENDING_TIME;
    }
    culvert_list_append(&running->attended, &delegated_copy->link);
    if (!culvert_mailbox_change(delegated_copy->mailbox, body->id, CULVERT_MAILBOX_ASKED,
                                CULVERT_MAILBOX_RUNNING)) {
        destroy(delegated_copy);
        return CULVERT_OK;
    }
    const culvert_status_t status = start(delegated_copy, arrival);
    if (status != CULVERT_OK) {
        on_ended(&delegated_copy->job.completion, status);
    }
    return CULVERT_OK;
}

/* The word says "all up to this one", and so only one stream may ever write it. */
static bool has_gpu_tell(const delegated_copy_t *delegated_copy)
{
    culvert_peer_t *receiver = delegated_copy->receiver;
    uint64_t *ended = &receiver->mailboxes_from->delegated_copy_ended;
    if ((receiver->delegated_copy_writer == NULL ||
         !culvert_gpu_is_alive(receiver->delegated_copy_writer)) &&
        culvert_pin(delegated_copy->gpu, ended, sizeof *ended) == CULVERT_OK) {
        receiver->delegated_copy_writer = delegated_copy->gpu;
    }
    return receiver->delegated_copy_writer == delegated_copy->gpu &&
           culvert_engine_write(&receiver->context->engine, delegated_copy->gpu, ended,
                                delegated_copy->id);
}

CULVERT_APART bool culvert_delegated_copies_need_attending(culvert_context_t *context)
{
    culvert_delegated_copies_running_t *running = &context->running;
    if (culvert_now() < running->deadline) {
        return true;
    }
    culvert_engine_progress(&context->engine, false);
    CULVERT_LIST_EACH(link, &running->attended) {
        delegated_copy_t *delegated_copy = CULVERT_CONTAINER(link, delegated_copy_t, link);
        if (delegated_copy->job.status != CULVERT_OK) {
            tell(delegated_copy, delegated_copy->job.status);
        } else if (!has_gpu_tell(delegated_copy)) {
            running->deadline = culvert_now() + ATTENDING_TIME;
            return true;
        }
        culvert_list_remove(link);
        culvert_list_append(&running->unattended, link);
    }
    return false;
}

void culvert_delegated_copies_close(culvert_context_t *context)
{
    CULVERT_LIST_EACH(link, &context->running.unattended) {
        destroy(CULVERT_CONTAINER(link, delegated_copy_t, link));
    }
    culvert_free_list_clear(&context->running.spares);
    CULVERT_LIST_EACH(link, &context->peers) {
        const culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        if (peer->delegated_copy_writer != NULL) {
            culvert_unpin(peer->delegated_copy_writer, &peer->mailboxes_from->delegated_copy_ended);
        }
    }
}
