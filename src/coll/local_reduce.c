#include "coll/local_reduce.h"

#include "engine/halves.h"

#include <stdlib.h>
#include <string.h>

/* What the host combines at once stays in its cache. */
#define CHUNK_BYTES (128 * UINT64_C(1024))

typedef struct {
    culvert_task_t *task;
    const culvert_reduction_t *reduction;
    culvert_reduce_kind_t reduce_kind;
    int count;
    culvert_reason_t reason; /* why it is done on the host */
    culvert_room_t room;
    char *spare; /* such rooms, made on first use */
    culvert_status_t status;
    culvert_buffer_t inputs[CULVERT_TEAM_MAX];
    culvert_buffer_t outputs[CULVERT_TEAM_MAX]; /* of 0 bytes where there is none */
} job_t;

static culvert_status_t classify(job_t *job, const culvert_operand_t *operands, uint64_t bytes)
{
    culvert_status_t status = CULVERT_OK;
    int i = 0;
    do {
        status = culvert_task_classify_site(job->task, operands[i].input, bytes, &job->inputs[i]);
        if (status == CULVERT_OK) {
            status =
                culvert_task_classify_site(job->task, operands[i].output, bytes, &job->outputs[i]);
        }
    } while (status == CULVERT_OK && ++i < job->count);
    return status;
}

static culvert_reason_t refuse_buffer(const job_t *job, const culvert_buffer_t *buffer)
{
    if (buffer->bytes == 0) {
        return CULVERT_REASON_NONE;
    }
    if (buffer->gpu == NULL || buffer->kind == CULVERT_MEMORY_MIXED) {
        return CULVERT_REASON_HOST_END;
    }
    if (buffer->gpu != job->inputs[0].gpu) {
        return CULVERT_REASON_TWO_GPUS;
    }
    return buffer->view.base % culvert_element_alignment(job->reduction->element) != 0
               ? CULVERT_REASON_MISALIGNED
               : CULVERT_REASON_NONE;
}

static culvert_reason_t refuse_kernel(const job_t *job)
{
    culvert_reason_t reason =
        job->reduction->has_kernel ? CULVERT_REASON_NONE : CULVERT_REASON_NO_KERNEL;
    for (int i = 0; reason == CULVERT_REASON_NONE && i < job->count; i++) {
        reason = refuse_buffer(job, &job->inputs[i]);
        reason = reason != CULVERT_REASON_NONE ? reason : refuse_buffer(job, &job->outputs[i]);
    }
    return reason;
}

static CULVERT_APART culvert_reason_t launch_kernel(const job_t *job, uint64_t count,
                                                    culvert_launch_t *launch)
{
    const culvert_reduction_t *reduction = job->reduction;
    culvert_core_t *core = job->task->core;
    culvert_reduce_arguments_t arguments = {.bytes = count * reduction->extent,
                                            .op = reduction->op,
                                            .reduce_kind = job->reduce_kind,
                                            .operands = (uint32_t)job->count};
    for (int i = 0; i < job->count; i++) {
        arguments.operand[i].input = job->inputs[i].view.base;
        arguments.operand[i].output = job->outputs[i].bytes > 0 ? job->outputs[i].view.base : 0;
    }
    const culvert_status_t status =
        culvert_engine_reduce(&core->engine, job->inputs[0].gpu, reduction->element, &arguments,
                              false, culvert_launch_begin(launch, job->task));
    if (status == CULVERT_OK) {
        return CULVERT_REASON_NONE;
    }
    launch->status = CULVERT_OK;
    culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                "a reduction kernel failed (%s). Using the host.", culvert_cause());
    return culvert_launch_refusal(status);
}

static bool is_on_host(const culvert_buffer_t *buffer)
{
    return buffer->bytes > 0 && buffer->gpu == NULL;
}

/* Spare room that is not where `total` is. */
static culvert_buffer_t spare_beside(job_t *job, const culvert_buffer_t *total)
{
    if (job->spare == NULL && (job->spare = malloc(2 * job->room.bytes)) == NULL) {
        job->status = CULVERT_OUT_OF_MEMORY("a reduction");
    }
    const uintptr_t first = (uintptr_t)job->spare + job->room.origin;
    return (culvert_buffer_t){.view = {total->view.base == first ? first + job->room.bytes : first,
                                       job->reduction->layout, 0},
                              .bytes = total->bytes};
}

