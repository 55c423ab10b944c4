/* Allgather: each rank sends its block to all, or the blocks go round a ring for each lane. */
#include "coll/algorithms/rails.h"

static void keep_own(const culvert_planner_t *planner, const culvert_block_t *own)
{
    const culvert_block_t *place = &planner->call->receives[planner->rank];
    culvert_plan_own_block(planner, own, culvert_site_of(place->view), place->bytes);
}

/* These two do nothing if `owner` is -1. */
static void receive_block(const culvert_planner_t *planner, int peer, int owner)
{
    if (owner >= 0) {
        const culvert_block_t *block = &planner->call->receives[owner];
        culvert_schedule_receive(planner->schedule, peer, culvert_site_of(block->view),
                                 block->bytes);
    }
}

static void send_block(const culvert_planner_t *planner, int peer, int owner,
                       const culvert_block_t *own)
{
    if (owner >= 0) {
        const culvert_block_t *block =
            owner == planner->rank ? own : &planner->call->receives[owner];
        culvert_schedule_send(planner->schedule, peer, culvert_site_of(block->view), block->bytes);
    }
}

/* Each carrier gives all members its lane's block from the team `source`. */
static void share_in_team(const culvert_planner_t *planner, int source, int first_lane,
                          const culvert_block_t *own)
{
    const culvert_placement_t *placement = planner->placement;
    const int carried =
        culvert_lane_owner(placement, source, culvert_own_lane(planner, first_lane));
    culvert_plan_team_copy(planner);
    for (int lane = first_lane; lane < first_lane + placement->smallest_team; lane++) {
        const int carrier = culvert_lane_carrier(placement, planner->team.index, lane);
        if (carrier != planner->rank) {
            receive_block(planner, carrier, culvert_lane_owner(placement, source, lane));
        }
    }
    for (int member = 0; member < planner->team.size; member++) {
        if (member != planner->team.own) {
            send_block(planner, culvert_team_rank(&planner->team, member), carried, own);
        }
    }
    if (carried == planner->rank) {
        keep_own(planner, own);
    }
}

/* A team shares the blocks that it has just got, while it passes them on. */
static void ring_pass(const culvert_planner_t *planner, int first_lane, const culvert_block_t *own)
{
    const culvert_placement_t *placement = planner->placement;
    const int team = planner->team.index;
    const int lane = culvert_own_lane(planner, first_lane);
    for (int turn = 0; turn < placement->teams; turn++) {
        if (culvert_lane_owner(placement, team - turn, first_lane) >= 0) {
            share_in_team(planner, team - turn, first_lane, own);
        }
        if (lane >= 0 && turn < placement->teams - 1) {
            receive_block(planner, culvert_lane_carrier(placement, team - 1, lane),
                          culvert_lane_owner(placement, team - turn - 1, lane));
            send_block(planner, culvert_lane_carrier(placement, team + 1, lane),
                       culvert_lane_owner(placement, team - turn, lane), own);
        }
        culvert_schedule_wait(planner->schedule);
    }
}

void culvert_plan_allgather(culvert_planner_t *planner)
{
    const culvert_collective_t *call = planner->call;
    const culvert_placement_t *placement = planner->placement;
    if (placement->remote_size > 0) {
        culvert_plan_direct(planner, call->sends);
        return;
    }
    const culvert_block_t *own =
        call->send_count > 0 ? call->sends : &call->receives[planner->rank];
    uint64_t total = 0;
    for (int rank = 0; rank < call->receive_count; rank++) {
        total += call->receives[rank].bytes;
    }
    const bool large = placement->teams > 1 && culvert_prefers_ring(planner, total);
    /* If every team is one rank, a ring saves nothing. */
    if (large && placement->largest_team > 1) {
        planner->schedule->algorithm = CULVERT_ALGORITHM_RING;
        for (int lane = 0; lane < placement->largest_team; lane += placement->smallest_team) {
            ring_pass(planner, lane, own);
        }
    } else if (!large && placement->teams > 1 && placement->size > CULVERT_FEW_RANKS &&
               total <= planner->parameters->segment_size) {
        culvert_plan_bruck_allgather(planner, own);
    } else {
        culvert_plan_team_copy(planner);
        keep_own(planner, own);
        culvert_plan_direct(planner, own);
    }
}
