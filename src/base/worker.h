/*
 * A thread that runs jobs one after another, for calls that the caller's own thread must not make.
 * It starts with the first job, and sleeps in between. Any thread may submit and wait.
 */
#ifndef CULVERT_BASE_WORKER_H
#define CULVERT_BASE_WORKER_H

#include "base/list.h"
#include "base/status.h"

#include <pthread.h>
#include <stdint.h>

#define CULVERT_NO_DEADLINE UINT64_MAX

/* The caller sets `run`, and keeps the job until it is done. */
typedef struct culvert_work {
    void (*run)(struct culvert_work *work);
    culvert_link_t link;
    bool done;
} culvert_work_t;

typedef struct {
    const char *name; /* of the thread, in at most 15 characters */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    culvert_link_t queue;
    pthread_t thread;
    bool started;
    bool stopping;
} culvert_worker_t;

/* Starts a thread that takes none of the application's signals. */
culvert_status_t culvert_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                      void *argument);

/* Whether the caller is the progress thread. The application may be running meanwhile, and may come
 * to wait for it. */
bool culvert_thread_is_background(void);
void culvert_thread_become_background(void);

void culvert_worker_init(culvert_worker_t *worker, const char *name);
/* It fails only if the thread cannot be started. */
culvert_status_t culvert_worker_submit(culvert_worker_t *worker, culvert_work_t *work);
/* Whether the job is done, by a deadline of culvert_now's clock. */
bool culvert_worker_wait(culvert_worker_t *worker, const culvert_work_t *work, uint64_t deadline);
/* Finishes the jobs that are queued, and ends the thread. A later job starts another. */
void culvert_worker_stop(culvert_worker_t *worker);

static inline bool culvert_work_is_done(const culvert_work_t *work)
{
    /* Acquire: all that the job wrote comes before it. */
    return __atomic_load_n(&work->done, __ATOMIC_ACQUIRE);
}

#endif
