#include "coll/fold.h"

#include <stdlib.h>

/* What the host combines at once stays in its cache. */
#define CHUNK_BYTES (128 * UINT64_C(1024))

typedef struct {
    culvert_task_t *task;
    const culvert_reduction_t *reduction;
    culvert_fold_t fold;
    int count;
    culvert_reason_t reason; /* why it is done on the host */
    culvert_room_t room;
    char *spare; /* two such rooms, made on first use */
    culvert_status_t status;
    culvert_buffer_t inputs[CULVERT_TEAM_MAX];
    culvert_buffer_t outputs[CULVERT_TEAM_MAX]; /* of 0 bytes where there is none */
} folding_t;

static culvert_status_t classify(folding_t *folding, const culvert_operand_t *operands,
                                 uint64_t bytes)
{
    culvert_status_t status = CULVERT_OK;
    int i = 0;
    do {
        status = culvert_task_classify(folding->task, operands[i].input.view, bytes,
                                       &folding->inputs[i]);
        if (status == CULVERT_OK) {
            status = culvert_task_classify(folding->task, operands[i].output.view,
                                           operands[i].output.area != CULVERT_AREA_NONE ? bytes : 0,
                                           &folding->outputs[i]);
        }
    } while (status == CULVERT_OK && ++i < folding->count);
    return status;
}

static culvert_reason_t refuse_buffer(const folding_t *folding, const culvert_buffer_t *buffer)
{
    if (buffer->bytes == 0) {
        return CULVERT_REASON_NONE;
    }
    if (buffer->gpu == NULL || buffer->kind == CULVERT_MEMORY_MIXED) {
        return CULVERT_REASON_HOST_END;
    }
    if (buffer->gpu != folding->inputs[0].gpu) {
        return CULVERT_REASON_TWO_GPUS;
    }
    return buffer->view.base % culvert_element_alignment(folding->reduction->element) != 0
               ? CULVERT_REASON_MISALIGNED
               : CULVERT_REASON_NONE;
}

static culvert_reason_t refuse_kernel(const folding_t *folding)
{
    culvert_reason_t reason =
        folding->reduction->has_kernel ? CULVERT_REASON_NONE : CULVERT_REASON_NO_KERNEL;
    for (int i = 0; reason == CULVERT_REASON_NONE && i < folding->count; i++) {
        reason = refuse_buffer(folding, &folding->inputs[i]);
        reason =
            reason != CULVERT_REASON_NONE ? reason : refuse_buffer(folding, &folding->outputs[i]);
    }
    return reason;
}

static CULVERT_APART culvert_reason_t launch_kernel(const folding_t *folding, uint64_t count,
                                                    culvert_launch_t *launch)
{
    const culvert_reduction_t *reduction = folding->reduction;
    culvert_context_t *context = folding->task->context;
    culvert_reduce_arguments_t arguments = {.bytes = count * reduction->extent,
                                            .op = reduction->op,
                                            .fold = folding->fold,
                                            .operands = (uint32_t)folding->count};
    for (int i = 0; i < folding->count; i++) {
        arguments.operand[i].input = folding->inputs[i].view.base;
        arguments.operand[i].output =
            folding->outputs[i].bytes > 0 ? folding->outputs[i].view.base : 0;
    }
    if (culvert_engine_reduce(&context->engine, folding->inputs[0].gpu, reduction->element,
                              &arguments,
                              culvert_launch_begin(launch, folding->task)) == CULVERT_OK) {
        return CULVERT_REASON_NONE;
    }
    launch->status = CULVERT_OK;
    culvert_log(&context->log, CULVERT_LOG_FALLBACKS,
                "a reduction kernel failed (%s). Using the host.", culvert_cause());
    return CULVERT_REASON_KERNEL_FAILED;
}

static bool is_on_host(const culvert_buffer_t *buffer)
{
    return buffer->bytes > 0 && buffer->gpu == NULL;
}

/* Spare room that is not where `total` is. */
static culvert_buffer_t spare_beside(folding_t *folding, const culvert_buffer_t *total)
{
    if (folding->spare == NULL && (folding->spare = malloc(2 * folding->room.bytes)) == NULL) {
        folding->status = CULVERT_OUT_OF_MEMORY("a reduction");
    }
    const uintptr_t first = (uintptr_t)folding->spare + folding->room.origin;
    return (culvert_buffer_t){
        .view = {total->view.base == first ? first + folding->room.bytes : first,
                 folding->reduction->layout, 0},
        .bytes = total->bytes};
}

