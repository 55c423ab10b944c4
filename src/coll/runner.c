#include "coll/runner.h"

#include "coll/local_reduce.h"

#include <stdlib.h>

/* A collective's sources and tags are outside the range of MPI's own, so the two never match. */
#define FIRST_SOURCE (INT32_C(1) << 30)
#define FIRST_TAG (-(INT32_C(1) << 30))

culvert_status_t culvert_runner_start(culvert_runner_t *runner, culvert_task_t *task,
                                      const culvert_schedule_t *schedule,
                                      const culvert_team_t *team)
{
    if (runner->capacity < schedule->most_messages) {
        free(runner->messages);
        runner->messages = malloc(schedule->most_messages * sizeof *runner->messages);
        runner->capacity = runner->messages != NULL ? schedule->most_messages : 0;
    }
    /* A reduction has two operands or more. */
    const size_t launches = schedule->most_operands / 2 + schedule->most_launched_copies;
    if (runner->launch_capacity < launches) {
        free(runner->launches);
        runner->launches = calloc(launches, sizeof *runner->launches);
        runner->launch_capacity = runner->launches != NULL ? launches : 0;
    }
    runner->task = task;
    runner->schedule = schedule;
    runner->team = team;
    runner->next = 0;
    runner->posted = 0;
    runner->settled = 0;
    runner->launched = 0;
    runner->has_scratch = schedule->scratch_bytes == 0;
    return runner->capacity >= schedule->most_messages && runner->launch_capacity >= launches
               ? CULVERT_OK
               : CULVERT_OUT_OF_MEMORY("a collective's messages");
}

void culvert_runner_abandon(culvert_runner_t *runner)
{
    culvert_scratch_release(&runner->scratch, runner->task->core);
}

void culvert_runner_free(culvert_runner_t *runner)
{
    free(runner->messages);
    free(runner->launches);
    culvert_scratch_free(&runner->scratch);
}

culvert_reason_t culvert_runner_host_reason(const culvert_runner_t *runner)
{
    const culvert_reason_t reasons[] = {runner->scratch.host_reason, runner->schedule->host_reason,
                                        culvert_task_kernel_refusal(runner->task)};
    for (size_t i = 0; runner->task->on_device && i < CULVERT_COUNT_OF(reasons); i++) {
        if (reasons[i] != CULVERT_REASON_NONE) {
            return reasons[i];
        }
    }
    return CULVERT_REASON_HOST_END;
}

/* The source says which group the sender is in, and its rank there. */
static culvert_envelope_t envelope_of(const culvert_task_t *task, const culvert_step_t *step)
{
    const culvert_group_t *group = task->group;
    const bool remote = step->peer >= group->size;
    const int sender =
        step->action == CULVERT_STEP_SEND ? group->rank : step->peer - (remote ? group->size : 0);
    return (culvert_envelope_t){group->id, FIRST_SOURCE + 2 * sender + remote,
                                FIRST_TAG - (int32_t)task->number};
}

static void on_complete(culvert_request_t *request)
{
    request->complete = true;
    culvert_task_wake(CULVERT_CONTAINER(request, culvert_runner_message_t, request)->task);
}

static unsigned flags_of(const culvert_runner_t *runner)
{
    const culvert_task_t *task = runner->task;
    const bool has_nothing_else = task->runnable.run == NULL && runner->next == runner->round + 1;
    return task->group->request_flags | (task->on_host ? CULVERT_REQUEST_ON_HOST : 0) |
           (task->on_host && has_nothing_else ? CULVERT_REQUEST_AWAITED : 0);
}

