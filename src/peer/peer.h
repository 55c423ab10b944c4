/*
 * The other processes: the connection to each, and the counters of both directions. A peer is made
 * when it is first named, and connected when it is first sent to.
 *
 * A failure only marks the peer. The runtime ends what depended on it later, from progress, so that
 * no caller finds its own objects freed by a failed send.
 */
#ifndef CULVERT_PEER_PEER_H
#define CULVERT_PEER_PEER_H

#include "core/core.h"
#include "memory/mapped_staging.h"
#include "peer/header.h"
#include "route/tally.h"

typedef struct culvert_peer culvert_peer_t;

/* What each process publishes. Its wire address follows. */
typedef struct {
    uint32_t version;
    uint16_t report;
    uint16_t host_only; /* see culvert_peers_is_host_only */
    uint64_t node;
    uint64_t eager_credit;
} culvert_peer_address_t;

typedef struct {
    culvert_core_t *core;
    culvert_wire_t *wire;
    culvert_peer_t **own_job; /* by rank */
    uint64_t *nodes;          /* by rank too; 0 until it is looked up */
    culvert_table_t other_jobs;
    culvert_link_t all;
    culvert_link_t disconnected; /* peers of other jobs on this node, until their process ends */
    uint64_t next_release;       /* when to check those again */
    bool need_attention;         /* one has failed, or has sent something since it was closed */
    size_t failed;
    unsigned long long control_messages; /* sent: all but EAGER and RTS */
} culvert_peers_t;

struct culvert_peer {
    culvert_core_t *core;
    culvert_peers_t *peers;
    uint64_t name;
    culvert_endpoint_t *endpoint;

    uint64_t next_sequence;
    unsigned downloading;  /* eager messages that have their number, and that CLOSE has to follow */
    uint64_t credit_limit; /* how far `spent` may lead `credited` */
    uint64_t spent;        /* the cost of all eager messages sent to the peer */
    uint64_t credited;     /* the cost of those that the peer is known to have consumed */
    uint64_t sent;         /* headers of all kinds */

    uint64_t expected_sequence;
    uint64_t accepted;  /* the cost of all eager messages from the peer */
    uint64_t consumed;  /* the cost of those that have been received or dropped */
    uint64_t announced; /* the last value of `consumed` that the peer was sent */
    uint64_t received;  /* headers of all kinds */

    bool failed;
    bool cleaned_up; /* after its failure */
    bool closing;
    bool same_node;
    bool supports_rndv; /* the wire can send it a rendezvous payload */
    bool warned_of_rdma;
    bool unmappable;    /* its fabric handles do not work here */
    uint64_t our_close; /* the counts in the two CLOSE headers, or 0 */
    uint64_t their_close;
    unsigned communicators; /* counted for other jobs only */
    char *cause;            /* of its failure */
    culvert_link_t link;
    culvert_link_t disconnected;
    culvert_entry_t entry;

    /* For mailboxes.h. Either pointer may be NULL. */
    culvert_mailboxes_t *mailboxes_to;
    culvert_mailboxes_t *mailboxes_from;
    uint64_t mailboxes_held[CULVERT_MAILBOX_COUNT / 64];   /* a bit for each that is in use */
    uint64_t mailboxes_filled[CULVERT_MAILBOX_COUNT / 64]; /* a bit for each that may hold data */
    culvert_mapped_staging_t staging;
    /* For stats.h. */
    culvert_volume_t delivered[CULVERT_PATH_COUNT];

    /* The layers above keep their state for each peer here, and alone use it. */
    struct {
        culvert_link_t all;
        unsigned eager_ipc_pause; /* so many more small messages from the peer are to be eager */
        unsigned exchange_sends;  /* so many more sends to the peer count as part of an exchange */
        uint64_t shared_bytes;    /* of the fragments that wait for it in staging buffers */
        uint64_t lent_bytes;      /* of those that it is to fetch itself */
        culvert_uuid_t last_gpu;  /* of the last buffer that the peer exposed */
        uint64_t unread_request;  /* the last delegated copy that timed out at the peer, or 0 */
        const culvert_gpu_t
            *ended_writer; /* for which `copies_ended` of mailboxes_from is pinned */
    } transfers;
    struct {
        culvert_table_t by_sequence;
        culvert_link_t all; /* messages that overtook an earlier one */
    } reorder;
};

