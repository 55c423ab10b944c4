/* The receiving end of a rendezvous. It knows both buffers, so it chooses the path. */
#include "p2p/account.h"
#include "p2p/delegated_copy.h"
#include "p2p/eager_ipc.h"

#include <stdlib.h>
#include <string.h>

static void choose_path(culvert_transfer_t *transfer, const culvert_payload_t *offered);

static culvert_range_t whole(const culvert_transfer_t *transfer)
{
    return (culvert_range_t){0, transfer->buffer.bytes};
}

void culvert_incoming_land(culvert_transfer_t *transfer, uint64_t bytes)
{
    transfer->in.landed += bytes;
    if (transfer->in.landed == transfer->buffer.bytes) {
        culvert_account_message(transfer->request, transfer->peer, &transfer->in.route);
        if (transfer->in.had_mailbox && transfer->in.route.path != CULVERT_PATH_IPC) {
            culvert_eager_ipc_note_unmapped(transfer->peer);
        }
        culvert_transfer_finish(transfer, CULVERT_OK);
    }
}

/* Ends a read of the whole message. If it failed, `fact` becomes `reason`. */
static void end_read(culvert_part_t *part, culvert_status_t status, culvert_reason_t *fact,
                     culvert_reason_t reason)
{
    culvert_transfer_t *transfer = part->transfer;
    culvert_part_free(part);
    if (status == CULVERT_OK) {
        culvert_incoming_land(transfer, transfer->buffer.bytes);
    } else {
        *fact = reason;
        choose_path(transfer, NULL);
    }
}

static void on_pulled(culvert_part_t *part, culvert_status_t status)
{
    end_read(part, status, &part->transfer->in.facts.sender.refusal, CULVERT_REASON_MAPPING_FAILED);
}

/* One that was not run says nothing against the buffers. */
static void on_delegated_copy_ended(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    if (status == CULVERT_OK || status == CULVERT_BUSY) {
        end_read(part, status, &transfer->in.facts.sender.refusal, CULVERT_REASON_NONE);
    } else {
        culvert_part_free(part);
        culvert_transfer_finish(transfer, status);
    }
}

/* These two return false after changing the facts, if they cannot start. */
static bool pull(culvert_transfer_t *transfer)
{
    culvert_part_t *part = culvert_part_create(transfer, whole(transfer));
    if (part != NULL && transfer->in.executor != NULL &&
        culvert_delegated_copy_ask(part, on_delegated_copy_ended)) {
        return true;
    }
    if (part != NULL) {
        const culvert_status_t status =
            culvert_part_copy_remote(part, &transfer->in.remote, on_pulled);
        if (status == CULVERT_PENDING) {
            return true;
        }
        culvert_part_free(part);
        if (status == CULVERT_OK) {
            culvert_incoming_land(transfer, transfer->buffer.bytes);
            return true;
        }
    }
    transfer->in.facts.sender.refusal = CULVERT_REASON_MAPPING_FAILED;
    return false;
}

static bool ask_for_push(culvert_transfer_t *transfer)
{
    culvert_remote_t remote;
    transfer->in.facts.receiver.refusal =
        culvert_share_is_premature(transfer->peer, &transfer->buffer)
            ? CULVERT_REASON_FIRST_USE
            : culvert_share(transfer->peer, &transfer->buffer, &remote);
    if (transfer->in.facts.receiver.refusal != CULVERT_REASON_NONE) {
        return false;
    }
    culvert_header_t header =
        culvert_transfer_header(transfer, CULVERT_KIND_RTR_PUT, whole(transfer));
    header.attachment = &remote;
    header.attachment_bytes = sizeof remote;
    culvert_peer_tell(transfer->peer, &header);
    return true;
}

static void on_fetched(culvert_part_t *part, culvert_status_t status)
{
    end_read(part, status, &part->transfer->in.facts.rdma_receiver.link_refusal,
             CULVERT_REASON_RDMA_FAILED);
}

/* Registering is slow, so it waits until no better path is left. False if the data is to be
 * streamed. */
static bool read_by_rdma(culvert_transfer_t *transfer)
{
    culvert_route_facts_t *facts = &transfer->in.facts;
    if (!facts->by_network) {
        facts->by_network = true;
        if (facts->rdma_sender.link_refusal == CULVERT_REASON_NONE) {
            facts->rdma_receiver =
                culvert_rdma_survey(transfer->peer->context, &transfer->buffer,
                                    &transfer->gpudirect, &transfer->registration);
        }
        transfer->in.route = culvert_route(facts);
    }
    culvert_part_t *part =
        transfer->in.route.path != CULVERT_PATH_STAGED && transfer->in.packed_rkey.data != NULL
            ? culvert_part_create(transfer, whole(transfer))
            : NULL;
    if (part != NULL) {
        culvert_fetch(part, &transfer->in.packed_rkey, &transfer->in.remote, on_fetched);
    } else if (transfer->in.route.path < CULVERT_PATH_RDMA_BOUNCE) {
        /* There was no memory to keep the packed rkey, or for the part. */
        facts->rdma_receiver.link_refusal = CULVERT_REASON_RDMA_FAILED;
        transfer->in.route = culvert_route(facts);
    }
    return part != NULL;
}

