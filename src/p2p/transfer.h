/*
 * One end of a rendezvous. Private to p2p. The caller holds the context lock.
 *
 * Every asynchronous step is a part, which holds the memory that the step needs. A transfer is
 * freed, and its request completed, once it has finished and has no part left. Only
 * culvert_transfer_settle does that, as the last act of whatever handler was called.
 */
#ifndef CULVERT_P2P_TRANSFER_H
#define CULVERT_P2P_TRANSFER_H

#include "p2p/request.h"
#include "p2p/share.h"

#define CULVERT_BOUNCES_IN_FLIGHT 2

typedef struct {
    uint64_t offset;
    uint64_t bytes;
} culvert_range_t;

typedef struct culvert_transfer {
    culvert_entry_t entry; /* its key is the id */
    culvert_link_t link;
    culvert_peer_t *peer;
    culvert_request_t *request; /* NULL for a send that completed early, into `copy` */
    culvert_buffer_t buffer;
    uint64_t their_id;
    bool is_send;
    bool finished;
    bool owes_header; /* the last one goes out when the transfer is settled */
    culvert_kind_t last_kind;
    culvert_gpudirect_t *gpudirect;       /* once RDMA has been considered */
    culvert_registration_t *registration; /* of the buffer itself */
    culvert_link_t parts;
    unsigned part_count;
    culvert_mailbox_t *mailbox; /* of a small send */
    culvert_link_t timed; /* while it waits, until `deadline`, for the peer to act on the mailbox */
    uint64_t deadline;
    union {
        struct {
            void *copy;
            bool streaming;
            bool bouncing;
            bool by_rdma; /* that is, for rdma-bounce */
            culvert_reason_t bounce_refusal;
            uint64_t piece_bytes;
            /* What is not yet sent: the rest, and each bounced part that was refused. */
            culvert_range_t unsent[CULVERT_BOUNCES_IN_FLIGHT + 1];
            unsigned unsent_count;
            culvert_link_t starved;
            uint64_t starved_since;
        } out;
        struct {
            culvert_route_facts_t facts;
            culvert_route_t route;
            culvert_remote_t remote;
            culvert_payload_t packed_rkey; /* a copy of the sender's */
            culvert_peer_t *executor;      /* to be asked before pulling, or NULL */
            bool had_mailbox;
            uint64_t announced; /* bytes of the parts that have arrived */
            uint64_t landed;
            unsigned parts_working;
        } in;
    };
} culvert_transfer_t;

typedef struct culvert_part {
    culvert_link_t link;
    culvert_transfer_t *transfer;
    culvert_range_t range;
    culvert_job_t job; /* its completion serves the wire too */
    void (*done)(struct culvert_part *part, culvert_status_t status);
    bool waiting;   /* for the peer or for memory; neither the wire nor the engine holds it */
    bool announced; /* a bounced part, to its receiver */
    bool released;  /* by that receiver, perhaps with a refusal */
    culvert_reason_t refusal;
    culvert_rndv_payload_t *rndv;
    culvert_staging_buffer_t *piece;
    culvert_mapping_t *mapping;
    culvert_region_t region;
    culvert_registration_t *registration; /* of the region */
    culvert_link_t queue;
    struct {
        culvert_range_t whole; /* while `range` is what is being read */
        uint64_t source;
        culvert_rkey_t rkey;
        void (*done)(struct culvert_part *part, culvert_status_t status);
    } fetch;
    struct {
        culvert_peer_t *executor;
        culvert_mailbox_t *mailbox;
        uint64_t id;
    } delegated_copy;
} culvert_part_t;

typedef void culvert_part_done_t(culvert_part_t *part, culvert_status_t status);

/* NULL, with a cause, without memory. */
culvert_transfer_t *culvert_transfer_create(culvert_peer_t *peer, culvert_request_t *request);
/* NULL if it has been freed. */
culvert_transfer_t *culvert_transfer_find(const culvert_context_t *context, uint64_t id);
/* The first call decides the result. */
void culvert_transfer_finish(culvert_transfer_t *transfer, culvert_status_t status);
void culvert_transfer_settle(culvert_transfer_t *transfer);
/* Frees one that has no part, and leaves its request as it is. */
void culvert_transfer_destroy(culvert_transfer_t *transfer);
culvert_header_t culvert_transfer_header(const culvert_transfer_t *transfer, culvert_kind_t kind,
                                         culvert_range_t range);
