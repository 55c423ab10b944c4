#include "coll/operation.h"

#include "coll/algorithms/algorithms.h"

static culvert_status_t plan(culvert_operation_t *operation, culvert_schedule_t *schedule,
                             const culvert_placement_t *placement)
{
    if (schedule->count > 0 && !schedule->out_of_memory) {
        return CULVERT_OK;
    }
    culvert_schedule_clear(schedule);
    return culvert_plan_collective(schedule, operation->task.call, placement,
                                   operation->group->rank, &operation->task.context->parameters);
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
    if (operation->meeting == NULL && operation->team.size > 1) {
        const bool keeps_mappings = operation->facts.form == CULVERT_FORM_PERSISTENT &&
                                    operation->task.context->parameters.mapping_cache_entries > 0;
        operation->meeting = culvert_meeting_create(operation->team.size, keeps_mappings);
        return operation->meeting != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("a collective");
    }
    return CULVERT_OK;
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

culvert_status_t culvert_operation_open(culvert_operation_t *operation, culvert_group_t *group,
                                        const culvert_collective_t *call,
                                        const culvert_call_facts_t *facts,
                                        culvert_approach_t approach)
{
    *operation =
        (culvert_operation_t){.group = group,
                              .facts = *facts,
                              .approach = approach,
                              .task = {.group = group, .context = group->context, .call = call}};
    operation->task.bytes = culvert_max(bytes_in(call->sends, call->send_count),
                                        bytes_in(call->receives, call->receive_count));
    /* It sends nothing, and several threads may run it on one group. */
    if (call->kind != CULVERT_COLLECTIVE_REDUCE_LOCAL) {
        operation->task.number = culvert_group_number(group, facts->form);
    }
    if (approach == CULVERT_APPROACH_ASK) {
        return CULVERT_OK;
    }
    return reported(operation, approach == CULVERT_APPROACH_TEAMS
                                   ? plan_by_teams(operation)
                                   : plan(operation, &operation->flat, &group->flat));
}

void culvert_operation_close(culvert_operation_t *operation)
{
    culvert_meeting_free(operation->meeting, operation->task.context);
    culvert_runner_free(&operation->runner);
    culvert_runner_free(&operation->remainder_runner);
    culvert_schedule_free(&operation->by_teams);
    culvert_schedule_free(&operation->flat);
    culvert_schedule_free(&operation->remainder);
}

static culvert_status_t run_flat(culvert_operation_t *operation)
{
    const culvert_status_t status = plan(operation, &operation->flat, &operation->group->flat);
    operation->stage = CULVERT_OPERATION_RUNS;
    return status != CULVERT_OK
               ? status
               : culvert_runner_start(&operation->runner, &operation->task, &operation->flat, NULL);
}

static culvert_status_t run_by_teams(culvert_operation_t *operation)
{
    const culvert_status_t status = plan_by_teams(operation);
    /* The buffers of a persistent exchange stay the same, and so would its meeting's result. */
    const bool meets = operation->facts.sized || !operation->nobody_on_device;
    operation->stage = CULVERT_OPERATION_RUNS;
    return status != CULVERT_OK
               ? status
               : culvert_runner_start(&operation->runner, &operation->task, &operation->by_teams,
                                      meets ? &operation->team : NULL);
}

culvert_status_t culvert_operation_start(culvert_operation_t *operation)
{
    culvert_task_t *task = &operation->task;
    task->status = CULVERT_OK;
    task->route = (culvert_route_t){0};
    operation->executed = false;
    culvert_task_survey(task);
    const bool goes_ahead = operation->approach == CULVERT_APPROACH_ASK && !task->on_device &&
                            operation->facts.form != CULVERT_FORM_BLOCKING;
    const culvert_status_t status = goes_ahead || operation->approach == CULVERT_APPROACH_FLAT
                                        ? run_flat(operation)
                                        : run_by_teams(operation);
    operation->excused = goes_ahead && status == CULVERT_OK;
    if (operation->excused) {
        culvert_meeting_excuse(operation->group, task->number, operation->meetings++,
                               &operation->responder);
    }
    return reported(operation, status);
}

static culvert_status_t finish(culvert_operation_t *operation)
{
    const culvert_task_t *task = &operation->task;

    if (operation->excused) {
        culvert_meeting_end_excuse(operation->group, &operation->responder);
    }
    if (task->on_device && task->status == CULVERT_OK) {
        const culvert_algorithm_t algorithm = operation->runner.schedule->algorithm;
        culvert_context_lock(task->context);
        culvert_context_tally_collective(task->context,
                                         algorithm == CULVERT_ALGORITHM_DIRECT &&
                                                 operation->executed
                                             ? CULVERT_ALGORITHM_EXECUTOR
                                             : algorithm,
                                         &task->route, task->bytes);
        culvert_context_unlock(task->context);
    }
    return task->status;
}

static culvert_status_t after_meeting(culvert_operation_t *operation)
{
    culvert_meeting_t *meeting = operation->meeting;
    if (meeting->agreement.went_ahead) {
        return operation->facts.form == CULVERT_FORM_BLOCKING ? CULVERT_BUSY : run_flat(operation);
    }
    operation->nobody_on_device = meeting->agreement.executors == 0;
    if (!operation->facts.sized && operation->facts.form == CULVERT_FORM_BLOCKING) {
        culvert_group_met(operation->group, !operation->nobody_on_device);
    }
    culvert_schedule_clear(&operation->remainder);
    culvert_meeting_remainder(meeting, &operation->remainder);
    operation->executed |= meeting->executed;
    operation->stage = CULVERT_OPERATION_REMAINS;
    const culvert_status_t status = culvert_schedule_finish(&operation->remainder);
    return status != CULVERT_OK
               ? status
               : culvert_runner_start(&operation->remainder_runner, &operation->task,
                                      &operation->remainder, NULL);
}

/* CULVERT_OK once the main schedule can go on. */
static culvert_status_t advance_team(culvert_operation_t *operation)
{
    if (operation->stage == CULVERT_OPERATION_MEETS) {
        if (!culvert_meeting_advance(operation->meeting)) {
            return CULVERT_PENDING;
        }
        const culvert_status_t status = after_meeting(operation);
        if (status == CULVERT_BUSY) {
            return status;
        }
        if (reported(operation, status) != CULVERT_OK) {
            /* Without memory even for empty messages, it only waits for those that have left. */
            operation->stage = CULVERT_OPERATION_RUNS;
            operation->runner.next = operation->runner.schedule->count;
        }
    }
    if (operation->stage == CULVERT_OPERATION_REMAINS &&
        culvert_runner_advance(&operation->remainder_runner) != CULVERT_RUNNER_ENDED) {
        return CULVERT_PENDING;
    }
    operation->stage = CULVERT_OPERATION_RUNS;
    return CULVERT_OK;
}

culvert_status_t culvert_operation_advance(culvert_operation_t *operation)
{
    for (;;) {
        const culvert_status_t status = advance_team(operation);
        if (status != CULVERT_OK) {
            return status;
        }
        const culvert_runner_state_t state = culvert_runner_advance(&operation->runner);
        if (state != CULVERT_RUNNER_MEETS) {
            return state == CULVERT_RUNNER_ENDED ? finish(operation) : CULVERT_PENDING;
        }
        operation->stage = CULVERT_OPERATION_MEETS;
        culvert_meeting_start(operation->meeting, &operation->runner, operation->meetings++);
    }
}
