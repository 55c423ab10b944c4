#include "coll/operation.h"

#include "base/quantity.h"
#include "coll/algorithms/algorithms.h"

#include <stdio.h>

#define MOST_STEPS_KEPT 64

static bool run(culvert_runnable_t *runnable)
{
    culvert_operation_t *operation =
        CULVERT_CONTAINER(runnable, culvert_operation_t, task.runnable);
    const culvert_status_t status = culvert_operation_advance(operation);
    if (status != CULVERT_PENDING) {
        operation->completion.done(&operation->completion, status);
    }
    return status != CULVERT_PENDING;
}

static culvert_status_t plan(culvert_operation_t *operation, culvert_schedule_t *schedule,
                             const culvert_placement_t *placement)
{
    if (schedule->count > 0 && !schedule->out_of_memory) {
        return CULVERT_OK;
    }
    culvert_schedule_clear(schedule);
    schedule->is_for_host = operation->task.on_host;
    return culvert_plan_collective(schedule, operation->task.call, placement,
                                   operation->group->rank, &operation->task.core->parameters);
}

static culvert_status_t plan_by_teams(culvert_operation_t *operation)
{
    const culvert_placement_t *placement = NULL;
    culvert_status_t status = culvert_group_teams(operation->group, &placement);
    if (status != CULVERT_OK ||
        (status = plan(operation, &operation->by_teams, placement)) != CULVERT_OK) {
        return status;
    }
    operation->team = culvert_team(placement, operation->group->rank);
    return operation->team.size > 1
               ? culvert_team_round_prepare(&operation->team_round, operation->team.size)
               : CULVERT_OK;
}

static culvert_status_t reported(culvert_operation_t *operation, culvert_status_t status)
{
    if (status != CULVERT_OK) {
        culvert_task_fail(&operation->task, status);
    }
    return status;
}

static uint64_t bytes_in(const culvert_block_t *blocks, int count)
{
    uint64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        bytes += blocks[i].bytes;
    }
    return bytes;
}

/* Between two groups, Open MPI does not pass a blocking call on to a rank that has no part in it.
 * So such calls are not numbered, and only their order keeps them apart. */
static bool shares_a_number(const culvert_operation_t *operation)
{
    return operation->group->remote_size > 0 && operation->facts.form == CULVERT_FORM_BLOCKING;
}

culvert_status_t culvert_operation_open(culvert_operation_t *operation, culvert_group_t *group,
                                        const culvert_collective_t *call,
                                        const culvert_call_facts_t *facts,
                                        culvert_approach_t approach)
{
    operation->group = group;
    operation->facts = *facts;
    operation->approach = approach;
    operation->team_rounds = 0;
    operation->opted_out = false;
    operation->has_compared = false;
    operation->found_device = false;
    culvert_runnable_init(&operation->task.runnable,
                          facts->form != CULVERT_FORM_BLOCKING ? run : NULL);
    operation->task.group = group;
    operation->task.core = group->coll->core;
    operation->task.call = call;
    operation->task.status = CULVERT_OK;
    operation->task.on_host = false;
    operation->task.keeps_mappings = facts->form == CULVERT_FORM_PERSISTENT &&
                                     group->coll->core->parameters.mapping_cache_entries > 0;
    operation->task.bytes = culvert_max(bytes_in(call->sends, call->send_count),
                                        bytes_in(call->receives, call->receive_count));
    operation->task.number = 0;
    if (shares_a_number(operation)) {
        operation->team_rounds = group->blocking_team_rounds;
    } else if (call->kind != CULVERT_COLLECTIVE_REDUCE_LOCAL) {
        /* MPI_Reduce_local sends nothing, and so takes no number. */
        operation->task.number = culvert_group_number(group, facts->form);
    }
    if (approach == CULVERT_APPROACH_LEARN) {
        operation->turn = culvert_group_queue(group);
    } else if (approach == CULVERT_APPROACH_TEAMS || approach == CULVERT_APPROACH_SKIP_VOTE) {
        return reported(operation, plan_by_teams(operation));
    }
    return CULVERT_OK;
}

