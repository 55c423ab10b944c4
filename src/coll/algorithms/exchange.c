/* The collectives in which each block goes straight to the one rank that wants it. */
#include "coll/algorithms/planner.h"

#define SCRATCH_ALIGNMENT 256
#define SEGMENTS_AT_ONCE 8

static const culvert_block_t *block_for(const culvert_block_t *blocks, int count, int peer)
{
    for (int i = 0; i < count; i++) {
        if (blocks[i].peer == peer) {
            return &blocks[i];
        }
    }
    return NULL;
}

CULVERT_HOT void culvert_plan_exchange(culvert_planner_t *planner)
{
    const culvert_collective_t *call = planner->call;
    const bool neighbors = call->kind == CULVERT_COLLECTIVE_NEIGHBORS;
    const culvert_block_t *kept = block_for(call->sends, call->send_count, planner->rank);
    const culvert_block_t *place = block_for(call->receives, call->receive_count, planner->rank);
    /* In place, the rank's own block is on one side only. If the block does not fit, it goes as a
     * message, which reports the truncation. */
    const bool both = kept != NULL && place != NULL;
    const bool copies = !neighbors && (!both || kept->bytes <= place->bytes);
    /* Neighbours wait only for each other, and two groups share no team. */
    if (!neighbors && planner->placement->remote_size == 0) {
        culvert_plan_team_copy(planner);
    }
    /* Each rank starts with the next one, so that they do not all send to the same. */
    for (int i = 0; i < call->send_count; i++) {
        const culvert_block_t *block =
            &call->sends[neighbors ? i : culvert_wrap(planner->rank + 1 + i, call->send_count)];
        if (!copies || block != kept) {
            culvert_schedule_send(planner->schedule, block->peer, culvert_site_of(block->view),
                                  block->bytes);
        }
    }
    for (int i = 0; i < call->receive_count; i++) {
        const culvert_block_t *block = &call->receives[i];
        if (!copies || block != place) {
            culvert_schedule_receive(planner->schedule, block->peer, culvert_site_of(block->view),
                                     block->bytes);
        }
    }
    if (copies && both) {
        culvert_schedule_copy(planner->schedule, culvert_site_of(place->view),
                              culvert_site_of(kept->view), kept->bytes);
    }
}

/* Where a rank is in swapping its blocks. In turn t its partner is t minus its own rank, whose
 * partner is this rank, so all ranks meet in one order. */
typedef struct {
    int turn;
    uint64_t offset;
} swap_t;

/* Goes through the next segments that fit the scratch: to save them there, or to swap them. */
static swap_t swap_some(const culvert_planner_t *planner, swap_t next, bool saving)
{
    const int size = planner->placement->size;
    const uint64_t segment = planner->parameters->segment_size;
    for (uint64_t used = 0; next.turn < size && used < SEGMENTS_AT_ONCE * segment;) {
        const int peer = culvert_wrap(next.turn - planner->rank, size);
        const culvert_block_t *block = &planner->call->receives[peer];
        const uint64_t bytes = culvert_min(segment, block->bytes - next.offset);
        if (peer == planner->rank || bytes == 0) {
            next = (swap_t){next.turn + 1, 0};
            continue;
        }
        const culvert_site_t saved = culvert_schedule_scratch(planner->schedule, used, bytes);
        const culvert_site_t data = culvert_site_at(culvert_site_of(block->view), next.offset);
        if (saving) {
            culvert_schedule_copy(planner->schedule, saved, data, bytes);
        } else {
            culvert_schedule_receive(planner->schedule, peer, data, bytes);
            culvert_schedule_send(planner->schedule, peer, saved, bytes);
        }
        next.offset += bytes;
        used += culvert_round_up(bytes, SCRATCH_ALIGNMENT);
    }
    culvert_schedule_wait(planner->schedule);
    return next;
}

void culvert_plan_swap(culvert_planner_t *planner)
{
    for (swap_t next = {0}; next.turn < planner->placement->size;) {
        swap_some(planner, next, true);
        next = swap_some(planner, next, false);
    }
}
