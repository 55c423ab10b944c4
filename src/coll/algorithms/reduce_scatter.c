/* Reduce-scatter: one reduction within a team; between teams, a ring of leaders, or a reduce and a
 * scatter. In place, only the result's own elements change, and none while it is still to be read
 * as input. */
#include "coll/algorithms/planner.h"

#include <stdlib.h>

#define SCRATCH_SEGMENTS 8

typedef struct {
    culvert_planner_t *planner;
    const uint64_t *starts; /* of each rank's share, and then the count */
} scatter_t;

static culvert_elements_t shares_of(const scatter_t *scatter, int first_rank, int end_rank)
{
    return (culvert_elements_t){scatter->starts[first_rank],
                                scatter->starts[end_rank] - scatter->starts[first_rank]};
}

/* `holder` has the result for a segment at `total`, and gives these ranks their parts of it. */
static void hand_out(const scatter_t *scatter, int holder, culvert_site_t total,
                     culvert_elements_t segment, int first_rank, int end_rank)
{
    const culvert_planner_t *planner = scatter->planner;
    const culvert_reduction_t *reduction = planner->reduction;
    const bool holds = planner->rank == holder;
    for (int rank = holds ? first_rank : planner->rank;
         rank < (holds ? end_rank : planner->rank + 1); rank++) {
        const culvert_elements_t share = shares_of(scatter, rank, rank + 1);
        const culvert_elements_t part = culvert_overlap(share, segment);
        const culvert_site_t source =
            culvert_element_at(reduction, total, part.first - segment.first);
        const culvert_site_t target =
            culvert_element_at(reduction, planner->output, part.first - share.first);
        const uint64_t bytes = part.count * reduction->size;
        if (!holds) {
            culvert_schedule_receive(planner->schedule, holder, target, bytes);
        } else if (rank == holder) {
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
        hand_out(scatter, 0, total, segment, 0, size);
    }
}

/* A segment of the shares of a team's ranks. It may be empty. */
static culvert_elements_t segment_for(const scatter_t *scatter, int team, uint64_t offset)
{
    const culvert_placement_t *placement = scatter->planner->placement;
    team = culvert_wrap(team, placement->teams);
    const culvert_elements_t shares = shares_of(scatter, culvert_team_start(placement, team),
                                                culvert_team_start(placement, team + 1));
    return culvert_overlap(shares,
                           (culvert_elements_t){shares.first + offset, scatter->planner->segment});
}

/* Each team's segment starts at the team after it, and every team adds its own total on the way. */
static void ring_segment(const scatter_t *scatter, uint64_t offset)
{
    const culvert_planner_t *planner = scatter->planner;
    culvert_schedule_t *schedule = planner->schedule;
    const int teams = planner->placement->teams;
    const int team = planner->team.index;
    const int leader = planner->team.start;
    const uint64_t size = planner->reduction->size;
    culvert_site_t total = CULVERT_NOWHERE;
    for (int turn = 1; turn <= teams; turn++) {
        const culvert_elements_t segment = segment_for(scatter, team - turn, offset);
        total = culvert_plan_team_total(planner, segment, leader, 0);
        if (planner->rank != leader) {
            continue;
        }
        if (turn > 1) {
            const culvert_site_t theirs = culvert_slot(planner, 1 + turn % 2);
            culvert_schedule_reduce(schedule, theirs, total, theirs, segment.count * size);
            culvert_schedule_wait(schedule);
            total = theirs;
        }
        if (turn < teams) {
            culvert_schedule_receive(schedule,
                                     culvert_leader(planner, culvert_wrap(team - 1, teams), 0),
                                     culvert_slot(planner, 2 - turn % 2),
                                     segment_for(scatter, team - turn - 1, offset).count * size);
            culvert_schedule_send(schedule,
                                  culvert_leader(planner, culvert_wrap(team + 1, teams), 0), total,
                                  segment.count * size);
            culvert_schedule_wait(schedule);
        }
    }
    hand_out(scatter, leader, total, segment_for(scatter, team, offset), leader,
             leader + planner->team.size);
}

static void round_a_ring(const scatter_t *scatter)
{
    culvert_planner_t *planner = scatter->planner;
    const culvert_placement_t *placement = planner->placement;
    uint64_t longest = 0;
    for (int team = 0; team < placement->teams; team++) {
        longest = culvert_max(longest, shares_of(scatter, culvert_team_start(placement, team),
                                                 culvert_team_start(placement, team + 1))
                                           .count);
    }
    planner->segment = culvert_min(planner->segment, longest);
    planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
    for (uint64_t offset = 0; offset < longest; offset += planner->segment) {
        ring_segment(scatter, offset);
    }
}

/* For a few ranks with little data, one exchange is quicker than a tree. */
static void directly(const scatter_t *scatter)
{
    culvert_planner_t *planner = scatter->planner;
    const culvert_reduction_t *reduction = planner->reduction;
    const int size = planner->placement->size;
    const uint64_t own = shares_of(scatter, planner->rank, planner->rank + 1).count;
    planner->segment = culvert_max(own, 1);
    for (int i = 1; i <= size; i++) {
        const int peer = (planner->rank + i) % size;
        const culvert_elements_t share = shares_of(scatter, peer, peer + 1);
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
    const culvert_elements_t share = shares_of(scatter, planner->rank, planner->rank + 1);
    const culvert_elements_t own = culvert_overlap(share, range);
    const culvert_site_t target =
        culvert_element_at(reduction, planner->output, own.first - share.first);
    const bool indirect = overlaps && planner->call->in_place && share.first > 0 && own.count > 0;
    const culvert_site_t result =
        indirect ? culvert_schedule_slot(planner->schedule, reduction, 0, own.count) : target;
    culvert_plan_team_reduce(planner, CULVERT_REDUCE_SCATTER, result,
                             culvert_element_at(reduction, planner->input, range.first),
                             range.count, own.count);
    culvert_schedule_copy(planner->schedule, target, result, own.count * reduction->size);
}

/* With shares of their own, only some ranks may be in place, so all plan the same ranges. */
static void within_a_team(const scatter_t *scatter)
{
    const culvert_planner_t *planner = scatter->planner;
    const bool equal_shares = planner->call->shares == NULL;
    const uint64_t scratch_count = culvert_reduction_count_in(
        planner->reduction, SCRATCH_SEGMENTS * planner->parameters->segment_size);
    uint64_t longest = 0;
    for (int rank = 0; rank < planner->placement->size; rank++) {
        longest = culvert_max(longest, shares_of(scatter, rank, rank + 1).count);
    }
    if (equal_shares ? !planner->call->in_place : longest <= scratch_count) {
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
    culvert_planner_t own = *planner;
    culvert_placement_t flat;
    const scatter_t scatter = {&own, starts};
    if (placement->remote_size == 0 && placement->teams == 1) {
        within_a_team(&scatter);
    } else if (placement->remote_size == 0 && planner->reduction->commutative &&
               culvert_prefers_ring(planner, planner->count * planner->reduction->size)) {
        /* The shares of a team have to lie together. */
        if (!placement->consecutive) {
            culvert_flatten(&own, &flat);
        }
        round_a_ring(&scatter);
    } else if (placement->remote_size == 0 && culvert_are_few_and_alone(planner) &&
               planner->segment == planner->count) {
        directly(&scatter);
    } else {
        reduce_then_scatter(&scatter);
    }
    free(starts);
}
