#include "rma/origin.h"

#include "base/quantity.h"
#include "peer/expose.h"
#include "rma/direct.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* This bounds the memory that an epoch takes, at both ends. */
#define MOST_ACCESSES 256

typedef struct {
    culvert_rma_task_t task;
    culvert_link_t link;
    culvert_window_t *window;
    culvert_command_kind_t kind;
    uint64_t serial;
    culvert_access_t access; /* another command has only a name and a rank */
    culvert_buffer_t operand;
    culvert_buffer_t result;
    bool holds_buffers;
    culvert_trace_t trace;
    culvert_direct_t direct;
    culvert_command_t *command; /* with its body, and then the room for a reply */
    culvert_reply_t *reply;
    culvert_rma_message_t sent;
    culvert_rma_message_t data;
    culvert_rma_message_t answer;
} operation_t;

static operation_t *operation_of(culvert_rma_task_t *task)
{
    return CULVERT_CONTAINER(task, operation_t, task);
}

static bool is_traced(const operation_t *operation)
{
    return operation->task.rma->core->tracer != NULL && operation->kind == CULVERT_COMMAND_ACCESS;
}

static void finish(operation_t *operation, culvert_path_t path, culvert_reason_t reason)
{
    culvert_window_t *window = operation->window;
    culvert_core_t *core = window->rma->core;
    const culvert_access_t *access = &operation->access;
    const culvert_status_t status = operation->task.status;
    if (status != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_ALWAYS, "%s with rank %d failed: %s.", access->name,
                    access->rank, operation->task.cause);
        window->status =
            window->status == CULVERT_OK && !access->has_request ? status : window->status;
    } else if (operation->kind == CULVERT_COMMAND_ACCESS) {
        culvert_route_t route = {.path = path};
        route.refused[CULVERT_PATH_IPC] = path > CULVERT_PATH_IPC ? reason : CULVERT_REASON_NONE;
        culvert_stats_call(window->rma->p2p->stats, CULVERT_TRAFFIC_ONE_SIDED, access->name, &route,
                           access->bytes);
    }
    if (is_traced(operation)) {
        culvert_trace_end(core->tracer, operation->trace,
                          status == CULVERT_OK ? culvert_path_name(path) : "failed");
    }
    window->origin.accesses -= operation->kind == CULVERT_COMMAND_ACCESS;
    culvert_list_remove(&operation->link);
    culvert_list_remove(&operation->task.ready);
    if (access->completion != NULL) {
        access->completion->done(access->completion, status);
    }
    free(operation->command);
    free(operation);
}

static void fail(culvert_rma_task_t *task)
{
    finish(operation_of(task), CULVERT_PATH_EAGER, CULVERT_REASON_NONE);
}

static void take_last_reply(operation_t *operation)
{
    const culvert_reply_t *reply = operation->reply;
    const uint64_t bytes = operation->answer.request.match.bytes - sizeof *reply;
    const culvert_buffer_t rest = culvert_host_buffer(reply + 1, bytes);
    culvert_status_t status = CULVERT_OK;
    if (reply->status != CULVERT_OK) {
        status = CULVERT_FAIL(reply->status, "%.*s", (int)bytes, (const char *)(reply + 1));
    } else if (bytes > 0) {
        status = culvert_engine_copy_now(&operation->task.rma->core->engine, &operation->result,
                                         &rest, bytes);
    }
    culvert_rma_task_note(&operation->task, status);
    finish(operation, reply->path, reply->reason);
}

static bool is_valid(const operation_t *operation)
{
    const culvert_reply_t *reply = operation->reply;
    const uint64_t bytes = operation->answer.request.match.bytes;
    if (bytes < sizeof *reply) {
        return false;
    }
    if (reply->kind == CULVERT_REPLY_DONE) {
        return reply->path < CULVERT_PATH_COUNT && reply->reason < CULVERT_REASON_COUNT &&
               (reply->status != CULVERT_OK ||
                bytes == sizeof *reply + culvert_inline_result_bytes(operation->command));
    }
    const uint64_t most = reply->kind == CULVERT_REPLY_SEND_OPERAND ? operation->operand.bytes
                                                                    : operation->result.bytes;
    return reply->offset <= most && reply->bytes <= most - reply->offset;
}

