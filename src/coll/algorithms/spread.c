/* A team's reduction by messages. Each worker gathers every member's input for its own range into
 * scratch, combines them in the members' order, and sends the results back. */
#include "coll/algorithms/planner.h"

typedef struct {
    culvert_schedule_t *schedule;
    const culvert_spread_t *spread;
    culvert_elements_t ranges[CULVERT_TEAM_MAX]; /* that each member works on */

    uint64_t segment;
} work_t;

static culvert_elements_t segment_of(const work_t *work, int worker, uint64_t offset)
{
    const culvert_elements_t range = work->ranges[worker];
    return culvert_overlap(range, (culvert_elements_t){range.first + offset, work->segment});
}

static bool wants_from(const culvert_spread_t *spread, int member, int worker)
{
    return spread->reduce_kind == CULVERT_REDUCE_SCATTER ? member == worker
                                                         : spread->kept[member].count > 0;
}

static culvert_site_t slot_of(const work_t *work, int member)
{
    return culvert_schedule_slot(work->schedule, work->spread->reduction,
                                 member - (member > work->spread->team->own), work->segment);
}

static culvert_site_t own_input(const work_t *work, culvert_elements_t segment)
{
    return culvert_element_at(work->spread->reduction, work->spread->input, segment.first);
}

static culvert_site_t own_output(const work_t *work, culvert_elements_t segment)
{
    const culvert_spread_t *spread = work->spread;
    const culvert_elements_t kept = spread->kept[spread->team->own];
    return kept.count > 0
               ? culvert_element_at(spread->reduction, spread->output, segment.first - kept.first)
               : CULVERT_NOWHERE;
}

/* The member whose slot or output holds this worker's result for another. */
static int holder_for(const culvert_spread_t *spread, int member)
{
    const culvert_team_t *team = spread->team;
    if (spread->reduce_kind >= CULVERT_REDUCE_SCAN) {
        return member;
    }
    if (spread->output_can_be_sent && spread->kept[team->own].count > 0) {
        return team->own;
    }
    return team->own < team->size - 1 ? team->size - 1 : team->size - 2;
}

static void combine(const work_t *work, culvert_elements_t segment)
{
    const culvert_spread_t *spread = work->spread;
    const culvert_team_t *team = spread->team;
    uint64_t holders = 0;
    for (int member = 0; member < team->size; member++) {
        if (member != team->own && wants_from(spread, member, team->own)) {
            holders |= UINT64_C(1) << holder_for(spread, member);
        }
    }
    const culvert_reduce_kind_t reduce_kind =
        spread->reduce_kind == CULVERT_REDUCE_SCATTER ? CULVERT_REDUCE_TOTAL : spread->reduce_kind;
    const uint64_t bytes = segment.count * spread->reduction->size;
    for (int member = 0; member < team->size; member++) {
        if (member == team->own) {
            culvert_schedule_operand(work->schedule, reduce_kind, own_output(work, segment),
                                     own_input(work, segment), bytes);
        } else {
            const culvert_site_t slot = slot_of(work, member);
            culvert_schedule_operand(
                work->schedule, reduce_kind,
                culvert_members_contain(holders, member) ? slot : CULVERT_NOWHERE, slot, bytes);
        }
    }
    culvert_schedule_wait(work->schedule);
}

static void spread_segment(const work_t *work, uint64_t offset)
{
    const culvert_spread_t *spread = work->spread;
    const culvert_team_t *team = spread->team;
    const uint64_t size = spread->reduction->size;
    const culvert_elements_t own = segment_of(work, team->own, offset);
    for (int i = 1; i < team->size; i++) {
        const int member = (team->own + i) % team->size;
        const int peer = culvert_team_rank(team, member);
        const culvert_elements_t theirs = segment_of(work, member, offset);
        if (own.count > 0) {
            culvert_schedule_receive(work->schedule, peer, slot_of(work, member), own.count * size);
        }
        culvert_schedule_send(work->schedule, peer, own_input(work, theirs), theirs.count * size);
    }
    culvert_schedule_wait(work->schedule);
    if (own.count > 0) {
        combine(work, own);
    }
    for (int i = 1; i < team->size; i++) {
        const int member = (team->own + i) % team->size;
        const int peer = culvert_team_rank(team, member);
        const culvert_elements_t theirs = segment_of(work, member, offset);
        if (wants_from(spread, team->own, member)) {
            culvert_schedule_receive(work->schedule, peer, own_output(work, theirs),
                                     theirs.count * size);
        }
        if (own.count > 0 && wants_from(spread, member, team->own)) {
            const int holder = holder_for(spread, member);
            culvert_schedule_send(work->schedule, peer,
                                  holder == team->own ? own_output(work, own)
                                                      : slot_of(work, holder),
                                  own.count * size);
        }
    }
    culvert_schedule_wait(work->schedule);
}

/* A member that wants the result, which saves a message. */
static int sole_worker(const culvert_spread_t *spread)
{
    int member = 0;
    while (member < spread->team->size - 1 && spread->kept[member].count == 0) {
        member++;
    }
    return member;
}

void culvert_plan_spread(culvert_schedule_t *schedule, const culvert_spread_t *spread)
{
    const culvert_team_t *team = spread->team;
    const culvert_elements_t all = spread->range;
    /* Slots are whole multiples of 256 bytes. */
    const uint64_t most = culvert_reduction_count_in(
        spread->reduction, spread->room / (team->size - 1) & ~UINT64_C(255));
    const int sole = spread->one_worker && all.count <= most ? sole_worker(spread) : -1;
    work_t work = {.schedule = schedule, .spread = spread};
    uint64_t longest = 0;
    uint64_t start = 0;
    for (int member = 0; member < team->size; start += spread->kept[member++].count) {
        culvert_elements_t *range = &work.ranges[member];
        if (spread->reduce_kind == CULVERT_REDUCE_SCATTER) {
            *range = culvert_overlap(all, (culvert_elements_t){start, spread->kept[member].count});
            range->first += spread->kept[member].first - start;
        } else if (sole < 0) {
            *range = culvert_part_of(all, member, team->size);
        } else if (member == sole) {
            *range = all;
        }
        longest = culvert_max(longest, range->count);
    }
    work.segment = culvert_min(most, longest);
    for (uint64_t offset = 0; offset < longest; offset += work.segment) {
        spread_segment(&work, offset);
    }
}
