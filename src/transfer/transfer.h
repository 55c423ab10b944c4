/*
 * One end of a rendezvous, and what all its protocols share. rndv.h is the layer's interface.
 *
 * Each asynchronous step of a transfer is a fragment, which holds the memory that the step needs.
 * Only culvert_transfer_settle frees a transfer, as the last act of whatever handler was called. So
 * a protocol may finish a transfer and go on using it.
 */
#ifndef CULVERT_TRANSFER_TRANSFER_H
#define CULVERT_TRANSFER_TRANSFER_H

#include "base/free_list.h"
#include "peer/peer.h"

#define CULVERT_BOUNCES_IN_FLIGHT 2
#define CULVERT_NO_HEADER CULVERT_KIND_COUNT

typedef struct culvert_transfer culvert_transfer_t;
typedef struct culvert_fragment culvert_fragment_t;
typedef void culvert_fragment_done_t(culvert_fragment_t *fragment, culvert_status_t status);

/* The state of the layer. Each member after `backlog_bytes` belongs to the file of that name. */
typedef struct {
    culvert_core_t *core;
    culvert_peers_t *peers;
    void (*select)(culvert_transfer_t *receive); /* starts a protocol */
    culvert_table_t by_id;
    uint64_t last_id;
    culvert_free_list_t free_transfers;
    culvert_free_list_t free_fragments;
    unsigned long long backlog_bytes; /* of sends that have completed into a copy */
    struct {
        culvert_link_t sends; /* whose mailbox may still be open */
        uint64_t first_deadline;
    } eager_ipc;
    struct {
        culvert_link_t starved; /* sends that wait for room in a bounce buffer, or for a turn */
    } pipeline;
    struct {
        culvert_link_t starved; /* fragments that wait for room in the bounce buffer */
    } rdma_get;
    struct {
        const culvert_gpu_t *gpu;
        uint64_t executor;          /* the proposal that this rank has adopted for that GPU */
        unsigned sends_left;        /* in which it passes that proposal on */
        culvert_gpu_t *offered_gpu; /* for which it has proposed itself */
    } election;
    struct {
        /* At a receiver. */
        culvert_link_t asked; /* fragments, in the order of their requests */
        uint64_t last_id;
        uint64_t timeout_at; /* for the first of them to be accepted */

        /* At an executor. */
        culvert_link_t attended; /* progress stays for these copies, until `attend_until` */
        culvert_link_t unattended;
        uint64_t attend_until;
        unsigned for_others; /* of all those copies, the ones that another rank sends */
        culvert_free_list_t free_copies;
    } delegated_copy;
} culvert_transfers_t;

typedef enum {
    CULVERT_TRANSFER_ANNOUNCED, /* no protocol runs */
    CULVERT_TRANSFER_MOVING,    /* one does */
    CULVERT_TRANSFER_DRAINING,  /* the result is decided, but the wire or the GPU still has work */
    CULVERT_TRANSFER_DONE
} culvert_transfer_state_t;

/* One way to move a message. A protocol ends with culvert_transfer_land or culvert_transfer_finish.
 * If it cannot do its job, it records why in the transfer's facts, and calls
 * culvert_transfer_refuse. Any member may be NULL. */
typedef struct {
    void (*start)(culvert_transfer_t *receive);
    /* For the protocol's own headers, at either end. An error fails the peer. */
    culvert_status_t (*arrived)(culvert_transfer_t *transfer, const culvert_arrival_t *arrival);
    /* Called when the transfer leaves the protocol. */
    void (*release)(culvert_transfer_t *transfer);
} culvert_protocol_t;

/* How a transfer tells the layer above that it has ended. After an error, the cause is recorded. */
typedef struct {
    culvert_completion_t completion;
    culvert_route_t route; /* a sender learns only the path, and why that is not ipc */
} culvert_outcome_t;

typedef struct {
    uint64_t offset;
    uint64_t bytes;
} culvert_range_t;

struct culvert_transfer {
    culvert_entry_t entry; /* its key is the transfer's id */
    culvert_link_t link;
    culvert_transfers_t *transfers;
    culvert_peer_t *peer;
    culvert_outcome_t *outcome; /* NULL for a send in the backlog */
    culvert_buffer_t buffer;
    uint64_t their_id;
    bool is_send;
    bool awaits_last_header; /* it ends only when that header has left */

    culvert_transfer_state_t state;
    const culvert_protocol_t *protocol; /* NULL unless it is MOVING */
    culvert_route_t route;
    culvert_status_t status;
    char *cause;
    culvert_header_kind_t last_header; /* to be sent when it has drained */
    culvert_completion_t header_sent;
    bool header_is_pending; /* the wire still has its RTS or its last header */
    culvert_link_t fragments;
    unsigned fragment_count;
    culvert_remote_t remote;              /* the peer's buffer, from an RTS or an RTR_PUT */
    culvert_gpudirect_t *gpudirect;       /* once RDMA has been considered */
    culvert_registration_t *registration; /* of the buffer itself */
    union {
        struct {
            void *copy; /* host memory that `buffer` has become */
            culvert_link_t waiting;
            uint64_t waiting_time; /* eager IPC: its deadline. Pipeline: since when it is starved */
            culvert_mailbox_t *mailbox;
            culvert_path_t pipeline_path; /* of its next fragments */
            culvert_reason_t bounce_refusal;
            uint64_t staged_bytes; /* the most in one fragment */
            uint64_t target;       /* the receive buffer, if this rank may write to it; or 0 */
            bool may_share;        /* the receiver can read this rank's staging buffers */
            bool by_ring;          /* its fragments go with their headers */
            /* What is not yet sent: the rest, and each bounced fragment that was refused. */
            culvert_range_t unsent[CULVERT_BOUNCES_IN_FLIGHT + 1];
            unsigned unsent_count;
        } send;
        struct {
            culvert_route_facts_t facts;

