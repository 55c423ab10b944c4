#include "rma/target.h"

#include "rma/serve.h"

#include <string.h>

/* Far beyond any real command, and far below an overflow. */
#define MOST_IN_BODY (UINT64_C(1) << 48)

/* A shared lock may pass an exclusive one that waits. Otherwise, origins that hold shared locks on
 * several ranks could wait for each other. */
static void grant_locks(culvert_window_t *window)
{
    CULVERT_LIST_EACH(link, &window->target.lock_waiters) {
        culvert_service_t *service = CULVERT_CONTAINER(link, culvert_service_t, queue);
        const bool exclusive = service->command->kind == CULVERT_COMMAND_LOCK_EXCLUSIVE;
        if (!window->target.has_writer && (!exclusive || window->target.readers == 0)) {
            window->target.has_writer = exclusive;
            window->target.readers += !exclusive;
            culvert_service_finish(service);
        }
    }
}

static void begin(culvert_rma_task_t *task)
{
    culvert_service_t *service = CULVERT_CONTAINER(task, culvert_service_t, task);
    culvert_window_t *window = service->window;
    switch (service->command->kind) {
    case CULVERT_COMMAND_ACCESS:
        culvert_serve(service);
        return;
    case CULVERT_COMMAND_LOCK_SHARED:
    case CULVERT_COMMAND_LOCK_EXCLUSIVE:
        culvert_list_append(&window->target.lock_waiters, &service->queue);
        grant_locks(window);
        return;
    case CULVERT_COMMAND_UNLOCK:
        window->target.readers -= !window->target.has_writer;
        window->target.has_writer = false;
        grant_locks(window);
        break;
    case CULVERT_COMMAND_POST:
        window->peers[service->origin.rank].posts++;
        break;
    default:
        window->epoch.completes++;
    }
    culvert_service_finish(service);
}

static bool is_valid(const culvert_window_t *window, const culvert_command_t *command,
                     const culvert_match_t *match)
{
    if (match->bytes < sizeof *command || match->source >= window->size ||
        command->kind > CULVERT_COMMAND_COMPLETE || command->update > CULVERT_UPDATE_REDUCE ||
        command->bytes > MOST_IN_BODY || command->run_count > MOST_IN_BODY) {
        return false;
    }
    const uint64_t bytes = culvert_command_parts(command).end;
    return match->bytes == (bytes <= CULVERT_COMMAND_MAX_BYTES ? bytes : sizeof *command);
}

/* So that the origin does not wait for ever, if that can be helped. */
static void turn_down(const culvert_window_t *window, int rank, const culvert_command_t *command)
{
    const culvert_reply_t reply = {.kind = CULVERT_REPLY_DONE, .status = CULVERT_ERROR_NO_MEMORY};
    const culvert_envelope_t envelope = {window->comm_id, window->rank,
                                         culvert_command_tag(command, CULVERT_TAG_REPLY)};
    culvert_log(&window->rma->core->log, CULVERT_LOG_ALWAYS,
                "there is no host memory to serve a one-sided call of rank %d.", rank);
    culvert_send_at_once(window->rma->p2p, window->members[rank].name, &envelope, &reply,
                         sizeof reply);
}

static void take_command(culvert_window_t *window, const culvert_match_t *match)
{
    const culvert_command_t *command = window->target.inbox;
    culvert_service_t *service = culvert_service_create(window, match->source, command);
    if (service == NULL) {
        turn_down(window, match->source, command);
        return;
    }
    culvert_rma_task_t *task = &service->task;
    const uint64_t bytes = culvert_command_parts(command).end;
    memcpy(service->command, command, match->bytes);
    task->resume = begin;
    if (command->flags & CULVERT_COMMAND_ATOMIC) {
        task->pending += !culvert_list_is_empty(&window->target.atomics);
        culvert_list_append(&window->target.atomics, &service->queue);
    }
    if (bytes > match->bytes) {
        culvert_rma_move(task, &service->data, false, service->origin,
                         culvert_command_tag(command, CULVERT_TAG_OPERAND),
                         culvert_view_of(service->command + 1), bytes - sizeof *command);
    } else if (task->pending == 0) {
        begin(task);
    }
}

static void listen_for_command(culvert_window_t *window)
{
    const culvert_rma_link_t anyone = {CULVERT_ANY_PEER, window->comm_id, CULVERT_ANY,
                                       window->rank};
    culvert_rma_receive(&window->target.listener, &window->target.message, anyone,
                        CULVERT_COMMAND_TAG, window->target.inbox, CULVERT_COMMAND_MAX_BYTES);
}

static void on_command(culvert_rma_task_t *task)
{
    culvert_window_t *window = CULVERT_CONTAINER(task, culvert_window_t, target.listener);
    const culvert_request_t *request = &window->target.message.request;
    if (request->status == CULVERT_OK && is_valid(window, window->target.inbox, &request->match)) {
        take_command(window, &request->match);
    } else {
        culvert_log(&window->rma->core->log, CULVERT_LOG_ALWAYS,
                    "a one-sided command was dropped, since it did not arrive whole.");
    }
    listen_for_command(window);
}

void culvert_target_open(culvert_window_t *window)
{
    culvert_progress_thread_t *thread = &window->rma->core->progress_thread;
    culvert_list_init(&window->target.atomics);
    culvert_list_init(&window->target.lock_waiters);
    culvert_rma_task_init(&window->target.listener, window->rma, on_command);
    listen_for_command(window);
    __atomic_add_fetch(&thread->windows, 1, __ATOMIC_RELAXED);
    culvert_progress_thread_hand_work(thread);
}

void culvert_target_close(culvert_window_t *window)
{
    while (window->target.services > 0) {
        culvert_rma_idle(window->rma);
    }
    culvert_cancel(&window->target.message.request);
    culvert_list_remove(&window->target.listener.ready);
    __atomic_sub_fetch(&window->rma->core->progress_thread.windows, 1, __ATOMIC_RELAXED);
}