typedef struct {
    culvert_peer_t *peer;
    culvert_header_t header;
    culvert_payload_t payload;
} culvert_arrival_t;

culvert_status_t culvert_peers_open(culvert_peers_t *peers, culvert_core_t *core,
                                    culvert_wire_t *wire);
/* The wire has been destroyed, and no peer has a transfer or an early message. */
void culvert_peers_close(culvert_peers_t *peers);
/* This process's address, which the caller frees. */
culvert_status_t culvert_peers_own_address(const culvert_peers_t *peers, void **address,
                                           size_t *bytes);
/* Frees the connections to disconnected processes that have ended, if it is time to look. */
void culvert_peers_release_ended(culvert_peers_t *peers);

/* The node that a process has published. It makes no peer. */
culvert_status_t culvert_peers_node_of(culvert_peers_t *peers, uint64_t name, uint64_t *node);

/* Whether a process has published that its collectives have no device buffers. That is so if it has
 * no CUDA driver, or by coll_culvert_memory_alloc_kinds. */
bool culvert_peers_is_host_only(const culvert_peers_t *peers, uint64_t name);

culvert_peer_t *culvert_peer_find_or_create(culvert_peers_t *peers, uint64_t name);

/* NULL, with a cause, if there is no such process or no memory. */
static inline culvert_peer_t *culvert_peer_find(culvert_peers_t *peers, uint64_t name)
{
    const culvert_launcher_t *launcher = &peers->core->launcher;
    const uint64_t rank = name - culvert_name_beside(launcher->name, 0);
    culvert_peer_t *peer = rank < launcher->job_size ? peers->own_job[rank] : NULL;
    return peer != NULL ? peer : culvert_peer_find_or_create(peers, name);
}

static inline bool culvert_peer_is_in_own_job(const culvert_peer_t *peer)
{
    return culvert_name_job(peer->name) == culvert_name_job(peer->core->launcher.name);
}

/* Connects if need be. It fails, with the cause, once the peer has failed or been closed. */
culvert_status_t culvert_peer_reach(culvert_peer_t *peer);
/* As the wire's send. A failure marks the peer. `completion` may be NULL. */
culvert_status_t culvert_peer_send(culvert_peer_t *peer, const culvert_header_t *header,
                                   const void *payload, size_t payload_bytes, bool by_rndv,
                                   culvert_completion_t *completion);
/* Sends a header alone, and does not wait. */
void culvert_peer_tell(culvert_peer_t *peer, const culvert_header_t *header);
/* Marks the peer as failed, with the cause that is recorded. */
void culvert_peer_fail(culvert_peer_t *peer);
/* Records again why the peer failed, and returns the status. */
culvert_status_t culvert_peer_failure(const culvert_peer_t *peer);

/* For bytes in its staging buffers. Returns whether the GPU can now copy them itself. */
bool culvert_peer_pin_staging(culvert_peer_t *peer, const culvert_gpu_t *gpu, const void *data,
                              uint64_t bytes);

/* Whether a send of this many bytes, header included, would leave at once. */
static inline bool culvert_peer_has_room(const culvert_peer_t *peer, size_t bytes)
{
    culvert_wire_t *wire = peer->peers->wire;
    return wire->ops->has_room(wire, peer->endpoint, bytes);
}

static inline bool culvert_peer_has_credit(const culvert_peer_t *peer, uint64_t bytes)
{
    return peer->spent - peer->credited + culvert_eager_cost(bytes) <= peer->credit_limit;
}

culvert_status_t culvert_peer_credited(culvert_peer_t *peer, uint64_t count);
/* An eager message from this peer no longer takes room here. */
void culvert_peer_consume(culvert_peer_t *peer, uint64_t bytes);

/* Sends CLOSE, if there was any contact. Nothing may be sent after it. */
void culvert_peer_close(culvert_peer_t *peer);
/* Whether all that the peer will ever send has arrived. */
bool culvert_peer_is_drained(const culvert_peer_t *peer);

/* Declines a rendezvous payload. Any other needs nothing. */
static inline void culvert_payload_drop(culvert_peers_t *peers, const culvert_payload_t *payload)
{
    if (payload->rndv != NULL) {
        peers->wire->ops->decline(peers->wire, payload->rndv);
    }
}

#endif
