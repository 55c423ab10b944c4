#include "transfer/pipeline_receive.h"

#include "base/non_temporal.h"
#include "peer/mailboxes.h"
#include "transfer/ipc.h"
#include "transfer/rdma_get.h"

#include <string.h>

static void take_waiting(culvert_transfer_t *receive);

/* NULL if this rank cannot map the sender's staging buffers. */
static void *in_senders_staging(culvert_peer_t *sender, uint64_t offset, uint64_t bytes)
{
    const culvert_mailboxes_t *mailboxes = culvert_mailboxes_from(sender);
    return mailboxes != NULL
               ? culvert_mapped_staging_at(&sender->staging, &mailboxes->staging, offset, bytes)
               : NULL;
}

bool culvert_pipeline_can_share(culvert_peer_t *sender)
{
    return in_senders_staging(sender, 0, 0) != NULL;
}

void culvert_pipeline_send_rtr(culvert_transfer_t *receive)
{
    culvert_header_t header = culvert_transfer_header(
        receive, CULVERT_KIND_RTR_PIPELINE,
        (culvert_range_t){receive->peer->core->parameters.pipeline_size, receive->buffer.bytes});
    header.transfer.path = receive->route.path;
    if (receive->route.path != CULVERT_PATH_STAGED || !culvert_pipeline_can_share(receive->peer)) {
        header.transfer.reason = CULVERT_REASON_NOT_APPLICABLE;
    }
    const uint64_t address = (uintptr_t)culvert_view_pointer(receive->buffer.view);
    header.attachment = &address;
    header.attachment_bytes = receive->receive.sender_writes ? sizeof address : 0;
    culvert_peer_tell(receive->peer, &header);
}

static void land_or_fail(culvert_transfer_t *receive, uint64_t bytes, culvert_status_t status)
{
    if (status == CULVERT_OK) {
        culvert_transfer_land(receive, bytes);
    } else {
        culvert_transfer_finish(receive, status);
    }
}

static void end_staged(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    const uint64_t bytes = fragment->range.bytes;
    receive->receive.fragments_working--;
    culvert_fragment_free(fragment);
    land_or_fail(receive, bytes, status);
}

static void on_staging_emptied(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    end_staged(fragment, status);
    take_waiting(receive);
}

static culvert_status_t empty_staging(culvert_fragment_t *fragment, culvert_status_t taken)
{
    return taken == CULVERT_OK && fragment->staging != NULL
               ? culvert_fragment_copy_staging(fragment, on_staging_emptied)
               : taken;
}

static void on_taken(culvert_fragment_t *fragment, culvert_status_t status)
{
    if ((status = empty_staging(fragment, status)) != CULVERT_PENDING) {
        on_staging_emptied(fragment, status);
    }
}

/* Fetches a rendezvous payload. False if there is no memory for it until another fragment ends. */
static bool take(culvert_fragment_t *fragment)
{
    culvert_transfer_t *receive = fragment->transfer;
    culvert_core_t *core = receive->peer->core;
    culvert_wire_t *wire = receive->peer->peers->wire;
    const unsigned working = receive->receive.fragments_working;
    culvert_status_t status = CULVERT_OK;
    if (!culvert_buffer_is_plain_host(&receive->buffer)) {
        status = working >= core->parameters.pipeline_depth
                     ? CULVERT_BUSY
                     : culvert_staging_pool_acquire(&core->staging_pool, receive->buffer.gpu,
                                                    fragment->range.bytes, working == 0,
                                                    &fragment->staging);
    }
    if (status == CULVERT_BUSY) {
        return false;
    }
    fragment->waiting = false;
    receive->receive.fragments_working++;
    if (status == CULVERT_OK) {
        culvert_rndv_payload_t *payload = fragment->rndv;
        fragment->rndv = NULL;
        status = empty_staging(fragment,
                               wire->ops->take(wire, payload, culvert_fragment_host_data(fragment),
                                               fragment->range.bytes,
                                               culvert_fragment_then(fragment, on_taken)));
    }
    if (status != CULVERT_PENDING) {
        end_staged(fragment, status);
    }
    return true;
}

static void take_waiting(culvert_transfer_t *receive)
{
    CULVERT_LIST_EACH(link, &receive->fragments) {
        culvert_fragment_t *fragment = CULVERT_CONTAINER(link, culvert_fragment_t, link);
        if (culvert_transfer_is_finished(receive) || (fragment->rndv != NULL && !take(fragment))) {
            return;
        }
    }
}

void culvert_pipeline_accept_data(culvert_transfer_t *receive, uint64_t offset,
                                  const culvert_payload_t *payload)
{
    if (payload->rndv == NULL) {
        culvert_buffer_t target = receive->buffer;
        target.view = culvert_view_at(target.view, offset);
        const culvert_buffer_t source = culvert_host_buffer(payload->data, payload->bytes);
        land_or_fail(receive, payload->bytes,
                     culvert_engine_copy_now(&receive->peer->core->engine, &target, &source,
                                             payload->bytes));
        return;
    }
    culvert_fragment_t *fragment =
        culvert_fragment_create(receive, (culvert_range_t){offset, payload->bytes});
    if (fragment == NULL) {
        culvert_payload_drop(receive->peer->peers, payload);
        culvert_transfer_finish(receive, CULVERT_ERROR_NO_MEMORY);
        return;
    }
    fragment->rndv = payload->rndv;
    fragment->waiting = true;
    take_waiting(receive);
}

