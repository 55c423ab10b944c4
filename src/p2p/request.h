/* How requests begin and end. Private to p2p. */
#ifndef CULVERT_P2P_REQUEST_H
#define CULVERT_P2P_REQUEST_H

#include "memory/residency.h"
#include "p2p/p2p.h"

void culvert_request_end_later(culvert_request_t *request);
void culvert_request_begin_on_device(culvert_request_t *request);
void culvert_request_end_on_device(const culvert_request_t *request);

static inline culvert_status_t culvert_request_begin(culvert_p2p_t *p2p, culvert_request_t *request,
                                                     bool is_send)
{
    request->status = CULVERT_OK;
    request->cancelled = false;
    request->complete = false;
    request->path = CULVERT_PATH_EAGER;
    request->match = (culvert_match_t){request->envelope.source, request->envelope.tag,
                                       is_send ? request->bytes : 0};
    request->is_send = is_send;
    request->p2p = p2p;
    request->matcher = NULL;
    p2p->requests++;
    if (request->flags & CULVERT_REQUEST_ON_HOST) {
        culvert_buffer_set_host(&request->buffer, request->view, request->bytes);
        return CULVERT_OK;
    }
    const culvert_status_t status =
        culvert_buffer_classify(&p2p->core->gpus, request->view, request->bytes, &request->buffer);
    culvert_buffer_follow_pages(&request->buffer);
    if (request->buffer.gpu != NULL) {
        culvert_request_begin_on_device(request);
    }
    return status;
}

/* For a request that may still be pending when its call returns. Collectives have negative tags:
 * Culvert's tell the progress thread themselves, and Open MPI's need the application anyway. A
 * small host receive is no reason to hurry, since its sender does not wait for it. */
static inline void culvert_request_hand_to_thread(const culvert_request_t *request)
{
    culvert_core_t *core = request->p2p->core;
    if (request->on_complete == NULL || request->envelope.tag < CULVERT_ANY) {
        return;
    }
    if (request->is_send || request->buffer.gpu != NULL ||
        request->bytes > core->parameters.eager_limit) {
        culvert_progress_thread_hand_work(&core->progress_thread);
    } else {
        culvert_progress_thread_need(&core->progress_thread);
    }
}

static inline culvert_traffic_t culvert_request_traffic(const culvert_request_t *request)
{
    return request->match.tag >= 0                      ? CULVERT_TRAFFIC_MESSAGES
           : request->flags & CULVERT_REQUEST_IN_WINDOW ? CULVERT_TRAFFIC_IN_WINDOWS
                                                        : CULVERT_TRAFFIC_INTERNAL;
}

/* Sets a receive's result for this message, and cuts its buffer to the bytes that will move. */
static inline culvert_status_t culvert_receive_accept(culvert_request_t *request, int32_t source,
                                                      int32_t tag, uint64_t bytes)
{
    if (bytes > request->bytes) {
        request->status = CULVERT_ERROR_TRUNCATED;
        bytes = request->bytes;
    }
    request->match = (culvert_match_t){source, tag, bytes};
    return culvert_buffer_trim(&request->buffer, bytes);
}

/* The driver may refuse to open an IPC handle while a freed allocation at the same address in its
 * owner is still mapped. The application would then get an error because of Culvert's mapping. So
 * before data that could hold a handle is sent, freed exports are revoked. Before its receive
 * completes, their mappings are closed. */
static inline bool culvert_could_hold_handle(const culvert_buffer_t *buffer)
{
    return buffer->gpu == NULL && buffer->bytes >= sizeof(CUipcMemHandle);
}

/* Makes `status` the result, and tells the user the recorded cause. */
void culvert_request_fail(culvert_request_t *request, culvert_status_t status);

/* After this the request is the caller's again, perhaps on another thread. CULVERT_OK leaves an
 * earlier failure in place. */
static inline void culvert_request_complete(culvert_request_t *request, culvert_status_t status)
{
    if (status != CULVERT_OK) {
        culvert_request_fail(request, status);
    }
    culvert_closer_t *closer = &request->p2p->core->mappings.closer;
    if (request->buffer.gpu != NULL) {
        culvert_request_end_on_device(request);
    } else if (closer->count > 0 && !request->is_send && request->match.bytes > 0 &&
               culvert_could_hold_handle(&request->buffer) &&
               !(request->flags & CULVERT_REQUEST_IN_STREAM) &&
               !culvert_closer_await_for(closer, &request->buffer)) {
        culvert_request_end_later(request);
        return;
    }
    request->p2p->requests--;
    if (request->on_complete == NULL) {
        __atomic_store_n(&request->complete, true, __ATOMIC_RELEASE);
    } else {
        request->on_complete(request);
    }
}

/* Notes and counts the route of a received message. `sender` is NULL for a message to self. */
void culvert_receive_took(culvert_request_t *request, culvert_peer_t *sender,
                          culvert_route_t route);
/* The outcome to give to a transfer, which then completes the request. */
culvert_outcome_t *culvert_request_outcome(culvert_request_t *request);
/* Sends a header, and completes the request: at once, or if it is self-contained, when that has
 * left.
 */
void culvert_request_complete_telling(culvert_request_t *request, culvert_peer_t *peer,
                                      const culvert_header_t *header);

#endif
