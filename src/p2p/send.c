/* Starts a send: to this process itself, eagerly, or by a rendezvous. */
#include "p2p/eager_device.h"
#include "p2p/local.h"
#include "transfer/rndv.h"

#include <stdlib.h>

static void on_eager_sent(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_request_t *request =
        CULVERT_CONTAINER(completion, culvert_request_t, outcome.completion);
    free(request->copy);
    culvert_request_complete(request, status);
}

static void revoke_freed_exports(culvert_core_t *core, const culvert_buffer_t *buffer)
{
    if (culvert_could_hold_handle(buffer) && core->exports.legacy_count > 0) {
        culvert_exports_sweep_for(&core->exports, buffer);
    }
}

/* `copy` is what the caller must free once the send has ended, or NULL. */
static culvert_status_t send_eager(culvert_peer_t *peer, const culvert_envelope_t *envelope,
                                   const culvert_buffer_t *buffer, void **copy,
                                   culvert_completion_t *completion)
{
    *copy = NULL;
    if (!culvert_buffer_is_plain_host(buffer)) {
        const culvert_status_t status = culvert_core_pack(peer->core, buffer, copy);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    culvert_header_t header;
    culvert_eager_claim(peer, envelope, buffer->bytes, &header);
    const culvert_status_t status =
        culvert_peer_send(peer, &header, *copy != NULL ? *copy : culvert_view_pointer(buffer->view),
                          buffer->bytes, false, completion);
    if (status != CULVERT_PENDING && *copy != NULL) {
        free(*copy);
    }
    return status;
}

/* CULVERT_PENDING if something else will complete the request. */
static culvert_status_t start(culvert_p2p_t *p2p, culvert_request_t *request)
{
    culvert_core_t *core = p2p->core;
    if (request->peer == core->launcher.name) {
        if (request->buffer.gpu != NULL) {
            culvert_request_hand_to_thread(request);
        }
        return culvert_local_send(request);
    }
    culvert_peer_t *peer = culvert_peer_find(p2p->peers, request->peer);
    if (peer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    if (peer->endpoint == NULL && culvert_peer_reach(peer) != CULVERT_OK) {
        return CULVERT_ERROR_WIRE;
    }
    revoke_freed_exports(core, &request->buffer);
    const culvert_send_t send = {.buffer = &request->buffer,
                                 .envelope = request->envelope,
                                 .blocking = request->on_complete == NULL ||
                                             (request->flags & CULVERT_REQUEST_AWAITED),
                                 .synchronous = request->flags & CULVERT_REQUEST_SYNCHRONOUS,
                                 .self_contained = request->flags & CULVERT_REQUEST_SELF_CONTAINED,
                                 .beside_kernels = p2p->large_device_requests > 0};
    culvert_reason_t refusal = culvert_select_eager(peer, &send);
    if (refusal == CULVERT_REASON_NO_CREDIT) {
        /* A rank that only sends has no other occasion to read the credit that came back. */
        core->poll(core);
        refusal = culvert_select_eager(peer, &send);
    }
    if (refusal != CULVERT_REASON_NONE || send.synchronous) {
        culvert_request_hand_to_thread(request);
        return culvert_rndv_send(p2p->transfers, peer, &send, refusal,
                                 culvert_request_outcome(request));
    }
    if (request->buffer.gpu != NULL && culvert_eager_download_later(request, peer)) {
        culvert_request_hand_to_thread(request);
        return CULVERT_PENDING;
    }
    request->outcome.completion.done = on_eager_sent;
    const culvert_status_t status = send_eager(peer, &request->envelope, &request->buffer,
                                               &request->copy, &request->outcome.completion);
    if (status == CULVERT_PENDING) {
        culvert_request_hand_to_thread(request);
    }
    return status;
}

CULVERT_HOT culvert_status_t culvert_send(culvert_p2p_t *p2p, culvert_request_t *request)
{
    culvert_status_t status = culvert_request_begin(p2p, request, true);
    if (status == CULVERT_OK && request->buffer.gpu != NULL) {
        status = culvert_buffer_trim(&request->buffer, request->bytes);
    }
    if (status != CULVERT_OK || (status = start(p2p, request)) != CULVERT_PENDING) {
        culvert_request_complete(request, status);
    }
    return status == CULVERT_PENDING ? CULVERT_OK : status;
}

/* Whatever fails here fails again, and is reported, in the ordinary send that follows. */
static inline bool send_at_once(culvert_p2p_t *p2p, uint64_t name,
                                const culvert_envelope_t *envelope, const void *data, size_t bytes,
                                bool is_on_host)
{
    culvert_core_t *core = p2p->core;
    if (bytes > culvert_ring_eager_limit(core) || name == core->launcher.name) {
        return false;
    }
    culvert_peer_t *peer = culvert_peer_find(p2p->peers, name);
    const size_t packet_bytes = CULVERT_MAX_EAGER_HEADER + bytes;
    culvert_buffer_t buffer;
    void *copy = NULL;
    culvert_buffer_set_host(&buffer, culvert_view_of(data), bytes);
    if (peer == NULL || peer->endpoint == NULL || !culvert_peer_has_credit(peer, bytes) ||
        !culvert_peer_has_room(peer, packet_bytes) ||
        (!is_on_host && (culvert_buffer_was_on_device(&core->gpus, data) ||
                         culvert_buffer_classify(&core->gpus, culvert_view_of(data), bytes,
                                                 &buffer) != CULVERT_OK ||
                         buffer.gpu != NULL))) {
        return false;
    }
    const uint64_t sent = peer->sent;
    revoke_freed_exports(core, &buffer);
    return (peer->sent == sent || culvert_peer_has_room(peer, packet_bytes)) &&
           send_eager(peer, envelope, &buffer, &copy, NULL) == CULVERT_OK;
}

CULVERT_HOT bool culvert_send_at_once(culvert_p2p_t *p2p, uint64_t peer,
                                      const culvert_envelope_t *envelope, const void *data,
                                      size_t bytes)
{
    return send_at_once(p2p, peer, envelope, data, bytes, false);
}

bool culvert_send_host_at_once(culvert_p2p_t *p2p, uint64_t peer,
                               const culvert_envelope_t *envelope, const void *data, size_t bytes)
{
    return send_at_once(p2p, peer, envelope, data, bytes, true);
}
