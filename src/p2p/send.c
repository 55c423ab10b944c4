/* Starts a send. The sender alone decides between eager and rendezvous. */
#include "p2p/eager_ipc.h"
#include "p2p/message.h"

#include <stdlib.h>

static void on_eager_sent(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_request_t *request = CULVERT_CONTAINER(completion, culvert_request_t, sent);
    free(request->copy);
    culvert_request_complete(request, status);
}

static void revoke_dead_exports(culvert_context_t *context, const culvert_buffer_t *buffer)
{
    if (culvert_could_hold_handle(buffer) && !culvert_list_is_empty(&context->exports.all)) {
        culvert_exports_sweep_for(&context->exports, buffer);
    }
}

/* `copy` is what the caller must free once the send has ended, or NULL. */
static culvert_status_t send_eager(culvert_peer_t *peer, const culvert_envelope_t *envelope,
                                   const culvert_buffer_t *buffer, void **copy,
                                   culvert_completion_t *completion)
{
    *copy = NULL;
    if (!culvert_buffer_is_plain_host(buffer)) {
        const culvert_status_t status = culvert_pack_copy(peer->context, buffer, copy);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    /* Only the fields of an eager header are read. */
    culvert_header_t header;
    header.kind = CULVERT_KIND_EAGER;
    header.comm_id = envelope->comm_id;
    header.message.source = envelope->source;
    header.message.tag = envelope->tag;
    header.message.sequence = (uint32_t)peer->next_sequence++;
    header.attachment_bytes = 0;
    peer->spent += culvert_eager_cost(buffer->bytes);
    const culvert_status_t status =
        culvert_peer_send(peer, &header, *copy != NULL ? *copy : culvert_view_pointer(buffer->view),
                          buffer->bytes, false, completion);
    if (status != CULVERT_PENDING && *copy != NULL) {
        free(*copy);
    }
    return status;
}

static culvert_reason_t refuse_eager(const culvert_peer_t *peer, bool device, uint64_t bytes)
{
    const culvert_parameters_t *parameters = &peer->context->parameters;
    return culvert_route_eager(parameters->paths, device, bytes <= parameters->eager_limit,
                               culvert_peer_has_credit(peer, bytes));
}

/* CULVERT_PENDING if something else will complete the request. */
static culvert_status_t start(culvert_context_t *context, culvert_request_t *request)
{
    if (request->peer == context->launcher.name) {
        return culvert_local_send(request);
    }
    culvert_peer_t *peer = culvert_peer_find(context, request->peer);
    if (peer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    if (peer->endpoint == NULL && culvert_peer_reach(peer) != CULVERT_OK) {
        return CULVERT_ERROR_WIRE;
    }
    revoke_dead_exports(context, &request->buffer);
    culvert_reason_t refusal = refuse_eager(peer, request->buffer.gpu != NULL, request->bytes);
    if (refusal == CULVERT_REASON_NO_CREDIT) {
        /* A rank that only sends has no other occasion to read the credit that came back. */
        culvert_context_poll(context);
        refusal = refuse_eager(peer, request->buffer.gpu != NULL, request->bytes);
    }
    if (refusal == CULVERT_REASON_NONE && request->buffer.gpu != NULL &&
        culvert_eager_ipc_is_better(peer, request)) {
        refusal = CULVERT_REASON_NOT_APPLICABLE;
    }
    request->sent.done = on_eager_sent;
    return refusal == CULVERT_REASON_NONE && (request->flags & CULVERT_REQUEST_SYNCHRONOUS) == 0
               ? send_eager(peer, &request->envelope, &request->buffer, &request->copy,
                            &request->sent)
               : culvert_outgoing_start(peer, request, refusal);
}

CULVERT_HOT culvert_status_t culvert_send(culvert_context_t *context, culvert_request_t *request)
{
    culvert_context_lock(context);
    culvert_status_t status = culvert_request_begin(context, request, true);
    if (status == CULVERT_OK && request->buffer.gpu != NULL) {
        status = culvert_buffer_trim(&request->buffer, request->bytes);
    }
    if (status != CULVERT_OK || (status = start(context, request)) != CULVERT_PENDING) {
        culvert_request_complete(request, status);
    }
    culvert_context_unlock(context);
    return status == CULVERT_PENDING ? CULVERT_OK : status;
}

static bool has_room(const culvert_peer_t *peer, size_t bytes)
{
    culvert_wire_t *wire = peer->context->wire;
    return wire->ops->has_room(wire, peer->endpoint, CULVERT_MAX_EAGER_HEADER + bytes);
}

/* Whatever fails here fails again, and is reported, in the ordinary send that follows. */
static bool try_at_once(culvert_peer_t *peer, const culvert_envelope_t *envelope, const void *data,
                        size_t bytes)
{
    culvert_context_t *context = peer->context;
    culvert_buffer_t buffer;
    void *copy = NULL;
    if (peer->endpoint == NULL || !culvert_peer_has_credit(peer, bytes) || !has_room(peer, bytes) ||
        culvert_buffer_was_on_device(&context->gpus, data) ||
        culvert_buffer_classify(&context->gpus, culvert_view_of(data), bytes, &buffer) !=
            CULVERT_OK ||
        buffer.gpu != NULL) {
        return false;
    }
    const uint64_t sent = peer->sent;
    revoke_dead_exports(context, &buffer);
    return (peer->sent == sent || has_room(peer, bytes)) &&
           send_eager(peer, envelope, &buffer, &copy, NULL) == CULVERT_OK;
}

CULVERT_HOT bool culvert_send_at_once(culvert_context_t *context, uint64_t name,
                                      const culvert_envelope_t *envelope, const void *data,
                                      size_t bytes)
{
    if (bytes > culvert_ring_eager_limit(context) || name == context->launcher.name) {
        return false;
    }
    culvert_context_lock(context);
    culvert_peer_t *peer = culvert_peer_find(context, name);
    const bool sent = peer != NULL && try_at_once(peer, envelope, data, bytes);
    culvert_context_unlock(context);
    return sent;
}
