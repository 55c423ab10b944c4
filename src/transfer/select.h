/*
 * Every choice of protocol. The sender chooses whether a message is eager, and what its RTS offers.
 * The receiver knows both buffers, and chooses the rest. When a protocol refuses, it has changed
 * one fact, and the receiver chooses again.
 */
#ifndef CULVERT_TRANSFER_SELECT_H
#define CULVERT_TRANSFER_SELECT_H

#include "transfer/transfer.h"

/* A send, as the layer above describes it. */
typedef struct {
    const culvert_buffer_t *buffer;
    culvert_envelope_t envelope;
    bool blocking;       /* its caller stays in MPI until it completes */
    bool synchronous;    /* it may not complete before it is matched */
    bool self_contained; /* it may not complete while it has work left */
    bool beside_kernels; /* large device messages are under way, so a launch is made anyway */
} culvert_send_t;

typedef struct {
    bool host_copy; /* the data is packed into host memory first, and is sent from there */
    bool backlog;   /* and then the send completes at once */
    bool first_use; /* the buffer is new, and is not offered for mapping */
    bool eager_ipc;
} culvert_send_plan_t;

culvert_reason_t culvert_select_small_device_send(culvert_peer_t *peer, const culvert_send_t *send);

/* Why a message is not eager, or CULVERT_REASON_NONE. It counts as a use of the buffer, unless it
 * returns CULVERT_REASON_NO_CREDIT. */
static inline culvert_reason_t culvert_select_eager(culvert_peer_t *peer,
                                                    const culvert_send_t *send)
{
    const culvert_parameters_t *parameters = &peer->core->parameters;
    const culvert_buffer_t *buffer = send->buffer;
    const culvert_reason_t refusal = culvert_route_eager(
        parameters->paths, buffer->gpu != NULL, buffer->bytes <= parameters->eager_limit,
        culvert_peer_has_credit(peer, buffer->bytes));
    return refusal == CULVERT_REASON_NONE && buffer->gpu != NULL
               ? culvert_select_small_device_send(peer, send)
               : refusal;
}

/* The largest host message that is eager where a ring has room for it. */
static inline uint64_t culvert_ring_eager_limit(const culvert_core_t *core)
{
    return culvert_max(core->parameters.eager_limit, core->parameters.ring_eager_limit);
}

/* For a message that goes with an RTS. */
culvert_send_plan_t culvert_select_send(const culvert_transfers_t *transfers, culvert_peer_t *peer,
                                        const culvert_send_t *send, culvert_reason_t eager_refusal);
/* Gathers a new receive's facts from its RTS, and takes or declines that header's payload. */
void culvert_select_read_rts(culvert_transfer_t *receive, const culvert_arrival_t *rts);
/* Starts the best protocol for a receive that has none. */
void culvert_select_protocol(culvert_transfer_t *receive);

#endif
