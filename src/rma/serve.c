#include "rma/serve.h"

#include "rma/accumulate.h"

#include <string.h>

static culvert_status_t locate(culvert_service_t *service)
{
    const culvert_command_t *command = service->command;
    const culvert_window_t *window = service->window;
    culvert_view_t view = {.base = command->base};
    culvert_status_t status = CULVERT_OK;
    if (command->run_count > 0) {
        const void *runs = (const char *)command + culvert_command_parts(command).runs;
        status = culvert_layout_init(&service->layout, runs, command->run_count, command->extent);
        view.layout = &service->layout;
    }
    if (status != CULVERT_OK || (status = culvert_window_check_range(
                                     window, window->rank, view, command->bytes)) != CULVERT_OK) {
        return status;
    }
    if (command->update == CULVERT_UPDATE_REDUCE &&
        (status = window->rma->describe(command->named, &service->reduction)) != CULVERT_OK) {
        return status;
    }
    return culvert_core_classify(window->rma->core, view, command->bytes, &service->target);
}

static culvert_status_t serve_inline(culvert_service_t *service)
{
    culvert_engine_t *engine = &service->task.rma->core->engine;
    const culvert_command_t *command = service->command;
    const uint64_t bytes = command->bytes;
    const char *values = (const char *)(command + 1);
    const culvert_buffer_t operand = culvert_host_buffer(values, bytes);
    const culvert_buffer_t result =
        culvert_host_buffer(service->reply + 1, culvert_inline_result_bytes(command));
    culvert_service_took(service, CULVERT_PATH_EAGER, CULVERT_REASON_NONE);
    const culvert_status_t status =
        culvert_engine_copy_now(engine, &result, &service->target, result.bytes);
    if (status != CULVERT_OK || command->update == CULVERT_UPDATE_NONE ||
        (command->update == CULVERT_UPDATE_REPLACE_IF_EQUAL &&
         memcmp(service->reply + 1, values + bytes, result.bytes) != 0)) {
        return status;
    }
    /* What was fetched spares a second download. */
    return command->update == CULVERT_UPDATE_REDUCE
               ? culvert_accumulate_on_host(engine, &service->reduction, &service->target,
                                            result.bytes > 0 ? &result : &service->target, &operand,
                                            bytes)
               : culvert_engine_copy_now(engine, &service->target, &operand, bytes);
}

static culvert_service_t *after_data(culvert_rma_task_t *task)
{
    culvert_service_t *service = CULVERT_CONTAINER(task, culvert_service_t, task);
    culvert_service_took(service, service->data.request.path, service->data.request.ipc_refusal);
    return service;
}

static void on_replaced(culvert_rma_task_t *task)
{
    culvert_service_finish(after_data(task));
}

static void update(culvert_service_t *service)
{
    const culvert_command_t *command = service->command;
    if (service->task.status != CULVERT_OK || command->update == CULVERT_UPDATE_NONE) {
        culvert_service_finish(service);
    } else if (command->update == CULVERT_UPDATE_REDUCE) {
        culvert_accumulate(service);
    } else {
        service->task.resume = on_replaced;
        culvert_service_move(service, CULVERT_REPLY_SEND_OPERAND, 0, service->target.view,
                             command->bytes);
    }
}

static void on_fetched(culvert_rma_task_t *task)
{
    update(after_data(task));
}

void culvert_serve(culvert_service_t *service)
{
    culvert_rma_task_t *task = &service->task;
    const culvert_command_t *command = service->command;
    if (task->status == CULVERT_OK) {
        culvert_rma_task_note(task, locate(service));
    }
    if (task->status != CULVERT_OK) {
        culvert_service_finish(service);
    } else if (command->flags & CULVERT_COMMAND_INLINE) {
        culvert_rma_task_note(task, serve_inline(service));
        culvert_service_finish(service);
    } else if (command->flags & CULVERT_COMMAND_FETCHES) {
        task->resume = on_fetched;
        culvert_service_move(service, CULVERT_REPLY_TAKE_RESULT, 0, service->target.view,
                             command->bytes);
    } else {
        update(service);
    }
}