static void copy(folding_t *folding, const culvert_buffer_t *target, const culvert_buffer_t *source,
                 uint64_t bytes)
{
    if (folding->status == CULVERT_OK && target->bytes > 0 &&
        target->view.base != source->view.base) {
        folding->status = culvert_task_copy(folding->task, target, source, bytes, folding->reason);
    }
}

/* Where the total up to an input is made. The last is made in an output if it can be. */
static culvert_buffer_t place_for_total(folding_t *folding, int index,
                                        const culvert_buffer_t *before)
{
    const int first = folding->fold == CULVERT_FOLD_TOTAL ? 0 : index;
    const bool kept = folding->fold == CULVERT_FOLD_TOTAL ? index == folding->count - 1
                                                          : folding->fold == CULVERT_FOLD_SCAN;
    for (int i = index; kept && i >= first; i--) {
        if (is_on_host(&folding->outputs[i]) &&
            folding->outputs[i].view.base != before->view.base) {
            return folding->outputs[i];
        }
    }
    return spare_beside(folding, before);
}

static void fold_chunk(folding_t *folding, uint64_t count)
{
    const culvert_reduction_t *reduction = folding->reduction;
    const uint64_t bytes = count * reduction->size;
    culvert_buffer_t total = folding->inputs[0];
    if (!is_on_host(&total)) {
        total = spare_beside(folding, &total);
        copy(folding, &total, &folding->inputs[0], bytes);
    }
    for (int i = 0; i < folding->count; i++) {
        if (i > 0) {
            const culvert_buffer_t before = total;
            total = place_for_total(folding, i, &before);
            copy(folding, &total, &folding->inputs[i], bytes);
            if (folding->fold == CULVERT_FOLD_EXSCAN) {
                copy(folding, &folding->outputs[i], &before, bytes);
            }
            if (folding->status == CULVERT_OK) {
                reduction->combine(reduction->argument, before.view.base, total.view.base, count);
            }
        }
        if (folding->fold == CULVERT_FOLD_SCAN) {
            copy(folding, &folding->outputs[i], &total, bytes);
        }
    }
    for (int i = 0; folding->fold == CULVERT_FOLD_TOTAL && i < folding->count; i++) {
        copy(folding, &folding->outputs[i], &total, bytes);
    }
}

static culvert_status_t fold_on_host(folding_t *folding, uint64_t count)
{
    const uint64_t chunk =
        culvert_min(count, culvert_reduction_count_in(folding->reduction, CHUNK_BYTES));
    folding->room = culvert_reduction_room(folding->reduction, chunk);
    folding->spare = NULL;
    for (uint64_t done = 0; folding->status == CULVERT_OK && done < count; done += chunk) {
        fold_chunk(folding, culvert_min(chunk, count - done));
        for (int i = 0; i < folding->count; i++) {
            folding->inputs[i].view.base += chunk * (uintptr_t)folding->reduction->extent;
            folding->outputs[i].view.base += chunk * (uintptr_t)folding->reduction->extent;
        }
    }
    free(folding->spare);
    return folding->status;
}

CULVERT_APART culvert_status_t culvert_fold(culvert_task_t *task, culvert_fold_t fold,
                                            const culvert_operand_t *operands, int count,
                                            uint64_t bytes, culvert_reason_t host_reason,
                                            culvert_launch_t *launch)
{
    /* Not cleared: it is large, and most of it is never used. */
    folding_t folding;
    folding.task = task;
    folding.reduction = &task->call->reduction;
    folding.fold = fold;
    folding.count = count;
    const uint64_t elements = bytes / folding.reduction->size;
    culvert_context_lock(task->context);
    if ((folding.status = classify(&folding, operands, bytes)) != CULVERT_OK) {
        culvert_context_unlock(task->context);
        return folding.status;
    }
    folding.reason = refuse_kernel(&folding);
    if (folding.reason == CULVERT_REASON_NONE) {
        folding.reason = launch_kernel(&folding, elements, launch);
    }
    culvert_context_unlock(task->context);
    if (folding.reason == CULVERT_REASON_HOST_END) {
        folding.reason = host_reason;
    }
    return folding.reason == CULVERT_REASON_NONE ? CULVERT_PENDING
                                                 : fold_on_host(&folding, elements);
}
