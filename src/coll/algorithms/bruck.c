/*
 * Allgather and alltoall of small blocks among many ranks, in a logarithm of rounds. The blocks are
 * packed into host scratch, and each round has one message. See Bruck and others, "Efficient
 * algorithms for all-to-all communications in multiport message-passing systems" (1997).
 */
#include "coll/algorithms/planner.h"

static void use_host_scratch(const culvert_planner_t *planner)
{
    planner->schedule->algorithm = CULVERT_ALGORITHM_TREE;
    planner->schedule->host_reason = CULVERT_REASON_SMALL;
}

/* Copies between all blocks, from the rank's own on, and the start of the scratch. Blocks that
 * follow each other in memory share a copy. */
static void copy_blocks(const culvert_planner_t *planner, const culvert_block_t *blocks, bool packs)
{
    const int size = planner->placement->size;
    uint64_t offset = 0;
    for (int i = 0; i < size;) {
        const culvert_view_t view = blocks[(planner->rank + i) % size].view;
        uint64_t bytes = 0;
        for (bool follows = true; follows;) {
            bytes += blocks[(planner->rank + i++) % size].bytes;
            const culvert_view_t next = blocks[(planner->rank + i) % size].view;
            follows = i < size && view.layout == NULL && next.layout == NULL &&
                      next.base + next.position == view.base + view.position + bytes;
        }
        const culvert_site_t packed = culvert_schedule_scratch(planner->schedule, offset, bytes);
        const culvert_site_t own = culvert_site_of(view);
        culvert_schedule_copy(planner->schedule, packs ? packed : own, packs ? own : packed, bytes);
        offset += bytes;
    }
    culvert_schedule_wait(planner->schedule);
}

/* Of so many blocks from the rank's own on. */
static uint64_t bytes_in(const culvert_planner_t *planner, int blocks)
{
    uint64_t bytes = 0;
    for (int i = 0; i < blocks; i++) {
        bytes += planner->call->receives[(planner->rank + i) % planner->placement->size].bytes;
    }
    return bytes;
}

void culvert_plan_bruck_allgather(const culvert_planner_t *planner, const culvert_block_t *own)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int size = planner->placement->size;
    const culvert_site_t packed = culvert_schedule_scratch(schedule, 0, bytes_in(planner, size));
    use_host_scratch(planner);
    culvert_plan_own_block(planner, own, packed, bytes_in(planner, 1));
    culvert_schedule_wait(schedule);
    for (int held = 1; held < size; held *= 2) {
        const int blocks = (int)culvert_min(held, size - held);
        const uint64_t offset = bytes_in(planner, held);
        culvert_schedule_receive(schedule, culvert_wrap(planner->rank + held, size),
                                 culvert_site_at(packed, offset),
                                 bytes_in(planner, held + blocks) - offset);
        culvert_schedule_send(schedule, culvert_wrap(planner->rank - held, size), packed,
                              bytes_in(planner, blocks));
        culvert_schedule_wait(schedule);
    }
    copy_blocks(planner, planner->call->receives, false);
}

/* Copies the blocks of `all` whose index has this bit to or from `some`, and returns their bytes.
 */
static uint64_t copy_runs(const culvert_planner_t *planner, int bit, culvert_site_t all,
                          culvert_site_t some, bool packs)
{
    const int size = planner->placement->size;
    const uint64_t block = planner->call->receives->bytes;
    uint64_t offset = 0;
    for (int first = bit; first < size; first += 2 * bit) {
        const culvert_site_t run = culvert_site_at(all, first * block);
        const culvert_site_t packed = culvert_site_at(some, offset);
        const uint64_t bytes = culvert_min(bit, size - first) * block;
        culvert_schedule_copy(planner->schedule, packs ? packed : run, packs ? run : packed, bytes);
        offset += bytes;
    }
    culvert_schedule_wait(planner->schedule);
    return offset;
}

/* Block i of the scratch has i ranks to go, and moves in the rounds of the bits of i. */
void culvert_plan_bruck_alltoall(const culvert_planner_t *planner)
{
    culvert_schedule_t *schedule = planner->schedule;
    const int size = planner->placement->size;
    const uint64_t block = planner->call->receives->bytes;
    const culvert_site_t rotated = culvert_schedule_scratch(schedule, 0, size * block);
    const culvert_site_t moving = culvert_schedule_scratch(schedule, size * block, size * block);
    use_host_scratch(planner);
    copy_blocks(planner, planner->call->sends, true);
    for (int i = 0; i < size; i++) {
        culvert_schedule_copy(schedule, culvert_site_at(moving, i * block),
                              culvert_site_at(rotated, (size - i) % size * block), block);
    }
    culvert_schedule_wait(schedule);
    for (int bit = 1; bit < size; bit *= 2) {
        /* Half of the blocks at most leave, so they and those that come fit the first area. */
        const uint64_t bytes = copy_runs(planner, bit, moving, rotated, true);
        const culvert_site_t arrived = culvert_site_at(rotated, bytes);
        culvert_schedule_receive(schedule, culvert_wrap(planner->rank + bit, size), arrived, bytes);
        culvert_schedule_send(schedule, culvert_wrap(planner->rank - bit, size), rotated, bytes);
        culvert_schedule_wait(schedule);
        copy_runs(planner, bit, moving, arrived, false);
    }
    culvert_schedule_copy(schedule, rotated, moving, size * block);
    culvert_schedule_wait(schedule);
    copy_blocks(planner, planner->call->receives, false);
}