static void release(culvert_transfer_t *receive, culvert_range_t range, culvert_reason_t refusal)
{
    culvert_header_t header = culvert_transfer_header(receive, CULVERT_KIND_RELEASE, range);
    header.transfer.reason = refusal;
    /* FIN releases the last fragment. */
    if (!culvert_transfer_is_finished(receive)) {
        culvert_peer_tell(receive->peer, &header);
    }
}

static void on_bounce_read(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    const culvert_range_t range = fragment->range;
    culvert_fragment_free(fragment);
    if (status == CULVERT_OK) {
        culvert_transfer_land(receive, range.bytes);
        release(receive, range, CULVERT_REASON_NONE);
        return;
    }
    receive->receive.announced -= range.bytes;
    release(receive, range,
            receive->gpudirect != NULL ? CULVERT_REASON_RDMA_FAILED
                                       : CULVERT_REASON_MAPPING_FAILED);
}

static void accept_bounce(culvert_transfer_t *receive, const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    culvert_fragment_t *fragment = culvert_fragment_create(
        receive, (culvert_range_t){header->transfer.offset, header->transfer.bytes});
    culvert_status_t status = CULVERT_PENDING;
    if (fragment == NULL) {
        culvert_transfer_finish(receive, CULVERT_ERROR_NO_MEMORY);
    } else if (header->transfer.path == CULVERT_PATH_RDMA_BOUNCE) {
        culvert_rdma_read(fragment, &arrival->payload, header->attachment, on_bounce_read);
    } else if ((status = culvert_ipc_copy(fragment, header->attachment, on_bounce_read)) !=
               CULVERT_PENDING) {
        on_bounce_read(fragment, status);
    }
}

static void on_shared_read(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    const culvert_range_t range = fragment->range;
    culvert_fragment_free(fragment);
    land_or_fail(receive, range.bytes, status);
    release(receive, range, CULVERT_REASON_NONE);
}

/* A lone small message is left in the cache, for the application. */
static void copy_shared(culvert_transfer_t *receive, culvert_range_t range, const char *data)
{
    const culvert_buffer_t *buffer = &receive->buffer;
    if (culvert_buffer_is_plain_host(buffer) &&
        (buffer->bytes > receive->peer->core->parameters.pipeline_size ||
         !culvert_transfer_is_alone(receive))) {
        culvert_copy_non_temporal(culvert_view_pointer(culvert_view_at(buffer->view, range.offset)),
                                  data, range.bytes);
        culvert_transfer_land(receive, range.bytes);
    } else {
        culvert_pipeline_accept_data(receive, range.offset,
                                     &(culvert_payload_t){data, range.bytes, NULL});
    }
}

static void accept_shared(culvert_transfer_t *receive, culvert_range_t range, const void *data)
{
    culvert_fragment_t *fragment =
        culvert_peer_pin_staging(receive->peer, receive->buffer.gpu, data, range.bytes)
            ? culvert_fragment_create(receive, range)
            : NULL;
    if (fragment == NULL) {
        copy_shared(receive, range, data);
        release(receive, range, CULVERT_REASON_NONE);
        return;
    }
    const culvert_status_t status = culvert_fragment_copy(
        fragment, (culvert_place_t){culvert_view_of(data), CULVERT_SPACE_PINNED}, on_shared_read);
    if (status != CULVERT_PENDING) {
        on_shared_read(fragment, status);
    }
}

/* The sender has stopped bouncing, so the message counts as staged, for the sender's reason. */
static void note_staging(culvert_transfer_t *receive, culvert_reason_t reason)
{
    culvert_route_facts_t *facts = &receive->receive.facts;
    if (receive->route.path == CULVERT_PATH_IPC_BOUNCE) {
        facts->bounce_refusal = reason;
        receive->route = culvert_route(facts);
    } else if (receive->route.path == CULVERT_PATH_RDMA_BOUNCE) {
        facts->rdma_sender.link_refusal = reason;
        receive->route = culvert_route(facts);
    }
}

culvert_status_t culvert_pipeline_fragment_arrived(culvert_transfer_t *receive,
                                                   const culvert_arrival_t *arrival)
{
    const culvert_transfer_body_t *body = &arrival->header.transfer;
    const bool shared = arrival->header.kind == CULVERT_KIND_SHARED;
    const bool bounced = arrival->header.kind == CULVERT_KIND_BOUNCE;
    const bool written = arrival->header.kind == CULVERT_KIND_WRITTEN;
    uint64_t place = 0;
    memcpy(&place, arrival->header.attachment, shared ? sizeof place : 0);
    const void *data = shared ? in_senders_staging(receive->peer, place, body->bytes) : NULL;
    const uint64_t total = receive->buffer.bytes;
    if (body->bytes == 0 || body->bytes > total - receive->receive.announced ||
        body->offset > total - body->bytes || (shared && data == NULL) ||
        (written && !receive->receive.sender_writes) || (bounced && receive->buffer.gpu == NULL) ||
        (bounced && body->path == CULVERT_PATH_RDMA_BOUNCE &&
         !culvert_transfer_has_rdma_domain(receive))) {
        culvert_payload_drop(receive->peer->peers, &arrival->payload);
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it sent data that was not asked for");
    }
    receive->receive.announced += body->bytes;
    if (bounced) {
        accept_bounce(receive, arrival);
    } else if (written) {
        culvert_transfer_land(receive, body->bytes);
    } else if (shared) {
        accept_shared(receive, (culvert_range_t){body->offset, body->bytes}, data);
    } else {
        note_staging(receive, body->reason);
        culvert_pipeline_accept_data(receive, body->offset, &arrival->payload);
    }
    return CULVERT_OK;
}
