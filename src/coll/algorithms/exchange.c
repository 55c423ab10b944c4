/* The collectives in which each block goes straight to the one rank that wants it. */
#include "coll/algorithms/planner.h"

#define SCRATCH_ALIGNMENT 256
/* A swap on a GPU has few rounds. On the host, what it saves stays in the cache. */
#define SEGMENTS_AT_ONCE 8
#define SWAPPED_ON_HOST (UINT64_C(256) << 10)
#define PEERS_AT_ONCE 64
/* An alltoall of blocks up to this size is quicker in few rounds, though it then sends more. */
#define SMALL_BLOCK 256

/* The blocks are for peers that follow each other. */
static const culvert_block_t *block_for(const culvert_block_t *blocks, int count, int peer)
{
    return count > 0 && peer >= blocks->peer && peer - blocks->peer < count
               ? &blocks[peer - blocks->peer]
               : NULL;
}

static void send_block(const culvert_planner_t *planner, int peer, const culvert_block_t *block)
{
    if (block != NULL) {
        culvert_schedule_send(planner->schedule, peer, culvert_site_of(block->view), block->bytes);
    }
}

static void receive_block(const culvert_planner_t *planner, const culvert_block_t *block)
{
    if (block != NULL) {
        culvert_schedule_receive(planner->schedule, block->peer, culvert_site_of(block->view),
                                 block->bytes);
    }
}

/* A peer of -1 is left out. */
static void exchange_with(const culvert_planner_t *planner, int to, int from,
                          const culvert_block_t *only_send)
{
    const culvert_collective_t *call = planner->call;
    send_block(planner, to,
               only_send != NULL && to >= 0 ? only_send
                                            : block_for(call->sends, call->send_count, to));
    receive_block(planner, block_for(call->receives, call->receive_count, from));
}

static int unless_in_team(const culvert_planner_t *planner, int peer)
{
    return culvert_team_member(&planner->team, peer) < 0 ? peer : -1;
}

/* Both ends of a message have it in the same turn, and no two ranks send to the same peer in one.
 * The team's blocks are all in the first round. */
void culvert_plan_direct(const culvert_planner_t *planner, const culvert_block_t *only_send)
{
    const culvert_team_t *team = &planner->team;
    const int size = planner->placement->size;
    const int remote_size = planner->placement->remote_size;
    const int turns = (int)culvert_max(size, remote_size);
    for (int i = 1; remote_size == 0 && i < team->size; i++) {
        const int peer = culvert_team_rank(team, culvert_wrap(team->own + i, team->size));
        exchange_with(planner, peer, peer, only_send);
    }
    for (int turn = 0; (remote_size > 0 || team->size < size) && turn < turns; turn++) {
        const int remote = culvert_wrap(turn - planner->rank, turns);
        if (turn > 0 && turn % PEERS_AT_ONCE == 0) {
            culvert_schedule_wait(planner->schedule);
        }
        if (remote_size == 0) {
            exchange_with(
                planner, unless_in_team(planner, culvert_wrap(planner->rank + turn, size)),
                unless_in_team(planner, culvert_wrap(planner->rank - turn, size)), only_send);
        } else if (remote < remote_size) {
            exchange_with(planner, size + remote, size + remote, only_send);
        }
    }
}

static void send_all(const culvert_planner_t *planner, bool to_self)
{
    const culvert_collective_t *call = planner->call;
    for (int i = 0; i < call->send_count; i++) {
        if ((call->sends[i].peer == planner->rank) == to_self) {
            send_block(planner, call->sends[i].peer, &call->sends[i]);
        }
    }
}

/* A message to the rank itself is copied only once if its receive is there. */
static void all_at_once(const culvert_planner_t *planner)
{
    send_all(planner, false);
    for (int i = 0; i < planner->call->receive_count; i++) {
        receive_block(planner, &planner->call->receives[i]);
    }
    send_all(planner, true);
}

static bool is_small_alltoall(const culvert_planner_t *planner)
{
    const culvert_collective_t *call = planner->call;
    return call->uniform && planner->placement->teams > 1 &&
           planner->placement->size > CULVERT_FEW_RANKS &&
           planner->parameters->algorithm != CULVERT_SHAPE_RING &&
           call->sends->bytes == call->receives->bytes && call->sends->bytes <= SMALL_BLOCK;
}

CULVERT_HOT void culvert_plan_exchange(culvert_planner_t *planner)
{
    const culvert_collective_t *call = planner->call;
    /* Neighbours wait only for each other. */
    if (call->kind == CULVERT_COLLECTIVE_NEIGHBORS) {
        all_at_once(planner);
        return;
    }
    /* Two groups share no team. */
    if (planner->placement->remote_size > 0) {
        culvert_plan_direct(planner, NULL);
        return;
    }
    if (is_small_alltoall(planner)) {
        culvert_plan_bruck_alltoall(planner);
        return;
    }
    /* In place, the rank's own block is on one side only. */
    const culvert_block_t *kept = block_for(call->sends, call->send_count, planner->rank);
    const culvert_block_t *place = block_for(call->receives, call->receive_count, planner->rank);
    culvert_plan_team_copy(planner);
    if (kept == NULL && place == NULL) {
        all_at_once(planner); /* it has only a block with the root */
        return;
    }
    if (kept != NULL && place != NULL) {
        culvert_plan_own_block(planner, kept, culvert_site_of(place->view), place->bytes);
    }
    culvert_plan_direct(planner, NULL);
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
    const int end = (int)culvert_min(size, next.turn + PEERS_AT_ONCE);
    const uint64_t most =
        planner->schedule->is_for_host ? SWAPPED_ON_HOST : SEGMENTS_AT_ONCE * segment;
    for (uint64_t used = 0; next.turn < end && used < most;) {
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