            culvert_payload_t packed_rkey; /* a copy of the one in the RTS */
            culvert_peer_t *executor;      /* that may be asked to copy, or NULL */
            bool had_mailbox;
            bool sender_writes; /* a part of the message, to this host buffer */
            uint64_t announced; /* bytes in the fragments that the sender has announced */
            uint64_t landed;    /* bytes in the buffer */
            unsigned fragments_working;
        } receive;
    };
};

struct culvert_fragment {
    culvert_link_t link;
    culvert_transfer_t *transfer;
    culvert_range_t range;
    culvert_job_t job; /* its completion serves the wire too */
    culvert_fragment_done_t *done;
    bool waiting; /* for the peer or for memory; neither the wire nor the engine holds it */
    union {
        culvert_link_t queue;      /* in a protocol's list */
        culvert_callback_t resume; /* or left to the application */
    };
    /* What it holds. Freeing the fragment gives these back. */
    culvert_rndv_payload_t *rndv;
    culvert_staging_buffer_t *staging;
    uint64_t shared_bytes; /* it counts these two towards its peer's */
    uint64_t lent_bytes;
    culvert_mapping_t *mapping;
    culvert_region_t region;
    culvert_registration_t *registration; /* of the region */
    culvert_rkey_t rkey;
    union {
        struct {
            enum {
                CULVERT_BOUNCE_FILLING,
                CULVERT_BOUNCE_ANNOUNCED,
                CULVERT_BOUNCE_RELEASED
            } state;
            culvert_reason_t refusal; /* from the receiver's RELEASE */
        } bounce;

        struct {
            culvert_range_t whole; /* while `range` is the piece that is being read */
            uint64_t source;
            culvert_fragment_done_t *done;
        } get;
        struct {
            culvert_peer_t *executor;
            culvert_mailbox_t *mailbox;
            uint64_t id;
        } delegation;
    };
};

/* NULL, with a cause, without memory. */
culvert_transfer_t *culvert_transfer_create(culvert_transfers_t *transfers, culvert_peer_t *peer,
                                            const culvert_buffer_t *buffer, bool is_send,
                                            culvert_outcome_t *outcome);
/* NULL if the transfer has been freed. */
culvert_transfer_t *culvert_transfer_find(const culvert_transfers_t *transfers, uint64_t id);
/* Frees a transfer and its fragments, and does not call its completion. */
void culvert_transfer_destroy(culvert_transfer_t *transfer);

/* The changes of state: to MOVING, back to ANNOUNCED, and to DRAINING. The first finish decides the
 * result, and later ones do nothing. */
void culvert_transfer_run(culvert_transfer_t *transfer, const culvert_protocol_t *protocol);
void culvert_transfer_refuse(culvert_transfer_t *transfer);
void culvert_transfer_finish(culvert_transfer_t *transfer, culvert_status_t status);
/* So many more bytes are in the receive buffer. The last of them finish the transfer. */
void culvert_transfer_land(culvert_transfer_t *receive, uint64_t bytes);
/* Starts a protocol for a receive that has none. Completes and frees a transfer that has drained.
 */
void culvert_transfer_settle(culvert_transfer_t *transfer);

static inline bool culvert_transfer_is_finished(const culvert_transfer_t *transfer)
{
    return transfer->state >= CULVERT_TRANSFER_DRAINING;
}

/* Whether it is the only one with its peer. */
static inline bool culvert_transfer_is_alone(const culvert_transfer_t *transfer)
{
    return transfer->link.next == transfer->link.previous;
}

static inline culvert_range_t culvert_transfer_whole(const culvert_transfer_t *transfer)
{
    return (culvert_range_t){0, transfer->buffer.bytes};
}

culvert_header_t culvert_transfer_header(const culvert_transfer_t *transfer,
                                         culvert_header_kind_t kind, culvert_range_t range);
/* Sends a header that the transfer must not be freed before. */
culvert_status_t culvert_transfer_send(culvert_transfer_t *transfer, const culvert_header_t *header,
                                       culvert_payload_t payload, bool by_rndv);

/* NULL, with a cause, without memory. */
culvert_fragment_t *culvert_fragment_create(culvert_transfer_t *transfer, culvert_range_t range);
void culvert_fragment_free(culvert_fragment_t *fragment);
void culvert_fragment_release_region(culvert_fragment_t *fragment);
/* The completion to give to the wire. It calls `done` unless the transfer has finished, and then
 * settles the transfer. */
culvert_completion_t *culvert_fragment_then(culvert_fragment_t *fragment,
                                            culvert_fragment_done_t *done);
/* Copies between the fragment's range of the transfer's buffer and `other`, in the transfer's
 * direction. It returns CULVERT_PENDING if `done` will be called. */
culvert_status_t culvert_fragment_copy(culvert_fragment_t *fragment, culvert_place_t other,
                                       culvert_fragment_done_t *done);

#endif
