#include "coll/task.h"

#include "memory/residency.h"

static void report(const culvert_task_t *task)
{
    culvert_log(&task->core->log, CULVERT_LOG_ALWAYS, "%s failed: %s.", task->call->name,
                culvert_cause());
}

CULVERT_APART void culvert_task_fail(culvert_task_t *task, culvert_status_t status)
{
    if (task->status == CULVERT_OK) {
        task->status = status;
        report(task);
    }
}

static bool is_inside(culvert_view_t view, uint64_t bytes, const culvert_buffer_t *buffer)
{
    const uintptr_t address = (uintptr_t)culvert_view_pointer(view);
    return view.layout == NULL && buffer->gpu != NULL && buffer->kind < CULVERT_MEMORY_SCATTERED &&
           address >= buffer->allocation &&
           address + bytes <= buffer->allocation + buffer->allocation_bytes;
}

/* The first block stands for the others, unless it is on a GPU and they are outside its allocation.
 * Returns whether any of the buffer is elsewhere than on the task's GPU. */
static bool survey_side(culvert_task_t *task, const culvert_block_t *blocks, int count,
                        culvert_buffer_t *buffer)
{
    bool apart = false;
    for (const culvert_block_t *block = blocks; block < blocks + count; block++) {
        const bool follows_device = buffer->gpu != NULL;
        if (block->bytes == 0 ||
            (follows_device &&
             (block->view.layout != NULL || is_inside(block->view, block->bytes, buffer)))) {
            continue;
        }
        culvert_status_t status = culvert_task_classify(task, block->view, block->bytes, buffer);
        if (status == CULVERT_OK && follows_device && buffer->gpu == NULL &&
            !task->call->several_variables) {
            status = CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                                  "a block lies outside its buffer's CUDA allocation");
        }
        if (status != CULVERT_OK) {
            buffer->gpu = NULL;
            task->on_device = true;
            culvert_task_fail(task, status);
            return true;
        }
        if (buffer->gpu == NULL) {
            return true;
        }
        apart |= task->gpu != NULL && task->gpu != buffer->gpu;
        task->on_device = true;
        task->gpu = buffer->gpu;
    }
    return apart;
}

void culvert_task_survey(culvert_task_t *task)
{
    task->on_device = false;
    task->gpu = NULL;
    task->on_host = false;
    for (culvert_buffer_t *side = task->surveyed; side < task->surveyed + 2; side++) {
        side->gpu = NULL;
        side->kind = CULVERT_MEMORY_HOST;
        side->view.layout = NULL;
    }
    if (culvert_driver.loaded) {
        const bool sends_apart =
            survey_side(task, task->call->sends, task->call->send_count, &task->surveyed[0]);
        const bool receives_apart =
            survey_side(task, task->call->receives, task->call->receive_count, &task->surveyed[1]);
        task->gpu = sends_apart || receives_apart ? NULL : task->gpu;
    }
    task->on_host = !task->on_device && !task->call->several_variables &&
                    culvert_buffer_is_plain_host(&task->surveyed[0]) &&
                    culvert_buffer_is_plain_host(&task->surveyed[1]);
}

void culvert_task_took(culvert_task_t *task, culvert_path_t path, culvert_reason_t reason)
{
    /* A host message moves data that is staged already, and that staging is what to report. */
    if (path == CULVERT_PATH_HOST || path <= task->route.path) {
        return;
    }
    task->route = (culvert_route_t){.path = path};
    if (path > CULVERT_PATH_IPC) {
        task->route.refused[CULVERT_PATH_IPC] = reason;
    }
}

culvert_reason_t culvert_task_kernel_refusal(const culvert_task_t *task)
{
    if (culvert_collective_reduces(task->call) && !task->call->reduction.has_kernel) {
        return CULVERT_REASON_NO_KERNEL;
    }
    return task->gpu == NULL ? CULVERT_REASON_HOST_END : CULVERT_REASON_NONE;
}

culvert_status_t culvert_task_classify(const culvert_task_t *task, culvert_view_t view,
                                       uint64_t bytes, culvert_buffer_t *buffer)
{
    if (task->on_host) {
        culvert_buffer_set_host(buffer, view, bytes);
        return CULVERT_OK;
    }
    /* Each chunk of virtual memory has an id of its own. */
    for (const culvert_buffer_t *known = task->surveyed; known < task->surveyed + 2; known++) {
        if (bytes > 0 && is_inside(view, bytes, known) && known->kind != CULVERT_MEMORY_VIRTUAL) {
            *buffer = *known;
            buffer->view = view;
            buffer->bytes = bytes;
            return CULVERT_OK;
        }
    }
    const culvert_status_t status = culvert_core_classify(task->core, view, bytes, buffer);
    culvert_buffer_follow_pages(buffer);
    return status;
}

culvert_status_t culvert_task_classify_site(const culvert_task_t *task, culvert_site_t site,
                                            uint64_t bytes, culvert_buffer_t *buffer)
{
    if (site.area == CULVERT_AREA_STAGING) {
        *buffer =
            (culvert_buffer_t){.view = site.view, .bytes = bytes, .kind = CULVERT_MEMORY_STAGING};
        return CULVERT_OK;
    }
    if (site.area != CULVERT_AREA_MAPPED) {
        return culvert_task_classify(task, site.view, site.area != CULVERT_AREA_NONE ? bytes : 0,
                                     buffer);
    }
    *buffer = (culvert_buffer_t){
        .view = site.view, .bytes = bytes, .kind = CULVERT_MEMORY_VIRTUAL, .gpu = task->gpu};
    return CULVERT_OK;
}

culvert_status_t culvert_task_copy(culvert_task_t *task, const culvert_buffer_t *target,
                                   const culvert_buffer_t *source, uint64_t bytes,
                                   culvert_reason_t reason)
{
    if (target->gpu == NULL && source->gpu == NULL) {
        culvert_view_copy(target->view, source->view, bytes);
        return CULVERT_OK;
    }
    if (target->gpu == NULL || source->gpu == NULL) {
        culvert_task_took(task, CULVERT_PATH_STAGED, reason);
    }
    return culvert_engine_copy_now(&task->core->engine, target, source, bytes);
}

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_launch_t *launch = CULVERT_CONTAINER(completion, culvert_launch_t, job.completion);
    if (launch->job.status != CULVERT_OK) {
        status = CULVERT_BUSY;
    } else if (status != CULVERT_OK) {
        report(launch->task);
    }
    launch->status = status;
    culvert_task_wake(launch->task);
}

culvert_job_t *culvert_launch_begin(culvert_launch_t *launch, culvert_task_t *task)
{
    launch->task = task;
    launch->status = CULVERT_PENDING;
    launch->job.completion.done = on_ended;
    return &launch->job;
}
