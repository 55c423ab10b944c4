/* Broadcast: from leader to leader along a tree, and then within each team. Large data takes the
 * rails. */
#include "coll/algorithms/rails.h"

#define FEW_TEAMS 4

typedef struct {
    const culvert_planner_t *planner;
    int root;
    int distance; /* of this team from the root's */
    culvert_site_t data;
    uint64_t bytes;
} bcast_t;

static int leader_at(const bcast_t *bcast, int distance)
{
    const culvert_planner_t *planner = bcast->planner;
    const int team = planner->team.index + distance - bcast->distance;
    return culvert_leader(planner, culvert_wrap(team, planner->placement->teams), bcast->root);
}

static void down_a_tree(const bcast_t *bcast)
{
    culvert_schedule_t *schedule = bcast->planner->schedule;
    const int teams = bcast->planner->placement->teams;
    int bit = 1;
    while (bit < teams && (bcast->distance & bit) == 0) {
        bit *= 2;
    }
    if (bcast->distance > 0) {
        culvert_schedule_receive(schedule, leader_at(bcast, bcast->distance - bit), bcast->data,
                                 bcast->bytes);
        culvert_schedule_wait(schedule);
    }
    while ((bit /= 2) > 0) {
        if (bcast->distance + bit < teams) {
            culvert_schedule_send(schedule, leader_at(bcast, bcast->distance + bit), bcast->data,
                                  bcast->bytes);
        }
    }
}

/* A few small messages leave sooner than one could be passed on. */
static void straight_to_all(const bcast_t *bcast)
{
    culvert_schedule_t *schedule = bcast->planner->schedule;
    if (bcast->distance > 0) {
        culvert_schedule_receive(schedule, bcast->root, bcast->data, bcast->bytes);
    }
    for (int distance = 1; bcast->distance == 0 && distance < bcast->planner->placement->teams;
         distance++) {
        culvert_schedule_send(schedule, leader_at(bcast, distance), bcast->data, bcast->bytes);
    }
}

/* A binomial tree sends all segments once for each of its levels, and a pipeline first has to fill.
 */
static bool rails_are_quicker(const culvert_rails_t *rails)
{
    const culvert_planner_t *planner = rails->planner;
    const int teams = planner->placement->teams;
    return rails->count > 1 || planner->parameters->algorithm == CULVERT_SHAPE_RING ||
           rails->segments + teams - 2 < culvert_levels(teams) * rails->segments;
}

void culvert_plan_team_bcast(const culvert_planner_t *planner, int leader, culvert_site_t data,
                             uint64_t bytes)
{
    culvert_plan_team_copy(planner);
    if (planner->rank != leader) {
        culvert_schedule_receive(planner->schedule, leader, data, bytes);
    }
    for (int member = 0; planner->rank == leader && member < planner->team.size; member++) {
        if (member != planner->team.own) {
            culvert_schedule_send(planner->schedule, culvert_team_rank(&planner->team, member),
                                  data, bytes);
        }
    }
    culvert_schedule_wait(planner->schedule);
}

void culvert_plan_bcast_from(const culvert_planner_t *planner, int root, culvert_site_t data,
                             uint64_t bytes)
{
    const int teams = planner->placement->teams;
    const int leader = culvert_leader(planner, planner->team.index, root);
    if (teams > 1 && culvert_prefers_ring(planner, bytes)) {
        const culvert_rails_t rails = culvert_rails(planner, NULL, root, bytes);
        if (rails_are_quicker(&rails)) {
            planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
            culvert_plan_bcast_on_rails(&rails, data);
            return;
        }
    }
    if (teams > 1) {
        const int distance = planner->team.index - culvert_team_of(planner->placement, root);
        const bcast_t bcast = {planner, root, culvert_wrap(distance, teams), data, bytes};
        planner->schedule->algorithm = CULVERT_ALGORITHM_TREE;
        if (planner->rank == leader && teams <= FEW_TEAMS &&
            bytes <= planner->parameters->tree_limit) {
            straight_to_all(&bcast);
        } else if (planner->rank == leader) {
            down_a_tree(&bcast);
        }
    }
    culvert_plan_team_bcast(planner, leader, data, bytes);
}

CULVERT_HOT void culvert_plan_bcast(culvert_planner_t *planner)
{
    const culvert_site_t data = culvert_site_of(planner->call->receives->view);
    const uint64_t bytes = planner->call->receives->bytes;
    const int root = planner->call->root;
    if (bytes == 0) {
        return;
    }
    if (planner->placement->remote_size == 0) {
        culvert_plan_bcast_from(planner, root, data, bytes);
    } else if (root == planner->rank) {
        culvert_schedule_send(planner->schedule, planner->placement->size, data, bytes);
    } else {
        culvert_schedule_receive(planner->schedule, root, data, planner->rank == 0 ? bytes : 0);
        culvert_schedule_wait(planner->schedule);
        culvert_plan_bcast_from(planner, 0, data, bytes);
    }
}
