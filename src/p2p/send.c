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

void culvert_send(culvert_context_t *context, culvert_request_t *request)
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
