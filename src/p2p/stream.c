/*
 * Sends a message in parts, through the bounce buffer or through the host. Each part names its own
 * range, so a stream can change from the one to the other at any point.
 */
#include "p2p/transfer.h"

/* A part this small goes with its header. Larger ones are offered, and wait for room. */
#define INLINE_PART_BYTES 8192
/* A full bounce buffer may be waiting for a receiver that has left MPI. */
#define BOUNCE_PATIENCE CULVERT_SECOND

static void lose(culvert_transfer_t *transfer, culvert_status_t status)
{
    /* The receiver may still be reading a bounced part, but it discards the message. */
    transfer->owes_header = true;
    transfer->last_kind = CULVERT_KIND_ABORT;
    culvert_transfer_finish(transfer, status);
}

static culvert_range_t *next_range(culvert_transfer_t *transfer)
{
    return &transfer->out.unsent[transfer->out.unsent_count - 1];
}

/* The part becomes the first `bytes` of what is unsent. */
static void claim(culvert_part_t *part, uint64_t bytes)
{
    culvert_range_t *range = next_range(part->transfer);
    part->range = (culvert_range_t){range->offset, bytes};
    range->offset += bytes;
    range->bytes -= bytes;
    part->transfer->out.unsent_count -= range->bytes == 0;
}

static void stop_bouncing(culvert_part_t *part, culvert_reason_t reason)
{
    culvert_transfer_t *transfer = part->transfer;
    if (part->range.bytes > 0) {
        transfer->out.unsent[transfer->out.unsent_count++] = part->range;
    }
    transfer->out.bouncing = false;
    transfer->out.bounce_refusal = reason;
    culvert_part_free(part);
}

static void release(culvert_part_t *part)
{
    if (part->refusal == CULVERT_REASON_NONE) {
        culvert_part_free(part);
    } else {
        stop_bouncing(part, part->refusal);
    }
}

static void on_packed_rkey_sent(culvert_part_t *part, culvert_status_t status)
{
    /* A failure marks the peer, which ends the transfer. */
    (void)status;
    part->waiting = true;
    if (part->released) {
        culvert_transfer_t *transfer = part->transfer;
        release(part);
        culvert_stream_advance(transfer);
    }
}

/* The wire borrows the packed rkey, so the part is kept until that has left, even if it is
 * released. */
static void send_packed_rkey(culvert_part_t *part)
{
    const culvert_registered_t *registered = &part->registration->registered;
    const culvert_remote_t remote = {.base = part->region.buffer.view.base};
    culvert_header_t header =
        culvert_transfer_header(part->transfer, CULVERT_KIND_BOUNCE, part->range);
    header.transfer.path = CULVERT_PATH_RDMA_BOUNCE;
    header.attachment = &remote;
    header.attachment_bytes = sizeof remote;
    part->announced = true;
    part->waiting =
        culvert_peer_send(part->transfer->peer, &header, registered->packed_rkey,
                          registered->packed_rkey_bytes, false,
                          culvert_part_then(part, on_packed_rkey_sent)) != CULVERT_PENDING;
}

static void on_bounced(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    if (status == CULVERT_OK && transfer->out.by_rdma) {
        send_packed_rkey(part);
        return;
    }
    culvert_remote_t remote;
    const culvert_reason_t refusal =
        status == CULVERT_OK ? culvert_share(transfer->peer, &part->region.buffer, &remote)
                             : CULVERT_REASON_MAPPING_FAILED;
    if (refusal != CULVERT_REASON_NONE) {
        stop_bouncing(part, refusal);
        culvert_stream_advance(transfer);
        return;
    }
    culvert_header_t header = culvert_transfer_header(transfer, CULVERT_KIND_BOUNCE, part->range);
    header.attachment = &remote;
    header.attachment_bytes = sizeof remote;
    part->announced = true;
    part->waiting = true;
    culvert_peer_tell(transfer->peer, &header);
}

/* True if it is to wait on; false once it has waited too long. */
static bool starve(culvert_transfer_t *transfer)
{
    culvert_context_t *context = transfer->peer->context;
    const uint64_t now = culvert_now();
    if (transfer->out.starved_since == 0) {
        transfer->out.starved_since = now;
    }
    if (now - culvert_max(transfer->out.starved_since, context->last_bounce_release) >
        BOUNCE_PATIENCE) {
        return false;
    }
    if (culvert_list_is_empty(&transfer->out.starved)) {
        culvert_list_append(&context->starved, &transfer->out.starved);
    }
    return true;
}

