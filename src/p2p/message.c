#include "p2p/message.h"

#include "p2p/eager_device.h"
#include "p2p/local.h"
#include "p2p/match_queue.h"
#include "transfer/eager_ipc.h"
#include "transfer/rndv.h"

#include <stdlib.h>
#include <string.h>

/* An early message is in no matcher, so the reorder buffer borrows its entries. */
#define EARLY_ENTRY unexpected.entries[0]
#define EARLY_LINK unexpected.entries[1].queue

static bool is_eager(const culvert_arrival_t *arrival)
{
    return arrival->header.kind == CULVERT_KIND_EAGER ||
           arrival->header.message.eager_refusal == CULVERT_REASON_NONE;
}

static bool has_mailbox(const culvert_arrival_t *arrival)
{
    return arrival->header.kind == CULVERT_KIND_RTS && arrival->header.message.mailbox != 0;
}

/* Lets the sender finish without a receive. */
static CULVERT_APART void refuse(const culvert_arrival_t *arrival)
{
    culvert_peer_t *peer = arrival->peer;
    culvert_payload_drop(peer->peers, &arrival->payload);
    if (is_eager(arrival)) {
        culvert_peer_consume(peer, arrival->payload.bytes);
    }
    const void *data = NULL;
    if (has_mailbox(arrival) && culvert_eager_ipc_take(arrival, &data) == CULVERT_OK &&
        data != NULL) {
        culvert_eager_ipc_empty(arrival);
    } else if (arrival->header.kind == CULVERT_KIND_RTS) {
        const culvert_header_t fin = culvert_rndv_fin_for(arrival);
        culvert_peer_tell(peer, &fin);
    }
}

/* False if the copy goes on, and will complete the request. That needs `may_defer`. */
static bool copy_in(culvert_peer_t *peer, const void *data, culvert_request_t *request,
                    bool may_defer)
{
    const culvert_buffer_t *buffer = &request->buffer;
    const bool defers =
        buffer->gpu != NULL && may_defer && culvert_eager_upload_later(request, data);
    if (culvert_buffer_is_plain_host(buffer) && buffer->bytes > 0) {
        memcpy(culvert_view_pointer(request->view), data, buffer->bytes);
    } else if (!defers && buffer->bytes > 0) {
        const culvert_buffer_t source = culvert_host_buffer(data, buffer->bytes);
        const culvert_status_t status =
            culvert_engine_copy_now(&request->p2p->core->engine, buffer, &source, buffer->bytes);
        if (status != CULVERT_OK) {
            culvert_request_fail(request, status);
        }
    }
    if (buffer->gpu != NULL && request->match.tag >= 0) {
        culvert_eager_ipc_note_eager(peer, buffer);
    }
    culvert_stats_eager(request->p2p->stats, peer, culvert_request_traffic(request), buffer);
    return !defers;
}

static void deliver_eager(const culvert_arrival_t *arrival, culvert_request_t *request)
{
    const bool needs_fin = arrival->header.kind != CULVERT_KIND_EAGER;
    const bool has_copied = copy_in(arrival->peer, arrival->payload.data, request, !needs_fin);
    culvert_peer_consume(arrival->peer, arrival->payload.bytes);
    if (has_copied && !needs_fin) {
        culvert_request_complete(request, CULVERT_OK);
    } else if (needs_fin) {
        const culvert_header_t fin = culvert_rndv_fin_for(arrival);
        culvert_request_complete_telling(request, arrival->peer, &fin);
    }
}

static CULVERT_APART culvert_status_t deliver_rndv(const culvert_arrival_t *arrival,
                                                   culvert_request_t *request)
{
    const void *data = NULL;
    const culvert_status_t status =
        has_mailbox(arrival) ? culvert_eager_ipc_take(arrival, &data) : CULVERT_OK;
    if (data == NULL) {
        request->sender = arrival->peer;
        return status != CULVERT_OK
                   ? status
                   : culvert_rndv_receive(request->p2p->transfers, arrival, &request->buffer,
                                          request->flags & CULVERT_REQUEST_SELF_CONTAINED,
                                          culvert_request_outcome(request));
    }
    const bool has_copied = copy_in(arrival->peer, data, request, true);
    culvert_eager_ipc_empty(arrival);
    if (has_copied) {
        culvert_request_complete(request, CULVERT_OK);
    }
    return CULVERT_OK;
}

static void deliver(const culvert_arrival_t *arrival, culvert_request_t *request)
{
    const culvert_message_body_t *body = &arrival->header.message;
    culvert_status_t status =
        culvert_receive_accept(request, body->source, body->tag, culvert_arrival_bytes(arrival));
    if (status == CULVERT_OK && is_eager(arrival)) {
        deliver_eager(arrival, request);
    } else if (status != CULVERT_OK || (status = deliver_rndv(arrival, request)) != CULVERT_OK) {
        culvert_request_complete(request, status);
        refuse(arrival);
    }
}

static uint64_t bytes_held(const culvert_arrival_t *arrival)
{
    return arrival->payload.rndv == NULL && arrival->peer != NULL ? arrival->payload.bytes : 0;
}

