#include "rma/service.h"

#include <stdlib.h>
#include <string.h>

culvert_service_t *culvert_service_create(culvert_window_t *window, int rank,
                                          const culvert_command_t *command)
{
    const uint64_t bytes = culvert_command_parts(command).end;
    culvert_service_t *service = malloc(sizeof *service);
    char *memory = malloc(bytes + culvert_reply_capacity(command));
    if (service == NULL || memory == NULL) {
        free(service);
        free(memory);
        return NULL;
    }
    culvert_rma_task_init(&service->task, window->rma, NULL);
    service->window = window;
    service->origin = culvert_window_link(window, rank);
    service->command = memcpy(memory, command, sizeof *command);
    service->reply = memset(memory + bytes, 0, sizeof *service->reply);
    service->path = CULVERT_PATH_LOCAL;
    service->reason = CULVERT_REASON_NONE;
    service->mapping = NULL;
    service->operand_is_mapped = false;
    service->memory = NULL;
    culvert_list_init(&service->queue);
    culvert_list_init(&service->region.link);
    window->target.services++;
    return service;
}

void culvert_service_took(culvert_service_t *service, culvert_path_t path, culvert_reason_t reason)
{
    if (path > service->path) {
        service->path = path;
        service->reason = reason;
    }
}

static void send_reply(culvert_service_t *service, uint64_t more_bytes)
{
    culvert_rma_send(&service->task, &service->answer, service->origin,
                     culvert_command_tag(service->command, CULVERT_TAG_REPLY), service->reply,
                     sizeof *service->reply + more_bytes);
}

void culvert_service_move(culvert_service_t *service, culvert_reply_kind_t kind, uint64_t offset,
                          culvert_view_t view, uint64_t bytes)
{
    const bool sends = kind == CULVERT_REPLY_TAKE_RESULT;
    service->reply->kind = kind;
    service->reply->offset = offset;
    service->reply->bytes = bytes;
    send_reply(service, 0);
    culvert_rma_move(
        &service->task, &service->data, sends, service->origin,
        culvert_command_tag(service->command, sends ? CULVERT_TAG_RESULT : CULVERT_TAG_OPERAND),
        view, bytes);
}

static void destroy(culvert_rma_task_t *task)
{
    culvert_service_t *service = CULVERT_CONTAINER(task, culvert_service_t, task);
    service->window->target.services--;
    free(service->command);
    free(service);
}

static void give_back_memory(culvert_service_t *service)
{
    culvert_core_t *core = service->task.rma->core;
    culvert_mappings_release(&core->mappings, service->mapping);
    if (!culvert_list_is_empty(&service->region.link)) {
        culvert_region_release(&service->region);
        core->last_bounce_release = culvert_now();
    }
    free(service->memory);
}

void culvert_service_finish(culvert_service_t *service)
{
    culvert_rma_task_t *task = &service->task;
    culvert_link_t *atomics = &service->window->target.atomics;
    const bool had_turn = atomics->next == &service->queue;
    culvert_list_remove(&service->queue);
    if (had_turn && !culvert_list_is_empty(atomics)) {
        culvert_rma_task_release(&CULVERT_CONTAINER(atomics->next, culvert_service_t, queue)->task);
    }
    give_back_memory(service);

    culvert_reply_t *reply = service->reply;
    uint64_t more_bytes = culvert_inline_result_bytes(service->command);
    reply->kind = CULVERT_REPLY_DONE;
    reply->status = task->status;
    reply->path = service->path;
    reply->reason = service->reason;
    if (task->status != CULVERT_OK) {
        more_bytes = strlen(task->cause);
        memcpy(reply + 1, task->cause, more_bytes);
    }
    task->resume = destroy;
    send_reply(service, more_bytes);
}
