/* An operation and the type of its elements, for collectives and accumulates. */
#ifndef CULVERT_ENGINE_REDUCTION_H
#define CULVERT_ENGINE_REDUCTION_H

#include "base/util.h"
#include "base/view.h"
#include "engine/kernels/arguments.h"

typedef struct culvert_reduction {
    const culvert_layout_t *layout; /* NULL: they have no gaps */
    uint64_t size;
    int64_t extent;
    bool commutative;
    bool is_users; /* the application has made the operation or the type */
    bool has_kernel;
    bool is_half; /* of 16-bit floats, whose totals are floats until the end */
    culvert_element_t element;
    culvert_op_t op;
    /* In host memory, makes each element at `right` the result of `left op right`. */
    void (*combine)(const struct culvert_reduction *reduction, uintptr_t left, uintptr_t right,
                    uint64_t count);
    void *handles[2]; /* for `combine` */
} culvert_reduction_t;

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
