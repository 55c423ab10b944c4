/*
 * One rank's call in a stream's order, without MPI's types. The caller sets the first part, and
 * keeps the call, with the layouts that it names, until `released` is called.
 */
#ifndef CULVERT_ENQUEUE_CALL_H
#define CULVERT_ENQUEUE_CALL_H

#include "coll/collective.h"
#include "engine/emitter.h"
#include "enqueue/sequence.h"
#include "p2p/p2p.h"

typedef enum {
    CULVERT_ENQUEUED_SEND,
    CULVERT_ENQUEUED_RECEIVE,
    CULVERT_ENQUEUED_BCAST, /* the root has only an input, and the others only an output */
    CULVERT_ENQUEUED_ALLGATHER,
    CULVERT_ENQUEUED_ALLTOALL,
    CULVERT_ENQUEUED_ALLREDUCE,
    CULVERT_ENQUEUED_REDUCE,
    CULVERT_ENQUEUED_REDUCE_SCATTER
} culvert_enqueued_kind_t;

/* It is empty on a rank that has none. In place, the two overlap as MPI says. */
typedef struct {
    culvert_view_t view; /* that of a reduction is contiguous, and includes any gaps */
    uint64_t bytes;

    /* Private. */
    bool on_host;
    bool is_shadowed; /* the call uses the shadow in its place */
    void *shadow;     /* a packed copy in pinned memory, or NULL */
    void *runs;       /* a copy there of an irregular layout's runs, or NULL */
} culvert_stream_operand_t;

enum {
    CULVERT_INPUT,
    CULVERT_OUTPUT,
    CULVERT_OPERANDS
};

typedef struct culvert_enqueued {
    const char *name;
    culvert_enqueued_kind_t kind;
    culvert_stream_operand_t operands[CULVERT_OPERANDS];
    int root;
    uint64_t count; /* of the elements in a reduction's result */
    culvert_reduction_t reduction;
    /* A message's envelope, flags and peer, and then its result. With `no_peer`, the result is
     * whatever the caller has put there. */
    culvert_request_t request;
    bool no_peer;
    /* If set, a host function calls it in the stream's order once the call has ended. */
    void (*on_ended)(const struct culvert_enqueued *call);
    culvert_callback_t released;

    /* Private. */
    struct culvert_host_side *host; /* NULL if the call goes by scratch or by NCCL */
    bool by_nccl;
    culvert_sequence_t *sequence;
    culvert_pinned_block_t *block; /* or NULL */
    uint64_t ticket;
    culvert_link_t link;      /* in its sequence, from its wait on */
    culvert_link_t host_link; /* while the stream has handed it to the host */
} culvert_enqueued_t;

static inline bool culvert_enqueued_is_message(const culvert_enqueued_t *call)
{
    return call->kind <= CULVERT_ENQUEUED_RECEIVE;
}

static inline bool culvert_enqueued_reduces(const culvert_enqueued_t *call)
{
    return call->kind >= CULVERT_ENQUEUED_ALLREDUCE;
}

/* Whether the input has a block for each rank. */
static inline bool culvert_enqueued_scatters(const culvert_enqueued_t *call)
{
    return call->kind == CULVERT_ENQUEUED_ALLTOALL || call->kind == CULVERT_ENQUEUED_REDUCE_SCATTER;
}

/* The bytes of one rank's part of a collective, which are the same on all ranks. For a reduction,
 * that holds only if its type has no gaps. */
static inline uint64_t culvert_enqueued_block_bytes(const culvert_enqueued_t *call, int ranks)
{
    const uint64_t input = call->operands[CULVERT_INPUT].bytes;
    return culvert_enqueued_scatters(call) ? input / ranks
           : input > 0                     ? input
                                           : call->operands[CULVERT_OUTPUT].bytes;
}

static inline culvert_emitted_view_t culvert_shadow_view(const culvert_stream_operand_t *operand)
{
    return (culvert_emitted_view_t){
        .place = {culvert_view_of(operand->shadow), CULVERT_SPACE_PINNED}};
}

static inline culvert_collective_kind_t culvert_enqueued_collective(const culvert_enqueued_t *call)
{
    static const culvert_collective_kind_t kinds[] = {
        [CULVERT_ENQUEUED_BCAST] = CULVERT_COLLECTIVE_BCAST,
        [CULVERT_ENQUEUED_ALLGATHER] = CULVERT_COLLECTIVE_ALLGATHER,
        [CULVERT_ENQUEUED_ALLTOALL] = CULVERT_COLLECTIVE_EXCHANGE,
        [CULVERT_ENQUEUED_ALLREDUCE] = CULVERT_COLLECTIVE_ALLREDUCE,
        [CULVERT_ENQUEUED_REDUCE] = CULVERT_COLLECTIVE_REDUCE,
        [CULVERT_ENQUEUED_REDUCE_SCATTER] = CULVERT_COLLECTIVE_REDUCE_SCATTER};
    return kinds[call->kind];
}

/* Where the GPU finds the operand. */
static inline culvert_emitted_view_t culvert_operand_view(const culvert_stream_operand_t *operand)
{
    return operand->on_host ? culvert_shadow_view(operand)
                            : (culvert_emitted_view_t){{operand->view, CULVERT_SPACE_DEVICE},
                                                       (uintptr_t)operand->runs};
}

#endif
