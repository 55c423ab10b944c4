/* Posting, probing and cancelling receives. */
#include "p2p/message.h"

static culvert_status_t check_peer(culvert_context_t *context, uint64_t name)
{
    if (context->failed_peers == 0 || name == CULVERT_ANY_PEER) {
        return CULVERT_OK;
    }
    const culvert_peer_t *peer = culvert_peer_find(context, name);
    return peer != NULL && peer->failed ? culvert_peer_failure(peer) : CULVERT_OK;
}

static culvert_status_t post(culvert_context_t *context, culvert_request_t *request)
{
    const culvert_envelope_t *envelope = &request->envelope;
    culvert_matcher_t *matcher = culvert_channel_find(context, envelope->comm_id);
    if (matcher == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    culvert_unexpected_t *found =
        culvert_matcher_find_unexpected(matcher, envelope->source, envelope->tag);
    if (found != NULL) {
        culvert_matcher_remove(matcher, found);
        culvert_message_deliver(CULVERT_CONTAINER(found, culvert_message_t, unexpected), request);
        return CULVERT_OK;
    }
    const culvert_status_t status = check_peer(context, request->peer);
    if (status == CULVERT_OK) {
        request->matcher = matcher;
        culvert_matcher_post(matcher, &request->posted, envelope->source, envelope->tag);
    }
    return status;
}

CULVERT_HOT culvert_status_t culvert_receive(culvert_context_t *context, culvert_request_t *request)
{
    culvert_context_lock(context);
    culvert_status_t status = culvert_request_begin(context, request, false);
    if (status != CULVERT_OK || (status = post(context, request)) != CULVERT_OK) {
        culvert_request_complete(request, status);
    }
    culvert_context_unlock(context);
    return status;
}

void culvert_receive_claimed(culvert_context_t *context, culvert_request_t *request,
                             culvert_message_t *message)
{
    culvert_context_lock(context);
    const culvert_status_t status = culvert_request_begin(context, request, false);
    if (status == CULVERT_OK) {
        culvert_message_deliver(message, request);
    } else {
        culvert_request_complete(request, status);
        culvert_message_drop(context, message);
    }
    culvert_context_unlock(context);
}

void culvert_cancel(culvert_context_t *context, culvert_request_t *request)
{
    culvert_context_lock(context);
    if (request->matcher != NULL) {
        culvert_channel_withdraw(request);
        request->cancelled = true;
        culvert_request_complete(request, CULVERT_OK);
    }
    culvert_context_unlock(context);
}

static culvert_status_t probe(culvert_context_t *context, culvert_envelope_t envelope,
                              uint64_t peer, culvert_match_t *match, culvert_message_t **claimed)
{
    culvert_matcher_t *matcher = culvert_channel_find(context, envelope.comm_id);
    if (matcher == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    culvert_unexpected_t *found =
        culvert_matcher_find_unexpected(matcher, envelope.source, envelope.tag);
    if (found == NULL) {
        const culvert_status_t status = check_peer(context, peer);
        return status == CULVERT_OK ? CULVERT_PENDING : status;
    }
    culvert_message_t *message = CULVERT_CONTAINER(found, culvert_message_t, unexpected);
    const culvert_message_body_t *body = &message->arrival.header.message;
    *match = (culvert_match_t){body->source, body->tag, culvert_arrival_bytes(&message->arrival)};
    if (claimed != NULL) {
        culvert_matcher_remove(matcher, found);
        *claimed = message;
    }
    return CULVERT_OK;
}

culvert_status_t culvert_probe(culvert_context_t *context, culvert_envelope_t envelope,
                               uint64_t peer, culvert_match_t *match, culvert_message_t **claimed)
{
    culvert_context_lock(context);
    const culvert_status_t status = probe(context, envelope, peer, match, claimed);
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_log(&context->log, CULVERT_LOG_ALWAYS, "a probe failed: %s.", culvert_cause());
    }
    culvert_context_unlock(context);
    return status;
}
