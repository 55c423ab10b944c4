/* The receiving end of a message that comes in parts: through the host, or through a bounce buffer.
 */
#include "p2p/transfer.h"

static void take_waiting(culvert_transfer_t *transfer);

/* Ends a part that came through the host. */
static void end_piece(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    const uint64_t bytes = part->range.bytes;
    transfer->in.parts_working--;
    culvert_part_free(part);
    if (status == CULVERT_OK) {
        culvert_incoming_land(transfer, bytes);
    } else {
        culvert_transfer_finish(transfer, status);
    }
}

static void on_piece_emptied(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    end_piece(part, status);
    take_waiting(transfer);
}

static culvert_status_t empty_piece(culvert_part_t *part, culvert_status_t taken)
{
    return taken == CULVERT_OK && part->piece != NULL
               ? culvert_part_copy_piece(part, on_piece_emptied)
               : taken;
}

static void on_taken(culvert_part_t *part, culvert_status_t status)
{
    if ((status = empty_piece(part, status)) != CULVERT_PENDING) {
        on_piece_emptied(part, status);
    }
}

/* False if there is no memory for it until another part ends. */
static bool take(culvert_part_t *part)
{
    culvert_transfer_t *transfer = part->transfer;
    culvert_context_t *context = transfer->peer->context;
    culvert_status_t status = CULVERT_OK;
    if (!culvert_buffer_is_plain_host(&transfer->buffer)) {
        status = transfer->in.parts_working >= context->parameters.pipeline_depth
                     ? CULVERT_BUSY
                     : culvert_staging_pool_acquire(&context->staging_pool, transfer->buffer.gpu,
                                                    part->range.bytes,
                                                    transfer->in.parts_working == 0, &part->piece);
    }
    if (status == CULVERT_BUSY) {
        return false;
    }
    part->waiting = false;
    transfer->in.parts_working++;
    if (status == CULVERT_OK) {
        void *target =
            part->piece != NULL
                ? part->piece->data
                : culvert_view_pointer(culvert_view_at(transfer->buffer.view, part->range.offset));
        culvert_rndv_payload_t *offer = part->rndv;
        part->rndv = NULL;
        status = empty_piece(part, context->wire->ops->take(context->wire, offer, target,
                                                            part->range.bytes,
                                                            culvert_part_then(part, on_taken)));
    }
    if (status != CULVERT_PENDING) {
        end_piece(part, status);
    }
    return true;
}

static void take_waiting(culvert_transfer_t *transfer)
{
    CULVERT_LIST_EACH(link, &transfer->parts) {
        culvert_part_t *part = CULVERT_CONTAINER(link, culvert_part_t, link);
        if (transfer->finished || (part->rndv != NULL && !take(part))) {
            return;
        }
    }
}

void culvert_landing_accept_data(culvert_transfer_t *transfer, uint64_t offset,
                                 const culvert_payload_t *payload)
{
    culvert_context_t *context = transfer->peer->context;
    if (payload->rndv == NULL) {
        culvert_buffer_t target = transfer->buffer;
        target.view = culvert_view_at(target.view, offset);
        const culvert_buffer_t source = culvert_host_buffer(payload->data, payload->bytes);
        const culvert_status_t status =
            culvert_engine_copy_now(&context->engine, &target, &source, payload->bytes);
        if (status == CULVERT_OK) {
            culvert_incoming_land(transfer, payload->bytes);
        } else {
            culvert_transfer_finish(transfer, status);
        }
        return;
    }
    culvert_part_t *part = culvert_part_create(transfer, (culvert_range_t){offset, payload->bytes});
    if (part == NULL) {
        culvert_payload_drop(context, payload);
        culvert_transfer_finish(transfer, CULVERT_ERROR_NO_MEMORY);
        return;
    }
    part->rndv = payload->rndv;
    part->waiting = true;
    take_waiting(transfer);
}

static void on_unbounced(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    const culvert_range_t range = part->range;
    culvert_header_t release = culvert_transfer_header(transfer, CULVERT_KIND_RELEASE, range);
    culvert_part_free(part);
    if (status == CULVERT_OK) {
        culvert_incoming_land(transfer, range.bytes);
    } else {
        transfer->in.announced -= range.bytes;
        release.transfer.reason = transfer->gpudirect != NULL ? CULVERT_REASON_RDMA_FAILED
                                                              : CULVERT_REASON_MAPPING_FAILED;
    }
    /* FIN releases the last part. */
    if (!transfer->finished) {
        culvert_peer_tell(transfer->peer, &release);
    }
}

static void unbounce(culvert_transfer_t *transfer, const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    const culvert_range_t range = {header->transfer.offset, header->transfer.bytes};
    culvert_part_t *part = culvert_part_create(transfer, range);
    if (part == NULL) {
        culvert_transfer_finish(transfer, CULVERT_ERROR_NO_MEMORY);
        return;
    }
    if (header->transfer.path == CULVERT_PATH_RDMA_BOUNCE) {
        culvert_fetch(part, &arrival->payload, header->attachment, on_unbounced);
        return;
    }
    const culvert_status_t status =
        culvert_part_copy_remote(part, header->attachment, on_unbounced);
    if (status != CULVERT_PENDING) {
        on_unbounced(part, status);
    }
}

culvert_status_t culvert_landing_accept_part(culvert_transfer_t *transfer,
                                             const culvert_arrival_t *arrival)
{
    const culvert_transfer_body_t *body = &arrival->header.transfer;
    const bool bounced = arrival->header.kind == CULVERT_KIND_BOUNCE;
    const uint64_t total = transfer->buffer.bytes;
    if (body->bytes == 0 || body->bytes > total - transfer->in.announced ||
        body->offset > total - body->bytes || transfer->in.route.path == CULVERT_PATH_IPC ||
        (bounced && transfer->buffer.gpu == NULL) ||
        (bounced && body->path == CULVERT_PATH_RDMA_BOUNCE &&
         (transfer->gpudirect == NULL || transfer->gpudirect->rdma_domain == NULL))) {
        culvert_payload_drop(transfer->peer->context, &arrival->payload);
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it sent data that was not asked for");
    }
    transfer->in.announced += body->bytes;
    if (bounced) {
        unbounce(transfer, arrival);
        return CULVERT_OK;
    }
    if (transfer->in.route.path == CULVERT_PATH_IPC_BOUNCE) {
        transfer->in.facts.bounce_refusal = body->reason;
        transfer->in.route = culvert_route(&transfer->in.facts);
    } else if (transfer->in.route.path == CULVERT_PATH_RDMA_BOUNCE) {
        transfer->in.facts.rdma_sender.link_refusal = body->reason;
        transfer->in.route = culvert_route(&transfer->in.facts);
    }
    culvert_landing_accept_data(transfer, body->offset, &arrival->payload);
    return CULVERT_OK;
}