static void post(culvert_runner_t *runner, const culvert_step_t *step)
{
    culvert_task_t *task = runner->task;
    culvert_p2p_t *p2p = task->group->coll->p2p;
    const bool sends = step->action == CULVERT_STEP_SEND;
    const culvert_view_t view =
        culvert_scratch_resolve(&runner->scratch, sends ? step->source : step->target).view;
    const culvert_envelope_t envelope = envelope_of(task, step);
    const uint64_t peer = task->group->name_of(task->group, step->peer);
    if (sends && view.layout == NULL && task->status == CULVERT_OK &&
        (task->on_host ? culvert_send_host_at_once : culvert_send_at_once)(
            p2p, peer, &envelope, culvert_view_pointer(view), step->bytes)) {
        culvert_task_took(task, CULVERT_PATH_EAGER, CULVERT_REASON_NONE);
        return;
    }
    runner->messages[runner->posted].task = task;
    culvert_request_t *request = &runner->messages[runner->posted++].request;
    for (bool again = true; again;) {
        const bool failed = task->status != CULVERT_OK;
        request->view = failed ? culvert_view_of(NULL) : view;
        request->bytes = failed ? 0 : step->bytes;
        request->envelope = envelope;
        request->flags = flags_of(runner);
        request->peer = peer;
        request->host_reason = culvert_runner_host_reason(runner);
        request->on_complete = on_complete;
        const culvert_status_t status = (sends ? culvert_send : culvert_receive)(p2p, request);
        /* After a failure to start, the peer has heard nothing. It gets an empty message instead.
         */
        again = status != CULVERT_OK && !failed;
        task->status = again ? status : task->status;
    }
}

static void copy(culvert_runner_t *runner, const culvert_step_t *step)
{
    culvert_task_t *task = runner->task;
    const culvert_scratch_t *scratch = &runner->scratch;
    if (task->on_host) {
        culvert_view_copy(culvert_scratch_resolve(scratch, step->target).view,
                          culvert_scratch_resolve(scratch, step->source).view, step->bytes);
        return;
    }
    culvert_buffer_t target;
    culvert_buffer_t source;
    culvert_status_t status = culvert_task_classify_site(
        task, culvert_scratch_resolve(scratch, step->target), step->bytes, &target);
    if (status == CULVERT_OK) {
        status = culvert_task_classify_site(task, culvert_scratch_resolve(scratch, step->source),
                                            step->bytes, &source);
    }
    if (status == CULVERT_OK && culvert_step_is_staging_copy(step) &&
        (target.gpu != NULL || source.gpu != NULL)) {
        status = culvert_engine_copy(
            &task->core->engine, target.gpu != NULL ? target.gpu : source.gpu,
            culvert_place_in(&target, 0), culvert_place_in(&source, 0), step->bytes,
            culvert_launch_begin(&runner->launches[runner->launched], task));
        runner->launched += status == CULVERT_OK;
    } else if (status == CULVERT_OK) {
        status = culvert_task_copy(task, &target, &source, step->bytes,
                                   culvert_runner_host_reason(runner));
    }
    if (status != CULVERT_OK) {
        culvert_task_fail(task, status);
    }
}

static uint64_t address_of(culvert_site_t site)
{
    return (uintptr_t)culvert_view_pointer(site.view);
}

/* Neighbouring copies share a launch. Returns how many steps it took. */
static size_t copy_mapped(culvert_runner_t *runner, const culvert_step_t *steps, size_t most)
{
    culvert_task_t *task = runner->task;
    culvert_copy_t copies[CULVERT_BATCH_MAX_COPIES];
    size_t count = 0;
    for (; count < culvert_min(most, CULVERT_COUNT_OF(copies)) &&
           culvert_step_is_mapped_copy(&steps[count]);
         count++) {
        copies[count] = (culvert_copy_t){address_of(steps[count].target),
                                         address_of(steps[count].source), steps[count].bytes};
    }
    const culvert_status_t status =
        culvert_engine_copy_batch(&task->core->engine, task->gpu, copies, count, false,
                                  culvert_launch_begin(&runner->launches[runner->launched], task));
    if (status == CULVERT_OK) {
        runner->launched++;
    } else {
        culvert_task_fail(task, status);
    }
    return count;
}

/* Returns how many steps it took. */
static size_t reduce(culvert_runner_t *runner, const culvert_step_t *steps, size_t most)
{
    culvert_operand_t operands[CULVERT_TEAM_MAX];
    size_t count = 0;
    do {
        operands[count] =
            (culvert_operand_t){culvert_scratch_resolve(&runner->scratch, steps[count].source),
                                culvert_scratch_resolve(&runner->scratch, steps[count].target)};
    } while (!steps[count++].ends_reduction && count < most &&
             steps[count].action == CULVERT_STEP_OPERAND);
    const culvert_status_t status = culvert_local_reduce(
        runner->task, steps->reduce_kind, operands, (int)count, steps->bytes,
        culvert_runner_host_reason(runner), &runner->launches[runner->launched]);
    if (status == CULVERT_PENDING) {
        runner->launched++;
    } else if (status != CULVERT_OK) {
        culvert_task_fail(runner->task, status);
    }
    return count;
}

