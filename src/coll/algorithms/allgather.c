/* Allgather: each rank sends its block to all, or the blocks go round a ring. */
#include "coll/algorithms/planner.h"

static void receive_block(const culvert_planner_t *planner, int peer, const culvert_block_t *block)
{
    culvert_schedule_receive(planner->schedule, peer, culvert_site_of(block->view), block->bytes);
}

static void send_block(const culvert_planner_t *planner, int peer, const culvert_block_t *block)
{
    culvert_schedule_send(planner->schedule, peer, culvert_site_of(block->view), block->bytes);
}

static void keep_own(const culvert_planner_t *planner, const culvert_block_t *own)
{
    const culvert_block_t *place = &planner->call->receives[planner->rank];
    if (own->bytes <= place->bytes) {
        culvert_schedule_copy(planner->schedule, culvert_site_of(place->view),
                              culvert_site_of(own->view), own->bytes);
    } else {
        /* The own block does not fit. It goes as a message, which reports the truncation. */
        receive_block(planner, planner->rank, place);
        send_block(planner, planner->rank, own);
    }
}

static void send_to_all(const culvert_planner_t *planner, const culvert_block_t *own)
{
    const culvert_collective_t *call = planner->call;
    for (int i = 1; i <= call->receive_count; i++) {
        const culvert_block_t *block = &call->receives[(planner->rank + i) % call->receive_count];
        if (block->peer != planner->rank) {
            receive_block(planner, block->peer, block);
            send_block(planner, block->peer, own);
        }
    }
}

static void share_in_team(const culvert_planner_t *planner, const culvert_block_t *own)
{
    for (int member = 0; member < planner->team.size; member++) {
        const int peer = culvert_team_rank(&planner->team, member);
        if (peer != planner->rank) {
            receive_block(planner, peer, &planner->call->receives[peer]);
            send_block(planner, peer, own);
        }
    }
}

/* The ring goes through each team in turn, so a block enters each other team once. */
static void pass_round(const culvert_planner_t *planner)
{
    const culvert_placement_t *placement = planner->placement;
    const int size = placement->size;
    const int position = culvert_position_of(placement, planner->rank);
    const int next = culvert_rank_at(placement, culvert_wrap(position + 1, size));
    const int previous = culvert_rank_at(placement, culvert_wrap(position - 1, size));
    for (int turn = 0; turn < size - 1; turn++) {
        const int newest = culvert_rank_at(placement, culvert_wrap(position - turn, size));
        const int coming = culvert_rank_at(placement, culvert_wrap(position - turn - 1, size));
        culvert_schedule_wait(planner->schedule);
        if (culvert_team_of(placement, coming) != planner->team.index) {
            receive_block(planner, previous, &planner->call->receives[coming]);
        }
        if (culvert_team_of(placement, newest) != culvert_team_of(placement, next)) {
            send_block(planner, next, &planner->call->receives[newest]);
        }
    }
}

void culvert_plan_allgather(culvert_planner_t *planner)
{
    const culvert_collective_t *call = planner->call;
    if (planner->placement->remote_size > 0) {
        send_to_all(planner, call->sends);
        return;
    }
    const culvert_block_t *own =
        call->send_count > 0 ? call->sends : &call->receives[planner->rank];
    uint64_t total = 0;
    for (int rank = 0; rank < call->receive_count; rank++) {
        total += call->receives[rank].bytes;
    }
    /* If every team is one rank, a ring saves nothing. */
    const int teams = planner->placement->teams;
    culvert_plan_team_copy(planner);
    if (teams > 1 && teams < planner->placement->size && culvert_prefers_ring(planner, total)) {
        planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
        share_in_team(planner, own);
        keep_own(planner, own);
        pass_round(planner);
    } else {
        send_to_all(planner, own);
        keep_own(planner, own);
    }
}