/* `offered` is the sender's offer of the whole message, if it made one. */
static void choose_path(culvert_transfer_t *transfer, const culvert_payload_t *offered)
{
    culvert_context_t *context = transfer->peer->context;
    const culvert_buffer_t *buffer = &transfer->buffer;
    const uint64_t piece_bytes = context->parameters.pipeline_size;
    culvert_route_t *route = &transfer->in.route;
    *route = culvert_route(&transfer->in.facts);
    if (offered != NULL) {
        if (buffer->bytes > 0 && offered->bytes == buffer->bytes &&
            (culvert_buffer_is_plain_host(buffer) || buffer->bytes <= piece_bytes)) {
            culvert_landing_accept_data(transfer, 0, offered);
            return;
        }
        culvert_payload_drop(context, offered);
    }
    if (buffer->bytes == 0) {
        culvert_incoming_land(transfer, 0);
        return;
    }
    for (; route->path == CULVERT_PATH_IPC; *route = culvert_route(&transfer->in.facts)) {
        if (route->push ? ask_for_push(transfer) : pull(transfer)) {
            return;
        }
    }
    if (!transfer->peer->same_node && route->path > CULVERT_PATH_IPC_BOUNCE &&
        read_by_rdma(transfer)) {
        return;
    }
    culvert_header_t header = culvert_transfer_header(
        transfer, CULVERT_KIND_RTR_PIPELINE, (culvert_range_t){piece_bytes, buffer->bytes});
    header.transfer.path = route->path;
    culvert_peer_tell(transfer->peer, &header);
}

/* Of two ranks on one GPU, the one with the lower name copies, unless a third does. */
static bool sender_copies(const culvert_transfer_t *transfer, const culvert_message_body_t *body)
{
    const culvert_context_t *context = transfer->peer->context;
    const culvert_gpu_t *gpu = transfer->buffer.gpu;
    return (body->flags & CULVERT_RTS_WAITING) && transfer->in.executor == NULL &&
           context->parameters.one_executor && transfer->peer->name < context->launcher.name &&
           gpu != NULL && culvert_uuid_equal(&transfer->in.remote.gpu, &gpu->uuid);
}

static void note_rdma_offer(culvert_transfer_t *transfer, const culvert_arrival_t *arrival)
{
    const culvert_message_body_t *body = &arrival->header.message;
    const bool has_rdma_domain = body->flags & CULVERT_RTS_RDMA;
    void *packed_rkey = body->flags & CULVERT_RTS_RKEY ? malloc(arrival->payload.bytes) : NULL;
    if (packed_rkey != NULL) {
        transfer->in.packed_rkey =
            (culvert_payload_t){memcpy(packed_rkey, arrival->payload.data, arrival->payload.bytes),
                                arrival->payload.bytes, NULL};
    }
    transfer->in.facts.rdma_sender = (culvert_rdma_end_t){
        .link_refusal = has_rdma_domain
                            ? CULVERT_REASON_NONE
                            : culvert_max(body->rdma_refusal, CULVERT_REASON_NOT_APPLICABLE),
        .refusal = body->rdma_refusal};
}

CULVERT_APART culvert_status_t culvert_incoming_start(const culvert_arrival_t *arrival,
                                                      culvert_request_t *request)
{
    culvert_peer_t *peer = arrival->peer;
    const culvert_status_t status = culvert_peer_reach(peer);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_transfer_t *transfer = culvert_transfer_create(peer, request);
    if (transfer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    const culvert_message_body_t *body = &arrival->header.message;
    const culvert_buffer_t *buffer = &transfer->buffer;
    transfer->their_id = body->id;
    transfer->owes_header = true;
    transfer->last_kind = CULVERT_KIND_FIN;
    memset(&transfer->in, 0, sizeof transfer->in);
    memcpy(&transfer->in.remote, arrival->header.attachment, arrival->header.attachment_bytes);
    transfer->in.had_mailbox = body->mailbox != 0;
    transfer->in.executor = culvert_delegated_copy_find_executor(transfer, body);
    const bool reaches_bounce =
        peer->same_node || ((body->flags & CULVERT_RTS_FABRIC) && !peer->unmappable);
    transfer->in.facts = (culvert_route_facts_t){
        .paths = peer->context->parameters.paths,
        .sender_copies = sender_copies(transfer, body),
        .eager_refusal = body->eager_refusal,
        .bounce_refusal = reaches_bounce ? CULVERT_REASON_NONE : CULVERT_REASON_OTHER_NODE,
        .sender = {body->flags & CULVERT_RTS_DEVICE,
                   peer->unmappable ? CULVERT_REASON_OTHER_NODE : body->refusal},
        .receiver = {buffer->gpu != NULL, culvert_share_refusal(peer, buffer)}};
    if (!peer->same_node) {
        note_rdma_offer(transfer, arrival);
    }
    choose_path(transfer, arrival->payload.rndv != NULL ? &arrival->payload : NULL);
    culvert_transfer_settle(transfer);
    return CULVERT_OK;
}

culvert_status_t culvert_incoming_arrived(culvert_transfer_t *transfer,
                                          const culvert_arrival_t *arrival)
{
    const culvert_reason_t reason = arrival->header.transfer.reason;
    switch (arrival->header.kind) {
    case CULVERT_KIND_ABORT:
        transfer->owes_header = false;
        culvert_transfer_finish(
            transfer, CULVERT_FAIL(CULVERT_ERROR_PEER, "the sender failed, and has said why"));
        return CULVERT_OK;
    case CULVERT_KIND_PUT_DONE:
        if (!transfer->in.route.push) {
            return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it pushed without being asked");
        }
        if (reason == CULVERT_REASON_NONE) {
            transfer->owes_header = false;
            culvert_incoming_land(transfer, transfer->buffer.bytes);
        } else {
            transfer->in.facts.receiver.refusal = reason;
            choose_path(transfer, NULL);
        }
        return CULVERT_OK;
    default:
        return culvert_landing_accept_part(transfer, arrival);
    }
}
