/*
 * One rank's call of a collective, without MPI's types. Peers are numbered from 0 to the size of
 * the group, and the ranks of an inter-communicator's other group follow them. The caller keeps
 * all that this points to for as long as the operation.
 */
#ifndef CULVERT_COLL_COLLECTIVE_H
#define CULVERT_COLL_COLLECTIVE_H

#include "base/util.h"
#include "base/view.h"
#include "engine/kernels/arguments.h"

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

/* An operation and the type of its elements. */
typedef struct {
    const culvert_layout_t *layout; /* NULL: they have no gaps */
    uint64_t size;
    int64_t extent;
    bool commutative;
    bool is_users; /* the application has made the operation or the type */
    bool has_kernel;
    culvert_element_t element;
    culvert_op_t op;
    /* In host memory, makes each element at `right` the result of `left op right`. */
    void (*combine)(const void *argument, uintptr_t left, uintptr_t right, uint64_t count);
    const void *argument;
} culvert_reduction_t;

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

/* The offsets that `count` elements touch, from the first one's origin. `count` is not 0. */
typedef struct {
    int64_t low;
    int64_t high;
} culvert_reach_t;

static inline culvert_reach_t culvert_reduction_reach(const culvert_reduction_t *reduction,
                                                      uint64_t count)
{
    const culvert_layout_t *layout = reduction->layout;
    /* The layout's element may be a part of the reduction's, which repeats it. */
    const int64_t last =
        (int64_t)count * reduction->extent - (layout != NULL ? layout->extent : reduction->extent);
    return (culvert_reach_t){(layout != NULL ? layout->low : 0) + (last < 0 ? last : 0),
                             (layout != NULL ? layout->high : reduction->extent) +
                                 (last > 0 ? last : 0)};
}

/* Room for `count` elements in their own layout: its bytes, a multiple of 256, and where in it
 * the first one's origin lies. */
typedef struct {
    uint64_t bytes;
    uintptr_t origin;
} culvert_room_t;

static inline culvert_room_t culvert_reduction_room(const culvert_reduction_t *reduction,
                                                    uint64_t count)
{
    const culvert_reach_t reach = culvert_reduction_reach(reduction, count);
    const uint64_t start = (uint64_t)reach.low & ~UINT64_C(255);
    return (culvert_room_t){culvert_round_up((uint64_t)reach.high - start, 256), -start};
}

/* How many elements take about `bytes`; at least one. */
static inline uint64_t culvert_reduction_count_in(const culvert_reduction_t *reduction,
                                                  uint64_t bytes)
{
    const uint64_t stride =
        (uint64_t)(reduction->extent < 0 ? -reduction->extent : reduction->extent);
    const uint64_t each = stride > reduction->size ? stride : reduction->size;
    return bytes > each ? bytes / each : 1;
}

#endif