void culvert_operation_close(culvert_operation_t *operation)
{
    if (shares_a_number(operation)) {
        operation->group->blocking_team_rounds = operation->team_rounds;
    }
    if (operation->team_round != NULL) {
        culvert_team_round_release(operation->team_round, operation->task.core);
    }
    if (operation->by_teams.capacity + operation->flat.capacity + operation->fallback.capacity >
        MOST_STEPS_KEPT) {
        culvert_operation_free(operation);
        return;
    }
    culvert_scratch_trim(&operation->runner.scratch);
    culvert_scratch_trim(&operation->fallback_runner.scratch);
    operation->by_teams.count = 0;
    operation->flat.count = 0;
}

void culvert_operation_free(culvert_operation_t *operation)
{
    culvert_team_round_free(operation->team_round);
    culvert_runner_free(&operation->runner);
    culvert_runner_free(&operation->fallback_runner);
    culvert_schedule_free(&operation->by_teams);
    culvert_schedule_free(&operation->flat);
    culvert_schedule_free(&operation->fallback);
    *operation = (culvert_operation_t){0};
}

static culvert_status_t run_flat(culvert_operation_t *operation)
{
    const culvert_status_t status = plan(operation, &operation->flat, &operation->group->flat);
    operation->stage = CULVERT_OPERATION_RUNNING;
    return status != CULVERT_OK
               ? status
               : culvert_runner_start(&operation->runner, &operation->task, &operation->flat, NULL);
}

static culvert_status_t run_by_teams(culvert_operation_t *operation)
{
    const culvert_status_t status = plan_by_teams(operation);
    /* The buffers of a persistent exchange stay the same, and so would its team rounds' results. */
    const bool has_team_round = culvert_collective_reduces(operation->task.call) ||
                                operation->approach == CULVERT_APPROACH_ASK ||
                                !operation->has_compared || operation->found_device;
    operation->stage = CULVERT_OPERATION_RUNNING;
    return status != CULVERT_OK
               ? status
               : culvert_runner_start(&operation->runner, &operation->task, &operation->by_teams,
                                      has_team_round ? &operation->team : NULL);
}

static culvert_status_t seek_unanimity(culvert_operation_t *operation)
{
    culvert_task_t *task = &operation->task;
    operation->team_rounds++;
    /* A blocking call is here only if it has device buffers. */
    if (task->on_device || operation->facts.form == CULVERT_FORM_BLOCKING) {
        operation->stage = CULVERT_OPERATION_SEEKING_UNANIMITY;
        culvert_unanimity_start(&operation->unanimity, operation->group, task->number,
                                &task->runnable);
        return CULVERT_OK;
    }
    const culvert_status_t status = culvert_unanimity_deny(operation->group, task->number);
    return status != CULVERT_OK ? status : run_flat(operation);
}

static culvert_status_t start(culvert_operation_t *operation)
{
    const culvert_task_t *task = &operation->task;
    if (operation->approach == CULVERT_APPROACH_UNANIMITY) {
        return reported(operation, seek_unanimity(operation));
    }
    if (operation->approach == CULVERT_APPROACH_LEARN) {
        operation->stage = CULVERT_OPERATION_QUEUED;
        return CULVERT_OK;
    }
    const bool opts_out = operation->approach == CULVERT_APPROACH_ASK && !task->on_device &&
                          operation->facts.form != CULVERT_FORM_BLOCKING;
    const culvert_status_t status = opts_out || operation->approach == CULVERT_APPROACH_FLAT
                                        ? run_flat(operation)
                                        : run_by_teams(operation);
    operation->opted_out = opts_out && status == CULVERT_OK;
    if (operation->opted_out) {
        culvert_team_round_opt_out(operation->group, task->number, operation->team_rounds++,
                                   &operation->responder);
    }
    return reported(operation, status);
}

static bool is_traced(const culvert_task_t *task)
{
    return task->on_device && task->core->tracer != NULL;
}

static CULVERT_APART void begin_trace(culvert_operation_t *operation)
{
    const culvert_task_t *task = &operation->task;
    char name[96];
    snprintf(name, sizeof name, "%s of %s", task->call->name,
             culvert_format_bytes(task->bytes).text);
    operation->trace = culvert_trace_begin(task->core->tracer, name);
}

