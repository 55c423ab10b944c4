/* Allreduce: within each team, among the leaders by recursive doubling, and out to the members
 * again. Every leader ends with the same bits. Large data takes the rails. */
#include "coll/algorithms/rails.h"

#define WORTH_OVERLAPPING (256 * UINT64_C(1024))

static int leader_of(const culvert_planner_t *planner, int team)
{
    return culvert_leader(planner, culvert_wrap(team, planner->placement->teams), 0);
}

/* Among a power of two of the leaders. The total starts in slot 0. It ends at `target` unless that
 * is NULL, and this returns the slot that has it otherwise. Both partners put the lower teams'
 * total on the left. */
static int double_up(const culvert_planner_t *planner, int power, const culvert_site_t slots[2],
                     const culvert_site_t *target, uint64_t bytes)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int extra = planner->placement->teams - power;
    const int team = planner->team.index;
    const int own = team < 2 * extra ? team / 2 : team - extra;
    int slot = 0;
    for (int bit = 1; bit < power; bit *= 2) {
        const int other = own ^ bit;
        const int partner = leader_of(planner, other < extra ? 2 * other + 1 : other + extra);
        culvert_schedule_send(schedule, partner, slots[slot], bytes);
        culvert_schedule_receive(schedule, partner, slots[1 - slot], bytes);
        culvert_schedule_wait(schedule);
        slot = other < own ? slot : 1 - slot;
        culvert_schedule_reduce(schedule,
                                2 * bit == power && target != NULL ? *target : slots[slot],
                                slots[1 - slot], slots[slot], bytes);
        culvert_schedule_wait(schedule);
    }
    return slot;
}

/* The leaders beyond a power of two pair up with a neighbour, who does their part. */
static void lead_doubling(const culvert_planner_t *planner, culvert_site_t output, uint64_t bytes)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int team = planner->team.index;
    const int power = 1 << (31 - __builtin_clz(planner->placement->teams));
    const bool paired = team < 2 * (planner->placement->teams - power);
    const int partner = leader_of(planner, team ^ 1);
    const culvert_site_t slots[] = {culvert_slot(planner, 0), culvert_slot(planner, 1)};
    if (!paired) {
        double_up(planner, power, slots, &output, bytes);
    } else if (team % 2 == 0) {
        culvert_schedule_receive(schedule, partner, output, bytes);
        culvert_schedule_send(schedule, partner, slots[0], bytes);
    } else {
        culvert_schedule_receive(schedule, partner, slots[1], bytes);
        culvert_schedule_wait(schedule);
        culvert_schedule_reduce(schedule, slots[0], slots[1], slots[0], bytes);
        culvert_schedule_wait(schedule);
        const culvert_site_t total = slots[double_up(planner, power, slots, NULL, bytes)];
        culvert_schedule_send(schedule, partner, total, bytes);
        culvert_schedule_copy(schedule, output, total, bytes);
    }
}

static void by_doubling(const culvert_planner_t *planner)
{
    const culvert_reduction_t *reduction = planner->reduction;
    const bool leads = planner->team.own == 0;
    CULVERT_EACH_SEGMENT(segment, planner)
    {
        culvert_plan_team_reduce(planner, CULVERT_REDUCE_TOTAL,
                                 leads ? culvert_slot(planner, 0) : CULVERT_NOWHERE,
                                 culvert_element_at(reduction, planner->input, segment.first),
                                 segment.count, leads ? segment.count : 0);
        if (leads) {
            lead_doubling(planner, culvert_element_at(reduction, planner->output, segment.first),
                          segment.count * reduction->size);
        }
    }
}

/* Each rank sends as little as round a ring, but in two rounds. That is for a few ranks only, since
 * each has a message in flight to every other. */
static void directly(const culvert_planner_t *planner)
{
    const int size = planner->placement->size;
    const culvert_placement_t together = culvert_placement_even(size, 0, size);
    const culvert_team_t all = culvert_team(&together, planner->rank);
    culvert_elements_t kept[CULVERT_FEW_RANKS];
    for (int rank = 0; rank < size; rank++) {
        kept[rank] = (culvert_elements_t){0, planner->count};
    }
    culvert_plan_spread(planner->schedule,
                        &(culvert_spread_t){.team = &all,
                                            .reduction = planner->reduction,
                                            .reduce_kind = CULVERT_REDUCE_TOTAL,
                                            .input = planner->input,
                                            .output = planner->output,
                                            .kept = kept,
                                            .range = {0, planner->count},
                                            .room = planner->parameters->segment_size,
                                            .output_can_be_sent = true});
}

static void between_groups(const culvert_planner_t *planner)
{
    const int other = planner->placement->size;
    const bool leads = planner->rank == 0;
    CULVERT_EACH_SEGMENT(segment, planner)
    {
        const culvert_site_t total = culvert_plan_reduce_to_first(planner, segment);
        const uint64_t bytes = leads ? segment.count * planner->reduction->size : 0;
        culvert_schedule_receive(
            planner->schedule, other,
            culvert_element_at(planner->reduction, planner->output, segment.first), bytes);
        culvert_schedule_send(planner->schedule, other, total, bytes);
        culvert_schedule_wait(planner->schedule);
    }
    culvert_plan_bcast_from(planner, 0, planner->output, planner->count * planner->reduction->size);
}

void culvert_plan_allreduce(culvert_planner_t *planner)
{
    const uint64_t bytes = planner->count * planner->reduction->size;
    if (planner->placement->remote_size > 0) {
        between_groups(planner);
        return;
    }
    if (planner->placement->teams == 1) {
        culvert_plan_team_reduce(planner, CULVERT_REDUCE_TOTAL, planner->output, planner->input,
                                 planner->count, planner->count);
        return;
    }
    if (culvert_are_few_and_alone(planner) &&
        planner->parameters->algorithm == CULVERT_SHAPE_AUTO &&
        culvert_prefers_ring(planner, bytes) && bytes <= WORTH_OVERLAPPING) {
        directly(planner);
        return;
    }
    /* Halving has only twice the rounds of a tree, however many teams there are. */
    if (planner->reduction->commutative && (planner->parameters->algorithm == CULVERT_SHAPE_AUTO
                                                ? bytes > planner->parameters->tree_limit
                                                : culvert_prefers_ring(planner, bytes))) {
        planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
        const culvert_rails_t rails = culvert_rails(planner, planner->reduction, 0, planner->count);
        culvert_plan_allreduce_on_rails(&rails);
        return;
    }
    planner->schedule->algorithm = CULVERT_ALGORITHM_TREE;
    by_doubling(planner);
    culvert_plan_team_bcast(planner, leader_of(planner, planner->team.index), planner->output,
                            bytes);
}
