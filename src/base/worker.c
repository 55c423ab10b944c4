#include "base/worker.h"

#include "base/util.h"

#include <signal.h>
#include <string.h>

static _Thread_local bool is_background;

bool culvert_thread_is_background(void)
{
    return is_background;
}

void culvert_thread_become_background(void)
{
    is_background = true;
}

culvert_status_t culvert_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                      void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        return CULVERT_FAIL(CULVERT_ERROR_NO_MEMORY, "starting a thread: %s", strerror(error));
    }
    pthread_setname_np(*thread, name);
    return CULVERT_OK;
}

void culvert_worker_init(culvert_worker_t *worker, const char *name)
{
    *worker = (culvert_worker_t){.name = name, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    culvert_list_init(&worker->queue);
}

static void *run_jobs(void *argument)
{
    culvert_worker_t *worker = argument;
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping || !culvert_list_is_empty(&worker->queue)) {
        culvert_link_t *link = culvert_list_pop(&worker->queue);
        if (link == NULL) {
            pthread_cond_wait(&worker->changed, &worker->lock);
            continue;
        }
        culvert_work_t *work = CULVERT_CONTAINER(link, culvert_work_t, link);
        pthread_mutex_unlock(&worker->lock);
        work->run(work);
        pthread_mutex_lock(&worker->lock);
        __atomic_store_n(&work->done, true, __ATOMIC_RELEASE);
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

culvert_status_t culvert_worker_submit(culvert_worker_t *worker, culvert_work_t *work)
{
    pthread_mutex_lock(&worker->lock);
    const culvert_status_t status =
        worker->started ? CULVERT_OK
                        : culvert_thread_start(&worker->thread, worker->name, run_jobs, worker);
    if (status == CULVERT_OK) {
        worker->started = true;
        work->done = false;
        culvert_list_append(&worker->queue, &work->link);
    }
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_broadcast(&worker->changed);
    return status;
}

bool culvert_worker_wait(culvert_worker_t *worker, const culvert_work_t *work, uint64_t deadline)
{
    const struct timespec end = {(time_t)(deadline / CULVERT_SECOND),
                                 (long)(deadline % CULVERT_SECOND)};
    pthread_mutex_lock(&worker->lock);
    while (!culvert_work_is_done(work) && culvert_now() < deadline) {
        pthread_cond_timedwait(&worker->changed, &worker->lock, &end);
    }
    pthread_mutex_unlock(&worker->lock);
    return culvert_work_is_done(work);
}

void culvert_worker_stop(culvert_worker_t *worker)
{
    pthread_mutex_lock(&worker->lock);
    const bool started = worker->started;
    worker->stopping = started;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    if (started) {
        pthread_join(worker->thread, NULL);
        worker->started = false;
        worker->stopping = false;
    }
}
