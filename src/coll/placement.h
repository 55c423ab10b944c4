/*
 * How a group's ranks fall into teams. A team is the ranks of one node, up to a limit, in rank
 * order; teams are in the order of their first ranks. It is immutable, the same on every rank, and
 * at most linear in the group's size.
 */
#ifndef CULVERT_COLL_PLACEMENT_H
#define CULVERT_COLL_PLACEMENT_H

#include "base/status.h"
#include "engine/kernels/arguments.h"

#include <stdbool.h>
#include <stddef.h>

#define CULVERT_TEAM_MAX CULVERT_REDUCE_MAX_OPERANDS

typedef struct {
    int size;
    int remote_size; /* of an inter-communicator's other group, or 0 */
    int teams;
    int smallest_team;
    int largest_team;
    bool consecutive;       /* every team is a range of ranks */
    bool alone_on_one_node; /* the ranks share a node, but each is a team of its own */
    int team_size;          /* if the arrays are NULL: the size of every team but the last */
    int *order;             /* the ranks, team by team */
    int *positions;         /* of each rank in that order */
    int *team_of;
    int *starts; /* of each team in that order, and then the size */
} culvert_placement_t;

/* Teams of consecutive ranks. With a `team_size` of 1, every rank is alone. */
culvert_placement_t culvert_placement_even(int size, int remote_size, int team_size);
/* `nodes` has a name for each rank's node. */
culvert_status_t culvert_placement_by_node(culvert_placement_t *placement, int size,
                                           int remote_size, int team_size, const uint64_t *nodes);
void culvert_placement_free(culvert_placement_t *placement);

static inline int culvert_team_of(const culvert_placement_t *placement, int rank)
{
    return placement->order != NULL ? placement->team_of[rank]
                                    : (int)((unsigned)rank / (unsigned)placement->team_size);
}

static inline int culvert_team_start(const culvert_placement_t *placement, int team)
{
    if (placement->order != NULL) {
        return placement->starts[team];
    }
    return team < placement->teams ? team * placement->team_size : placement->size;
}

static inline int culvert_team_size(const culvert_placement_t *placement, int team)
{
    return culvert_team_start(placement, team + 1) - culvert_team_start(placement, team);
}

static inline int culvert_position_of(const culvert_placement_t *placement, int rank)
{
    return placement->order != NULL ? placement->positions[rank] : rank;
}

static inline int culvert_rank_at(const culvert_placement_t *placement, int position)
{
    return placement->order != NULL ? placement->order[position] : position;
}

/* A rank's own team. Its members are numbered from 0. */
typedef struct {
    const culvert_placement_t *placement;
    int index;
    int start;
    int size;
    int own; /* the rank's number in it */
} culvert_team_t;

culvert_team_t culvert_team(const culvert_placement_t *placement, int rank);

static inline int culvert_team_rank(const culvert_team_t *team, int member)
{
    return culvert_rank_at(team->placement, team->start + member);
}

/* A peer's number in the team, or -1. */
static inline int culvert_team_member(const culvert_team_t *team, int peer)
{
    const int member = peer < team->placement->size
                           ? culvert_position_of(team->placement, peer) - team->start
                           : -1;
    return member >= 0 && member < team->size ? member : -1;
}

static inline bool culvert_members_contain(uint64_t members, int member)
{
    return (members >> member) & 1;
}

#endif
