#include "transfer/pipeline.h"

#include "peer/expose.h"
#include "transfer/pipeline_receive.h"
#include "transfer/rdma_get.h"

#include <string.h>

/* A fragment this small goes with its header. A larger one is a rendezvous payload. */
#define INLINE_BYTES 8192
/* Between two host buffers, fragments of this size go through the ring. The receiver then unpacks
 * one while the sender packs the next, and all of them stay in the processors' caches. */
#define RING_FRAGMENT_BYTES 16384
#define SHARED_FRAGMENTS_PER_BLOCK 2
/* A smaller fragment takes about as long to start as to copy. */
#define SMALL_FRAGMENT (128 * UINT64_C(1024))
#define FRAGMENTS_PER_TURN 16
/* A full bounce buffer may be waiting for a receiver that has left MPI. */
#define BOUNCE_TIMEOUT CULVERT_SECOND

static void advance(culvert_transfer_t *send);

/* The receiver may still be reading a bounced fragment, but it discards the message. */
static void abort_send(culvert_transfer_t *send, culvert_status_t status)
{
    send->last_header = CULVERT_KIND_ABORT;
    culvert_transfer_finish(send, status);
}

static culvert_range_t *next_range(culvert_transfer_t *send)
{
    return &send->send.unsent[send->send.unsent_count - 1];
}

/* The fragment becomes the first `bytes` of what is unsent. */
static void claim(culvert_fragment_t *fragment, uint64_t bytes)
{
    culvert_range_t *range = next_range(fragment->transfer);
    fragment->range = (culvert_range_t){range->offset, bytes};
    range->offset += bytes;
    range->bytes -= bytes;
    fragment->transfer->send.unsent_count -= range->bytes == 0;
}

static void stage_the_rest(culvert_fragment_t *fragment, culvert_reason_t reason)
{
    culvert_transfer_t *send = fragment->transfer;
    if (fragment->range.bytes > 0) {
        send->send.unsent[send->send.unsent_count++] = fragment->range;
    }
    send->send.pipeline_path = CULVERT_PATH_STAGED;
    send->send.bounce_refusal = reason;
    culvert_fragment_free(fragment);
}

/* A bounced fragment ends when the receiver has released it, and the wire no longer has its rkey.
 */
static void end_bounce_if_released(culvert_fragment_t *fragment)
{
    culvert_transfer_t *send = fragment->transfer;
    if (!fragment->waiting || fragment->bounce.state != CULVERT_BOUNCE_RELEASED) {
        return;
    }
    if (fragment->bounce.refusal == CULVERT_REASON_NONE) {
        culvert_fragment_free(fragment);
    } else {
        stage_the_rest(fragment, fragment->bounce.refusal);
    }
    advance(send);
}

static void on_bounce_announced(culvert_fragment_t *fragment, culvert_status_t status)
{
    /* A failure marks the peer, which ends the transfer. */
    (void)status;
    fragment->waiting = true;
    end_bounce_if_released(fragment);
}

static void on_bounce_filled(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *send = fragment->transfer;
    const culvert_registration_t *registration = fragment->registration;
    culvert_remote_t remote = {.base = fragment->region.buffer.view.base};
    culvert_reason_t refusal =
        status == CULVERT_OK ? CULVERT_REASON_NONE : CULVERT_REASON_MAPPING_FAILED;
    if (status == CULVERT_OK && registration == NULL) {
        refusal =
            culvert_expose_to(send->peer, send->peer->name, &fragment->region.buffer, &remote);
    }
    if (refusal != CULVERT_REASON_NONE) {
        stage_the_rest(fragment, refusal);
        advance(send);
        return;
    }
    const culvert_registered_t rkey =
        registration != NULL ? registration->registered : (culvert_registered_t){0};
    culvert_header_t header = culvert_transfer_header(send, CULVERT_KIND_BOUNCE, fragment->range);
    header.transfer.path =
        registration != NULL ? CULVERT_PATH_RDMA_BOUNCE : CULVERT_PATH_IPC_BOUNCE;
    header.attachment = &remote;
    header.attachment_bytes = sizeof remote;
    fragment->bounce.state = CULVERT_BOUNCE_ANNOUNCED;
    fragment->waiting =
        culvert_peer_send(send->peer, &header, rkey.packed_rkey, rkey.packed_rkey_bytes, false,
                          culvert_fragment_then(fragment, on_bounce_announced)) != CULVERT_PENDING;
}

static void leave_to_progress(culvert_transfer_t *send)
{
    if (culvert_list_is_empty(&send->send.waiting)) {
        culvert_list_append(&send->transfers->pipeline.starved, &send->send.waiting);
    }
}

