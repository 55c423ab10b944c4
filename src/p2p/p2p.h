/*
 * Sends, receives and probes. The caller owns each request, and keeps it, its buffer and its layout
 * until it completes. Every failure is reported by completing.
 */
#ifndef CULVERT_P2P_P2P_H
#define CULVERT_P2P_P2P_H

#include "p2p/match.h"
#include "peer/stats.h"
#include "transfer/transfer.h"

#define CULVERT_ANY_PEER UINT64_MAX

typedef struct culvert_message culvert_message_t;

/* The state of the layer. */
typedef struct {
    culvert_core_t *core;
    culvert_peers_t *peers;
    culvert_stats_t *stats;
    culvert_transfers_t *transfers;
    struct culvert_match_queue *last_queue;
    culvert_table_t queues_by_comm_id;
    culvert_link_t queues;
    culvert_link_t eager_copies;    /* to and from a GPU, that have not ended */
    unsigned requests;              /* that have begun, and not completed */
    unsigned device_requests;       /* those with a device buffer */
    unsigned large_device_requests; /* those beyond the eager limit */
    unsigned long long held_bytes;  /* the data of eager messages that wait for a receive */
    unsigned long long held_bytes_peak;
} culvert_p2p_t;

typedef struct {
    int32_t source;
    int32_t tag;
    uint64_t bytes;
} culvert_match_t;

enum {
    CULVERT_REQUEST_SYNCHRONOUS = 1,
    /* It completes only when it has left no work behind, for a caller that may next block without
     * making progress. */
    CULVERT_REQUEST_SELF_CONTAINED = 2,
    /* It is part of a one-sided call, so the other rank may be outside MPI throughout. */
    CULVERT_REQUEST_IN_WINDOW = 4,
    /* A stream waits for it, so it may wait neither for the application nor for a CUDA context. */
    CULVERT_REQUEST_IN_STREAM = 8,
    /* The caller has found that its buffer is in plain host memory. */
    CULVERT_REQUEST_ON_HOST = 16,
    /* Its caller does nothing but wait for it, as in a blocking call. */
    CULVERT_REQUEST_AWAITED = 32
};

typedef struct culvert_request {
    /* Set by the caller. */
    culvert_view_t view;
    uint64_t bytes;
    culvert_envelope_t envelope;
    unsigned flags;
    /* The reason to report if a buffer is in host memory: HOST_END, or why a collective put it
     * there.
     */
    uint8_t host_reason;
    uint64_t peer; /* the other process's name */
    /* Called with the lock held. NULL for a blocking call, which stays in MPI and polls
     * culvert_request_is_complete. */
    void (*on_complete)(struct culvert_request *request);

    /* The result. */
    culvert_status_t status;
    bool cancelled;
    bool complete;
    uint8_t path;        /* that the data took */
    uint8_t ipc_refusal; /* if that is slower than ipc: why */
    culvert_match_t match;

    /* Private. */
    bool is_send;
    culvert_p2p_t *p2p;
    culvert_matcher_t *matcher; /* while it is posted */
    culvert_posted_t posted;
    culvert_buffer_t buffer;
    culvert_outcome_t outcome; /* its completion also serves the wire */
    union {
        void *copy;                         /* of an eager send's data */
        culvert_peer_t *sender;             /* of a receive's rendezvous */
        struct culvert_request *local_send; /* while `job` copies from it */
    };
    culvert_trace_t trace;
    union {
        culvert_job_t job;
        culvert_callback_t late_end;
    };
} culvert_request_t;

/* These two also return a failure if it came before anything was sent or posted. */
culvert_status_t culvert_send(culvert_p2p_t *p2p, culvert_request_t *request);
culvert_status_t culvert_receive(culvert_p2p_t *p2p, culvert_request_t *request);
/* A standard send that needs no request. It returns false, with nothing done, unless the message is
 * eager, is in host memory, and can leave now. */
bool culvert_send_at_once(culvert_p2p_t *p2p, uint64_t peer, const culvert_envelope_t *envelope,
                          const void *data, size_t bytes);
/* The same for data that is known to be in plain host memory. */
bool culvert_send_host_at_once(culvert_p2p_t *p2p, uint64_t peer,
                               const culvert_envelope_t *envelope, const void *data, size_t bytes);
/* It takes effect on a receive that is not yet matched. */
void culvert_cancel(culvert_request_t *request);

/* CULVERT_PENDING if no message matches. With `claimed`, the message leaves matching, and must be
 * given to culvert_receive_claimed. */
culvert_status_t culvert_probe(culvert_p2p_t *p2p, culvert_envelope_t envelope, uint64_t peer,
                               culvert_match_t *match, culvert_message_t **claimed);
void culvert_receive_claimed(culvert_p2p_t *p2p, culvert_request_t *request,
                             culvert_message_t *message);

/* Drops the messages of a communicator that is gone, so that its id can be reused. */
void culvert_p2p_forget_comm(culvert_p2p_t *p2p, uint32_t comm_id);

/* For a blocking call. It needs no lock. */
static inline bool culvert_request_is_complete(const culvert_request_t *request)
{
    /* Acquire: pairs with the store by whichever thread completed it. */
    return __atomic_load_n(&request->complete, __ATOMIC_ACQUIRE);
}

/* The rest is for the runtime. */
void culvert_p2p_open(culvert_p2p_t *p2p, culvert_transfers_t *transfers, culvert_stats_t *stats);
void culvert_p2p_close(culvert_p2p_t *p2p);
/* For an EAGER or an RTS. It takes or declines the payload, also when it fails. */
culvert_status_t culvert_p2p_arrived(culvert_p2p_t *p2p, const culvert_arrival_t *arrival);
/* Drops a failed peer's early messages, and fails the receives that name it. */
void culvert_p2p_abandon(culvert_p2p_t *p2p, culvert_peer_t *peer);
/* Drops every message that waits for a receive, and every receive that waits for a message. */
void culvert_p2p_drop_unmatched(culvert_p2p_t *p2p);

#endif
