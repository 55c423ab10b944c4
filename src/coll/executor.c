#include "coll/executor.h"

#include "peer/attach.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    culvert_executor_t *executor;
    culvert_task_t *task;
    const culvert_team_t *team;
    culvert_gpu_t *gpu;
    const culvert_agreement_t *agreement;
    uint64_t addresses[CULVERT_TEAM_MAX][CULVERT_SIDES]; /* in this process; 0 until mapped */
    culvert_status_t status;
} execution_t;

static culvert_status_t map_side(execution_t *execution, int member, int side)
{
    const culvert_buffer_info_t *info = execution->agreement->of[member];
    culvert_executor_t *executor = execution->executor;
    culvert_view_t view = {.base = info->side[side].address};
    if (member != execution->team->own) {
        const culvert_group_t *group = execution->task->group;
        const culvert_remote_t remote = {
            .handle = info->side[side].handle, .gpu = info->gpu, .owner = info->owners[side]};
        const culvert_status_t status = culvert_attach(
            group->coll->p2p->peers,
            group->name_of(group, culvert_team_rank(execution->team, member)), &remote,
            execution->gpu, &view, info->side[side].bytes, &executor->mappings[executor->held]);
        if (status != CULVERT_OK) {
            return status;
        }
        executor->held++;
        executor->borrows |= info->side[side].handle.kind == CULVERT_HANDLE_POOL;
    }
    execution->addresses[member][side] = view.base;
    return CULVERT_OK;
}

/* The address, in this process, of a part of a member's buffer. */
static uint64_t locate(execution_t *execution, int member, int side, culvert_extent_t part)
{
    const uint64_t bytes = execution->agreement->of[member]->side[side].bytes;
    if (execution->status == CULVERT_OK &&
        (part.offset > bytes || part.bytes > bytes - part.offset)) {
        execution->status =
            CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a peer's block lies outside its buffer");
    }
    if (execution->status == CULVERT_OK && execution->addresses[member][side] == 0) {
        execution->status = map_side(execution, member, side);
    }
    return execution->addresses[member][side] + part.offset;
}

static uint64_t locate_elements(execution_t *execution, int member, int side,
                                culvert_elements_t elements)
{
    const culvert_reduction_t *reduction = &execution->task->call->reduction;
    const uint64_t address =
        locate(execution, member, side,
               (culvert_extent_t){elements.first * reduction->extent,
                                  culvert_reduction_reach(reduction, elements.count).high});
    if (execution->status == CULVERT_OK &&
        (address & (culvert_element_alignment(reduction->element) - 1)) != 0) {
        execution->status = CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a peer's buffer is misaligned");
    }
    return address;
}

/* Whether other collectives are pending, which may share the launch. */
static bool may_queue(const execution_t *execution)
{
    const culvert_task_t *task = execution->task;
    return task->runnable.run != NULL && task->group->coll->on_device > 1 &&
           !execution->executor->borrows && execution->agreement->relays == 0;
}

/* Every output gets the result for the slice. */
static void describe_slice(execution_t *execution, culvert_elements_t slice,
                           culvert_reduce_arguments_t *arguments)
{
    for (int member = 0; member < execution->agreement->members; member++) {
        arguments->operand[member].input =
            locate_elements(execution, member, CULVERT_SOURCES, slice);
        if (execution->agreement->of[member]->kept > 0) {
            arguments->operand[member].output =
                locate_elements(execution, member, CULVERT_TARGETS, slice);
        }
    }
}

/* The slice is of the outputs, and each has its own place in the input. */
static void describe_scatter(execution_t *execution, culvert_elements_t slice,
                             culvert_reduce_arguments_t *arguments)
{
    const uint64_t extent = execution->task->call->reduction.extent;
    uint64_t start = 0;
    for (int member = 0; member < execution->agreement->members; member++) {
        const culvert_buffer_info_t *info = execution->agreement->of[member];
        const culvert_elements_t part =
            culvert_overlap(slice, (culvert_elements_t){start, info->kept});
        arguments->operand[member].input = locate_elements(execution, member, CULVERT_SOURCES,
                                                           (culvert_elements_t){0, info->count});
        if (part.count > 0) {
            const culvert_elements_t output = {part.first - start, part.count};
            const uint64_t begin = (info->first + output.first) * extent;
            arguments->operand[member].begin = begin;
            arguments->operand[member].end = begin + part.count * extent;
            arguments->operand[member].output =
                locate_elements(execution, member, CULVERT_TARGETS, output) - begin;
        }
        start += info->kept;
    }
}

