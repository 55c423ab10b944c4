#include "rma/accumulate.h"

#include <stdlib.h>
#include <string.h>

/* What the host combines at once stays in its cache. */
#define CHUNK_BYTES (128 * UINT64_C(1024))

static culvert_buffer_t part_of(const culvert_buffer_t *buffer, uint64_t offset)
{
    culvert_buffer_t part = *buffer;
    part.view = culvert_view_at(part.view, offset);
    return part;
}

/* Whether the host can combine the elements where they are. */
static bool is_array(const culvert_reduction_t *reduction, const culvert_buffer_t *buffer)
{
    return reduction->layout == NULL && culvert_buffer_is_plain_host(buffer);
}

culvert_status_t culvert_accumulate_on_host(culvert_engine_t *engine,
                                            const culvert_reduction_t *reduction,
                                            const culvert_buffer_t *target,
                                            const culvert_buffer_t *old,
                                            const culvert_buffer_t *operand, uint64_t bytes)
{
    const uint64_t count =
        culvert_min(bytes / reduction->size, culvert_reduction_count_in(reduction, CHUNK_BYTES));
    const culvert_room_t room = culvert_reduction_room(reduction, count);
    char *spare = malloc(2 * room.bytes);
    if (spare == NULL) {
        return CULVERT_OUT_OF_MEMORY("an accumulate");
    }
    const culvert_buffer_t left = {.view = {(uintptr_t)spare + room.origin, reduction->layout, 0}};
    const culvert_buffer_t right = {.view = {left.view.base + room.bytes, reduction->layout, 0}};
    const bool copies_left = !is_array(reduction, operand);
    const bool copies_right = !is_array(reduction, target);
    culvert_status_t status = CULVERT_OK;
    for (uint64_t done = 0; status == CULVERT_OK && done < bytes; done += count * reduction->size) {
        const uint64_t length = culvert_min(bytes - done, count * reduction->size);
        const culvert_buffer_t from = part_of(operand, done);
        const culvert_buffer_t before = part_of(old, done);
        const culvert_buffer_t to = part_of(target, done);
        if ((status = culvert_engine_copy_now(engine, &left, &from, copies_left ? length : 0)) ==
                CULVERT_OK &&
            (status = culvert_engine_copy_now(engine, &right, &before,
                                              copies_right ? length : 0)) == CULVERT_OK) {
            reduction->combine(reduction,
                               (uintptr_t)culvert_view_pointer(copies_left ? left.view : from.view),
                               (uintptr_t)culvert_view_pointer(copies_right ? right.view : to.view),
                               length / reduction->size);
            status = culvert_engine_copy_now(engine, &to, &right, copies_right ? length : 0);
        }
    }
    free(spare);
    return status;
}

static bool is_aligned(const culvert_service_t *service, uint64_t address)
{
    return address % culvert_element_alignment(service->reduction.element) == 0;
}

static culvert_reason_t refuse_kernel(const culvert_service_t *service)
{
    const culvert_buffer_t *target = &service->target;
    if (target->gpu == NULL || target->kind == CULVERT_MEMORY_MIXED) {
        return CULVERT_REASON_HOST_END;
    }
    if (!service->reduction.has_kernel || service->reduction.layout != NULL) {
        return CULVERT_REASON_NO_KERNEL;
    }
    return target->view.layout != NULL || is_aligned(service, target->view.base)
               ? CULVERT_REASON_NONE
               : CULVERT_REASON_MISALIGNED;
}

static void map_operand(culvert_service_t *service)
{
    culvert_core_t *core = service->task.rma->core;
    const culvert_command_t *command = service->command;
    const culvert_remote_t *remote =
        (const void *)((const char *)command + culvert_command_parts(command).remote);
    culvert_view_t view = {.base = remote->base + remote->position};
    if (!is_aligned(service, view.base) ||
        !culvert_paths_contain(core->parameters.paths, CULVERT_PATH_IPC)) {
        return;
    }
    if (culvert_attach(service->task.rma->p2p->peers, service->origin.name, remote,
                       service->target.gpu, &view, command->bytes,
                       &service->mapping) != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                    "a buffer of process %u cannot be mapped (%s). Trying the next path.",
                    culvert_name_rank(service->origin.name), culvert_cause());
        service->mapping = NULL;
        return;
    }
    service->operand_is_mapped = true;
    service->operand = (culvert_buffer_t){
        .view = view, .kind = CULVERT_MEMORY_IMPORTED, .gpu = service->target.gpu};
    culvert_service_took(service, CULVERT_PATH_IPC, CULVERT_REASON_NONE);
}

/* Finds device memory for the pieces, if any is needed, and may make them shorter. */
static culvert_reason_t reserve(culvert_service_t *service)
{
    culvert_core_t *core = service->task.rma->core;
    const uint64_t rooms = !service->operand_is_mapped + (service->target.view.layout != NULL);
    const uint64_t unit = 256 * service->reduction.size;
    if (rooms == 0) {
        service->piece = service->command->bytes;
        return CULVERT_REASON_NONE;
    }
    if (!culvert_paths_contain(core->parameters.paths, CULVERT_PATH_IPC_BOUNCE)) {
        return CULVERT_REASON_SWITCHED_OFF;
    }
    const culvert_status_t status =
        culvert_bounces_reserve(&core->ipc_bounce, service->target.gpu,
                                rooms * culvert_round_up(service->piece, unit), &service->region);
    if (status != CULVERT_OK) {
        return status == CULVERT_BUSY ? CULVERT_REASON_BOUNCE_BUSY
                                      : CULVERT_REASON_NO_BOUNCE_BUFFER;
    }
    const uint64_t room = service->region.buffer.bytes / rooms / unit * unit;
    if (room == 0) {
        return CULVERT_REASON_BOUNCE_BUSY;
    }
    service->piece = room;
    service->gathered = service->region.buffer;
    if (!service->operand_is_mapped) {
        service->operand = part_of(&service->region.buffer, (rooms - 1) * room);
    }
    return CULVERT_REASON_NONE;
}

