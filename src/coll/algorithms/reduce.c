/* Reduce: within each team, and then up a binomial tree of leaders, a segment at a time. Each team
 * sends its total once, and the segments follow each other up the tree. Large data takes the rails.
 */
#include "coll/algorithms/rails.h"

/* Returns where this leader's total is. The top of the tree makes its last one at `target`, if that
 * is anywhere. */
static culvert_site_t climb(const culvert_planner_t *planner, int root, int top,
                            culvert_site_t target, culvert_site_t total, uint64_t bytes)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int teams = planner->placement->teams;
    const int own = planner->team.index;
    const int distance = culvert_wrap(own - top, teams);
    for (int bit = 1, slot = 1; bit < teams; bit *= 2) {
        if (distance & bit) {
            const int parent = culvert_leader(planner, culvert_wrap(own - bit, teams), root);
            culvert_schedule_send(schedule, parent, total, bytes);
            culvert_schedule_wait(schedule);
            break;
        }
        if (distance + bit < teams) {
            const int child = culvert_leader(planner, culvert_wrap(own + bit, teams), root);
            const culvert_site_t theirs = culvert_slot(planner, slot);
            const bool last = bit >= teams - bit && target.area != CULVERT_AREA_NONE;
            culvert_schedule_receive(schedule, child, theirs, bytes);
            culvert_schedule_wait(schedule);
            culvert_schedule_reduce(schedule, last ? target : theirs, total, theirs, bytes);
            culvert_schedule_wait(schedule);
            total = theirs;
            slot = 1 - slot;
        }
    }
    return total;
}

void culvert_plan_reduce_segment(const culvert_planner_t *planner, int root, culvert_site_t target,
                                 culvert_elements_t segment)
{
    const bool is_root = planner->rank == root;
    if (planner->placement->teams == 1) {
        culvert_plan_team_reduce(
            planner, CULVERT_REDUCE_TOTAL, target,
            culvert_element_at(planner->reduction, planner->input, segment.first), segment.count,
            is_root ? segment.count : 0);
        return;
    }
    planner->schedule->algorithm = CULVERT_ALGORITHM_TREE;
    const int leader = culvert_leader(planner, planner->team.index, root);
    culvert_site_t total = culvert_plan_team_total(planner, segment, leader, 0);
    if (planner->rank != leader) {
        return;
    }
    /* Only a tree with the first team at its top keeps the order of the ranks. */
    const int top = planner->reduction->commutative ? culvert_team_of(planner->placement, root) : 0;
    const bool at_top = planner->team.index == top;
    const uint64_t bytes = segment.count * planner->reduction->size;
    total = climb(planner, root, top, is_root && at_top ? target : CULVERT_NOWHERE, total, bytes);
    if (at_top && !is_root) {
        culvert_schedule_send(planner->schedule, root, total, bytes);
    } else if (is_root && !at_top) {
        culvert_schedule_receive(planner->schedule, culvert_leader(planner, top, root), target,
                                 bytes);
    }
    culvert_schedule_wait(planner->schedule);
}

culvert_site_t culvert_plan_reduce_to_first(const culvert_planner_t *planner,
                                            culvert_elements_t segment)
{
    const culvert_site_t total = planner->rank == 0 ? culvert_slot(planner, 2) : CULVERT_NOWHERE;
    culvert_plan_reduce_segment(planner, 0, total, segment);
    return total;
}

static void reduce_for_other_group(const culvert_planner_t *planner)
{
    const int root = planner->call->root;
    CULVERT_EACH_SEGMENT(segment, planner)
    {
        const uint64_t bytes = segment.count * planner->reduction->size;
        if (root == planner->rank) {
            culvert_schedule_receive(
                planner->schedule, planner->placement->size,
                culvert_element_at(planner->reduction, planner->output, segment.first), bytes);
        } else {
            const culvert_site_t total = culvert_plan_reduce_to_first(planner, segment);
            culvert_schedule_send(planner->schedule, root, total, planner->rank == 0 ? bytes : 0);
        }
        culvert_schedule_wait(planner->schedule);
    }
}

void culvert_plan_reduce(culvert_planner_t *planner)
{
    if (planner->placement->remote_size > 0) {
        reduce_for_other_group(planner);
        return;
    }
    if (planner->placement->teams > 1 && planner->placement->smallest_team > 1 &&
        planner->reduction->commutative) {
        const culvert_rails_t rails =
            culvert_rails(planner, planner->reduction, planner->call->root, planner->count);
        if (rails.count > 1) {
            planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
            culvert_plan_reduce_on_rails(&rails);
            return;
        }
    }
    /* One team needs no scratch. */
    planner->segment = planner->placement->teams == 1 ? planner->count : planner->segment;
    CULVERT_EACH_SEGMENT(segment, planner)
    {
        culvert_plan_reduce_segment(
            planner, planner->call->root,
            culvert_element_at(planner->reduction, planner->output, segment.first), segment);
    }
}
