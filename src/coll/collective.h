/*
 * One rank's call of a collective, without MPI's types. Peers are numbered from 0 to the size of
 * the group, and the ranks of an inter-communicator's other group follow them. The caller keeps
 * all that this points to for as long as the operation.
 */
#ifndef CULVERT_COLL_COLLECTIVE_H
#define CULVERT_COLL_COLLECTIVE_H

#include "engine/reduction.h"

typedef enum {
    CULVERT_COLLECTIVE_EXCHANGE,  /* gather, scatter and alltoall: one block at most for a peer */
    CULVERT_COLLECTIVE_NEIGHBORS, /* any blocks; those of one peer are matched in order */
    CULVERT_COLLECTIVE_SWAP,      /* alltoall in place: each received block is sent first */
    CULVERT_COLLECTIVE_ALLGATHER, /* one send, or none in place, and a receive for every peer */
    CULVERT_COLLECTIVE_BCAST,     /* one receive, also on the root */
    /* From here on, the one send is the input and the one receive is the output. Either is empty
     * on a rank that has none, and in place they start at the same address. */
    CULVERT_COLLECTIVE_ALLREDUCE,
    CULVERT_COLLECTIVE_REDUCE,
    CULVERT_COLLECTIVE_REDUCE_SCATTER,
    CULVERT_COLLECTIVE_SCAN,
    CULVERT_COLLECTIVE_EXSCAN,
    CULVERT_COLLECTIVE_REDUCE_LOCAL
} culvert_collective_kind_t;

typedef struct {
    culvert_view_t view;
    uint64_t bytes;
    int peer;
} culvert_block_t;

typedef struct {
    const char *name;
    culvert_collective_kind_t kind;
    int root;
    bool in_place;
    bool uniform;           /* every rank has a block of one size for every other */
    bool several_variables; /* its blocks may be anywhere, as in alltoallw */
    const culvert_block_t *sends;
    const culvert_block_t *receives;
    int send_count;
    int receive_count;
    /* Each rank's share of a reduce_scatter, in elements; NULL if they are equal. */
    const int *shares;
    culvert_reduction_t reduction;
} culvert_collective_t;

static inline bool culvert_collective_reduces(const culvert_collective_t *call)
{
    return call->kind >= CULVERT_COLLECTIVE_ALLREDUCE;
}

typedef struct {
    uint64_t first;
    uint64_t count;
} culvert_elements_t;

static inline culvert_elements_t culvert_overlap(culvert_elements_t a, culvert_elements_t b)
{
    const uint64_t first = culvert_max(a.first, b.first);
    const uint64_t end = culvert_min(a.first + a.count, b.first + b.count);
    return (culvert_elements_t){first, end > first ? end - first : 0};
}

#endif
