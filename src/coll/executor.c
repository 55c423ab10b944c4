#include "coll/executor.h"

typedef struct {
    const culvert_team_t *team;
    const culvert_gpu_t *gpu;
    culvert_slice_t slice;
    uint64_t element_bytes;
    culvert_mapping_t *mappings[2 * CULVERT_TEAM_MAX];
    int mapping_count;
    culvert_job_t job;
    culvert_status_t status;
} execution_t;

/* Turns the start of a rank's buffer into the address of the slice here. */
static culvert_status_t locate(execution_t *execution, int rank, const culvert_handle_t *handle,
                               uint64_t *address)
{
    const culvert_team_t *team = execution->team;
    culvert_view_t view = {.base = *address + execution->slice.offset};
    if (view.base % execution->element_bytes != 0) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a peer's buffer is misaligned");
    }
    if (rank != team->rank) {
        const culvert_status_t status = culvert_mappings_acquire(
            &team->context->mappings, team->names[rank], handle, execution->gpu, &view,
            execution->slice.bytes, &execution->mappings[execution->mapping_count]);
        if (status != CULVERT_OK) {
            return status;
        }
        execution->mapping_count++;
    }
    *address = view.base;
    return CULVERT_OK;
}

static culvert_status_t locate_all(execution_t *execution, const culvert_statement_t *statements,
                                   culvert_reduce_arguments_t *arguments)
{
    culvert_status_t status = CULVERT_OK;
    for (int rank = 0; status == CULVERT_OK && rank < execution->team->size; rank++) {
        const culvert_statement_t *statement = &statements[rank];
        arguments->operand[rank].input = statement->input;
        arguments->operand[rank].output = statement->output;
        status = locate(execution, rank, &statement->input_handle, &arguments->operand[rank].input);
        if (status == CULVERT_OK) {
            status = locate(execution, rank, &statement->output_handle,
                            &arguments->operand[rank].output);
        }
    }
    return status;
}

static void on_reduced(culvert_completion_t *completion, culvert_status_t status)
{
    execution_t *execution = CULVERT_CONTAINER(completion, execution_t, job.completion);
    execution->status = status;
    if (status != CULVERT_OK) {
        culvert_log(&execution->team->context->log, CULVERT_LOG_ALWAYS,
                    "a reduction kernel failed: %s.", culvert_cause());
    }
}

culvert_verdict_t culvert_execute(const culvert_team_t *team, const culvert_gpu_t *gpu,
                                  const culvert_statement_t *statements, culvert_slice_t slice,
                                  culvert_element_t element, culvert_op_t op)
{
    culvert_context_t *context = team->context;
    execution_t execution = {.team = team,
                             .gpu = gpu,
                             .slice = slice,
                             .element_bytes = culvert_element_bytes(element),
                             .job.completion.done = on_reduced,
                             .status = CULVERT_PENDING};
    culvert_reduce_arguments_t arguments = {
        .bytes = slice.bytes, .op = op, .operands = (uint32_t)team->size};
    culvert_verdict_t verdict = {0};
    culvert_context_lock(context);
    if (locate_all(&execution, statements, &arguments) != CULVERT_OK) {
        verdict.refusal = CULVERT_REASON_MAPPING_FAILED;
    } else if (culvert_engine_reduce(&context->engine, gpu, element, &arguments, &execution.job) !=
               CULVERT_OK) {
        verdict.refusal = CULVERT_REASON_KERNEL_FAILED;
    }
    if (verdict.refusal != CULVERT_REASON_NONE) {
        culvert_log(&context->log, CULVERT_LOG_FALLBACKS,
                    "a reduction cannot run here (%s). Trying the next path.", culvert_cause());
        execution.status = CULVERT_OK;
    }
    while (execution.status == CULVERT_PENDING) {
        culvert_context_unlock(context);
        context->launcher.idle();
        culvert_context_lock(context);
    }
    verdict.failed = execution.status != CULVERT_OK;
    while (execution.mapping_count > 0) {
        culvert_mappings_release(&context->mappings, execution.mappings[--execution.mapping_count]);
    }
    culvert_context_unlock(context);
    return verdict;
}