/* Returns whether the round is a team round. */
static bool start_round(culvert_runner_t *runner)
{
    const culvert_step_t *steps = runner->schedule->steps;
    runner->round = runner->next;
    while (!steps[runner->next++].ends_round) {
    }
    runner->posted = 0;
    runner->settled = 0;
    const bool is_team_round =
        runner->team != NULL && steps[runner->round].action >= CULVERT_STEP_TEAM_COPY;
    for (size_t i = runner->round; i < runner->next; i++) {
        const culvert_step_t *step = &steps[i];
        if (is_team_round && culvert_step_member(step, runner->team) >= 0) {
            continue;
        }
        if (step->action <= CULVERT_STEP_RECEIVE) {
            post(runner, step);
        } else if (culvert_step_is_mapped_copy(step) && runner->task->status == CULVERT_OK) {
            i += copy_mapped(runner, step, runner->next - i) - 1;
        } else if (step->action == CULVERT_STEP_COPY && runner->task->status == CULVERT_OK) {
            copy(runner, step);
        } else if (step->action == CULVERT_STEP_OPERAND && runner->task->status == CULVERT_OK) {
            i += reduce(runner, step, runner->next - i) - 1;
        }
    }
    return is_team_round;
}

static void settle(culvert_task_t *task, const culvert_request_t *request)
{
    if (task->status != CULVERT_OK) {
        return;
    }
    if (request->status == CULVERT_ERROR_TRUNCATED) {
        culvert_task_fail(task, CULVERT_FAIL(CULVERT_ERROR_TRUNCATED,
                                             "process %u sent more than this rank expected",
                                             culvert_name_rank(request->peer)));
    } else if (request->status != CULVERT_OK) {
        /* The request has said why. */
        task->status = request->status;
    } else if (request->match.bytes == 0) {
        culvert_task_fail(task, CULVERT_FAIL(CULVERT_ERROR_PEER,
                                             "process %u failed in it, and has said why",
                                             culvert_name_rank(request->peer)));
    } else {
        culvert_task_took(task, request->path,
                          request->ipc_refusal == CULVERT_REASON_HOST_END ? request->host_reason
                                                                          : request->ipc_refusal);
    }
}

static bool round_has_ended(culvert_runner_t *runner)
{
    for (; runner->settled < runner->posted; runner->settled++) {
        const culvert_request_t *request = &runner->messages[runner->settled].request;
        if (!request->complete) {
            return false;
        }
        settle(runner->task, request);
    }
    for (; runner->launched > 0; runner->launched--) {
        const culvert_status_t status = runner->launches[runner->launched - 1].status;
        if (status == CULVERT_PENDING) {
            return false;
        }
        runner->task->status = status != CULVERT_OK ? status : runner->task->status;
    }
    return true;
}

culvert_runner_state_t culvert_runner_advance(culvert_runner_t *runner)
{
    if (!runner->has_scratch) {
        const culvert_status_t status =
            culvert_scratch_acquire(&runner->scratch, runner->task, runner->schedule);
        culvert_coll_t *coll = runner->task->group->coll;
        if (status == CULVERT_PENDING) {
            culvert_runnable_enqueue(&runner->task->runnable, &coll->starved);
            return CULVERT_RUNNER_WAITS;
        }
        culvert_list_remove(&runner->task->runnable.queue);
        culvert_coll_wake_first(coll, &coll->starved);
        if (status != CULVERT_OK) {
            culvert_task_fail(runner->task, status);
        }
        runner->has_scratch = true;
    }
    while (round_has_ended(runner)) {
        if (runner->next == runner->schedule->count) {
            culvert_scratch_release(&runner->scratch, runner->task->core);
            return CULVERT_RUNNER_ENDED;
        }
        if (start_round(runner)) {
            return CULVERT_RUNNER_AT_TEAM_ROUND;
        }
    }
    return CULVERT_RUNNER_WAITS;
}
