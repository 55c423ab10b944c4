/*
 * Rails carry large data between teams. A rail has one member of every team, and each rail takes an
 * equal part of the data, so every member's NIC works. The data moves in segments: while one
 * crosses between the teams, the next is on its way within each.
 */
#ifndef CULVERT_COLL_RAILS_H
#define CULVERT_COLL_RAILS_H

#include "coll/algorithms/planner.h"

/* Without a reduction, an element is a byte. */
typedef struct {
    const culvert_planner_t *planner;
    int count;
    int own; /* the rank's rail, or -1 */
    int root;
    uint64_t elements;
    uint64_t part; /* the most elements that one rail has of a segment */
    int64_t segments;
} culvert_rails_t;

/* `reduction` is NULL for a broadcast. If there is one rail, it is that of the leaders. */
culvert_rails_t culvert_rails(const culvert_planner_t *planner,
                              const culvert_reduction_t *reduction, int root, uint64_t elements);
/* The team is taken modulo their number. */
int culvert_rail_rank(const culvert_rails_t *rails, int team, int rail);
/* The rail of a member of the rank's own team, or -1. */
int culvert_rail_of(const culvert_rails_t *rails, int member);

/* These two are empty if there is no such segment or rail. */
culvert_elements_t culvert_rail_segment(const culvert_rails_t *rails, int64_t segment);
culvert_elements_t culvert_rail_part(const culvert_rails_t *rails, int64_t segment, int rail);

/* The length of each of so many parts, but the last ones. Long parts start on aligned elements. */
uint64_t culvert_stride(uint64_t count, uint64_t parts);

/* Starts a round that reduces a segment of the input within the team, and leaves each rail's part
 * at its member's `output`. */
void culvert_rails_scatter(const culvert_rails_t *rails, int64_t segment, culvert_site_t output);

/* A tree of teams for a pipeline, with the root's team at the top. Teams are known by their
 * distance from that. */
typedef struct {
    int top;
    int arity; /* 1 for a chain, or 2 */
    int depth; /* of the last team */
    int own;
    int parent; /* of the own team, or -1 */
    int first_child;
    int children;
} culvert_tree_t;

culvert_tree_t culvert_rails_tree(const culvert_rails_t *rails);

/* The operation of these two commutes, and there are several teams. */
void culvert_plan_allreduce_on_rails(const culvert_rails_t *rails);
void culvert_plan_reduce_on_rails(const culvert_rails_t *rails);
void culvert_plan_bcast_on_rails(const culvert_rails_t *rails, culvert_site_t data);

/*
 * Where each rank has a block of its own, that block keeps to a lane: lane j has the blocks of the
 * members j of all teams. If teams differ in size, a member of a small one carries several lanes,
 * so the lanes move in passes, each of as many as the smallest team has members.
 */
static inline int culvert_lane_carrier(const culvert_placement_t *placement, int team, int lane)
{
    team = culvert_wrap(team, placement->teams);
    const int size = culvert_team_size(placement, team);
    return culvert_rank_at(placement,
                           culvert_team_start(placement, team) + (size > 1 ? lane % size : 0));
}

/* The rank whose block it is, or -1 if the team has no such member. */
static inline int culvert_lane_owner(const culvert_placement_t *placement, int team, int lane)
{
    team = culvert_wrap(team, placement->teams);
    return lane >= 0 && lane < culvert_team_size(placement, team)
               ? culvert_rank_at(placement, culvert_team_start(placement, team) + lane)
               : -1;
}

/* The lane that the rank carries in the pass that starts with lane `first`, or -1. */
static inline int culvert_own_lane(const culvert_planner_t *planner, int first)
{
    const int offset = culvert_wrap(planner->team.own - first, planner->team.size);
    return offset < planner->placement->smallest_team ? first + offset : -1;
}

#endif