static void expect_reply(operation_t *operation)
{
    culvert_rma_receive(&operation->task, &operation->answer,
                        culvert_window_link(operation->window, operation->access.rank),
                        culvert_command_tag(operation->command, CULVERT_TAG_REPLY),
                        operation->reply, culvert_reply_capacity(operation->command));
}

static void on_reply(culvert_rma_task_t *task)
{
    operation_t *operation = operation_of(task);
    const culvert_reply_t *reply = operation->reply;
    if (operation->answer.request.status != CULVERT_OK || !is_valid(operation)) {
        culvert_rma_task_note(task, CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "its reply is malformed"));
        fail(task);
    } else if (reply->kind == CULVERT_REPLY_DONE) {
        take_last_reply(operation);
    } else {
        const bool sends = reply->kind == CULVERT_REPLY_SEND_OPERAND;
        culvert_rma_move(task, &operation->data, sends,
                         culvert_window_link(operation->window, operation->access.rank),
                         culvert_command_tag(operation->command,
                                             sends ? CULVERT_TAG_OPERAND : CULVERT_TAG_RESULT),
                         culvert_view_at(sends ? operation->operand.view : operation->result.view,
                                         reply->offset),
                         reply->bytes);
        expect_reply(operation);
    }
}

/* A target that can map a large operand reduces it where it is. */
static bool offer_operand(const operation_t *operation, culvert_remote_t *remote)
{
    const culvert_window_t *window = operation->window;
    const culvert_window_member_t *member = &window->members[operation->access.rank];
    const culvert_window_member_t *own = &window->members[window->rank];
    if (operation->access.update != CULVERT_UPDATE_REDUCE ||
        operation->operand.view.layout != NULL || member == own || member->node != own->node ||
        !culvert_expose_is_cheap(window->rma->core, &operation->operand)) {
        return false;
    }
    culvert_peer_t *peer = culvert_peer_find(window->rma->p2p->peers, member->name);
    return peer != NULL && culvert_peer_reach(peer) == CULVERT_OK &&
           culvert_expose_to(peer, peer->name, &operation->operand, remote) == CULVERT_REASON_NONE;
}

static bool goes_inline(const operation_t *operation)
{
    const culvert_parameters_t *parameters = &operation->task.rma->core->parameters;
    return operation->access.update == CULVERT_UPDATE_REPLACE_IF_EQUAL ||
           (operation->access.bytes <= parameters->eager_limit &&
            culvert_paths_contain(parameters->paths, CULVERT_PATH_EAGER));
}

static culvert_status_t compose(operation_t *operation)
{
    culvert_core_t *core = operation->task.rma->core;
    const culvert_access_t *access = &operation->access;
    const culvert_layout_t *layout = access->target.layout;
    const bool is_inline = goes_inline(operation);
    culvert_remote_t remote;
    const bool mappable = !is_inline && offer_operand(operation, &remote);
    const culvert_command_t command = {.kind = operation->kind,
                                       .update = access->update,
                                       .flags = (access->atomic ? CULVERT_COMMAND_ATOMIC : 0) |
                                                (access->fetches ? CULVERT_COMMAND_FETCHES : 0) |
                                                (is_inline ? CULVERT_COMMAND_INLINE : 0) |
                                                (mappable ? CULVERT_COMMAND_MAPPABLE : 0),
                                       .named = access->named,
                                       .serial = operation->serial,
                                       .base = access->target.base,
                                       .bytes = access->bytes,
                                       .extent = layout != NULL ? layout->extent : 0,
                                       .run_count = layout != NULL ? layout->run_count : 0};
    const culvert_command_parts_t parts = culvert_command_parts(&command);
    char *memory = calloc(1, parts.end + culvert_reply_capacity(&command));
    if (memory == NULL) {
        return CULVERT_OUT_OF_MEMORY("a one-sided call");
    }
    operation->command = memcpy(memory, &command, sizeof command);
    operation->reply = (void *)(memory + parts.end);
    operation->holds_buffers = !is_inline || access->fetches;
    if (layout != NULL) {
        memcpy(memory + parts.runs, layout->runs, parts.remote - parts.runs);
    }
    if (mappable) {
        memcpy(memory + parts.remote, &remote, sizeof remote);
    }
    const culvert_buffer_t packed = culvert_host_buffer(memory + parts.operand, access->bytes);
    const culvert_status_t status =
        is_inline ? culvert_engine_copy_now(&core->engine, &packed, &operation->operand,
                                            operation->operand.bytes)
                  : CULVERT_OK;
    return status == CULVERT_OK && access->update == CULVERT_UPDATE_REPLACE_IF_EQUAL
               ? culvert_core_copy(core, culvert_view_at(packed.view, access->bytes),
                                   access->compare, access->bytes)
               : status;
}

