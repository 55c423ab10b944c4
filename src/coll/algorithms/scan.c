/* Scan and exscan. Each leader learns the total of the teams before its own, by doubling or along a
 * chain, and brings that into its team's scan. Teams are ranges of ranks. */
#include "coll/algorithms/planner.h"

/* Among so many ranks of one node, a chain is at most four times as deep as doubling. Each rank
 * sends one message and not four, and can go on to its next call, as in Open MPI's own scan. */
#define SHORT_CHAIN 16

enum {
    TOTAL,  /* of this team, and more and more of those before it */
    BEFORE, /* the same without this team */
    RECEIVED
};

static int leader_of(const culvert_planner_t *planner, int team)
{
    return culvert_team_start(planner->placement, team);
}

static void along_a_chain(const culvert_planner_t *planner, culvert_site_t total, uint64_t bytes)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int team = planner->team.index;
    const bool last = team == planner->placement->teams - 1;
    if (team > 0) {
        culvert_schedule_receive(schedule, leader_of(planner, team - 1),
                                 culvert_slot(planner, BEFORE), bytes);
        culvert_schedule_wait(schedule);
        culvert_schedule_reduce(schedule, culvert_slot(planner, TOTAL),
                                culvert_slot(planner, BEFORE), total, last ? 0 : bytes);
        culvert_schedule_wait(schedule);
        total = culvert_slot(planner, TOTAL);
    }
    culvert_schedule_send(schedule, leader_of(planner, team + 1), total, last ? 0 : bytes);
    culvert_schedule_wait(schedule);
}

static void by_doubling(const culvert_planner_t *planner, culvert_site_t total, uint64_t bytes)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int team = planner->team.index;
    const int after = planner->placement->teams - 1 - team;
    for (int distance = 1; distance <= team || distance <= after; distance *= 2) {
        const culvert_site_t before = culvert_slot(planner, BEFORE);
        const culvert_site_t theirs = distance == 1 ? before : culvert_slot(planner, RECEIVED);
        if (distance <= team) {
            culvert_schedule_receive(schedule, leader_of(planner, team - distance), theirs, bytes);
        }
        if (distance <= after) {
            culvert_schedule_send(schedule, leader_of(planner, team + distance), total, bytes);
        }
        culvert_schedule_wait(schedule);
        if (distance <= team && distance > 1) {
            culvert_schedule_reduce(schedule, before, theirs, before, bytes);
            culvert_schedule_wait(schedule);
        }
        if (distance <= team && distance <= after / 2) {
            culvert_schedule_reduce(schedule, culvert_slot(planner, TOTAL), theirs, total, bytes);
            culvert_schedule_wait(schedule);
            total = culvert_slot(planner, TOTAL);
        }
    }
}

/* The first member of a team has no part in its exscan's result. */
static void scan_team(const culvert_planner_t *planner, culvert_site_t output, culvert_site_t input,
                      uint64_t count)
{
    const bool exclusive = planner->call->kind == CULVERT_COLLECTIVE_EXSCAN;
    culvert_plan_team_reduce(planner, exclusive ? CULVERT_REDUCE_EXSCAN : CULVERT_REDUCE_SCAN,
                             output, input, count, exclusive && planner->team.own == 0 ? 0 : count);
}

static void scan_segment(const culvert_planner_t *planner, culvert_elements_t segment)
{
    culvert_schedule_t *schedule = planner->schedule;
    const bool exclusive = planner->call->kind == CULVERT_COLLECTIVE_EXSCAN;
    const uint64_t bytes = segment.count * planner->reduction->size;
    const culvert_site_t input =
        culvert_element_at(planner->reduction, planner->input, segment.first);
    const culvert_site_t output =
        culvert_element_at(planner->reduction, planner->output, segment.first);
    const bool last = planner->team.index == planner->placement->teams - 1;
    const culvert_site_t total =
        last ? CULVERT_NOWHERE
             : culvert_plan_team_total(planner, segment, planner->team.start, TOTAL);
    if (planner->team.own == 0) {
        (schedule->algorithm == CULVERT_ALGORITHM_RING ? along_a_chain : by_doubling)(planner,
                                                                                      total, bytes);
    }
    if (planner->team.own > 0 || planner->team.index == 0) {
        scan_team(planner, output, input, segment.count);
        return;
    }
    const culvert_site_t before = culvert_slot(planner, BEFORE);
    if (planner->team.size > 1) {
        culvert_schedule_reduce(schedule, culvert_slot(planner, TOTAL), before, input, bytes);
        scan_team(planner, output, culvert_slot(planner, TOTAL), segment.count);
    } else if (!exclusive) {
        culvert_schedule_reduce(schedule, output, before, input, bytes);
    }
    culvert_schedule_copy(schedule, output, before, exclusive ? bytes : 0);
    culvert_schedule_wait(schedule);
}

/* Teams of one need no totals: an inclusive scan passes on its own result. */
static void along_a_chain_of_ranks(const culvert_planner_t *planner, culvert_elements_t segment)
{
    culvert_schedule_t *schedule = planner->schedule;
    const uint64_t bytes = segment.count * planner->reduction->size;
    const culvert_site_t input =
        culvert_element_at(planner->reduction, planner->input, segment.first);
    const culvert_site_t output =
        culvert_element_at(planner->reduction, planner->output, segment.first);
    const int rank = planner->rank;
    if (rank > 0) {
        culvert_schedule_receive(schedule, rank - 1, culvert_slot(planner, 0), bytes);
        culvert_schedule_wait(schedule);
        culvert_schedule_reduce(schedule, output, culvert_slot(planner, 0), input, bytes);
        culvert_schedule_wait(schedule);
    }
    if (rank < planner->placement->size - 1) {
        culvert_schedule_send(schedule, rank + 1, rank > 0 ? output : input, bytes);
    }
    culvert_schedule_copy(schedule, output, input, rank == 0 ? bytes : 0);
}

void culvert_plan_scan(culvert_planner_t *planner)
{
    const int teams = planner->placement->teams;
    if (teams == 1) {
        scan_team(planner, planner->output, planner->input, planner->count);
        return;
    }
    /* A chain sends the least, but needs about a segment for each team to keep them all busy. */
    const bool alone = planner->placement->alone_on_one_node;
    const bool chain =
        (alone && teams <= SHORT_CHAIN && planner->parameters->algorithm == CULVERT_SHAPE_AUTO) ||
        (culvert_prefers_ring(planner, planner->count * planner->reduction->size) &&
         (planner->parameters->algorithm == CULVERT_SHAPE_RING ||
          planner->count / planner->segment >= (uint64_t)teams / 2));
    planner->schedule->algorithm = chain ? CULVERT_ALGORITHM_RING : CULVERT_ALGORITHM_TREE;
    CULVERT_EACH_SEGMENT(segment, planner)
    {
        if (chain && alone && planner->call->kind == CULVERT_COLLECTIVE_SCAN) {
            along_a_chain_of_ranks(planner, segment);
        } else {
            scan_segment(planner, segment);
        }
    }
}
