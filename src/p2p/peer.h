/*
 * Another process: the connection to it, and the counters of both directions. A peer is made when
 * it is first named and connected when it is first sent to. The caller holds the context lock.
 *
 * A failure only marks the peer. What depends on it is ended from progress, so that no caller
 * finds its own objects freed by a failed send.
 */
#ifndef CULVERT_P2P_PEER_H
#define CULVERT_P2P_PEER_H

#include "p2p/p2p.h"

struct culvert_peer {
    culvert_context_t *context;
    uint64_t name;
    culvert_endpoint_t *endpoint;

    uint64_t next_sequence;
    uint64_t credit_limit; /* how far `spent` may lead `credited` */
    uint64_t spent;        /* the cost of all eager messages sent */
    uint64_t credited;     /* and of those that the peer is known to have consumed */
    uint64_t sent;         /* headers of all kinds */

    uint64_t expected_sequence;
    uint64_t accepted; /* the cost of all eager messages that arrived */
    uint64_t consumed;
    uint64_t announced;
    uint64_t received;

    bool failed;
    bool mourned; /* all that depended on it has been ended */
    bool closing;
    bool same_node;
    bool supports_rndv;
    bool warned_of_rdma;
    bool unmappable; /* its fabric handles do not work here */
    uint64_t our_close;
    uint64_t their_close;
    unsigned communicators; /* counted for other jobs only */
    culvert_link_t transfers;
    culvert_link_t link;
    culvert_link_t disconnected;
    culvert_entry_t entry;
    culvert_table_t early_by_sequence;
    culvert_link_t early; /* messages that overtook an earlier one */
    char *cause;

    culvert_mailboxes_t *mailboxes_to; /* either may be NULL */
    culvert_mailboxes_t *mailboxes_from;
    uint64_t mailboxes_held[CULVERT_MAILBOX_COUNT / 64]; /* a bit for each that a transfer has */
    uint64_t
        mailboxes_filled[CULVERT_MAILBOX_COUNT / 64]; /* and for each that may still hold data */
    unsigned unwelcome_for;         /* so many more small device messages from it are to be eager */
    unsigned exchanging_for;        /* so many more to it count as answers to one of its own */
    uint64_t delegated_copy_unseen; /* the last that was taken back from it */
    const culvert_gpu_t
        *delegated_copy_writer; /* for which `delegated_copy_ended` of mailboxes_from is pinned */
    culvert_volume_t delivered[CULVERT_PATH_COUNT]; /* from it */
};

typedef struct {
    culvert_peer_t *peer;
    culvert_header_t header;
    culvert_payload_t payload;
} culvert_arrival_t;

culvert_peer_t *culvert_peer_look_up(culvert_context_t *context, uint64_t name);

/* NULL, with a cause, if there is no such process or no memory. */
static inline culvert_peer_t *culvert_peer_find(culvert_context_t *context, uint64_t name)
{
    const uint64_t rank = name - ((uint64_t)culvert_name_job(context->launcher.name) << 32);
    culvert_peer_t *peer = rank < context->launcher.job_size ? context->job_peers[rank] : NULL;
    return peer != NULL ? peer : culvert_peer_look_up(context, name);
}

/* Connects if need be. It fails, with the cause, once the peer has failed or been closed. */
culvert_status_t culvert_peer_reach(culvert_peer_t *peer);
/* As the wire's send. A failure marks the peer. `completion` may be NULL. */
culvert_status_t culvert_peer_send(culvert_peer_t *peer, const culvert_header_t *header,
                                   const void *payload, size_t payload_bytes, bool by_rndv,
                                   culvert_completion_t *completion);
/* Sends a header alone, and does not wait. */
void culvert_peer_tell(culvert_peer_t *peer, const culvert_header_t *header);
/* The cause is recorded already. */
void culvert_peer_fail(culvert_peer_t *peer);
/* Records again why it failed, and yields the status. */
culvert_status_t culvert_peer_failure(const culvert_peer_t *peer);

static inline bool culvert_peer_has_credit(const culvert_peer_t *peer, uint64_t bytes)
{
    return peer->spent - peer->credited + culvert_eager_cost(bytes) <= peer->credit_limit;
}

culvert_status_t culvert_peer_credited(culvert_peer_t *peer, uint64_t count);
/* An eager message from this peer no longer takes room here. */
void culvert_peer_consume(culvert_peer_t *peer, uint64_t bytes);

/* Sends CLOSE, if there was any contact, and nothing after it. */
void culvert_peer_close(culvert_peer_t *peer);
/* Whether all that it will ever send has arrived. */
bool culvert_peer_is_drained(const culvert_peer_t *peer);

void culvert_peers_attend(culvert_context_t *context);
/* Frees the connections to disconnected processes that have ended, if it is time to look. */
void culvert_peers_release_ended(culvert_context_t *context);
void culvert_peers_close(culvert_context_t *context);

static inline void culvert_payload_drop(culvert_context_t *context,
                                        const culvert_payload_t *payload)
{
    if (payload->rndv != NULL) {
        context->wire->ops->decline(context->wire, payload->rndv);
    }
}

#endif
