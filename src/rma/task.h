/*
 * The state of the one-sided layer, and its tasks. A task starts messages and GPU jobs, and
 * progress resumes it when all of those have ended. No task runs inside a completion, so each may
 * start further messages. The caller holds the lock.
 */
#ifndef CULVERT_RMA_TASK_H
#define CULVERT_RMA_TASK_H

#include "engine/reduction.h"
#include "p2p/p2p.h"

/* A predefined operation and type, by numbers that mean the same in every rank. */
typedef struct {
    uint16_t op;
    uint16_t type;
} culvert_operator_t;

typedef struct {
    culvert_core_t *core;
    culvert_p2p_t *p2p;
    culvert_link_t ready;
    /* Set by the adapter. The progress thread calls it too. */
    culvert_status_t (*describe)(culvert_operator_t named, culvert_reduction_t *reduction);
} culvert_rma_t;

typedef struct culvert_rma_task {
    culvert_rma_t *rma;
    void (*resume)(struct culvert_rma_task *task);
    unsigned pending;
    culvert_link_t ready;
    culvert_status_t status; /* the first failure */
    char cause[CULVERT_CAUSE_BYTES];
} culvert_rma_task_t;

/* The other end of a task's messages. */
typedef struct {
    uint64_t name;
    uint32_t comm_id;
    int32_t rank;
    int32_t own_rank;
} culvert_rma_link_t;

typedef struct {
    culvert_request_t request;
    culvert_rma_task_t *task;
    bool is_data;
} culvert_rma_message_t;

typedef struct {
    culvert_job_t job;
    culvert_rma_task_t *task;
} culvert_rma_job_t;

void culvert_rma_open(culvert_rma_t *rma, culvert_p2p_t *p2p);
/* Resumes the tasks that are ready, and returns how many. */
unsigned culvert_rma_progress(culvert_rma_t *rma);

static inline bool culvert_rma_has_work(const culvert_rma_t *rma)
{
    return !culvert_list_is_empty(&rma->ready);
}

/* One turn of a blocking call's wait. It drops the lock meanwhile. */
void culvert_rma_idle(culvert_rma_t *rma);

void culvert_rma_task_init(culvert_rma_task_t *task, culvert_rma_t *rma,
                           void (*resume)(culvert_rma_task_t *task));
/* Keeps the status and the recorded cause, if this is the task's first failure. */
void culvert_rma_task_note(culvert_rma_task_t *task, culvert_status_t status);
/* Takes back one count of `pending`. */
void culvert_rma_task_release(culvert_rma_task_t *task);
/* Has progress call `resume`, as soon as nothing is pending. */
void culvert_rma_task_then(culvert_rma_task_t *task, void (*resume)(culvert_rma_task_t *task));

/* For a command or a reply, of up to `bytes`. They return a failure to start. */
culvert_status_t culvert_rma_send(culvert_rma_task_t *task, culvert_rma_message_t *message,
                                  culvert_rma_link_t link, int32_t tag, const void *data,
                                  uint64_t bytes);
culvert_status_t culvert_rma_receive(culvert_rma_task_t *task, culvert_rma_message_t *message,
                                     culvert_rma_link_t link, int32_t tag, void *data,
                                     uint64_t bytes);
/* For data whose length both ends know. An end that cannot start its message uses an empty one, so
 * the other end does not wait for ever, and a receiver fails too. */
void culvert_rma_move(culvert_rma_task_t *task, culvert_rma_message_t *message, bool sends,
                      culvert_rma_link_t link, int32_t tag, culvert_view_t view, uint64_t bytes);

/* The job to give to the engine. If the engine starts it, the caller adds 1 to `pending`. */
culvert_job_t *culvert_rma_job(culvert_rma_task_t *task, culvert_rma_job_t *job);

#endif
