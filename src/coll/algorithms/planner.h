/* What the algorithms share. Private to them. Counts are in elements. */
#ifndef CULVERT_COLL_PLANNER_H
#define CULVERT_COLL_PLANNER_H

#include "base/util.h"
#include "coll/algorithms/algorithms.h"

typedef struct {
    culvert_schedule_t *schedule;
    const culvert_collective_t *call;
    const culvert_parameters_t *parameters;
    const culvert_placement_t *placement;
    culvert_team_t team;
    int rank;
    /* For reductions. */
    const culvert_reduction_t *reduction;
    culvert_site_t input;
    culvert_site_t output;
    uint64_t count;
    uint64_t segment; /* how many are worked on at once, and fit a slot */
} culvert_planner_t;

#define CULVERT_EACH_SEGMENT(name, planner)                                                        \
    for (culvert_elements_t name = {0, (planner)->segment}; name.count > 0;                        \
         name.first += name.count, name.count = culvert_min((planner)->segment,                    \
                                                            (planner)->count - name.first))

/* One of so many parts that are as equal as can be. */
static inline culvert_elements_t culvert_part_of(culvert_elements_t whole, uint64_t index,
                                                 uint64_t parts)
{
    const uint64_t each = whole.count / parts;
    const uint64_t larger = whole.count % parts;
    return (culvert_elements_t){whole.first + index * each + culvert_min(index, larger),
                                each + (index < larger)};
}

static inline culvert_site_t culvert_element_at(const culvert_reduction_t *reduction,
                                                culvert_site_t site, uint64_t index)
{
    site.view.base += index * (uintptr_t)reduction->extent;
    return site;
}

/* `value` may be negative. It is rarely far out, and dividing is slow. */
static inline int culvert_wrap(int64_t value, int count)
{
    if (value < -count || value >= 2 * (int64_t)count) {
        value %= count;
    }
    return (int)(value < 0 ? value + count : value >= count ? value - count : value);
}

static inline culvert_site_t culvert_slot(const culvert_planner_t *planner, int index)
{
    return culvert_schedule_slot(planner->schedule, planner->reduction, index, planner->segment);
}

#define CULVERT_FEW_RANKS 8

/* Whether there are a few ranks, and each is a team of its own. */
static inline bool culvert_are_few_and_alone(const culvert_planner_t *planner)
{
    return planner->placement->teams == planner->placement->size &&
           planner->placement->size <= CULVERT_FEW_RANKS;
}

/* The levels of a binomial tree of `count`, which is 2 or more. */
static inline int culvert_levels(int count)
{
    return 32 - __builtin_clz(count - 1);
}

/* A team is led by its first rank, unless it holds the root. */
int culvert_leader(const culvert_planner_t *planner, int team, int root);
/* Whether so many bytes are better sent round a ring than along a tree. */
bool culvert_prefers_ring(const culvert_planner_t *planner, uint64_t bytes);
/* Goes on as if each rank were alone on its node. `flat` is storage for that. */
void culvert_flatten(culvert_planner_t *planner, culvert_placement_t *flat);

/* Starts a round whose blocks within the team may be moved by executors. */
void culvert_plan_team_copy(const culvert_planner_t *planner);
/* Starts a round that reduces `count` elements within a team of several, and leaves the part `kept`
 * of the result in this member's output. */
void culvert_plan_team_scatter(const culvert_planner_t *planner, culvert_site_t output,
                               culvert_site_t input, uint64_t count, culvert_elements_t kept);
/* A whole round. This member's output, if it has one, is of `kept` elements. */
void culvert_plan_team_reduce(const culvert_planner_t *planner, culvert_reduce_kind_t reduce_kind,
                              culvert_site_t output, culvert_site_t input, uint64_t count,
                              uint64_t kept);
/* Reduces a segment of the input within the team, and returns where the leader has the result: in
 * the slot of this index, unless it is alone. */
culvert_site_t culvert_plan_team_total(const culvert_planner_t *planner, culvert_elements_t segment,
                                       int leader, int slot);
/* Moves a rank's block for itself, and reports it if there is too little room. */
void culvert_plan_own_block(const culvert_planner_t *planner, const culvert_block_t *block,
                            culvert_site_t target, uint64_t room);
/* Messages with every other peer that has a block, a few at a time. `only_send`, if there is one,
 * goes to all. */
void culvert_plan_direct(const culvert_planner_t *planner, const culvert_block_t *only_send);
void culvert_plan_team_bcast(const culvert_planner_t *planner, int leader, culvert_site_t data,
                             uint64_t bytes);
/* These two are within the rank's own group. The second uses slots 0 and 1. */
void culvert_plan_bcast_from(const culvert_planner_t *planner, int root, culvert_site_t data,
                             uint64_t bytes);
void culvert_plan_reduce_segment(const culvert_planner_t *planner, int root, culvert_site_t target,
                                 culvert_elements_t segment);
/* Reduces into slot 2 of rank 0. It returns that slot on rank 0, and CULVERT_NOWHERE on the others.
 */
culvert_site_t culvert_plan_reduce_to_first(const culvert_planner_t *planner,
                                            culvert_elements_t segment);

/* Small blocks in a logarithm of rounds, through host memory. */
void culvert_plan_bruck_allgather(const culvert_planner_t *planner, const culvert_block_t *own);
void culvert_plan_bruck_alltoall(const culvert_planner_t *planner);

void culvert_plan_exchange(culvert_planner_t *planner);
void culvert_plan_swap(culvert_planner_t *planner);
void culvert_plan_allgather(culvert_planner_t *planner);
void culvert_plan_bcast(culvert_planner_t *planner);
void culvert_plan_allreduce(culvert_planner_t *planner);
void culvert_plan_reduce(culvert_planner_t *planner);
void culvert_plan_reduce_scatter(culvert_planner_t *planner);
void culvert_plan_scan(culvert_planner_t *planner);

#endif
