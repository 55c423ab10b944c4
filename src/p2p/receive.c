/* Posting, probing and cancelling receives. */
#include "p2p/match_queue.h"
#include "p2p/message.h"

static culvert_status_t check_peer(culvert_p2p_t *p2p, uint64_t name)
{
    if (p2p->peers->failed == 0 || name == CULVERT_ANY_PEER) {
        return CULVERT_OK;
    }
    const culvert_peer_t *peer = culvert_peer_find(p2p->peers, name);
    return peer != NULL && peer->failed ? culvert_peer_failure(peer) : CULVERT_OK;
}

static culvert_status_t post(culvert_p2p_t *p2p, culvert_request_t *request)
{
    const culvert_envelope_t *envelope = &request->envelope;
    culvert_matcher_t *matcher = culvert_match_queue_find(p2p, envelope->comm_id);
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
    const culvert_status_t status = check_peer(p2p, request->peer);
    if (status == CULVERT_OK) {
        request->matcher = matcher;
        culvert_matcher_post(matcher, &request->posted, envelope->source, envelope->tag);
    }
    return status;
}

CULVERT_HOT culvert_status_t culvert_receive(culvert_p2p_t *p2p, culvert_request_t *request)
{
    culvert_status_t status = culvert_request_begin(p2p, request, false);
    culvert_request_hand_to_thread(request);
    if (status != CULVERT_OK || (status = post(p2p, request)) != CULVERT_OK) {
        culvert_request_complete(request, status);
    }
    return status;
}

void culvert_receive_claimed(culvert_p2p_t *p2p, culvert_request_t *request,
                             culvert_message_t *message)
{
    const culvert_status_t status = culvert_request_begin(p2p, request, false);
    culvert_request_hand_to_thread(request);
    if (status == CULVERT_OK) {
        culvert_message_deliver(message, request);
    } else {
        culvert_request_complete(request, status);
        culvert_message_drop(p2p, message);
    }
}

void culvert_cancel(culvert_request_t *request)
{
    if (request->matcher != NULL) {
        culvert_match_queue_withdraw(request);
        request->cancelled = true;
        culvert_request_complete(request, CULVERT_OK);
    }
}

static culvert_status_t probe(culvert_p2p_t *p2p, culvert_envelope_t envelope, uint64_t peer,
                              culvert_match_t *match, culvert_message_t **claimed)
{
    culvert_matcher_t *matcher = culvert_match_queue_find(p2p, envelope.comm_id);
    if (matcher == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    culvert_unexpected_t *found =
        culvert_matcher_find_unexpected(matcher, envelope.source, envelope.tag);
    if (found == NULL) {
        const culvert_status_t status = check_peer(p2p, peer);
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

culvert_status_t culvert_probe(culvert_p2p_t *p2p, culvert_envelope_t envelope, uint64_t peer,
                               culvert_match_t *match, culvert_message_t **claimed)
{
    const culvert_status_t status = probe(p2p, envelope, peer, match, claimed);
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_log(&p2p->core->log, CULVERT_LOG_ALWAYS, "a probe failed: %s.", culvert_cause());
    }
    return status;
}