static culvert_status_t prepare(culvert_service_t *service)
{
    const culvert_parameters_t *parameters = &service->task.rma->core->parameters;
    service->done = 0;
    service->piece =
        culvert_min(service->command->bytes,
                    culvert_round_up(parameters->segment_size, service->reduction.size));
    service->host_reason = refuse_kernel(service);
    if (service->host_reason == CULVERT_REASON_NONE) {
        if (service->command->flags & CULVERT_COMMAND_MAPPABLE) {
            map_operand(service);
        }
        service->host_reason = reserve(service);
    }
    if (service->host_reason == CULVERT_REASON_NONE || service->operand_is_mapped) {
        return CULVERT_OK;
    }
    service->memory = malloc(service->piece);
    service->operand = culvert_host_buffer(service->memory, service->piece);
    return service->memory != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("an accumulate");
}

static uint64_t piece_bytes(const culvert_service_t *service)
{
    return culvert_min(service->piece, service->command->bytes - service->done);
}

static void next_piece(culvert_service_t *service);

static void on_reduced(culvert_rma_task_t *task)
{
    culvert_service_t *service = CULVERT_CONTAINER(task, culvert_service_t, task);
    if (task->status == CULVERT_OK && service->host_reason == CULVERT_REASON_NONE &&
        service->target.view.layout != NULL) {
        const culvert_buffer_t target = part_of(&service->target, service->done);
        culvert_rma_task_note(task,
                              culvert_engine_copy_now(&task->rma->core->engine, &target,
                                                      &service->gathered, piece_bytes(service)));
    }
    service->done += piece_bytes(service);
    next_piece(service);
}

/* The window is as it was if this fails. */
static culvert_reason_t launch(culvert_service_t *service, const culvert_buffer_t *target,
                               const culvert_buffer_t *operand)
{
    culvert_core_t *core = service->task.rma->core;
    const bool gathers = target->view.layout != NULL;
    const uintptr_t total =
        (uintptr_t)culvert_view_pointer(gathers ? service->gathered.view : target->view);
    culvert_reduce_arguments_t arguments = {
        .bytes = piece_bytes(service),
        .op = service->reduction.op,
        .reduce_kind = CULVERT_REDUCE_TOTAL,
        .operands = 2,
        .operand = {{.input = (uintptr_t)culvert_view_pointer(operand->view)},
                    {.input = total, .output = total}}};
    culvert_status_t status = gathers ? culvert_engine_copy_now(&core->engine, &service->gathered,
                                                                target, arguments.bytes)
                                      : CULVERT_OK;
    if (status == CULVERT_OK) {
        status = culvert_engine_reduce(&core->engine, target->gpu, service->reduction.element,
                                       &arguments, false,
                                       culvert_rma_job(&service->task, &service->job));
    }
    if (status != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                    "a reduction kernel failed (%s). Using the host.", culvert_cause());
        return status == CULVERT_BUSY ? CULVERT_REASON_GPU_BUSY : CULVERT_REASON_KERNEL_FAILED;
    }
    service->task.pending++;
    return CULVERT_REASON_NONE;
}

static void reduce_piece(culvert_service_t *service)
{
    culvert_rma_task_t *task = &service->task;
    const culvert_buffer_t target = part_of(&service->target, service->done);
    const culvert_buffer_t operand =
        part_of(&service->operand, service->operand_is_mapped ? service->done : 0);
    if (task->status == CULVERT_OK && service->host_reason == CULVERT_REASON_NONE) {
        service->host_reason = launch(service, &target, &operand);
    }
    if (task->status == CULVERT_OK && service->host_reason != CULVERT_REASON_NONE) {
        culvert_rma_task_note(
            task, culvert_accumulate_on_host(&task->rma->core->engine, &service->reduction, &target,
                                             &target, &operand, piece_bytes(service)));
    }
    culvert_rma_task_then(task, on_reduced);
}

static void on_piece(culvert_rma_task_t *task)
{
    culvert_service_t *service = CULVERT_CONTAINER(task, culvert_service_t, task);
    if (service->operand.gpu != NULL || service->target.gpu == NULL) {
        culvert_service_took(service, service->data.request.path,
                             service->data.request.ipc_refusal);
    }
    reduce_piece(service);
}

static void next_piece(culvert_service_t *service)
{
    if (service->task.status != CULVERT_OK || service->done == service->command->bytes) {
        if (service->host_reason != CULVERT_REASON_NONE && service->target.gpu != NULL) {
            culvert_service_took(service, CULVERT_PATH_STAGED, service->host_reason);
        }
        culvert_service_finish(service);
    } else if (service->operand_is_mapped) {
        reduce_piece(service);
    } else {
        service->task.resume = on_piece;
        culvert_service_move(service, CULVERT_REPLY_SEND_OPERAND, service->done,
                             service->operand.view, piece_bytes(service));
    }
}

void culvert_accumulate(culvert_service_t *service)
{
    culvert_rma_task_note(&service->task, prepare(service));
    next_piece(service);
}