static CULVERT_APART void end_trace(const culvert_operation_t *operation, culvert_status_t status)
{
    const culvert_task_t *task = &operation->task;
    culvert_trace_end(task->core->tracer, operation->trace,
                      status == CULVERT_OK     ? culvert_path_name(task->route.path)
                      : status == CULVERT_BUSY ? "left to Open MPI"
                                               : "failed");
}

CULVERT_HOT culvert_status_t culvert_operation_start(culvert_operation_t *operation)
{
    culvert_task_t *task = &operation->task;
    task->status = CULVERT_OK;
    task->route = (culvert_route_t){0};
    operation->within_team = CULVERT_ALGORITHM_DIRECT;
    culvert_task_survey(task);
    const culvert_status_t status = start(operation);
    if (status == CULVERT_OK && is_traced(task)) {
        begin_trace(operation);
    }
    if (status == CULVERT_OK && task->runnable.run != NULL) {
        task->runnable.uses_gpu = task->on_device && task->status == CULVERT_OK;
        task->runnable.needs_application =
            culvert_collective_reduces(task->call) && task->call->reduction.is_users;
        /* The progress thread cannot load the kernels. */
        if (task->gpu != NULL) {
            culvert_engine_prepare(&task->core->engine, task->gpu,
                                   culvert_collective_reduces(task->call) &&
                                       task->call->reduction.has_kernel);
        }
        culvert_coll_start(operation->group->coll, &task->runnable);
    }
    return status;
}

static culvert_status_t finish(culvert_operation_t *operation)
{
    const culvert_task_t *task = &operation->task;
    if (operation->opted_out) {
        culvert_team_round_end_opt_out(operation->group, &operation->responder);
    }
    if (task->on_device && task->status == CULVERT_OK) {
        const culvert_algorithm_t algorithm = operation->runner.schedule->algorithm;
        culvert_stats_collective(operation->group->coll->p2p->stats, task->call->name,
                                 algorithm == CULVERT_ALGORITHM_DIRECT ? operation->within_team
                                                                       : algorithm,
                                 &task->route, task->bytes);
    }
    return task->status;
}

static culvert_status_t start_fallback(culvert_operation_t *operation)
{
    culvert_team_round_t *team_round = operation->team_round;
    operation->group->unreachable = culvert_team_round_unreachable(team_round);
    culvert_team_round_fallback(team_round, &operation->fallback);
    if (team_round->executed || team_round->scratch.is_usable) {
        operation->within_team =
            team_round->executed ? CULVERT_ALGORITHM_EXECUTOR : CULVERT_ALGORITHM_SCRATCH;
    }
    operation->stage = CULVERT_OPERATION_IN_FALLBACK;
    const culvert_status_t status = culvert_schedule_finish(&operation->fallback);
    return status != CULVERT_OK
               ? status
               : culvert_runner_start(&operation->fallback_runner, &operation->task,
                                      &operation->fallback, NULL);
}

static CULVERT_APART culvert_status_t after_team_round(culvert_operation_t *operation)
{
    culvert_team_round_t *team_round = operation->team_round;
    const culvert_agreement_t *agreement = &team_round->agreement;
    if (agreement->opted_out) {
        culvert_runner_abandon(&operation->runner);
        return operation->facts.form == CULVERT_FORM_BLOCKING ? CULVERT_BUSY : run_flat(operation);
    }
    operation->has_compared = true;
    operation->found_device |= agreement->executors != 0 || agreement->shares_scratch;
    if (operation->approach == CULVERT_APPROACH_LEARN) {
        culvert_group_end_turn(operation->group, operation->found_device);
    } else if (operation->approach == CULVERT_APPROACH_SKIP_VOTE && !agreement->any_gpu) {
        culvert_group_voted(operation->group, CULVERT_VOTE_HOST);
    }
    culvert_schedule_clear(&operation->fallback);
    if (!agreement->shares_scratch ||
        !culvert_shared_scratch_start(&team_round->scratch, &operation->runner, agreement,
                                      operation->team_rounds, &operation->fallback_runner,
                                      &operation->fallback)) {
        return start_fallback(operation);
    }
    operation->team_rounds += CULVERT_SHARED_SCRATCH_SERIALS;
    operation->stage = CULVERT_OPERATION_SHARING_SCRATCH;
    return CULVERT_OK;
}

