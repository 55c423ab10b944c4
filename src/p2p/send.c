/* Starts a send. The sender alone decides between eager and rendezvous. */
#include "p2p/message.h"
#include "p2p/transfer.h"

#include <stdlib.h>

static void on_eager_sent(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_request_t *request = CULVERT_CONTAINER(completion, culvert_request_t, sent);
    free(request->copy);
    culvert_request_complete(request, status);
}

static culvert_status_t send_eager(culvert_peer_t *peer, culvert_request_t *request)
{
    const void *data = culvert_view_pointer(request->view);
    request->copy = NULL;
    if (!culvert_buffer_is_plain_host(&request->buffer)) {
        const culvert_status_t status =
            culvert_pack_copy(peer->context, &request->buffer, &request->copy);
        if (status != CULVERT_OK) {
            return status;
        }
        data = request->copy;
    }
    /* Only the fields of an eager header are read. */
    culvert_header_t header;
    header.kind = CULVERT_KIND_EAGER;
    header.context = request->envelope.context;
    header.message.source = request->envelope.source;
    header.message.tag = request->envelope.tag;
    header.message.sequence = (uint32_t)peer->next_sequence++;
    header.attachment_bytes = 0;
    peer->spent += culvert_eager_cost(request->bytes);
    request->sent.done = on_eager_sent;
    const culvert_status_t status =
        culvert_peer_send(peer, &header, data, request->bytes, false, &request->sent);
    if (status != CULVERT_PENDING && request->copy != NULL) {
        free(request->copy);
    }
    return status;
}

static culvert_reason_t refuse_eager(const culvert_peer_t *peer, const culvert_request_t *request)
{
    const culvert_parameters_t *parameters = &peer->context->parameters;
    return culvert_route_eager(parameters->paths, request->buffer.gpu != NULL,
                               request->bytes <= parameters->eager_limit,
                               culvert_peer_has_credit(peer, request->bytes));
}

/* CULVERT_PENDING if something else will complete the request. */
static culvert_status_t start(culvert_context_t *context, culvert_request_t *request)
{
    if (request->peer == context->launcher.name) {
        culvert_local_send(request);
        return CULVERT_PENDING;
    }
    culvert_peer_t *peer = culvert_peer_find(context, request->peer);
    if (peer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    if (peer->endpoint == NULL && culvert_peer_reach(peer) != CULVERT_OK) {
        return CULVERT_ERROR_WIRE;
    }
    culvert_reason_t refusal = refuse_eager(peer, request);
    if (refusal == CULVERT_REASON_NO_CREDIT) {
        /* A rank that only sends has no other occasion to read the credit that came back. */
        context->wire->ops->progress(context->wire);
        refusal = refuse_eager(peer, request);
    }
    return refusal == CULVERT_REASON_NONE && (request->flags & CULVERT_REQUEST_SYNCHRONOUS) == 0
               ? send_eager(peer, request)
               : culvert_outgoing_start(peer, request, refusal);
}

CULVERT_HOT void culvert_send(culvert_context_t *context, culvert_request_t *request)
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
}

static bool send_tiny(culvert_peer_t *peer, const culvert_envelope_t *envelope, const void *data,
                      size_t bytes)
{
    culvert_context_t *context = peer->context;
    culvert_buffer_t buffer;
    if (peer->endpoint == NULL || peer->failed || peer->closing ||
        bytes > context->parameters.eager_limit || !culvert_peer_has_credit(peer, bytes) ||
        culvert_buffer_classify(&context->gpus, culvert_view_of(data), bytes, &buffer) !=
            CULVERT_OK ||
        buffer.gpu != NULL) {
        return false;
    }
    const culvert_header_t header = {
        .kind = CULVERT_KIND_EAGER,
        .context = envelope->context,
        .message = {envelope->source, envelope->tag, (uint32_t)peer->next_sequence},
        .attachment = data,
        .attachment_bytes = bytes};
    char encoded[CULVERT_WIRE_MAX_HEADER];
    const size_t length =
        culvert_header_encode(&header, context->launcher.name, peer->name, encoded);
    if (context->wire->ops->send_at_once(context->wire, peer->endpoint, encoded, length) !=
        CULVERT_OK) {
        return false;
    }
    peer->next_sequence++;
    peer->sent++;
    peer->spent += culvert_eager_cost(bytes);
    return true;
}

CULVERT_HOT bool culvert_send_at_once(culvert_context_t *context, uint64_t name,
                                      const culvert_envelope_t *envelope, const void *data,
                                      size_t bytes)
{
    if (bytes > CULVERT_TINY_BYTES || name == context->launcher.name) {
        return false;
    }
    culvert_context_lock(context);
    culvert_peer_t *peer = culvert_peer_find(context, name);
    const bool sent = peer != NULL && send_tiny(peer, envelope, data, bytes);
    culvert_context_unlock(context);
    return sent;
}