culvert_status_t culvert_transfer_arrived(const culvert_arrival_t *arrival);
/* Finishes all transfers with this peer. */
void culvert_transfers_abandon(culvert_peer_t *peer, culvert_status_t status);
/* Frees them, once the wire and the engine are gone. */
void culvert_transfers_discard(culvert_peer_t *peer);

culvert_part_t *culvert_part_create(culvert_transfer_t *transfer, culvert_range_t range);
void culvert_part_free(culvert_part_t *part);
void culvert_part_release_region(culvert_part_t *part);
/* The completion to give to the wire. The transfer is settled after `done`. */
culvert_completion_t *culvert_part_then(culvert_part_t *part, culvert_part_done_t *done);
/* These copy between the part's range of the transfer's buffer and somewhere else, in the
 * transfer's direction, and return CULVERT_PENDING if `done` will be called. */
culvert_status_t culvert_part_copy(culvert_part_t *part, culvert_place_t other,
                                   culvert_part_done_t *done);
culvert_status_t culvert_part_copy_piece(culvert_part_t *part, culvert_part_done_t *done);
culvert_status_t culvert_part_copy_remote(culvert_part_t *part, const void *remote,
                                          culvert_part_done_t *done);

/* What this end can do by RDMA. It registers the buffer, if it can, and the caller releases that.
 */
culvert_rdma_end_t culvert_rdma_survey(culvert_context_t *context, const culvert_buffer_t *buffer,
                                       culvert_gpudirect_t **gpudirect,
                                       culvert_registration_t **registration);
/* How much of `left` to read next, so as to leave no rest that is too short. */
uint64_t culvert_rdma_cut(uint64_t left, uint64_t most);
/* Gives the part a registered region for the next of `left` bytes, or returns CULVERT_BUSY. */
culvert_status_t culvert_part_reserve_registered(culvert_part_t *part, culvert_bounces_t *bounces,
                                                 uint64_t left);
/* Reads the part's range from the start of a culvert_remote_t. `done` may be called at once. */
void culvert_fetch(culvert_part_t *part, const culvert_payload_t *packed_rkey, const void *remote,
                   culvert_part_done_t *done);
void culvert_fetches_feed(culvert_context_t *context);

/* A packed host copy of a buffer, which the caller frees. */
culvert_status_t culvert_pack_copy(culvert_context_t *context, const culvert_buffer_t *buffer,
                                   void **copy);

/* CULVERT_PENDING if it will complete the request. */
culvert_status_t culvert_outgoing_start(culvert_peer_t *peer, culvert_request_t *request,
                                        culvert_reason_t eager_refusal);
culvert_status_t culvert_outgoing_arrived(culvert_transfer_t *transfer,
                                          const culvert_header_t *header);
void culvert_outgoing_feed_starved(culvert_context_t *context);
void culvert_stream_advance(culvert_transfer_t *transfer);
culvert_status_t culvert_stream_released(culvert_transfer_t *transfer,
                                         const culvert_transfer_body_t *body);

/* If it fails, it has touched neither the arrival nor the request. */
culvert_status_t culvert_incoming_start(const culvert_arrival_t *arrival,
                                        culvert_request_t *request);
culvert_status_t culvert_incoming_arrived(culvert_transfer_t *transfer,
                                          const culvert_arrival_t *arrival);
/* So many more bytes are in the buffer. The last of them finish the transfer. */
void culvert_incoming_land(culvert_transfer_t *transfer, uint64_t bytes);
/* Both take over the payload. The second is for a DATA or a BOUNCE. */
void culvert_landing_accept_data(culvert_transfer_t *transfer, uint64_t offset,
                                 const culvert_payload_t *payload);
culvert_status_t culvert_landing_accept_part(culvert_transfer_t *transfer,
                                             const culvert_arrival_t *arrival);

#endif
