/*
 * The headers that cross the wire. All ranks run the same protocol version on the same kind of
 * processor, which their published addresses confirm. docs/architecture.md shows the exchanges.
 *
 * A header is a prefix, the body of its kind, and perhaps an attachment. An eager header is 20
 * bytes, so that a small message fits one cache line.
 */
#ifndef CULVERT_PEER_HEADER_H
#define CULVERT_PEER_HEADER_H

#include "base/path.h"
#include "wire/wire.h"

#define CULVERT_PROTOCOL_VERSION 10
#define CULVERT_MAX_COMM_ID ((UINT32_C(1) << 24) - 1)
#define CULVERT_MAX_ATTACHMENT 320
#define CULVERT_MAX_TEAM_MESSAGE 4096
#define CULVERT_MAX_EAGER_HEADER 24
#define CULVERT_ANY (-1) /* source or tag */

typedef enum {
    /* These two are matched with receives, in the order of their sequence numbers. */
    CULVERT_KIND_EAGER,
    CULVERT_KIND_RTS, /* ready to send; the attachment is the send buffer's culvert_remote_t */
    /* From a transfer's receiver. RTR is "ready to receive". */
    CULVERT_KIND_RTR_PUT, /* copy the message into the attached culvert_remote_t */
    /* Send fragments by `path`. With no `reason` they may be SHARED, and if the receive buffer's
     * address is attached, WRITTEN. */
    CULVERT_KIND_RTR_PIPELINE,
    CULVERT_KIND_RELEASE, /* a fragment was copied, or with a `reason`, was not */
    CULVERT_KIND_FIN,     /* the message came by `path`; `reason` is why not by ipc */
    /* From a transfer's sender. */
    CULVERT_KIND_PUT_DONE, /* the message was copied, or with a `reason`, was not */
    CULVERT_KIND_DATA,     /* the payload is a fragment */
    CULVERT_KIND_SHARED,   /* a fragment waits in its staging file, at the attached offset */
    CULVERT_KIND_WRITTEN,  /* a fragment is in the receive buffer */
    CULVERT_KIND_BOUNCE,   /* a fragment waits in the attached buffer; for RDMA, with its rkey */
    CULVERT_KIND_ABORT,    /* the sender has failed, and has logged why */
    /* Outside any transfer. */
    CULVERT_KIND_TEAM_MESSAGE,
    CULVERT_KIND_CREDIT,  /* count: the cost of all eager messages consumed so far */
    CULVERT_KIND_REVOKE,  /* count: the id of an export that was freed */
    CULVERT_KIND_WARNING, /* count: a slow path and its cause, on their way to rank 0 */
    CULVERT_KIND_CLOSE,   /* count: all headers sent, this one included */
    /* For owner_search.h. */
    CULVERT_KIND_OWNER_QUERY, /* count: the importer's buffer id; a culvert_owner_query_t follows */
    CULVERT_KIND_OWNER_ANSWER, /* count: the same; a culvert_candidate_t follows, but not the last
                                */
    CULVERT_KIND_HOLD,         /* count: the id of an export; its address follows */
    /* Asks an executor to copy a message. The attachment is the receive buffer. The payload is the
     * send buffer, unless the executor is the sender. */
    CULVERT_KIND_DELEGATE,
    CULVERT_KIND_COUNT
} culvert_header_kind_t;

enum {
    CULVERT_RTS_DEVICE = 1,
    CULVERT_RTS_BLOCKING = 2, /* the sender stays in MPI until the message is done */
    CULVERT_RTS_FABRIC = 4,   /* the sender's bounce buffer can be mapped from another node */
    CULVERT_RTS_RDMA = 8,     /* the sender's GPU has an RDMA domain */
    CULVERT_RTS_RKEY = 16     /* the payload is the packed rkey of the attached buffer */
};

typedef struct {
    uint32_t comm_id;
    int32_t source; /* the sender's rank in the communicator */
    int32_t tag;
} culvert_envelope_t;

typedef struct {
    int32_t source;
    int32_t tag;
    uint32_t sequence; /* the low half; the receiver knows the rest */
    /* Only an RTS has the rest. If it has no eager_refusal, its payload is the data. */
    uint8_t flags;
    uint8_t eager_refusal;
    uint8_t refusal;      /* why the send buffer cannot be mapped */
    uint8_t rdma_refusal; /* why there is no rkey */
    uint64_t id;          /* of the sender's transfer */
    uint64_t bytes;
    uint32_t mailbox;  /* for eager IPC, its index plus 1; otherwise 0 */
    uint32_t executor; /* the rank that the sender proposes for a delegated copy, plus 1; or 0 */
} culvert_message_body_t;

typedef struct {
    uint64_t to; /* transfer ids, which are never reused */
    uint64_t from;
    uint64_t offset; /* in RTR_PIPELINE, the most bytes in a staged fragment */
    uint64_t bytes;
    uint32_t path;
    uint32_t reason;
} culvert_transfer_body_t;

typedef struct {
    uint64_t id;
    uint64_t bytes;
    uint64_t send;    /* the id of the sender's transfer */
    uint32_t sender;  /* its rank */
    uint32_t mailbox; /* its index */
} culvert_delegation_body_t;

typedef struct {
    uint64_t address; /* in the importer */
    uint64_t bytes;
} culvert_owner_query_t;

typedef struct {
    culvert_header_kind_t kind;
    uint32_t comm_id;
    union {
        culvert_message_body_t message;
        culvert_transfer_body_t transfer;
        culvert_delegation_body_t delegation;
        uint64_t count;
    };
    const void *attachment; /* not aligned */
    size_t attachment_bytes;
} culvert_header_t;

/* A process's name is its job in the upper half and its rank in that job in the lower. */
static inline uint32_t culvert_name_job(uint64_t name)
{
    return (uint32_t)(name >> 32);
}

static inline uint32_t culvert_name_rank(uint64_t name)
{
    return (uint32_t)name;
}

/* The name of another rank of the same job. */
static inline uint64_t culvert_name_beside(uint64_t name, uint32_t rank)
{
    return (uint64_t)culvert_name_job(name) << 32 | rank;
}

/* What an eager message takes from its sender's credit. */
static inline uint64_t culvert_eager_cost(uint64_t bytes)
{
    return bytes + 64;
}

/* Returns the length. */
size_t culvert_header_encode(const culvert_header_t *header, uint64_t sender, uint64_t receiver,
                             char encoded[CULVERT_WIRE_MAX_HEADER]);
/* Checks all that can be checked without knowing the connection's state. */
culvert_status_t culvert_header_decode(const void *encoded, size_t bytes,
                                       const culvert_payload_t *payload, uint64_t receiver,
                                       uint64_t *sender, culvert_header_t *header);

#endif
