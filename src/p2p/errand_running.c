/* The executor's side of an errand. */
#include "p2p/errand.h"
#include "p2p/mailboxes.h"

#include <string.h>

/* How long progress stays to see errands through, before it leaves their end for the GPU to tell.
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
} errand_t;

/* This fails if the GPU has told already, and the receiver has gone on. */
static void tell(const errand_t *errand, culvert_status_t status)
{
    culvert_mailbox_change(errand->mailbox, errand->id, CULVERT_MAILBOX_RUNNING,
                           status == CULVERT_OK ? CULVERT_MAILBOX_DONE : CULVERT_MAILBOX_FAILED);
}

static void destroy(errand_t *errand)
{
    culvert_context_t *context = errand->receiver->context;
    if (errand->target != NULL) {
        culvert_mappings_release(&context->mappings, errand->target);
    }
    if (errand->source != NULL) {
        culvert_mappings_release(&context->mappings, errand->source);
    }
    context->running.for_others -= errand->for_others;
    culvert_list_remove(&errand->link);
    culvert_free_list_put(&context->running.spares, errand);
}

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    errand_t *errand = CULVERT_CONTAINER(completion, errand_t, job.completion);
    if (status != CULVERT_OK) {
        culvert_log(
            &errand->receiver->context->log, CULVERT_LOG_FALLBACKS,
            "a message to process %u cannot be copied here (%s). Leaving it to that process.",
            culvert_name_rank(errand->receiver->name), culvert_cause());
    }
    tell(errand, status);
    destroy(errand);
}

/* One end of the copy, with the storage that its view refers to. */
typedef struct {
    culvert_place_t place;
    culvert_remote_t remote;
    culvert_layout_t layout;
} end_t;

static culvert_status_t map(const errand_t *errand, uint64_t owner, culvert_payload_t described,
                            uint64_t bytes, end_t *end, culvert_mapping_t **mapping)
{
    memset(&end->remote, 0, sizeof end->remote);
    if (described.bytes > 0) {
        memcpy(&end->remote, described.data, described.bytes);
    }
    if (memcmp(&end->remote.gpu, &errand->gpu->uuid, sizeof end->remote.gpu) != 0 ||
        end->remote.handle.kind == CULVERT_HANDLE_POOL) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is on another GPU, or in a pool");
    }
    end->place = (culvert_place_t){.space = CULVERT_SPACE_DEVICE};
    const culvert_status_t status =
        culvert_remote_view(&end->remote, &end->layout, &end->place.view);
    return status != CULVERT_OK ? status
                                : culvert_mappings_acquire(&errand->receiver->context->mappings,
                                                           owner, &end->remote.handle, errand->gpu,
                                                           &end->place.view, bytes, mapping);
}

static culvert_status_t find_own(const errand_t *errand, const culvert_errand_body_t *body,
                                 culvert_place_t *place)
{
    const culvert_transfer_t *send = culvert_transfer_find(errand->receiver->context, body->send);
    if (send == NULL || !send->is_send || send->peer != errand->receiver ||
        send->buffer.gpu != errand->gpu || body->bytes > send->buffer.bytes) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is not being sent from this GPU");
    }
    *place = culvert_place_in(&send->buffer, 0);
    return CULVERT_OK;
}

static culvert_status_t start(errand_t *errand, const culvert_arrival_t *arrival)
{
    culvert_context_t *context = arrival->peer->context;
    const culvert_header_t *header = &arrival->header;
    const culvert_errand_body_t *body = &header->errand;
    end_t target;
    end_t source;
    if (context->closing) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "this rank is in MPI_Finalize");
    }
    /* Others' messages must not make this rank wait for its own application's work. */
    if (errand->gpu == NULL || !culvert_engine_has_kernels(&context->engine, errand->gpu)) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "the kernels are not loaded");
    }
    culvert_status_t status =
        errand->for_others ? map(errand, culvert_name_beside(arrival->peer->name, body->sender),
                                 arrival->payload, body->bytes, &source, &errand->source)
                           : find_own(errand, body, &source.place);
    if (status == CULVERT_OK) {
        status = map(errand, arrival->peer->name,
                     (culvert_payload_t){header->attachment, header->attachment_bytes, NULL},
                     body->bytes, &target, &errand->target);
    }
    return status != CULVERT_OK ? status
                                : culvert_engine_copy(&context->engine, errand->gpu, target.place,
                                                      source.place, body->bytes, &errand->job);
}

