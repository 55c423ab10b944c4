/* Reduce-scatter: one reduction within a team; between teams, a ring for each lane, or a reduce and
 * a scatter. In place, only the result's own elements change, and none while it is still to be read
 * as input. */
#include "coll/algorithms/rails.h"

#include <stdlib.h>

#define SCRATCH_SEGMENTS 8

typedef struct {
    culvert_planner_t *planner;
    const uint64_t *starts; /* of each rank's share, and then the count */
} scatter_t;

static culvert_elements_t share_of(const scatter_t *scatter, int rank)
{
    return (culvert_elements_t){scatter->starts[rank],
                                scatter->starts[rank + 1] - scatter->starts[rank]};
}

/* Rank 0 has the result for a segment at `total`, and gives each rank its part of it. */
static void hand_out(const scatter_t *scatter, culvert_site_t total, culvert_elements_t segment)
{
    const culvert_planner_t *planner = scatter->planner;
    const culvert_reduction_t *reduction = planner->reduction;
    const bool holds = planner->rank == 0;
    for (int rank = planner->rank; rank < (holds ? planner->placement->size : planner->rank + 1);
         rank++) {
        const culvert_elements_t share = share_of(scatter, rank);
        const culvert_elements_t part = culvert_overlap(share, segment);
        const culvert_site_t source =
            culvert_element_at(reduction, total, part.first - segment.first);
        const culvert_site_t target =
            culvert_element_at(reduction, planner->output, part.first - share.first);
        const uint64_t bytes = part.count * reduction->size;
        if (!holds) {
            culvert_schedule_receive(planner->schedule, 0, target, bytes);
        } else if (rank == 0) {
            culvert_schedule_copy(planner->schedule, target, source, bytes);
        } else {
            culvert_schedule_send(planner->schedule, rank, source, bytes);
        }
    }
    culvert_schedule_wait(planner->schedule);
}

/* Between two groups, their first ranks swap the totals. */
static void reduce_then_scatter(const scatter_t *scatter)
{
    const culvert_planner_t *planner = scatter->planner;
    const int size = planner->placement->size;
    const bool leads = planner->rank == 0;
    CULVERT_EACH_SEGMENT(segment, planner)
    {
        culvert_site_t total = culvert_plan_reduce_to_first(planner, segment);
        if (leads && planner->placement->remote_size > 0) {
            const uint64_t bytes = segment.count * planner->reduction->size;
            culvert_schedule_receive(planner->schedule, size, culvert_slot(planner, 0), bytes);
            culvert_schedule_send(planner->schedule, size, total, bytes);
            culvert_schedule_wait(planner->schedule);
            total = culvert_slot(planner, 0);
        }
        hand_out(scatter, total, segment);
    }
}

static uint64_t longest_share(const scatter_t *scatter)
{
    uint64_t longest = 0;
    for (int rank = 0; rank < scatter->planner->placement->size; rank++) {
        longest = culvert_max(longest, share_of(scatter, rank).count);
    }
    return longest;
}

/* The slots of a ring. */
enum {
    TEAM_TOTAL,
    PASSED_ON, /* two, which take turns */
    HELD_BACK = PASSED_ON + 2
};

/* The segment of a lane's share in a team. It may be empty. */
static culvert_elements_t segment_for(const scatter_t *scatter, int team, int lane, uint64_t offset)
{
    const int owner = culvert_lane_owner(scatter->planner->placement, team, lane);
    const culvert_elements_t share =
        owner >= 0 ? share_of(scatter, owner) : (culvert_elements_t){0};
    return culvert_overlap(share,
                           (culvert_elements_t){share.first + offset, scatter->planner->segment});
}

/* Starts the round that reduces the segments of a pass within the team. It returns where this rank
 * has its lane's: at `slot`, unless it is alone. */