static culvert_message_t *keep(culvert_p2p_t *p2p, const culvert_arrival_t *arrival)
{
    const size_t attached = arrival->header.attachment_bytes;
    const size_t held = bytes_held(arrival);
    culvert_message_t *message = malloc(sizeof *message + attached + held);
    if (message == NULL) {
        culvert_payload_drop(arrival->peer->peers, &arrival->payload);
        return NULL;
    }
    message->arrival = *arrival;
    message->local_send = NULL;
    message->arrival.header.attachment =
        memcpy(message->storage, arrival->header.attachment, attached);
    if (held > 0) {
        message->arrival.payload.data =
            memcpy(message->storage + attached, arrival->payload.data, held);
    }
    p2p->held_bytes += held;
    if (p2p->held_bytes > p2p->held_bytes_peak) {
        culvert_count(&p2p->held_bytes_peak, (int64_t)(p2p->held_bytes - p2p->held_bytes_peak));
    }
    return message;
}

static void free_message(culvert_p2p_t *p2p, culvert_message_t *message)
{
    p2p->held_bytes -= bytes_held(&message->arrival);
    free(message);
}

void culvert_message_deliver(culvert_message_t *message, culvert_request_t *request)
{
    culvert_p2p_t *p2p = request->p2p;
    const culvert_arrival_t *arrival = &message->arrival;
    if (arrival->peer != NULL) {
        deliver(arrival, request);
    } else {
        culvert_request_t *send = message->local_send;
        const culvert_buffer_t copy =
            culvert_host_buffer(message->storage, arrival->header.message.bytes);
        culvert_local_deliver(request, send, &arrival->header.message,
                              send != NULL ? &send->buffer : &copy);
    }
    free_message(p2p, message);
}

CULVERT_APART void culvert_message_drop(culvert_p2p_t *p2p, culvert_message_t *message)
{
    if (message->arrival.peer != NULL) {
        refuse(&message->arrival);
    } else if (message->local_send != NULL) {
        culvert_request_complete(message->local_send, CULVERT_OK);
    }
    free_message(p2p, message);
}

/* The arrival is next in its peer's order. `message` holds it if it came early. */
static culvert_status_t match(culvert_p2p_t *p2p, const culvert_arrival_t *arrival,
                              culvert_message_t *message)
{
    const culvert_message_body_t *body = &arrival->header.message;
    arrival->peer->expected_sequence++;
    culvert_matcher_t *matcher = culvert_match_queue_find(p2p, arrival->header.comm_id);
    if (matcher == NULL || p2p->core->closing) {
        if (message != NULL) {
            culvert_message_drop(p2p, message);
        } else {
            refuse(arrival);
        }
        return matcher == NULL ? CULVERT_OUT_OF_MEMORY("a communicator") : CULVERT_OK;
    }
    culvert_request_t *request = culvert_match_queue_take_receive(matcher, body->source, body->tag);
    if (request != NULL && message == NULL) {
        deliver(arrival, request);
    } else if (request != NULL) {
        culvert_message_deliver(message, request);
    } else if (message != NULL || (message = keep(p2p, arrival)) != NULL) {
        culvert_matcher_keep(matcher, &message->unexpected, body->source, body->tag);
    } else {
        return CULVERT_OUT_OF_MEMORY("an unexpected message");
    }
    return CULVERT_OK;
}

static void leave_reorder_buffer(culvert_message_t *message)
{
    culvert_table_remove(&message->arrival.peer->reorder.by_sequence, &message->EARLY_ENTRY);
    culvert_list_remove(&message->EARLY_LINK);
}

static CULVERT_APART culvert_status_t keep_early(culvert_p2p_t *p2p,
                                                 const culvert_arrival_t *arrival, uint32_t lead)
{
    culvert_peer_t *peer = arrival->peer;
    const uint64_t sequence = peer->expected_sequence + lead;
    if (lead > INT32_MAX || culvert_table_first(&peer->reorder.by_sequence, sequence) != NULL) {
        culvert_payload_drop(peer->peers, &arrival->payload);
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it sent a sequence number twice");
    }
    culvert_message_t *message = keep(p2p, arrival);
    if (message == NULL) {
        return CULVERT_OUT_OF_MEMORY("an early message");
    }
    culvert_table_append(&peer->reorder.by_sequence, &message->EARLY_ENTRY, sequence);
    culvert_list_append(&peer->reorder.all, &message->EARLY_LINK);
    return CULVERT_OK;
}

culvert_status_t culvert_p2p_arrived(culvert_p2p_t *p2p, const culvert_arrival_t *arrival)
{
    culvert_peer_t *peer = arrival->peer;
    if (is_eager(arrival)) {
        peer->accepted += culvert_eager_cost(arrival->payload.bytes);
        if (peer->accepted - peer->announced > peer->core->parameters.eager_credit) {
            return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it sent more than its credit");
        }
    }
    const uint32_t lead = arrival->header.message.sequence - (uint32_t)peer->expected_sequence;
    if (lead != 0) {
        return keep_early(p2p, arrival, lead);
    }
    culvert_status_t status = match(p2p, arrival, NULL);
    while (status == CULVERT_OK && !culvert_list_is_empty(&peer->reorder.all)) {
        culvert_entry_t *entry =
            culvert_table_first(&peer->reorder.by_sequence, peer->expected_sequence);
        if (entry == NULL) {
            break;
        }
        culvert_message_t *message = CULVERT_CONTAINER(entry, culvert_message_t, EARLY_ENTRY);
        leave_reorder_buffer(message);
        status = match(p2p, &message->arrival, message);
    }
    return status;
}

void culvert_messages_drop_early(culvert_p2p_t *p2p, culvert_peer_t *peer)
{
    CULVERT_LIST_EACH(link, &peer->reorder.all) {
        culvert_message_t *message = CULVERT_CONTAINER(link, culvert_message_t, EARLY_LINK);
        leave_reorder_buffer(message);
        culvert_message_drop(p2p, message);
    }
}
