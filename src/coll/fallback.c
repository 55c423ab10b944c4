/* Turns the work that no executor did in a team round into a schedule. */
#include "coll/algorithms/algorithms.h"
#include "coll/team_round.h"

#define SMALLEST_ROOM 4096

/* Whether the executor did its share. */
static bool heed(culvert_team_round_t *round, int executor)
{
    const culvert_executor_result_t *result = &round->results[executor];
    culvert_task_t *task = round->runner->task;
    if (result->failed) {
        culvert_task_fail(task, CULVERT_FAIL(CULVERT_ERROR_CUDA, "the kernel failed on rank %d",
                                             culvert_team_rank(round->runner->team, executor)));
    }
    if (result->refusal == CULVERT_REASON_NONE) {
        culvert_task_took(task, CULVERT_PATH_IPC, CULVERT_REASON_NONE);
        round->executed = true;
    }
    return result->refusal == CULVERT_REASON_NONE;
}

static culvert_step_t resolved(const culvert_runner_t *runner, size_t index)
{
    culvert_step_t step = runner->schedule->steps[index];
    step.ends_round = false;
    step.source = culvert_scratch_resolve(&runner->scratch, step.source);
    step.target = culvert_scratch_resolve(&runner->scratch, step.target);
    return step;
}

static void remaining_blocks(culvert_team_round_t *round, culvert_schedule_t *schedule)
{
    const culvert_runner_t *runner = round->runner;
    const int own = runner->team->own;
    for (size_t i = runner->round; i < runner->next; i++) {
        const culvert_step_t step = resolved(runner, i);
        const int member = culvert_step_member(&step, runner->team);
        if (member < 0) {
            continue;
        }
        const bool sends = step.action == CULVERT_STEP_SEND;
        const int from = sends ? own : member;
        const int to = sends ? member : own;
        uint64_t left = culvert_executors_for(&round->agreement, from, to);
        bool copied = left != 0 || (round->scratch.is_usable &&
                                    culvert_block_bytes(&round->agreement, from, to) > 0);
        for (; left != 0; left &= left - 1) {
            copied &= heed(round, __builtin_ctzll(left));
        }
        if (!copied) {
            culvert_schedule_add(schedule, &step);
        }
    }
}

/* Whether the obstacle keeps the reduction from every GPU. */
static bool needs_host(culvert_reason_t obstacle)
{
    return obstacle == CULVERT_REASON_NO_KERNEL || obstacle == CULVERT_REASON_KERNEL_FAILED ||
           obstacle == CULVERT_REASON_GPU_BUSY;
}

static void spread(const culvert_team_round_t *round, culvert_schedule_t *schedule,
                   culvert_elements_t range, culvert_reason_t obstacle)
{
    const culvert_runner_t *runner = round->runner;
    const culvert_agreement_t *agreement = &round->agreement;
    const culvert_step_t step = resolved(runner, runner->round);
    culvert_task_t *task = runner->task;
    const culvert_parameters_t *parameters = &task->core->parameters;
    const uint64_t bytes = range.count * task->call->reduction.size;
    culvert_elements_t kept[CULVERT_TEAM_MAX];
    uint64_t room = UINT64_MAX;
    bool small = false; /* slices of it would be eager, and so leave the GPU */
    for (int member = 0; member < agreement->members; member++) {
        kept[member] =
            (culvert_elements_t){agreement->of[member]->first, agreement->of[member]->kept};
        room = culvert_min(room, agreement->of[member]->room);
        small |= bytes / agreement->members <= agreement->of[member]->eager_limit;
    }
    /* Each segment costs a shared GPU several context switches, but the host likes them small. */
    room = agreement->any_gpu && !needs_host(obstacle)
               ? room
               : culvert_min(room, parameters->segment_size);
    if (needs_host(obstacle)) {
        schedule->host_reason = obstacle;
    }
    culvert_plan_spread(
        schedule,
        &(culvert_spread_t){.team = runner->team,
                            .reduction = &task->call->reduction,
                            .reduce_kind = step.reduce_kind,
                            .input = step.source,
                            .output = step.target,
                            .kept = kept,
                            .range = range,
                            .room = culvert_max(room, (uint64_t)SMALLEST_ROOM * agreement->members),
                            .one_worker = small || (agreement->one_gpu && !needs_host(obstacle)),
                            .output_can_be_sent = !task->on_device});
    if (task->gpu != NULL && !needs_host(obstacle) && bytes > parameters->eager_limit) {
        culvert_task_took(task, CULVERT_PATH_IPC_BOUNCE, obstacle);
    }
}

static void note_scratch(const culvert_team_round_t *round)
{
    const culvert_shared_scratch_t *scratch = &round->scratch;
    culvert_task_t *task = round->runner->task;
    culvert_task_took(task, scratch->plan.on_host ? CULVERT_PATH_STAGED : CULVERT_PATH_IPC_BOUNCE,
                      round->agreement.obstacle);
    task->route.refused[CULVERT_PATH_IPC_BOUNCE] = scratch->host_reason;
}

void culvert_team_round_fallback(culvert_team_round_t *round, culvert_schedule_t *schedule)
{
    const culvert_agreement_t *agreement = &round->agreement;
    if (round->scratch.is_usable) {
        note_scratch(round);
    }
    if (!agreement->reduces) {
        remaining_blocks(round, schedule);
    }
    if (!agreement->reduces || round->scratch.is_usable) {
        return;
    }
    const uint64_t count = culvert_elements_reduced(agreement);
    if (agreement->obstacle != CULVERT_REASON_NONE) {
        spread(round, schedule, (culvert_elements_t){0, count}, agreement->obstacle);
    }
    for (uint64_t left = agreement->executors; left != 0; left &= left - 1) {
        const int executor = __builtin_ctzll(left);
        if (!heed(round, executor)) {
            const culvert_reason_t refusal = round->results[executor].refusal;
            spread(round, schedule, culvert_slice_of(count, agreement->executors, executor),
                   needs_host(refusal) ? refusal : CULVERT_REASON_MAPPING_FAILED);
        }
    }
}