static void send_command(operation_t *operation)
{
    culvert_rma_task_t *task = &operation->task;
    const culvert_rma_link_t link = culvert_window_link(operation->window, operation->access.rank);
    const culvert_status_t status = compose(operation);
    if (status != CULVERT_OK) {
        culvert_rma_task_note(task, status);
        culvert_rma_task_then(task, fail);
        return;
    }
    const culvert_command_t *command = operation->command;
    const uint64_t bytes = culvert_command_parts(command).end;
    const bool fits = bytes <= CULVERT_COMMAND_MAX_BYTES;
    task->resume = fail;
    if (culvert_rma_send(task, &operation->sent, link, CULVERT_COMMAND_TAG, command,
                         fits ? bytes : sizeof *command) != CULVERT_OK) {
        return;
    }
    if (!fits) {
        culvert_rma_move(task, &operation->data, true, link,
                         culvert_command_tag(command, CULVERT_TAG_OPERAND),
                         culvert_view_of(command + 1), bytes - sizeof *command);
    }
    task->resume = on_reply;
    expect_reply(operation);
}

/* A copy that failed may have been done in part. The target does all of it again. */
static void on_copied(culvert_rma_task_t *task)
{
    operation_t *operation = operation_of(task);
    culvert_direct_end(&operation->direct, task->rma->core);
    if (task->status == CULVERT_OK) {
        finish(operation, operation->direct.path, CULVERT_REASON_NONE);
        return;
    }
    culvert_log(&task->rma->core->log, CULVERT_LOG_FALLBACKS,
                "the copy for %s failed (%s). Asking the target.", operation->access.name,
                task->cause);
    task->status = CULVERT_OK;
    send_command(operation);
}

static operation_t *create(culvert_window_t *window, culvert_command_kind_t kind,
                           const culvert_access_t *access)
{
    operation_t *operation = malloc(sizeof *operation);
    if (operation != NULL) {
        culvert_rma_task_init(&operation->task, window->rma, on_copied);
        operation->window = window;
        operation->kind = kind;
        operation->access = *access;
        operation->operand = operation->result = culvert_host_buffer(NULL, 0);
        operation->holds_buffers = true;
        operation->command = NULL;
    }
    return operation;
}

static void enlist(operation_t *operation)
{
    culvert_window_t *window = operation->window;
    culvert_core_t *core = window->rma->core;
    operation->serial = ++window->origin.last_serial;
    window->origin.accesses += operation->kind == CULVERT_COMMAND_ACCESS;
    culvert_list_append(&window->origin.operations, &operation->link);
    culvert_progress_thread_hand_work(&core->progress_thread);
    if (is_traced(operation)) {
        char text[96];
        snprintf(text, sizeof text, "%s of %s with rank %d", operation->access.name,
                 culvert_format_bytes(operation->access.bytes).text, operation->access.rank);
        operation->trace = culvert_trace_begin(core->tracer, text);
    }
}

