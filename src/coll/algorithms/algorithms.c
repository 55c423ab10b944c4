/* Gives each collective to its algorithm. */
#include "coll/algorithms/planner.h"

static void plan_reduce_local(culvert_planner_t *planner)
{
    culvert_schedule_reduce(planner->schedule, planner->output, planner->input, planner->output,
                            planner->count * planner->reduction->size);
}

/* False if there is nothing to reduce. */
static bool describe_reduction(culvert_planner_t *planner)
{
    const culvert_collective_t *call = planner->call;
    const uint64_t bytes = culvert_max(call->sends->bytes, call->receives->bytes);
    if (bytes == 0) {
        return false;
    }
    planner->reduction = &call->reduction;
    planner->input = culvert_site_of(call->sends->view);
    planner->output = culvert_site_of(call->receives->view);
    planner->count = bytes / call->reduction.size;
    planner->segment =
        culvert_min(planner->count, culvert_reduction_count_in(&call->reduction,
                                                               planner->parameters->segment_size));
    return true;
}

CULVERT_APART culvert_status_t culvert_plan_collective(culvert_schedule_t *schedule,
                                                       const culvert_collective_t *call,
                                                       const culvert_placement_t *placement,
                                                       int rank,
                                                       const culvert_parameters_t *parameters)
{
    static void (*const algorithms[])(culvert_planner_t *) = {
        [CULVERT_COLLECTIVE_EXCHANGE] = culvert_plan_exchange,
        [CULVERT_COLLECTIVE_NEIGHBORS] = culvert_plan_exchange,
        [CULVERT_COLLECTIVE_SWAP] = culvert_plan_swap,
        [CULVERT_COLLECTIVE_ALLGATHER] = culvert_plan_allgather,
        [CULVERT_COLLECTIVE_BCAST] = culvert_plan_bcast,
        [CULVERT_COLLECTIVE_ALLREDUCE] = culvert_plan_allreduce,
        [CULVERT_COLLECTIVE_REDUCE] = culvert_plan_reduce,
        [CULVERT_COLLECTIVE_REDUCE_SCATTER] = culvert_plan_reduce_scatter,
        [CULVERT_COLLECTIVE_SCAN] = culvert_plan_scan,
        [CULVERT_COLLECTIVE_EXSCAN] = culvert_plan_scan,
        [CULVERT_COLLECTIVE_REDUCE_LOCAL] = plan_reduce_local};
    culvert_planner_t planner = {.schedule = schedule,
                                 .call = call,
                                 .parameters = parameters,
                                 .placement = placement,
                                 .team = culvert_team(placement, rank),
                                 .rank = rank};
    schedule->algorithm = CULVERT_ALGORITHM_DIRECT;
    if (culvert_collective_reduces(call) && !describe_reduction(&planner)) {
        return CULVERT_OK;
    }
    /* Teams that interleave cannot keep the order of the ranks. */
    culvert_placement_t flat;
    const bool ordered = call->kind >= CULVERT_COLLECTIVE_SCAN ||
                         (culvert_collective_reduces(call) && !call->reduction.commutative);
    if (ordered && !placement->consecutive) {
        culvert_flatten(&planner, &flat);
    }
    algorithms[call->kind](&planner);
    return culvert_schedule_finish(schedule);
}