static culvert_site_t reduce_lanes(const scatter_t *scatter, int team, int first_lane,
                                   uint64_t offset, int slot)
{
    const culvert_planner_t *planner = scatter->planner;
    const culvert_elements_t own =
        segment_for(scatter, team, culvert_own_lane(planner, first_lane), offset);
    if (planner->team.size == 1) {
        return culvert_element_at(planner->reduction, planner->input, own.first);
    }
    uint64_t count = 0;
    for (int lane = first_lane; lane < first_lane + planner->placement->smallest_team; lane++) {
        count += segment_for(scatter, team, lane, offset).count;
    }
    culvert_plan_team_scatter(planner, culvert_slot(planner, slot), planner->input,
                              count > 0 ? planner->count : 0, own);
    return culvert_slot(planner, slot);
}

/* Each team's segments start at the team after it, and every team adds its own total on the way. */
static void ring_pass(const scatter_t *scatter, int first_lane, uint64_t offset,
                      culvert_site_t result)
{
    const culvert_planner_t *planner = scatter->planner;
    const culvert_placement_t *placement = planner->placement;
    culvert_schedule_t *schedule = planner->schedule;
    const int team = planner->team.index;
    const int lane = culvert_own_lane(planner, first_lane);
    culvert_site_t total = reduce_lanes(scatter, team - 1, first_lane, offset, PASSED_ON + 1);
    uint64_t bytes = segment_for(scatter, team - 1, lane, offset).count * planner->reduction->size;
    culvert_schedule_wait(schedule);
    for (int turn = 2; turn <= placement->teams; turn++) {
        const culvert_site_t ours =
            reduce_lanes(scatter, team - turn, first_lane, offset, TEAM_TOTAL);
        if (lane >= 0) {
            culvert_schedule_send(schedule, culvert_lane_carrier(placement, team + 1, lane), total,
                                  bytes);
            total = turn < placement->teams ? culvert_slot(planner, PASSED_ON + turn % 2) : result;
            bytes =
                segment_for(scatter, team - turn, lane, offset).count * planner->reduction->size;
            culvert_schedule_receive(schedule, culvert_lane_carrier(placement, team - 1, lane),
                                     total, bytes);
        }
        culvert_schedule_wait(schedule);
        culvert_schedule_reduce(schedule, total, ours, total, bytes);
        culvert_schedule_wait(schedule);
    }
}

/* In place, a result lands on input that belongs to the same offset or an earlier one. */
static void round_a_ring(const scatter_t *scatter)
{
    culvert_planner_t *planner = scatter->planner;
    const culvert_placement_t *placement = planner->placement;
    const uint64_t longest = longest_share(scatter);
    planner->segment = culvert_min(planner->segment, longest);
    planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
    for (uint64_t offset = 0; offset < longest; offset += planner->segment) {
        const culvert_site_t output =
            culvert_element_at(planner->reduction, planner->output, offset);
        const culvert_site_t result =
            planner->call->in_place ? culvert_slot(planner, HELD_BACK) : output;
        for (int lane = 0; lane < placement->largest_team; lane += placement->smallest_team) {
            ring_pass(scatter, lane, offset, result);
        }
        culvert_schedule_copy(
            planner->schedule, output, result,
            segment_for(scatter, planner->team.index, planner->team.own, offset).count *
                planner->reduction->size);
        culvert_schedule_wait(planner->schedule);
    }
}

/* For a few ranks with little data, one exchange is quicker than a tree. */
static void directly(const scatter_t *scatter)
{
    culvert_planner_t *planner = scatter->planner;
    const culvert_reduction_t *reduction = planner->reduction;
    const int size = planner->placement->size;
    const uint64_t own = share_of(scatter, planner->rank).count;
    planner->segment = culvert_max(own, 1);
    for (int i = 1; i <= size; i++) {
        const int peer = (planner->rank + i) % size;
        const culvert_elements_t share = share_of(scatter, peer);
        const culvert_site_t input = culvert_element_at(reduction, planner->input, share.first);
        if (peer == planner->rank) {
            culvert_schedule_copy(planner->schedule, culvert_slot(planner, peer), input,
                                  own * reduction->size);
        } else {
            culvert_schedule_send(planner->schedule, peer, input, share.count * reduction->size);
            culvert_schedule_receive(planner->schedule, peer, culvert_slot(planner, peer),
                                     own * reduction->size);
        }
    }
    culvert_schedule_wait(planner->schedule);
    for (int peer = 0; peer < size; peer++) {
        culvert_schedule_operand(planner->schedule, CULVERT_REDUCE_TOTAL,
                                 peer == size - 1 ? planner->output : CULVERT_NOWHERE,
                                 culvert_slot(planner, peer), own * reduction->size);
    }
}