/* Queues the send until the bounce buffer has room. False once it has waited too long. */
static bool starve(culvert_transfer_t *send)
{
    const uint64_t now = culvert_now();
    if (send->send.waiting_time == 0) {
        send->send.waiting_time = now;
    }
    if (now - culvert_max(send->send.waiting_time, send->peer->core->last_bounce_release) >
        BOUNCE_TIMEOUT) {
        return false;
    }
    leave_to_progress(send);
    return true;
}

static culvert_status_t bounce_fragment(culvert_fragment_t *fragment)
{
    culvert_transfer_t *send = fragment->transfer;
    culvert_core_t *core = send->peer->core;
    /* Each fragment may cost two context switches, so a message that fits goes whole. */
    const uint64_t left = next_range(send)->bytes;
    const uint64_t room = core->ipc_bounce.bytes;
    const culvert_status_t status =
        send->send.pipeline_path == CULVERT_PATH_RDMA_BOUNCE
            ? culvert_rdma_reserve(fragment, &core->rdma_send_bounce, left)
            : culvert_bounces_reserve(&core->ipc_bounce, send->buffer.gpu,
                                      left <= room ? left : room / CULVERT_BOUNCES_IN_FLIGHT,
                                      &fragment->region);
    if (status == CULVERT_BUSY && (send->fragment_count > 1 || starve(send))) {
        culvert_fragment_free(fragment);
        return CULVERT_BUSY;
    }
    culvert_list_remove(&send->send.waiting);
    if (status == CULVERT_BUSY) {
        stage_the_rest(fragment, CULVERT_REASON_BOUNCE_BUSY);
    } else if (status != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS, "there is no bounce buffer (%s). Staging.",
                    culvert_cause());
        stage_the_rest(fragment, CULVERT_REASON_NO_BOUNCE_BUFFER);
    } else {
        claim(fragment, fragment->region.buffer.bytes);
        if (culvert_fragment_copy(fragment, culvert_place_in(&fragment->region.buffer, 0),
                                  on_bounce_filled) != CULVERT_PENDING) {
            stage_the_rest(fragment, CULVERT_REASON_MAPPING_FAILED);
        }
    }
    return CULVERT_OK;
}

static void on_data_sent(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *send = fragment->transfer;
    culvert_fragment_free(fragment);
    if (status == CULVERT_OK) {
        advance(send);
    } else {
        abort_send(send, status);
    }
}

static culvert_status_t announce_shared(culvert_fragment_t *fragment)
{
    culvert_header_t header =
        culvert_transfer_header(fragment->transfer, CULVERT_KIND_SHARED, fragment->range);
    header.attachment = &fragment->staging->offset;
    header.attachment_bytes = sizeof fragment->staging->offset;
    fragment->bounce.state = CULVERT_BOUNCE_ANNOUNCED;
    fragment->waiting = true;
    culvert_peer_tell(fragment->transfer->peer, &header);
    return CULVERT_PENDING;
}

static culvert_status_t send_data(culvert_fragment_t *fragment)
{
    const culvert_transfer_t *send = fragment->transfer;
    if (fragment->shared_bytes > 0 && fragment->staging != NULL &&
        fragment->staging->offset != CULVERT_STAGING_PRIVATE) {
        return announce_shared(fragment);
    }
    culvert_header_t header = culvert_transfer_header(send, CULVERT_KIND_DATA, fragment->range);
    header.transfer.reason = send->send.bounce_refusal;
    const bool by_rndv =
        fragment->range.bytes > INLINE_BYTES && !send->send.by_ring && send->peer->supports_rndv;
    return culvert_peer_send(send->peer, &header, culvert_fragment_host_data(fragment),
                             fragment->range.bytes, by_rndv,
                             culvert_fragment_then(fragment, on_data_sent));
}

static void on_staging_filled(culvert_fragment_t *fragment, culvert_status_t status)
{
    if (status != CULVERT_OK || (status = send_data(fragment)) != CULVERT_PENDING) {
        on_data_sent(fragment, status);
    }
}

/* One processor copies host memory at a fraction of what the memory and PCIe can do. So the
 * receiver fetches some fragments itself, while the sender stages or writes the others. This keeps
 * both busy, and lets them end together. */
static bool should_lend(culvert_transfer_t *send, uint64_t bytes)
{
    const culvert_peer_t *peer = send->peer;
    const uint64_t lent = peer->transfers.lent_bytes;
    const uint64_t rest = next_range(send)->bytes - bytes;
    if (send->send.target != 0) {
        return lent <= bytes && lent < rest;
    }
    return send->send.may_share && culvert_buffer_is_plain_host(&send->buffer) &&
           peer->supports_rndv && bytes >= SMALL_FRAGMENT && lent <= peer->transfers.shared_bytes &&
           (rest > 0 || !culvert_transfer_is_alone(send));
}