static void copy(job_t *job, const culvert_buffer_t *target, const culvert_buffer_t *source,
                 uint64_t bytes)
{
    if (job->status == CULVERT_OK && target->bytes > 0 && target->view.base != source->view.base) {
        job->status = culvert_task_copy(job->task, target, source, bytes, job->reason);
    }
}

/* Where the total up to an input is made. The last is made in an output if it can be. */
static culvert_buffer_t place_for_total(job_t *job, int index, const culvert_buffer_t *before)
{
    const int first = job->reduce_kind == CULVERT_REDUCE_TOTAL ? 0 : index;
    const bool kept = job->reduce_kind == CULVERT_REDUCE_TOTAL
                          ? index == job->count - 1
                          : job->reduce_kind == CULVERT_REDUCE_SCAN;
    for (int i = index; kept && i >= first; i--) {
        if (is_on_host(&job->outputs[i]) && job->outputs[i].view.base != before->view.base) {
            return job->outputs[i];
        }
    }
    return spare_beside(job, before);
}

/* The application's own operation may call MPI, and its other threads should not have to wait. */
static void combine(const culvert_task_t *task, uintptr_t left, uintptr_t right, uint64_t count)
{
    const culvert_reduction_t *reduction = &task->call->reduction;
    const bool unlocks = !culvert_thread_is_background();
    if (unlocks) {
        culvert_core_unlock(task->core);
    }
    reduction->combine(reduction, left, right, count);
    if (unlocks) {
        culvert_core_lock(task->core);
    }
}

static void reduce_chunk(job_t *job, uint64_t count)
{
    const uint64_t bytes = count * job->reduction->size;
    culvert_buffer_t total = job->inputs[0];
    if (!is_on_host(&total)) {
        total = spare_beside(job, &total);
        copy(job, &total, &job->inputs[0], bytes);
    }
    for (int i = 0; i < job->count; i++) {
        if (i > 0) {
            const culvert_buffer_t before = total;
            total = place_for_total(job, i, &before);
            copy(job, &total, &job->inputs[i], bytes);
            if (job->reduce_kind == CULVERT_REDUCE_EXSCAN) {
                copy(job, &job->outputs[i], &before, bytes);
            }
            if (job->status == CULVERT_OK) {
                combine(job->task, before.view.base, total.view.base, count);
            }
        }
        if (job->reduce_kind == CULVERT_REDUCE_SCAN) {
            copy(job, &job->outputs[i], &total, bytes);
        }
    }
    for (int i = 0; job->reduce_kind == CULVERT_REDUCE_TOTAL && i < job->count; i++) {
        copy(job, &job->outputs[i], &total, bytes);
    }
}

/* These arrays are on the host. An output may be NULL. */
static void reduce_halves(job_t *job, char *const *inputs, char *const *outputs, uint64_t count)
{
    culvert_halves_t halves;
    halves.reduction = job->reduction;
    for (uint64_t done = 0; done < count; done += CULVERT_HALVES_MAX) {
        const uint64_t offset = done * job->reduction->size;
        uint16_t before[CULVERT_HALVES_MAX];
        halves.count = culvert_min(count - done, CULVERT_HALVES_MAX);
        for (int i = 0; i < job->count; i++) {
            /* In place, an output is its own input. */
            const bool keeps_before =
                job->reduce_kind == CULVERT_REDUCE_EXSCAN && i > 0 && outputs[i] != NULL;
            if (keeps_before) {
                culvert_halves_round(&halves, before);
            }
            culvert_halves_add(&halves, inputs[i] + offset, i == 0);
            if (keeps_before) {
                memcpy(outputs[i] + offset, before, halves.count * sizeof *before);
            } else if (job->reduce_kind == CULVERT_REDUCE_SCAN && outputs[i] != NULL) {
                culvert_halves_round(&halves, outputs[i] + offset);
            }
        }
        for (int i = 0; job->reduce_kind == CULVERT_REDUCE_TOTAL && i < job->count; i++) {
            if (outputs[i] != NULL) {
                culvert_halves_round(&halves, outputs[i] + offset);
            }
        }
    }
}