static culvert_status_t bounce_part(culvert_part_t *part)
{
    culvert_transfer_t *transfer = part->transfer;
    culvert_context_t *context = transfer->peer->context;
    /* Each part may cost two context switches, so a message that fits goes whole. */
    const uint64_t left = next_range(transfer)->bytes;
    const uint64_t room = context->bounces.bytes;
    const culvert_status_t status =
        transfer->out.by_rdma
            ? culvert_part_reserve_registered(part, &context->departures, left)
            : culvert_bounces_reserve(&context->bounces, transfer->buffer.gpu,
                                      left <= room ? left : room / CULVERT_BOUNCES_IN_FLIGHT,
                                      &part->region);
    if (status == CULVERT_BUSY && (transfer->part_count > 1 || starve(transfer))) {
        culvert_part_free(part);
        return CULVERT_BUSY;
    }
    culvert_list_remove(&transfer->out.starved);
    if (status == CULVERT_BUSY) {
        stop_bouncing(part, CULVERT_REASON_BOUNCE_BUSY);
    } else if (status != CULVERT_OK) {
        culvert_log(&context->log, CULVERT_LOG_FALLBACKS,
                    "there is no bounce buffer (%s). Staging.", culvert_cause());
        stop_bouncing(part, CULVERT_REASON_NO_BOUNCE_BUFFER);
    } else {
        claim(part, part->region.buffer.bytes);
        if (culvert_part_copy(part, culvert_place_in(&part->region.buffer, 0), on_bounced) !=
            CULVERT_PENDING) {
            stop_bouncing(part, CULVERT_REASON_MAPPING_FAILED);
        }
    }
    return CULVERT_OK;
}

static void on_piece_sent(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    culvert_part_free(part);
    if (status == CULVERT_OK) {
        culvert_stream_advance(transfer);
    } else {
        lose(transfer, status);
    }
}

static culvert_status_t send_piece(culvert_part_t *part)
{
    const culvert_transfer_t *transfer = part->transfer;
    const void *data =
        part->piece != NULL
            ? part->piece->data
            : culvert_view_pointer(culvert_view_at(transfer->buffer.view, part->range.offset));
    culvert_header_t header = culvert_transfer_header(transfer, CULVERT_KIND_DATA, part->range);
    header.transfer.reason = transfer->out.bounce_refusal;
    return culvert_peer_send(transfer->peer, &header, data, part->range.bytes,
                             part->range.bytes > INLINE_PART_BYTES && transfer->peer->supports_rndv,
                             culvert_part_then(part, on_piece_sent));
}

static void on_piece_filled(culvert_part_t *part, culvert_status_t status)
{
    if (status != CULVERT_OK || (status = send_piece(part)) != CULVERT_PENDING) {
        on_piece_sent(part, status);
    }
}

static culvert_status_t stage_part(culvert_part_t *part)
{
    culvert_transfer_t *transfer = part->transfer;
    const uint64_t bytes = culvert_min(next_range(transfer)->bytes, transfer->out.piece_bytes);
    culvert_status_t status = CULVERT_OK;
    if (!culvert_buffer_is_plain_host(&transfer->buffer)) {
        status = culvert_staging_pool_acquire(&transfer->peer->context->staging_pool,
                                              transfer->buffer.gpu, bytes,
                                              transfer->part_count == 1, &part->piece);
    }
    if (status == CULVERT_OK) {
        claim(part, bytes);
        status = part->piece != NULL ? culvert_part_copy_piece(part, on_piece_filled) : CULVERT_OK;
    }
    if (status == CULVERT_OK) {
        status = send_piece(part);
    }
    if (status == CULVERT_PENDING) {
        return CULVERT_OK;
    }
    culvert_part_free(part);
    return status;
}

void culvert_stream_advance(culvert_transfer_t *transfer)
{
    const uint64_t depth = transfer->peer->context->parameters.pipeline_depth;
    culvert_status_t status = CULVERT_OK;
    while (status == CULVERT_OK && transfer->out.unsent_count > 0 &&
           transfer->part_count < (transfer->out.bouncing ? CULVERT_BOUNCES_IN_FLIGHT : depth)) {
        culvert_part_t *part = culvert_part_create(transfer, (culvert_range_t){0});
        if (part == NULL) {
            status = CULVERT_ERROR_NO_MEMORY;
        } else {
            status = transfer->out.bouncing ? bounce_part(part) : stage_part(part);
        }
    }
    if (status != CULVERT_OK && status != CULVERT_BUSY) {
        lose(transfer, status);
    }
}

culvert_status_t culvert_stream_released(culvert_transfer_t *transfer,
                                         const culvert_transfer_body_t *body)
{
    CULVERT_LIST_EACH(link, &transfer->parts) {
        culvert_part_t *part = CULVERT_CONTAINER(link, culvert_part_t, link);
        if (!part->announced || part->released || part->range.offset != body->offset) {
            continue;
        }
        part->released = true;
        part->refusal = body->reason;
        if (part->waiting) {
            release(part);
            culvert_stream_advance(transfer);
        }
        return CULVERT_OK;
    }
    return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it released a part that it never had");
}

CULVERT_APART void culvert_outgoing_feed_starved(culvert_context_t *context)
{
    /* Oldest first. Each holds no part, so advancing one cannot free another. */
    CULVERT_LIST_EACH(link, &context->starved) {
        culvert_transfer_t *transfer = CULVERT_CONTAINER(link, culvert_transfer_t, out.starved);
        culvert_stream_advance(transfer);
        culvert_transfer_settle(transfer);
    }
}