/* If this fails, the receiver fetches all the rest. */
static bool write_fragment(culvert_fragment_t *fragment, uint64_t bytes)
{
    culvert_transfer_t *send = fragment->transfer;
    culvert_wire_t *wire = send->peer->peers->wire;
    const uint64_t offset = next_range(send)->offset;
    if (!wire->ops->put(wire, send->peer->endpoint, send->send.target + offset,
                        culvert_view_pointer(culvert_view_at(send->buffer.view, offset)), bytes)) {
        send->send.target = 0;
        return false;
    }
    claim(fragment, bytes);
    const culvert_header_t header =
        culvert_transfer_header(send, CULVERT_KIND_WRITTEN, fragment->range);
    culvert_peer_tell(send->peer, &header);
    culvert_fragment_free(fragment);
    return true;
}

/* CULVERT_BUSY if no other should follow it now. */
static culvert_status_t stage_fragment(culvert_fragment_t *fragment)
{
    culvert_transfer_t *send = fragment->transfer;
    const uint64_t bytes = culvert_min(next_range(send)->bytes, send->send.staged_bytes);
    culvert_status_t status = CULVERT_OK;
    if (should_lend(send, bytes)) {
        fragment->lent_bytes = bytes;
        send->peer->transfers.lent_bytes += bytes;
    } else if (send->send.target != 0 && write_fragment(fragment, bytes)) {
        /* Meanwhile the receiver may have fetched its own. */
        if (send->send.unsent_count > 0) {
            leave_to_progress(send);
        }
        return CULVERT_BUSY;
    } else if (send->send.may_share &&
               (fragment->staging = culvert_staging_pool_take(&send->peer->core->staging_pool,
                                                              send->buffer.gpu, bytes)) != NULL) {
        fragment->shared_bytes = bytes;
        send->peer->transfers.shared_bytes += bytes;
    } else if (!culvert_buffer_is_plain_host(&send->buffer)) {
        status = culvert_staging_pool_acquire(&send->peer->core->staging_pool, send->buffer.gpu,
                                              bytes, send->fragment_count == 1, &fragment->staging);
    }
    if (status == CULVERT_OK) {
        claim(fragment, bytes);
        status = fragment->staging != NULL
                     ? culvert_fragment_copy_staging(fragment, on_staging_filled)
                     : CULVERT_OK;
    }
    if (status == CULVERT_OK) {
        status = send_data(fragment);
    }
    if (status == CULVERT_PENDING) {
        return CULVERT_OK;
    }
    culvert_fragment_free(fragment);
    return status;
}

/* Starts as many fragments as may be in flight. Those that a ring takes end at once, so after some
 * of them it lets go of the lock, and progress goes on with the rest. Shared fragments count for
 * all messages to one peer together, so that their buffers stay in the processors' caches. */
static void advance(culvert_transfer_t *send)
{
    const culvert_parameters_t *parameters = &send->peer->core->parameters;
    culvert_status_t status = CULVERT_OK;
    for (unsigned started = 0; status == CULVERT_OK && send->send.unsent_count > 0; started++) {
        const bool stages = send->send.pipeline_path == CULVERT_PATH_STAGED;
        if (send->fragment_count >=
            (stages ? parameters->pipeline_depth : CULVERT_BOUNCES_IN_FLIGHT)) {
            return;
        }
        if (send->send.may_share && send->peer->transfers.shared_bytes >=
                                        parameters->pipeline_depth * send->send.staged_bytes) {
            if (send->fragment_count == 0) {
                leave_to_progress(send);
            }
            return;
        }
        if (started >= FRAGMENTS_PER_TURN && send->fragment_count == 0) {
            leave_to_progress(send);
            return;
        }
        if (stages) {
            culvert_list_remove(&send->send.waiting);
        }
        culvert_fragment_t *fragment = culvert_fragment_create(send, (culvert_range_t){0});
        status = fragment == NULL ? CULVERT_ERROR_NO_MEMORY
                 : stages         ? stage_fragment(fragment)
                                  : bounce_fragment(fragment);
    }
    if (status != CULVERT_OK && status != CULVERT_BUSY) {
        abort_send(send, status);
    }
}

CULVERT_APART unsigned culvert_pipeline_progress(culvert_transfers_t *transfers)
{
    /* A send may put itself back at the end, and then waits for the next call. */
    const culvert_link_t *last = transfers->pipeline.starved.previous;
    unsigned events = 0;
    /* Advancing a send ends no fragment of another, and so cannot free it. */
    CULVERT_LIST_EACH(link, &transfers->pipeline.starved) {
        culvert_transfer_t *send = CULVERT_CONTAINER(link, culvert_transfer_t, send.waiting);
        const bool is_last = link == last;
        const uint64_t offset = next_range(send)->offset;
        const bool stages = send->send.pipeline_path == CULVERT_PATH_STAGED;
        advance(send);
        events += stages && (send->send.unsent_count == 0 || next_range(send)->offset != offset);
        culvert_transfer_settle(send);
        if (is_last) {
            break;
        }
    }
    return events;
}