/* Makes the target's view absolute, and classifies the origin's buffers. */
static culvert_status_t locate(operation_t *operation)
{
    const culvert_window_t *window = operation->window;
    culvert_core_t *core = window->rma->core;
    culvert_access_t *access = &operation->access;
    const culvert_window_member_t *member = &window->members[access->rank];
    int64_t offset = 0;
    if (__builtin_mul_overflow(access->displacement, (int64_t)member->unit, &offset)) {
        return CULVERT_FAIL(CULVERT_ERROR_RANGE,
                            "the displacement %" PRId64 " leaves the address space",
                            access->displacement);
    }
    access->target.base += member->remote.base + (uintptr_t)offset;
    culvert_status_t status =
        culvert_window_check_range(window, access->rank, access->target, access->bytes);
    if (status == CULVERT_OK && access->update != CULVERT_UPDATE_NONE) {
        status = culvert_core_classify(core, access->operand, access->bytes, &operation->operand);
    }
    return status == CULVERT_OK && access->fetches
               ? culvert_core_classify(core, access->result, access->bytes, &operation->result)
               : status;
}

culvert_status_t culvert_origin_access(culvert_window_t *window, const culvert_access_t *access)
{
    while (window->origin.accesses >= MOST_ACCESSES) {
        culvert_rma_idle(window->rma);
    }
    operation_t *operation = create(window, CULVERT_COMMAND_ACCESS, access);
    const culvert_status_t status =
        operation != NULL ? locate(operation) : CULVERT_OUT_OF_MEMORY("a one-sided call");
    if (status != CULVERT_OK) {
        free(operation);
        return status;
    }
    enlist(operation);
    if (!access->atomic &&
        culvert_direct_start(
            &operation->direct, &operation->task, window, access->rank, operation->access.target,
            access->fetches ? &operation->result : &operation->operand, !access->fetches)) {
        culvert_rma_task_then(&operation->task, on_copied);
    } else {
        send_command(operation);
    }
    return CULVERT_PENDING;
}

culvert_status_t culvert_origin_tell(culvert_window_t *window, int rank,
                                     culvert_command_kind_t kind, const char *name)
{
    operation_t *operation = create(window, kind, &(culvert_access_t){.name = name, .rank = rank});
    if (operation == NULL) {
        return CULVERT_OUT_OF_MEMORY("a one-sided call");
    }
    enlist(operation);
    send_command(operation);
    return CULVERT_OK;
}

static bool is_awaited(const operation_t *operation, culvert_await_t what)
{
    switch (what) {
    case CULVERT_AWAIT_BUFFERS:
        return operation->kind == CULVERT_COMMAND_ACCESS && operation->holds_buffers;
    case CULVERT_AWAIT_ACCESSES:
        return operation->kind == CULVERT_COMMAND_ACCESS;
    case CULVERT_AWAIT_LOCKS:
        return operation->kind == CULVERT_COMMAND_LOCK_SHARED ||
               operation->kind == CULVERT_COMMAND_LOCK_EXCLUSIVE;
    default:
        return true;
    }
}

static bool has_outstanding(const culvert_window_t *window, int rank, culvert_await_t what,
                            uint64_t last_serial)
{
    CULVERT_LIST_EACH(link, &window->origin.operations) {
        const operation_t *operation = CULVERT_CONTAINER(link, operation_t, link);
        if (operation->serial <= last_serial &&
            (rank == CULVERT_ALL_RANKS || rank == operation->access.rank) &&
            is_awaited(operation, what)) {
            return true;
        }
    }
    return false;
}

culvert_status_t culvert_origin_await(culvert_window_t *window, int rank, culvert_await_t what)
{
    /* Other threads may go on adding operations. */
    const uint64_t last_serial = window->origin.last_serial;
    while (has_outstanding(window, rank, what, last_serial)) {
        culvert_rma_idle(window->rma);
    }
    const culvert_status_t status = window->status;
    window->status = CULVERT_OK;
    return status == CULVERT_OK ? status
                                : CULVERT_FAIL(status, "an earlier call on the window has failed");
}