CULVERT_APART culvert_status_t culvert_errand_arrived(const culvert_arrival_t *arrival)
{
    culvert_context_t *context = arrival->peer->context;
    culvert_errands_running_t *running = &context->running;
    const culvert_errand_body_t *body = &arrival->header.errand;
    culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(arrival->peer);
    if (mailboxes == NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for a copy without a mailbox");
    }
    __atomic_store_n(&mailboxes->errand_seen, body->id, __ATOMIC_RELAXED);
    errand_t *errand = culvert_free_list_get(&running->spares, sizeof *errand);
    if (errand == NULL) {
        return CULVERT_OK;
    }
    *errand = (errand_t){.job.completion.done = on_ended,
                         .receiver = arrival->peer,
                         .gpu = running->gpu,
                         .mailbox = &mailboxes->all[body->mailbox],
                         .id = body->id,
                         .for_others = body->sender != culvert_name_rank(context->launcher.name)};
    running->for_others += errand->for_others;
    if (culvert_list_is_empty(&running->attended)) {
        running->deadline = culvert_now() + ATTENDING_TIME;
    }
    culvert_list_append(&running->attended, &errand->link);
    if (!culvert_mailbox_change(errand->mailbox, body->id, CULVERT_MAILBOX_ASKED,
                                CULVERT_MAILBOX_RUNNING)) {
        destroy(errand);
        return CULVERT_OK;
    }
    const culvert_status_t status = start(errand, arrival);
    if (status != CULVERT_OK) {
        on_ended(&errand->job.completion, status);
    }
    return CULVERT_OK;
}

/* The word says "all up to this one", and so only one stream may ever write it. */
static bool has_gpu_tell(const errand_t *errand)
{
    culvert_peer_t *receiver = errand->receiver;
    uint64_t *ended = &receiver->mailboxes_from->errand_ended;
    if ((receiver->errand_writer == NULL || !culvert_gpu_is_alive(receiver->errand_writer)) &&
        culvert_pin(errand->gpu, ended, sizeof *ended) == CULVERT_OK) {
        receiver->errand_writer = errand->gpu;
    }
    return receiver->errand_writer == errand->gpu &&
           culvert_engine_write(&receiver->context->engine, errand->gpu, ended, errand->id);
}

CULVERT_APART bool culvert_errands_need_attending(culvert_context_t *context)
{
    culvert_errands_running_t *running = &context->running;
    if (culvert_now() < running->deadline) {
        return true;
    }
    culvert_engine_progress(&context->engine, false);
    CULVERT_LIST_EACH(link, &running->attended) {
        errand_t *errand = CULVERT_CONTAINER(link, errand_t, link);
        if (errand->job.status != CULVERT_OK) {
            tell(errand, errand->job.status);
        } else if (!has_gpu_tell(errand)) {
            running->deadline = culvert_now() + ATTENDING_TIME;
            return true;
        }
        culvert_list_remove(link);
        culvert_list_append(&running->unattended, link);
    }
    return false;
}

void culvert_errands_close(culvert_context_t *context)
{
    CULVERT_LIST_EACH(link, &context->running.unattended) {
        destroy(CULVERT_CONTAINER(link, errand_t, link));
    }
    culvert_free_list_clear(&context->running.spares);
    CULVERT_LIST_EACH(link, &context->peers) {
        const culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        if (peer->errand_writer != NULL) {
            culvert_unpin(peer->errand_writer, &peer->mailboxes_from->errand_ended);
        }
    }
}