static uint64_t fragment_bytes(const culvert_transfer_t *send, const culvert_transfer_body_t *rtr)
{
    const uint64_t most = culvert_min(rtr->offset, send->peer->core->parameters.pipeline_size);
    const uint64_t half = culvert_divide_up(rtr->bytes, 2);
    if (send->send.by_ring) {
        return culvert_min(most, RING_FRAGMENT_BYTES);
    }
    if (!send->send.may_share) {
        return send->send.target != 0 ? culvert_min(most, half) : most;
    }
    /* Even a short message then has an upload beside a download. */
    const bool splits = send->buffer.gpu != NULL && culvert_transfer_is_alone(send);
    return culvert_min(culvert_divide_up(most, SHARED_FRAGMENTS_PER_BLOCK),
                       splits ? culvert_max(half, SMALL_FRAGMENT) : most);
}

static bool may_write(const culvert_transfer_t *send)
{
    const culvert_peer_t *peer = send->peer;
    return peer->same_node && peer->supports_rndv && peer->peers->wire->ops->put != NULL &&
           culvert_buffer_is_plain_host(&send->buffer);
}

static culvert_status_t rtr_arrived(culvert_transfer_t *send, const culvert_header_t *rtr)
{
    const culvert_transfer_body_t *body = &rtr->transfer;
    const bool by_rdma = body->path == CULVERT_PATH_RDMA_BOUNCE;
    const bool bounces = by_rdma || body->path == CULVERT_PATH_IPC_BOUNCE;
    if (body->offset == 0 || (bounces && send->buffer.gpu == NULL) ||
        (by_rdma &&
         (!culvert_transfer_has_rdma_domain(send) || body->bytes < CULVERT_SHORTEST_READ))) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for a path that was not offered");
    }
    send->send.pipeline_path = bounces ? body->path : CULVERT_PATH_STAGED;
    if (rtr->attachment_bytes > 0 && may_write(send)) {
        memcpy(&send->send.target, rtr->attachment, sizeof send->send.target);
    }
    send->send.may_share = body->reason == CULVERT_REASON_NONE && !bounces;
    send->send.by_ring = body->path == CULVERT_PATH_HOST && send->buffer.gpu == NULL &&
                         send->peer->mailboxes_to != NULL && send->send.target == 0;
    send->send.staged_bytes = fragment_bytes(send, body);
    send->send.unsent[send->send.unsent_count++] = (culvert_range_t){0, body->bytes};
    advance(send);
    return CULVERT_OK;
}

static culvert_status_t release_arrived(culvert_transfer_t *send,
                                        const culvert_transfer_body_t *body)
{
    CULVERT_LIST_EACH(link, &send->fragments) {
        culvert_fragment_t *fragment = CULVERT_CONTAINER(link, culvert_fragment_t, link);
        if (fragment->bounce.state == CULVERT_BOUNCE_ANNOUNCED &&
            fragment->range.offset == body->offset) {
            fragment->bounce.state = CULVERT_BOUNCE_RELEASED;
            fragment->bounce.refusal =
                fragment->shared_bytes == 0 ? body->reason : CULVERT_REASON_NONE;
            end_bounce_if_released(fragment);
            return CULVERT_OK;
        }
    }
    return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it released a fragment that it never had");
}

void culvert_pipeline_take_whole(culvert_transfer_t *receive, const culvert_payload_t *payload)
{
    culvert_transfer_run(receive, &culvert_pipeline);
    receive->receive.announced = payload->bytes;
    culvert_pipeline_accept_data(receive, 0, payload);
}

static culvert_status_t arrived(culvert_transfer_t *transfer, const culvert_arrival_t *arrival)
{
    switch (arrival->header.kind) {
    case CULVERT_KIND_RTR_PIPELINE:
        return rtr_arrived(transfer, &arrival->header);
    case CULVERT_KIND_RELEASE:
        return release_arrived(transfer, &arrival->header.transfer);
    default:
        return culvert_pipeline_fragment_arrived(transfer, arrival);
    }
}

static void release(culvert_transfer_t *transfer)
{
    if (transfer->is_send) {
        culvert_list_remove(&transfer->send.waiting);
    }
}

const culvert_protocol_t culvert_pipeline = {
    .start = culvert_pipeline_send_rtr, .arrived = arrived, .release = release};