static culvert_status_t take_turn(culvert_operation_t *operation)
{
    culvert_group_t *group = operation->group;
    if (group->turn != operation->turn) {
        culvert_runnable_enqueue(&operation->task.runnable, &group->awaiting_turn);
        return CULVERT_PENDING;
    }
    culvert_list_remove(&operation->task.runnable.queue);
    const culvert_approach_t approach = culvert_group_take_turn(group);
    const culvert_status_t status =
        approach == CULVERT_APPROACH_TEAMS ? run_by_teams(operation) : run_flat(operation);
    if (approach == CULVERT_APPROACH_TEAMS && (status != CULVERT_OK || operation->team.size == 1)) {
        culvert_group_end_turn(operation->group, false);
    }
    return reported(operation, status);
}

static CULVERT_APART culvert_status_t advance_unanimity(culvert_operation_t *operation)
{
    const culvert_status_t status = culvert_unanimity_advance(&operation->unanimity);
    const bool blocking = operation->facts.form == CULVERT_FORM_BLOCKING;
    if (status != CULVERT_OK) {
        return status == CULVERT_PENDING ? status : reported(operation, status);
    }
    if (!operation->unanimity.all_on_device) {
        return blocking ? CULVERT_BUSY : reported(operation, run_flat(operation));
    }
    if (blocking) {
        culvert_group_voted(operation->group, CULVERT_VOTE_DEVICE);
    }
    return reported(operation, run_by_teams(operation));
}

/* CULVERT_OK once the main schedule can go on. */
static culvert_status_t advance_team(culvert_operation_t *operation)
{
    if (operation->stage == CULVERT_OPERATION_QUEUED) {
        return take_turn(operation);
    }
    if (operation->stage == CULVERT_OPERATION_RUNNING) {
        return CULVERT_OK;
    }
    if (operation->stage == CULVERT_OPERATION_SEEKING_UNANIMITY) {
        return advance_unanimity(operation);
    }
    culvert_team_round_t *team_round = operation->team_round;
    culvert_status_t status = CULVERT_OK;
    if (operation->stage == CULVERT_OPERATION_IN_TEAM_ROUND) {
        status =
            culvert_team_round_advance(team_round) ? after_team_round(operation) : CULVERT_PENDING;
    }
    if (operation->stage == CULVERT_OPERATION_SHARING_SCRATCH) {
        status = culvert_shared_scratch_advance(&team_round->scratch) ? start_fallback(operation)
                                                                      : CULVERT_PENDING;
    }
    if (status == CULVERT_PENDING || status == CULVERT_BUSY) {
        return status;
    }
    if (reported(operation, status) != CULVERT_OK) {
        /* Without memory even for empty messages, it only waits for those that have left. */
        operation->runner.next = operation->runner.schedule->count;
    } else if (operation->stage == CULVERT_OPERATION_IN_FALLBACK &&
               culvert_runner_advance(&operation->fallback_runner) != CULVERT_RUNNER_ENDED) {
        return CULVERT_PENDING;
    }
    culvert_shared_scratch_release(&team_round->scratch, operation->task.core);
    operation->stage = CULVERT_OPERATION_RUNNING;
    return CULVERT_OK;
}

static culvert_status_t advance(culvert_operation_t *operation)
{
    for (;;) {
        const culvert_status_t status = advance_team(operation);
        if (status != CULVERT_OK) {
            return status;
        }
        const culvert_runner_state_t state = culvert_runner_advance(&operation->runner);
        if (state != CULVERT_RUNNER_AT_TEAM_ROUND) {
            return state == CULVERT_RUNNER_ENDED ? finish(operation) : CULVERT_PENDING;
        }
        operation->stage = CULVERT_OPERATION_IN_TEAM_ROUND;
        culvert_team_round_start(operation->team_round, &operation->runner,
                                 operation->team_rounds++);
    }
}

CULVERT_HOT culvert_status_t culvert_operation_advance(culvert_operation_t *operation)
{
    const culvert_status_t status = advance(operation);
    if (status != CULVERT_PENDING && is_traced(&operation->task)) {
        end_trace(operation, status);
    }
    return status;
}