static culvert_reason_t reduce(execution_t *execution, culvert_reduce_kind_t reduce_kind)
{
    const culvert_agreement_t *agreement = execution->agreement;
    const culvert_reduction_t *reduction = &execution->task->call->reduction;
    const culvert_elements_t slice = culvert_slice_of(culvert_elements_reduced(agreement),
                                                      agreement->executors, execution->team->own);
    if (slice.count == 0) {
        return CULVERT_REASON_NONE;
    }
    culvert_reduce_arguments_t arguments = {.bytes = slice.count * reduction->extent,
                                            .op = reduction->op,
                                            .reduce_kind = reduce_kind,
                                            .operands = (uint32_t)agreement->members};
    (agreement->scatters ? describe_scatter : describe_slice)(execution, slice, &arguments);
    if (execution->status != CULVERT_OK) {
        return CULVERT_REASON_MAPPING_FAILED;
    }
    culvert_job_t *job = culvert_launch_begin(&execution->executor->launch, execution->task);
    return culvert_launch_refusal(culvert_engine_reduce(&execution->task->core->engine,
                                                        execution->gpu, reduction->element,
                                                        &arguments, may_queue(execution), job));
}

static culvert_reason_t copy(execution_t *execution)
{
    const culvert_agreement_t *agreement = execution->agreement;
    const size_t most = (size_t)agreement->members * agreement->members;
    culvert_copy_t few[CULVERT_BATCH_MAX_COPIES];
    culvert_copy_t *copies = most <= CULVERT_COUNT_OF(few) ? few : malloc(most * sizeof *copies);
    if (copies == NULL) {
        culvert_record_cause("out of host memory for a list of copies");
        return CULVERT_REASON_KERNEL_FAILED;
    }
    size_t count = 0;
    const int own = execution->team->own;
    /* A launch works through the list in order, so each GPU starts with another source. */
    for (int i = 0; i < agreement->members; i++) {
        const int from = (own + i) % agreement->members;
        for (int to = 0; to < agreement->members; to++) {
            const uint64_t executors = culvert_executors_for(agreement, from, to);
            if (culvert_members_contain(executors, own)) {
                const culvert_extent_t source = agreement->of[from]->blocks[to][CULVERT_SOURCES];
                const culvert_extent_t target = agreement->of[to]->blocks[from][CULVERT_TARGETS];
                const culvert_elements_t slice = culvert_slice_of(source.bytes, executors, own);
                copies[count++] = (culvert_copy_t){
                    locate(execution, to, CULVERT_TARGETS, target) + slice.first,
                    locate(execution, from, CULVERT_SOURCES, source) + slice.first, slice.count};
            }
        }
    }
    culvert_reason_t refusal =
        execution->status == CULVERT_OK ? CULVERT_REASON_NONE : CULVERT_REASON_MAPPING_FAILED;
    if (refusal == CULVERT_REASON_NONE && count > 0 &&
        culvert_engine_copy_batch(
            &execution->task->core->engine, execution->gpu, copies, count, may_queue(execution),
            culvert_launch_begin(&execution->executor->launch, execution->task)) != CULVERT_OK) {
        refusal = CULVERT_REASON_KERNEL_FAILED;
    }
    if (copies != few) {
        free(copies);
    }
    return refusal;
}

culvert_reason_t culvert_executor_start(culvert_executor_t *executor, culvert_task_t *task,
                                        const culvert_team_t *team, culvert_gpu_t *gpu,
                                        const culvert_agreement_t *agreement,
                                        culvert_reduce_kind_t reduce_kind)
{
    /* The last job's mappings are released afterwards, so that none is closed and opened again. */
    culvert_mapping_t *earlier[CULVERT_COUNT_OF(executor->mappings)];
    const int earlier_count = executor->held;
    memcpy(earlier, executor->mappings, earlier_count * sizeof(culvert_mapping_t *));
    executor->held = 0;
    executor->launch.status = CULVERT_OK;

    execution_t execution = {
        .executor = executor, .task = task, .team = team, .gpu = gpu, .agreement = agreement};
    const culvert_reason_t refusal =
        agreement->reduces ? reduce(&execution, reduce_kind) : copy(&execution);
    if (refusal != CULVERT_REASON_NONE) {
        executor->launch.status = CULVERT_OK;
        culvert_log(&task->core->log, CULVERT_LOG_FALLBACKS,
                    "%s cannot be done in one launch (%s). Using messages.", task->call->name,
                    culvert_cause());
    }
    for (int i = 0; i < earlier_count; i++) {
        culvert_mappings_release(&task->core->mappings, earlier[i]);
    }
    if (executor->borrows) {
        if (executor->launch.status == CULVERT_PENDING) {
            culvert_engine_await(&task->core->engine, gpu, &executor->launch.job);
        }
        culvert_executor_release(executor, task->core);
    }
    return refusal;
}

void culvert_executor_release(culvert_executor_t *executor, culvert_core_t *core)
{
    while (executor->held > 0) {
        culvert_mappings_release(&core->mappings, executor->mappings[--executor->held]);
    }
    executor->borrows = false;
}
