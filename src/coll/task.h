/*
 * What the parts of one running collective share. Private to coll.
 *
 * A rank that has failed stays in step with the others. It sends empty messages and takes in no
 * data, and a rank that gets an empty message fails too. So an error reaches every rank whose
 * result it would have spoilt, and no rank waits for ever.
 */
#ifndef CULVERT_COLL_TASK_H
#define CULVERT_COLL_TASK_H

#include "coll/group.h"
#include "coll/schedule.h"

typedef struct {
    culvert_runnable_t runnable;
    const culvert_group_t *group;
    culvert_core_t *core;
    const culvert_collective_t *call;
    uint32_t number;
    uint64_t bytes;      /* that this rank sends or receives, whichever is more */
    bool keeps_mappings; /* from one run to the next */
    bool on_device;      /* at least one of this rank's buffers is on a GPU */
    bool on_host;        /* all are plain host memory, so the driver need not be asked again */
    culvert_gpu_t *gpu;  /* the GPU that all buffers are on, or NULL */
    culvert_buffer_t surveyed[2]; /* the send and receive buffers; unset if on no GPU */
    culvert_status_t status;
    culvert_route_t route; /* the slowest that any data took */
} culvert_task_t;

/* Finds where the call's buffers are, and fails if one runs past the end of its allocation. */
void culvert_task_survey(culvert_task_t *task);

/* Has progress advance the collective, unless it is blocking. */
static inline void culvert_task_wake(culvert_task_t *task)
{
    culvert_coll_wake(task->group->coll, &task->runnable);
}

/* Tells the user the recorded cause, if it is the first failure. */
void culvert_task_fail(culvert_task_t *task, culvert_status_t status);
/* Some data took this path. `reason` is why it was not mapped. */
void culvert_task_took(culvert_task_t *task, culvert_path_t path, culvert_reason_t reason);
/* Why kernels cannot reduce the call's elements on this rank, as far as is known beforehand. */
culvert_reason_t culvert_task_kernel_refusal(const culvert_task_t *task);

/* Classifies a buffer that must hold all `bytes`.  */
culvert_status_t culvert_task_classify(const culvert_task_t *task, culvert_view_t view,
                                       uint64_t bytes, culvert_buffer_t *buffer);
/* The same for a site outside the schedule's own scratch. Nowhere is an empty buffer. */
culvert_status_t culvert_task_classify_site(const culvert_task_t *task, culvert_site_t site,
                                            uint64_t bytes, culvert_buffer_t *buffer);
/* Copies between classified buffers, and notes if that stages.  */
culvert_status_t culvert_task_copy(culvert_task_t *task, const culvert_buffer_t *target,
                                   const culvert_buffer_t *source, uint64_t bytes,
                                   culvert_reason_t reason);

/* A job on the GPU. Its status is CULVERT_PENDING while it runs, and CULVERT_BUSY if it was queued
 * and then could not be started. Any other failure has been logged. */
typedef struct {
    culvert_job_t job;
    culvert_task_t *task;
    culvert_status_t status;
} culvert_launch_t;

/* The job to give to the engine. The launch is pending until that ends. */
culvert_job_t *culvert_launch_begin(culvert_launch_t *launch, culvert_task_t *task);

/* Why the engine did not start a reduction, given its status. */
static inline culvert_reason_t culvert_launch_refusal(culvert_status_t status)
{
    return status == CULVERT_OK     ? CULVERT_REASON_NONE
           : status == CULVERT_BUSY ? CULVERT_REASON_GPU_BUSY
                                    : CULVERT_REASON_KERNEL_FAILED;
}

#endif
