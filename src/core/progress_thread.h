/*
 * The thread that makes progress while the application is outside MPI. It often shares one core
 * with the application, so it never spins: it sleeps on a timer, and looks. Each sleep is a fixed
 * share of the time since there was last news, so a wait is prolonged by that share at most.
 *
 * It runs only code of src/. What needs Open MPI's objects, the application's own functions, or a
 * wait for a CUDA context is left to the application's next call.
 */
#ifndef CULVERT_CORE_PROGRESS_THREAD_H
#define CULVERT_CORE_PROGRESS_THREAD_H

#include "base/log.h"
#include "core/lock.h"

typedef struct {
    unsigned events;
    bool pending; /* some work has not ended */
} culvert_pass_t;

typedef struct culvert_progress_thread {
    /* Set by the owner, and the rest starts as zeros. */
    culvert_lock_t *lock;
    const culvert_log_t *log;
    bool may_start;
    culvert_pass_t (*pass)(struct culvert_progress_thread *thread); /* called with the lock held */

    /* The application and the thread signal each other with these, without the lock. */
    bool polled;      /* the application has polled, since the last look and its last new work */
    bool has_news;    /* the application has left new work, since the last look */
    bool wants_kick;  /* new work should shorten the thread's sleep */
    unsigned windows; /* that it serves: other ranks then wait for its looks, with no warning */
    bool stopping;

    bool running;
    int timer;
    pthread_t thread;
} culvert_progress_thread_t;

/* The caller holds the lock for all but culvert_progress_thread_stop. */
void culvert_progress_thread_start(culvert_progress_thread_t *thread);
void culvert_progress_thread_kick(culvert_progress_thread_t *thread);
/* It does not start again afterwards. */
void culvert_progress_thread_stop(culvert_progress_thread_t *thread);

/* For work that can wait a fraction of a second. */
static inline void culvert_progress_thread_need(culvert_progress_thread_t *thread)
{
    if (thread->may_start) {
        culvert_progress_thread_start(thread);
    }
}

/* For work that the application may be about to leave, and that should go on at once. */
static inline void culvert_progress_thread_hand_work(culvert_progress_thread_t *thread)
{
    culvert_progress_thread_need(thread);
    __atomic_store_n(&thread->polled, false, __ATOMIC_RELAXED);
    __atomic_store_n(&thread->has_news, true, __ATOMIC_RELAXED);
    if (__atomic_load_n(&thread->wants_kick, __ATOMIC_RELAXED)) {
        culvert_progress_thread_kick(thread);
    }
}

/* For work that a stream is waiting for. Any thread may call it, without the lock, as long as the
 * progress thread is running. */
void culvert_progress_thread_wake(culvert_progress_thread_t *thread);

/* The application is making progress itself. */
static inline void culvert_progress_thread_note_poll(culvert_progress_thread_t *thread)
{
    __atomic_store_n(&thread->polled, true, __ATOMIC_RELAXED);
}

#endif
