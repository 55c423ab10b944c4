/*
 * Messages between processes. A wire is reliable, but it may deliver in any order. Handlers and
 * completions run only inside `progress`, and may call every other operation but `destroy`. The
 * caller holds the lock.
 */
#ifndef CULVERT_WIRE_WIRE_H
#define CULVERT_WIRE_WIRE_H

#include "base/completion.h"
#include "wire/mailboxes.h"

#include <stdbool.h>
#include <stddef.h>

#define CULVERT_WIRE_MAX_HEADER 384

typedef struct culvert_wire culvert_wire_t;
typedef struct culvert_endpoint culvert_endpoint_t;
/* A payload that is still in the sender's memory. Its receiver takes or declines it, once. */
typedef struct culvert_rndv_payload culvert_rndv_payload_t;

typedef enum {
    CULVERT_SAME_NODE_AND_JOB,
    CULVERT_SAME_NODE,
    CULVERT_OTHER_NODE
} culvert_locality_t;

typedef struct {
    const void *data; /* NULL if `rndv` is set; in an arrival, valid until the handler returns */
    size_t bytes;
    culvert_rndv_payload_t *rndv;
} culvert_payload_t;

typedef struct {
    void (*arrived)(void *owner, const void *header, size_t header_bytes,
                    const culvert_payload_t *payload);
    /* `peer` is what `connect` was given. The cause is recorded. */
    void (*failed)(void *peer);
    void *owner;
} culvert_wire_handlers_t;

typedef struct {
    const void *header; /* copied if the send has to wait */
    size_t header_bytes;
    const void *payload; /* borrowed until the send ends */
    size_t payload_bytes;
    bool by_rndv; /* the send ends when the receiver has taken or declined it */
} culvert_packet_t;

/* `send` and `take` return CULVERT_PENDING if, and only if, the completion will be called. */
typedef struct {
    void (*listen)(culvert_wire_t *wire, const culvert_wire_handlers_t *handlers);
    culvert_status_t (*connect)(culvert_wire_t *wire, const void *address,
                                culvert_locality_t locality, void *peer,
                                culvert_endpoint_t **endpoint);
    /* Ends what is pending on the endpoint, with an error. */
    void (*disconnect)(culvert_wire_t *wire, culvert_endpoint_t *endpoint);
    /* If the process with this name is known to have ended, frees the endpoint and all else that is
     * kept for it, and returns true. Nothing may be pending. NULL in a wire that cannot tell. */
    bool (*release_if_ended)(culvert_wire_t *wire, culvert_endpoint_t *endpoint, uint64_t name);
    /* Whether packets may be sent `by_rndv`. It may make a trial. */
    bool (*supports_rndv)(culvert_wire_t *wire, culvert_endpoint_t *endpoint);
    culvert_status_t (*send)(culvert_wire_t *wire, culvert_endpoint_t *endpoint,
                             const culvert_packet_t *packet, culvert_completion_t *completion);
    /* True if a send of this many bytes, header included, would not be pending. */
    bool (*has_room)(culvert_wire_t *wire, culvert_endpoint_t *endpoint, size_t bytes);
    culvert_status_t (*take)(culvert_wire_t *wire, culvert_rndv_payload_t *rndv, void *target,
                             size_t bytes, culvert_completion_t *completion);
    void (*decline)(culvert_wire_t *wire, culvert_rndv_payload_t *rndv);
    /* Writes to the memory of a process on this node that `supports_rndv`, and returns whether it
     * has. NULL in a wire that cannot. */
    bool (*put)(culvert_wire_t *wire, culvert_endpoint_t *endpoint, uint64_t address,
                const void *data, size_t bytes);
    unsigned (*progress)(culvert_wire_t *wire);
    /* How many sends and takes have not ended. */
    size_t (*pending)(const culvert_wire_t *wire);
    void (*destroy)(culvert_wire_t *wire);
    /* For sends on an endpoint, and for arrivals from a process that has put its name on them. Each
     * returns NULL if there are none, and is NULL in a wire that shares no memory. */
    culvert_mailboxes_t *(*mailboxes_to)(culvert_wire_t *wire, culvert_endpoint_t *endpoint);
    culvert_mailboxes_t *(*mailboxes_from)(culvert_wire_t *wire, uint64_t name);
} culvert_wire_ops_t;

struct culvert_wire {
    const culvert_wire_ops_t *ops;
    const void *address;
    size_t address_bytes;
};

#endif
