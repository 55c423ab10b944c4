#include "coll/runner.h"

#include "coll/local_reduce.h"

#include <stdlib.h>

/* Neither is in the range that MPI's own messages have, so the two never match. */
#define FIRST_SOURCE (INT32_C(1) << 30)
#define FIRST_TAG (-(INT32_C(1) << 30))

culvert_status_t culvert_runner_start(culvert_runner_t *runner, culvert_task_t *task,
                                      const culvert_schedule_t *schedule,
                                      const culvert_team_t *team)
{
    if (runner->capacity < schedule->most_messages) {
        free(runner->requests);
        runner->requests = malloc(schedule->most_messages * sizeof *runner->requests);
        runner->capacity = runner->requests != NULL ? schedule->most_messages : 0;
    }
    runner->task = task;
    runner->schedule = schedule;
    runner->team = team;
    runner->next = 0;
    runner->posted = 0;
    runner->settled = 0;
    runner->has_scratch = schedule->scratch_bytes == 0;
    return runner->capacity >= schedule->most_messages
               ? CULVERT_OK
               : CULVERT_OUT_OF_MEMORY("a collective's messages");
}

void culvert_runner_abandon(culvert_runner_t *runner)
{
    culvert_scratch_release(&runner->scratch, runner->task->context);
}

void culvert_runner_free(culvert_runner_t *runner)
{
    free(runner->requests);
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

/* Without a callback, a message of device data would count on this rank staying in MPI. */
static void on_complete(culvert_request_t *request)
{
    __atomic_store_n(&request->complete, true, __ATOMIC_RELEASE);
}

static void post(culvert_runner_t *runner, const culvert_step_t *step)
{
    culvert_task_t *task = runner->task;
    const bool sends = step->action == CULVERT_STEP_SEND;
    const culvert_view_t view =
        culvert_scratch_resolve(&runner->scratch, sends ? step->source : step->target).view;
    const culvert_envelope_t envelope = envelope_of(task, step);
    const uint64_t peer = task->group->name_of(task->group, step->peer);
    if (sends && view.layout == NULL && task->status == CULVERT_OK &&
        culvert_send_at_once(task->context, peer, &envelope, culvert_view_pointer(view),
                             step->bytes)) {
        culvert_task_took(task, CULVERT_PATH_EAGER, CULVERT_REASON_NONE);
        return;
    }
    culvert_request_t *request = &runner->requests[runner->posted++];
    for (bool again = true; again;) {
        const bool failed = task->status != CULVERT_OK;
        request->view = failed ? culvert_view_of(NULL) : view;
        request->bytes = failed ? 0 : step->bytes;
        request->envelope = envelope;
        request->flags = task->group->request_flags;
        request->peer = peer;
        request->host_reason = culvert_runner_host_reason(runner);
        request->on_complete = task->on_device ? on_complete : NULL;
        const culvert_status_t status =
            (sends ? culvert_send : culvert_receive)(task->context, request);
        /* The peer has heard nothing, and gets an empty message in its place. */
        again = status != CULVERT_OK && !failed;
        task->status = again ? status : task->status;
        while (again && !culvert_request_is_complete(request)) {
            /* Another thread is about to call back. */
        }
    }
}

static void copy(culvert_runner_t *runner, const culvert_step_t *step)
{
    culvert_task_t *task = runner->task;
    const culvert_scratch_t *scratch = &runner->scratch;
    culvert_buffer_t target;
    culvert_buffer_t source;
    culvert_context_lock(task->context);
    culvert_status_t status = culvert_task_classify(
        task, culvert_scratch_resolve(scratch, step->target).view, step->bytes, &target);
    if (status == CULVERT_OK) {
        status = culvert_task_classify(task, culvert_scratch_resolve(scratch, step->source).view,
                                       step->bytes, &source);
    }
    culvert_context_unlock(task->context);
    const culvert_reason_t reason = culvert_runner_host_reason(runner);
    if (status != CULVERT_OK ||
        (status = culvert_task_copy(task, &target, &source, step->bytes, reason)) != CULVERT_OK) {
        culvert_task_fail(task, status);
    }
}

/* Returns how many steps it took. */
static size_t reduce(culvert_runner_t *runner, const culvert_step_t *steps, size_t most)
{
    culvert_operand_t operands[CULVERT_TEAM_MAX];
    size_t count = 0;
    for (; count < most && steps[count].action == CULVERT_STEP_OPERAND; count++) {
        operands[count] =
            (culvert_operand_t){culvert_scratch_resolve(&runner->scratch, steps[count].source),
                                culvert_scratch_resolve(&runner->scratch, steps[count].target)};
    }
    const culvert_status_t status =
        culvert_local_reduce(runner->task, steps->reduce_kind, operands, (int)count, steps->bytes,
                             culvert_runner_host_reason(runner), &runner->launch);
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_task_fail(runner->task, status);
    }
    return count;
}

/* Returns whether the round needs a team round. */
static bool start_round(culvert_runner_t *runner)
{
    const culvert_step_t *steps = runner->schedule->steps;
    runner->round = runner->next;
    while (!steps[runner->next++].ends_round) {
    }
    runner->posted = 0;
    runner->settled = 0;
    const bool has_team_round =
        runner->team != NULL && steps[runner->round].action >= CULVERT_STEP_TEAM_COPY;
    for (size_t i = runner->round; i < runner->next; i++) {
        const culvert_step_t *step = &steps[i];
        if (has_team_round && culvert_step_member(step, runner->team) >= 0) {
            continue;
        }
        if (step->action <= CULVERT_STEP_RECEIVE) {
            post(runner, step);
        } else if (step->action == CULVERT_STEP_COPY && runner->task->status == CULVERT_OK) {
            copy(runner, step);
        } else if (step->action == CULVERT_STEP_OPERAND && runner->task->status == CULVERT_OK) {
            i += reduce(runner, step, runner->next - i) - 1;
        }
    }
    return has_team_round;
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
        const culvert_request_t *request = &runner->requests[runner->settled];
        if (!culvert_request_is_complete(request)) {
            return false;
        }
        settle(runner->task, request);
    }
    const culvert_status_t status = culvert_launch_status(&runner->launch);
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        runner->task->status = status;
        runner->launch.status = CULVERT_OK;
    }
    return status != CULVERT_PENDING;
}

culvert_runner_state_t culvert_runner_advance(culvert_runner_t *runner)
{
    if (!runner->has_scratch) {
        const culvert_status_t status =
            culvert_scratch_acquire(&runner->scratch, runner->task, runner->schedule);
        if (status == CULVERT_PENDING) {
            return CULVERT_RUNNER_WAITS;
        }
        if (status != CULVERT_OK) {
            culvert_task_fail(runner->task, status);
        }
        runner->has_scratch = true;
    }
    while (round_has_ended(runner)) {
        if (runner->next == runner->schedule->count) {
            culvert_scratch_release(&runner->scratch, runner->task->context);
            return CULVERT_RUNNER_ENDED;
        }
        if (start_round(runner)) {
            return CULVERT_RUNNER_AT_TEAM_ROUND;
        }
    }
    return CULVERT_RUNNER_WAITS;
}
