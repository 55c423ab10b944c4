#include "coll/algorithms/planner.h"

int culvert_leader(const culvert_planner_t *planner, int team, int root)
{
    const culvert_placement_t *placement = planner->placement;
    return culvert_team_of(placement, root) == team
               ? root
               : culvert_rank_at(placement, culvert_team_start(placement, team));
}

bool culvert_prefers_ring(const culvert_planner_t *planner, uint64_t bytes)
{
    const culvert_parameters_t *parameters = planner->parameters;
    return parameters->algorithm == CULVERT_SHAPE_AUTO
               ? bytes / culvert_divide_up(planner->placement->teams, 8) > parameters->tree_limit
               : parameters->algorithm == CULVERT_SHAPE_RING;
}

void culvert_flatten(culvert_planner_t *planner, culvert_placement_t *flat)
{
    *flat = culvert_placement_even(planner->placement->size, planner->placement->remote_size, 1);
    planner->placement = flat;
    planner->team = culvert_team(flat, planner->rank);
}

void culvert_plan_team_copy(const culvert_planner_t *planner)
{
    culvert_schedule_wait(planner->schedule);
    if (planner->team.size > 1) {
        culvert_schedule_add(planner->schedule,
                             &(culvert_step_t){.action = CULVERT_STEP_TEAM_COPY});
    }
}

void culvert_plan_own_block(const culvert_planner_t *planner, const culvert_block_t *block,
                            culvert_site_t target, uint64_t room)
{
    const culvert_site_t source = culvert_site_of(block->view);
    if (block->bytes <= room) {
        culvert_schedule_copy(planner->schedule, target, source, block->bytes);
    } else {
        /* A message reports the truncation. */
        culvert_schedule_receive(planner->schedule, planner->rank, target, room);
        culvert_schedule_send(planner->schedule, planner->rank, source, block->bytes);
    }
}

static void start_team_reduce(const culvert_planner_t *planner, culvert_reduce_kind_t reduce_kind,
                              culvert_site_t output, culvert_site_t input, uint64_t count,
                              culvert_elements_t kept)
{
    const uint64_t size = planner->reduction->size;
    culvert_schedule_wait(planner->schedule);
    culvert_schedule_add(planner->schedule,
                         &(culvert_step_t){.action = CULVERT_STEP_TEAM_REDUCE,
                                           .reduce_kind = reduce_kind,
                                           .bytes = count * size,
                                           .target_bytes = kept.count * size,
                                           .first = kept.count > 0 ? kept.first : 0,
                                           .source = input,
                                           .target = kept.count > 0 ? output : CULVERT_NOWHERE});
}

void culvert_plan_team_scatter(const culvert_planner_t *planner, culvert_site_t output,
                               culvert_site_t input, uint64_t count, culvert_elements_t kept)
{
    start_team_reduce(planner, CULVERT_REDUCE_SCATTER, output, input, count, kept);
}

void culvert_plan_team_reduce(const culvert_planner_t *planner, culvert_reduce_kind_t reduce_kind,
                              culvert_site_t output, culvert_site_t input, uint64_t count,
                              uint64_t kept)
{
    if (planner->team.size == 1) {
        culvert_schedule_wait(planner->schedule);
        culvert_schedule_copy(planner->schedule, output, input, kept * planner->reduction->size);
    } else {
        start_team_reduce(planner, reduce_kind, output, input, count,
                          (culvert_elements_t){0, kept});
    }
    culvert_schedule_wait(planner->schedule);
}

culvert_site_t culvert_plan_team_total(const culvert_planner_t *planner, culvert_elements_t segment,
                                       int leader, int slot)
{
    const culvert_site_t input =
        culvert_element_at(planner->reduction, planner->input, segment.first);
    if (planner->team.size == 1) {
        return input;
    }
    const bool leads = planner->rank == leader;
    const culvert_site_t total = leads ? culvert_slot(planner, slot) : CULVERT_NOWHERE;
    culvert_plan_team_reduce(planner, CULVERT_REDUCE_TOTAL, total, input, segment.count,
                             leads ? segment.count : 0);
    return total;
}
