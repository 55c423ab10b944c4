/*
 * Reads a part of a message by RDMA: straight into the receive buffer if that is registered, and
 * otherwise through a landing buffer that is. Whoever holds room there needs nothing from any other
 * rank to finish, so waiting for it is safe.
 */
#include "p2p/transfer.h"

#include <string.h>

static void advance(culvert_part_t *part);

static void end(culvert_part_t *part, culvert_status_t status)
{
    part->range = part->fetch.whole;
    part->fetch.done(part, status);
}

/* The first failure with a peer. All later reads from it fail at once, and so are staged too. */
static void tell_of_failure(const culvert_part_t *part)
{
    culvert_peer_t *peer = part->transfer->peer;
    if (!peer->warned_of_rdma && !peer->failed) {
        peer->warned_of_rdma = true;
        culvert_log(&peer->context->log, CULVERT_LOG_ALWAYS,
                    "RDMA on %s from process %u failed (%s). Staging. Check with ib_read_bw that "
                    "the two NICs reach each other, or name "
                    "others in UCX_NET_DEVICES.",
                    part->transfer->gpudirect->ports, culvert_name_rank(peer->name),
                    culvert_cause());
    }
}

static void on_landed(culvert_part_t *part, culvert_status_t status)
{
    culvert_part_release_region(part);
    part->range.offset += part->range.bytes;
    if (status == CULVERT_OK &&
        part->range.offset < part->fetch.whole.offset + part->fetch.whole.bytes) {
        advance(part);
    } else {
        end(part, status);
    }
}

static void on_read(culvert_part_t *part, culvert_status_t status)
{
    if (status != CULVERT_OK) {
        tell_of_failure(part);
    } else if ((status = culvert_gpudirect_flush(part->transfer->gpudirect)) == CULVERT_OK &&
               part->registration != NULL) {
        status = culvert_part_copy(part, culvert_place_in(&part->region.buffer, 0), on_landed);
    }
    if (status != CULVERT_PENDING) {
        on_landed(part, status);
    }
}

static culvert_status_t start_read(culvert_part_t *part, const culvert_registration_t *registration,
                                   culvert_view_t target)
{
    const culvert_gpudirect_t *gpudirect = part->transfer->gpudirect;
    culvert_status_t status = culvert_gpu_enter(gpudirect->gpu);
    if (status == CULVERT_OK) {
        status = culvert_rdma_domain_get(
            gpudirect->rdma_domain, &part->fetch.rkey,
            part->fetch.source + part->range.offset - part->fetch.whole.offset,
            &registration->registered, (uintptr_t)culvert_view_pointer(target), part->range.bytes,
            culvert_part_then(part, on_read));
        culvert_gpu_leave();
    }
    return status;
}

static void advance(culvert_part_t *part)
{
    const culvert_transfer_t *transfer = part->transfer;
    culvert_context_t *context = transfer->peer->context;
    const uint64_t left = part->fetch.whole.offset + part->fetch.whole.bytes - part->range.offset;
    culvert_status_t status = CULVERT_OK;
    if (transfer->registration != NULL) {
        part->range.bytes = culvert_rdma_cut(left, CULVERT_LONGEST_READ);
        status = start_read(part, transfer->registration,
                            culvert_view_at(transfer->buffer.view, part->range.offset));
    } else if ((status = culvert_part_reserve_registered(part, &context->landings, left)) ==
               CULVERT_OK) {
        part->range.bytes = part->region.buffer.bytes;
        status = start_read(part, part->registration, part->region.buffer.view);
    }
    part->waiting = status == CULVERT_BUSY;
    if (status == CULVERT_BUSY) {
        culvert_list_append(&context->fetches, &part->queue);
    } else if (status != CULVERT_PENDING) {
        end(part, status);
    }
}

void culvert_fetch(culvert_part_t *part, const culvert_payload_t *packed_rkey, const void *remote,
                   culvert_part_done_t *done)
{
    culvert_remote_t place;
    memcpy(&place, remote, sizeof place);
    part->fetch.whole = part->range;
    part->fetch.source = place.base + place.position;
    part->fetch.done = done;
    const culvert_status_t status = culvert_rdma_domain_unpack_rkey(
        part->transfer->gpudirect->rdma_domain, part->transfer->peer->name, packed_rkey->data,
        packed_rkey->bytes, part->fetch.source, part->range.bytes, &part->fetch.rkey);
    if (status == CULVERT_OK) {
        advance(part);
    } else {
        tell_of_failure(part);
        end(part, status);
    }
}

CULVERT_APART void culvert_fetches_feed(culvert_context_t *context)
{
    culvert_link_t waiting;
    culvert_list_init(&waiting);
    culvert_list_splice(&waiting, &context->fetches);
    for (culvert_link_t *link; (link = culvert_list_pop(&waiting)) != NULL;) {
        culvert_part_t *part = CULVERT_CONTAINER(link, culvert_part_t, queue);
        culvert_transfer_t *transfer = part->transfer;
        advance(part);
        culvert_transfer_settle(transfer);
    }
}