/* In place, a result goes to the front of its buffer, over input that all ranks' results need. This
 * is the longest range from `first` on whose results land only on input before `first`. */
static culvert_elements_t range_without_overlap(const scatter_t *scatter, uint64_t first)
{
    uint64_t end = scatter->planner->count;
    for (int rank = 0; rank < scatter->planner->placement->size; rank++) {
        const uint64_t start = scatter->starts[rank];
        if (start > 0 && first + start < scatter->starts[rank + 1]) {
            end = culvert_min(end, first + start);
        }
    }
    return (culvert_elements_t){first, end - first};
}

/* One reduction of a range of the input. With `overlaps`, an in-place rank needs scratch. */
static void reduce_range(const scatter_t *scatter, culvert_elements_t range, bool overlaps)
{
    const culvert_planner_t *planner = scatter->planner;
    const culvert_reduction_t *reduction = planner->reduction;
    const culvert_elements_t share = share_of(scatter, planner->rank);
    const culvert_elements_t own = culvert_overlap(share, range);
    const culvert_site_t target =
        culvert_element_at(reduction, planner->output, own.first - share.first);
    const bool indirect = overlaps && planner->call->in_place && share.first > 0 && own.count > 0;
    const culvert_site_t result =
        indirect ? culvert_schedule_slot(planner->schedule, reduction, 0, own.count) : target;
    const culvert_site_t input = culvert_element_at(reduction, planner->input, range.first);
    if (planner->team.size == 1) {
        culvert_schedule_copy(planner->schedule, result, input, own.count * reduction->size);
    } else {
        culvert_plan_team_scatter(planner, result, input, range.count,
                                  (culvert_elements_t){own.first - range.first, own.count});
    }
    culvert_schedule_wait(planner->schedule);
    culvert_schedule_copy(planner->schedule, target, result, own.count * reduction->size);
}

/* With shares of their own, only some ranks may be in place, so all plan the same ranges. */
static void within_a_team(const scatter_t *scatter)
{
    const culvert_planner_t *planner = scatter->planner;
    const bool equal_shares = planner->call->shares == NULL;
    const uint64_t scratch_count = culvert_reduction_count_in(
        planner->reduction, SCRATCH_SEGMENTS * planner->parameters->segment_size);
    if (equal_shares ? !planner->call->in_place : longest_share(scatter) <= scratch_count) {
        reduce_range(scatter, (culvert_elements_t){0, planner->count}, true);
        return;
    }
    for (culvert_elements_t range = {0}; (range.first += range.count) < planner->count;) {
        const uint64_t least = culvert_min(scratch_count, planner->count - range.first);
        range = range_without_overlap(scatter, range.first);
        const bool overlaps = !equal_shares && range.count < least;
        range.count = overlaps ? least : range.count;
        reduce_range(scatter, range, overlaps);
    }
}

void culvert_plan_reduce_scatter(culvert_planner_t *planner)
{
    const culvert_placement_t *placement = planner->placement;
    const int *shares = planner->call->shares;
    uint64_t *starts = calloc(placement->size + (size_t)1, sizeof *starts);
    if (starts == NULL) {
        planner->schedule->out_of_memory = true;
        return;
    }
    for (int rank = 0; rank < placement->size; rank++) {
        starts[rank + 1] = starts[rank] + (shares != NULL ? (uint64_t)shares[rank]
                                                          : planner->count / placement->size);
    }
    const scatter_t scatter = {planner, starts};
    if (placement->remote_size == 0 && placement->teams == 1) {
        within_a_team(&scatter);
    } else if (placement->remote_size == 0 && planner->reduction->commutative &&
               culvert_prefers_ring(planner, planner->count * planner->reduction->size)) {

        round_a_ring(&scatter);
    } else if (placement->remote_size == 0 && culvert_are_few_and_alone(planner) &&
               planner->segment == planner->count) {
        directly(&scatter);
    } else {
        reduce_then_scatter(&scatter);
    }
    free(starts);
}
