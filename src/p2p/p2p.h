/*
 * Sends, receives and probes. Any thread may call these. The caller owns each request, and keeps
 * it, its buffer and its layout until it completes. Every failure is reported by completing.
 */
#ifndef CULVERT_P2P_P2P_H
#define CULVERT_P2P_P2P_H

#include "base/trace.h"
#include "p2p/context.h"
#include "p2p/match.h"
#include "p2p/protocol.h"

#define CULVERT_ANY_PEER UINT64_MAX

typedef struct culvert_message culvert_message_t;

typedef struct {
    uint32_t comm_id; /* the communicator's id */
    int32_t source;   /* the sender's rank in it */
    int32_t tag;
} culvert_envelope_t;

typedef struct {
    int32_t source;
    int32_t tag;
    uint64_t bytes;
} culvert_match_t;

enum {
    CULVERT_REQUEST_SYNCHRONOUS = 1,
    /* It completes only when it has left no work behind, for a caller that may next block without
     * making progress. */
    CULVERT_REQUEST_SELF_CONTAINED = 2
};

typedef struct culvert_request {
    /* Set by the caller. */
    culvert_view_t view;
    uint64_t bytes;
    culvert_envelope_t envelope;
    unsigned flags;
    /* The reason to report if an end is in host memory: HOST_END, or why a collective put it there.
     */
    uint8_t host_reason;
    uint64_t peer; /* the other process's name */
    /* NULL for a caller that stays in MPI and polls culvert_request_is_complete. */
    void (*on_complete)(struct culvert_request *request);

    /* The result. */
    culvert_status_t status;
    bool cancelled;
    bool complete;
    uint8_t path;        /* that the data took */
    uint8_t ipc_refusal; /* after a slower one than ipc: why */
    culvert_match_t match;

    /* Private. */
    bool is_send;
    culvert_context_t *context;
    culvert_matcher_t *matcher; /* while it is posted */
    culvert_posted_t posted;
    culvert_link_t link;
    culvert_buffer_t buffer;
    culvert_completion_t sent;
    void *copy;
    culvert_trace_t trace;
    struct culvert_request *local_send; /* while `job` copies from it */
    culvert_job_t job;
} culvert_request_t;

/* These two also return a failure if it came before anything was sent or posted. */
culvert_status_t culvert_send(culvert_context_t *context, culvert_request_t *request);
culvert_status_t culvert_receive(culvert_context_t *context, culvert_request_t *request);
/* A standard send that needs no request: false, with nothing done, unless it is eager, is in
 * host memory, and can leave now. */
bool culvert_send_at_once(culvert_context_t *context, uint64_t peer,
                          const culvert_envelope_t *envelope, const void *data, size_t bytes);
/* It takes effect on a receive that is not yet matched. */
void culvert_cancel(culvert_context_t *context, culvert_request_t *request);

/* CULVERT_PENDING if no message matches. With `claimed`, the message leaves matching, and must be
 * given to culvert_receive_claimed. */
culvert_status_t culvert_probe(culvert_context_t *context, culvert_envelope_t envelope,
                               uint64_t peer, culvert_match_t *match, culvert_message_t **claimed);
void culvert_receive_claimed(culvert_context_t *context, culvert_request_t *request,
                             culvert_message_t *message);

/* Drops the messages of a communicator that is gone, so that its id can be reused. */
void culvert_p2p_forget_comm(culvert_context_t *context, uint32_t id);

/* Copies between two of the caller's buffers, of any kind. */
culvert_status_t culvert_copy(culvert_context_t *context, culvert_view_t target,
                              culvert_view_t source, uint64_t bytes);

static inline bool culvert_request_is_complete(const culvert_request_t *request)
{
    /* Acquire: pairs with the store by whichever thread completed it. */
    return __atomic_load_n(&request->complete, __ATOMIC_ACQUIRE);
}

#endif
