/*
 * The headers that cross the wire. All ranks run the same protocol version on the same kind of
 * processor, which their cards confirm. docs/architecture.md shows the exchanges.
 *
 * A header is a prefix, the body of its kind, and perhaps an attachment. An eager header is 20
 * bytes, so that a small message fits one cache line.
 */
#ifndef CULVERT_P2P_PROTOCOL_H
#define CULVERT_P2P_PROTOCOL_H

#include "base/path.h"
#include "wire/wire.h"

#define CULVERT_PROTOCOL_VERSION 5
#define CULVERT_MAX_COMM_ID ((UINT32_C(1) << 24) - 1)
#define CULVERT_MAX_ATTACHMENT 320
#define CULVERT_MAX_TEAM_MESSAGE 4096
#define CULVERT_MAX_EAGER_HEADER 24
#define CULVERT_ANY (-1) /* source or tag */

typedef enum {
    /* These two are matched, in the order of their sequence numbers. */
    CULVERT_KIND_EAGER,
    CULVERT_KIND_RTS, /* announces a message; attachment: the sender's culvert_remote_t */
    /* From a transfer's receiver. */
    CULVERT_KIND_RTR_PUT,      /* copy into the attached culvert_remote_t */
    CULVERT_KIND_RTR_PIPELINE, /* send it in parts, by `path` */
    CULVERT_KIND_RELEASE,      /* a bounced part was copied, or with a `reason`, was not */
    CULVERT_KIND_FIN,          /* it took `path`, and not ipc for `reason` */
    /* From a transfer's sender. */
    CULVERT_KIND_PUT_DONE, /* done, or with a `reason`, not done */
    CULVERT_KIND_DATA,
    CULVERT_KIND_BOUNCE, /* a part waits in the attached buffer, or behind a packed rkey on it */
    CULVERT_KIND_ABORT,
    /* About the connection. */
    CULVERT_KIND_TEAM_MESSAGE,
    CULVERT_KIND_CREDIT,         /* count: the cost of all eager messages consumed so far */
    CULVERT_KIND_REVOKE,         /* count: the id of an export that was freed */
    CULVERT_KIND_WARNING,        /* count: a slow path and its cause, on their way to rank 0 */
    CULVERT_KIND_CLOSE,          /* count: all headers sent, this one included */
    CULVERT_KIND_DELEGATED_COPY, /* attachment: the target; payload: the source, unless it is the
                                  * executor's
                                  */
    CULVERT_KIND_COUNT
} culvert_kind_t;

enum {
    CULVERT_RTS_DEVICE = 1,
    CULVERT_RTS_WAITING = 2, /* the sender stays in MPI until the message is done */
    CULVERT_RTS_FABRIC = 4,  /* its bounce buffer can be mapped from another node */
    CULVERT_RTS_RDMA = 8,    /* its GPU has an RDMA domain */
    CULVERT_RTS_RKEY = 16    /* the payload is a packed rkey on the attached buffer */
};

typedef struct {
    int32_t source;
    int32_t tag;
    uint32_t sequence; /* the low half; the receiver knows the rest */
    /* RTS only, from here on. Without an eager_refusal, the data is its payload. */
    uint8_t flags;
    uint8_t eager_refusal;
    uint8_t refusal;      /* why the buffer cannot be mapped */
    uint8_t rdma_refusal; /* why there is no packed rkey */
    uint64_t id;
    uint64_t bytes;
    uint32_t mailbox;  /* its index plus 1, or 0 */
    uint32_t executor; /* the rank that may copy it for the receiver, plus 1, or 0 */
} culvert_message_body_t;

typedef struct {
    uint64_t to; /* transfer ids, which are never reused */
    uint64_t from;
    uint64_t offset; /* in STREAM, the largest piece */
    uint64_t bytes;
    uint32_t path;
    uint32_t reason;
} culvert_transfer_body_t;

typedef struct {
    uint64_t id;
    uint64_t bytes;
    uint64_t send;    /* the id of the transfer at its sender */
    uint32_t sender;  /* its rank */
    uint32_t mailbox; /* its index */
} culvert_delegated_copy_body_t;

typedef struct {
    culvert_kind_t kind;
    uint32_t comm_id;
    union {
        culvert_message_body_t message;
        culvert_transfer_body_t transfer;
        culvert_delegated_copy_body_t delegated_copy;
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
