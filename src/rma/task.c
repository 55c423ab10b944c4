#include "rma/task.h"

#include "cuda/host_function.h"

#include <stdio.h>

void culvert_rma_open(culvert_rma_t *rma, culvert_p2p_t *p2p)
{
    *rma = (culvert_rma_t){.core = p2p->core, .p2p = p2p};
    culvert_list_init(&rma->ready);
}

typedef struct {
    culvert_link_t tasks;
    unsigned resumed;
} turn_t;

static culvert_status_t resume_all(void *argument)
{
    turn_t *turn = argument;
    for (culvert_link_t *link; (link = culvert_list_pop(&turn->tasks)) != NULL;) {
        culvert_rma_task_t *task = CULVERT_CONTAINER(link, culvert_rma_task_t, ready);
        if (task->pending == 0) {
            turn->resumed++;
            task->resume(task);
        }
    }
    return CULVERT_OK;
}

/* A task that becomes ready meanwhile waits for the next turn, so that a stream of commands cannot
 * keep the caller here. */
CULVERT_APART unsigned culvert_rma_progress(culvert_rma_t *rma)
{
    turn_t turn = {0};
    culvert_list_init(&turn.tasks);
    culvert_list_splice(&turn.tasks, &rma->ready);
    if (culvert_list_is_empty(&rma->core->gpus.all) || !culvert_in_host_function() ||
        culvert_call_by_proxy(resume_all, &turn) != CULVERT_OK) {
        resume_all(&turn);
    }
    return turn.resumed;
}

void culvert_rma_idle(culvert_rma_t *rma)
{
    culvert_core_unlock(rma->core);
    rma->core->launcher.idle();
    culvert_core_lock(rma->core);
}

void culvert_rma_task_init(culvert_rma_task_t *task, culvert_rma_t *rma,
                           void (*resume)(culvert_rma_task_t *task))
{
    task->rma = rma;
    task->resume = resume;
    task->pending = 0;
    task->status = CULVERT_OK;
    culvert_list_init(&task->ready);
}

void culvert_rma_task_note(culvert_rma_task_t *task, culvert_status_t status)
{
    if (task->status == CULVERT_OK && status != CULVERT_OK) {
        task->status = status;
        snprintf(task->cause, sizeof task->cause, "%s", culvert_cause());
    }
}

void culvert_rma_task_then(culvert_rma_task_t *task, void (*resume)(culvert_rma_task_t *task))
{
    task->resume = resume;
    if (task->pending == 0 && culvert_list_is_empty(&task->ready)) {
        culvert_list_append(&task->rma->ready, &task->ready);
    }
}

void culvert_rma_task_release(culvert_rma_task_t *task)
{
    task->pending--;
    culvert_rma_task_then(task, task->resume);
}

static void on_message(culvert_request_t *request)
{
    const culvert_rma_message_t *message =
        CULVERT_CONTAINER(request, culvert_rma_message_t, request);
    culvert_status_t status = request->status;
    if (status == CULVERT_OK && message->is_data && request->match.bytes != request->bytes) {
        status = CULVERT_FAIL(CULVERT_ERROR_PEER, "process %u could not send its data",
                              culvert_name_rank(request->peer));
    }
    culvert_rma_task_note(message->task, status);
    culvert_rma_task_release(message->task);
}

static culvert_status_t post(culvert_rma_task_t *task, culvert_rma_message_t *message, bool sends,
                             culvert_rma_link_t link, int32_t tag, culvert_view_t view,
                             uint64_t bytes)
{
    culvert_request_t *request = &message->request;
    message->task = task;
    request->view = view;
    request->bytes = bytes;
    request->envelope = (culvert_envelope_t){link.comm_id, sends ? link.own_rank : link.rank, tag};
    request->flags = CULVERT_REQUEST_IN_WINDOW;
    request->host_reason = CULVERT_REASON_HOST_END;
    request->ipc_refusal = CULVERT_REASON_NONE;
    request->peer = link.name;
    request->on_complete = on_message;
    task->pending++;
    return sends ? culvert_send(task->rma->p2p, request) : culvert_receive(task->rma->p2p, request);
}

culvert_status_t culvert_rma_send(culvert_rma_task_t *task, culvert_rma_message_t *message,
                                  culvert_rma_link_t link, int32_t tag, const void *data,
                                  uint64_t bytes)
{
    message->is_data = false;
    return post(task, message, true, link, tag, culvert_view_of(data), bytes);
}

culvert_status_t culvert_rma_receive(culvert_rma_task_t *task, culvert_rma_message_t *message,
                                     culvert_rma_link_t link, int32_t tag, void *data,
                                     uint64_t bytes)
{
    message->is_data = false;
    return post(task, message, false, link, tag, culvert_view_of(data), bytes);
}

void culvert_rma_move(culvert_rma_task_t *task, culvert_rma_message_t *message, bool sends,
                      culvert_rma_link_t link, int32_t tag, culvert_view_t view, uint64_t bytes)
{
    message->is_data = true;
    if (post(task, message, sends, link, tag, view, bytes) != CULVERT_OK) {
        post(task, message, sends, link, tag, culvert_view_of(NULL), 0);
    }
}

static void on_job(culvert_completion_t *completion, culvert_status_t status)
{
    const culvert_rma_job_t *job = CULVERT_CONTAINER(completion, culvert_rma_job_t, job.completion);
    culvert_rma_task_note(job->task, status);
    culvert_rma_task_release(job->task);
}

culvert_job_t *culvert_rma_job(culvert_rma_task_t *task, culvert_rma_job_t *job)
{
    job->task = task;
    job->job.completion.done = on_job;
    return &job->job;
}