/* All inputs are needed at once, so each operand that is on a GPU has a spare room of its own. */
static void reduce_chunk_of_halves(job_t *job, uint64_t count)
{
    const uint64_t bytes = count * job->reduction->size;
    char *inputs[CULVERT_TEAM_MAX];
    char *outputs[CULVERT_TEAM_MAX];
    for (int i = 0; i < job->count; i++) {
        const bool has_output =
            job->outputs[i].bytes > 0 && (i > 0 || job->reduce_kind != CULVERT_REDUCE_EXSCAN);
        if (job->spare == NULL && (job->inputs[i].gpu != NULL || job->outputs[i].gpu != NULL) &&
            (job->spare = malloc(job->count * job->room.bytes)) == NULL) {
            job->status = CULVERT_OUT_OF_MEMORY("a reduction");
            return;
        }
        const uintptr_t room = (uintptr_t)job->spare + i * job->room.bytes;
        inputs[i] = (char *)(job->inputs[i].gpu != NULL ? room : job->inputs[i].view.base);
        outputs[i] = !has_output
                         ? NULL
                         : (char *)(job->outputs[i].gpu != NULL ? room : job->outputs[i].view.base);
        const culvert_buffer_t input = culvert_host_buffer(inputs[i], bytes);
        copy(job, &input, &job->inputs[i], bytes);
    }
    if (job->status == CULVERT_OK) {
        reduce_halves(job, inputs, outputs, count);
    }
    for (int i = 0; i < job->count; i++) {
        const culvert_buffer_t output = culvert_host_buffer(outputs[i], bytes);
        if (outputs[i] != NULL) {
            copy(job, &job->outputs[i], &output, bytes);
        }
    }
}

static culvert_status_t reduce_on_host(job_t *job, uint64_t count)
{
    const uint64_t chunk =
        culvert_min(count, culvert_reduction_count_in(job->reduction, CHUNK_BYTES));
    job->room = culvert_reduction_room(job->reduction, chunk);
    job->spare = NULL;
    for (uint64_t done = 0; job->status == CULVERT_OK && done < count; done += chunk) {
        (job->reduction->is_half ? reduce_chunk_of_halves
                                 : reduce_chunk)(job, culvert_min(chunk, count - done));
        for (int i = 0; i < job->count; i++) {
            job->inputs[i].view.base += chunk * (uintptr_t)job->reduction->extent;
            job->outputs[i].view.base += chunk * (uintptr_t)job->reduction->extent;
        }
    }
    free(job->spare);
    return job->status;
}

/* The commonest step of a host program's collectives needs nothing classified or cut up. */
static bool reduce_small_host_pair(const culvert_task_t *task, culvert_reduce_kind_t reduce_kind,
                                   const culvert_operand_t *operands, int count, uint64_t bytes)
{
    const culvert_reduction_t *reduction = &task->call->reduction;
    if (!task->on_host || count != 2 || reduce_kind != CULVERT_REDUCE_TOTAL || reduction->is_half ||
        bytes > CHUNK_BYTES || operands[0].output.area != CULVERT_AREA_NONE ||
        operands[1].output.area == CULVERT_AREA_NONE ||
        operands[1].output.view.base == operands[0].input.view.base) {
        return false;
    }
    const uintptr_t total = operands[1].output.view.base;
    if (total != operands[1].input.view.base) {
        culvert_view_copy(operands[1].output.view, operands[1].input.view, bytes);
    }
    combine(task, operands[0].input.view.base, total, bytes / reduction->size);
    return true;
}

CULVERT_APART culvert_status_t culvert_local_reduce(culvert_task_t *task,
                                                    culvert_reduce_kind_t reduce_kind,
                                                    const culvert_operand_t *operands, int count,
                                                    uint64_t bytes, culvert_reason_t host_reason,
                                                    culvert_launch_t *launch)
{
    if (reduce_small_host_pair(task, reduce_kind, operands, count, bytes)) {
        return CULVERT_OK;
    }
    /* Not cleared: it is large, and most of it is never used. */
    job_t job;
    job.task = task;
    job.reduction = &task->call->reduction;
    job.reduce_kind = reduce_kind;
    job.count = count;
    const uint64_t elements = bytes / job.reduction->size;
    if ((job.status = classify(&job, operands, bytes)) != CULVERT_OK) {
        return job.status;
    }
    job.reason = refuse_kernel(&job);
    if (job.reason == CULVERT_REASON_NONE) {
        job.reason = launch_kernel(&job, elements, launch);
    }
    if (job.reason == CULVERT_REASON_HOST_END) {
        job.reason = host_reason;
    }
    return job.reason == CULVERT_REASON_NONE ? CULVERT_PENDING : reduce_on_host(&job, elements);
}
