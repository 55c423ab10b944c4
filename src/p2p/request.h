/* How requests begin and end. Private to p2p. The caller holds the context lock. */
#ifndef CULVERT_P2P_REQUEST_H
#define CULVERT_P2P_REQUEST_H

#include "p2p/peer.h"

/* The largest host message that is eager where a ring has room for it. */
static inline uint64_t culvert_ring_eager_limit(const culvert_context_t *context)
{
    return culvert_max(context->parameters.eager_limit, context->parameters.ring_eager_limit);
}

void culvert_request_begin_on_device(culvert_request_t *request);
void culvert_request_end_on_device(const culvert_request_t *request);

static inline culvert_status_t culvert_request_begin(culvert_context_t *context,
                                                     culvert_request_t *request, bool is_send)
{
    request->status = CULVERT_OK;
    request->cancelled = false;
    request->complete = false;
    request->path = CULVERT_PATH_EAGER;
    request->match = (culvert_match_t){request->envelope.source, request->envelope.tag,
                                       is_send ? request->bytes : 0};
    request->is_send = is_send;
    request->context = context;
    request->matcher = NULL;
    const culvert_status_t status =
        culvert_buffer_classify(&context->gpus, request->view, request->bytes, &request->buffer);
    if (request->buffer.gpu != NULL) {
        culvert_request_begin_on_device(request);
    }
    return status;
}

/* The driver may refuse to open an IPC handle while a freed allocation at the same address in its
 * owner is still mapped, and the application would get that error for a mapping of ours. So before
 * data that could hold a handle leaves, dead exports are revoked, and before its receive completes,
 * their mappings are closed. */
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
    culvert_closer_t *closer = &request->context->mappings.closer;
    if (request->buffer.gpu != NULL) {
        culvert_request_end_on_device(request);
    } else if (closer->count > 0 && !request->is_send && request->match.bytes > 0 &&
               culvert_could_hold_handle(&request->buffer)) {
        culvert_closer_await_for(closer, &request->buffer);
    }
    if (request->on_complete == NULL) {
        __atomic_store_n(&request->complete, true, __ATOMIC_RELEASE);
    } else if (!request->context->closing) {
        culvert_list_append(&request->context->finished, &request->link);
    }
}

/* Completes it, along with sending the last header of its transfer. */
void culvert_request_complete_telling(culvert_request_t *request, culvert_peer_t *peer,
                                      const culvert_header_t *header);

#endif
