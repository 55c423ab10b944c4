#include "core/progress_thread.h"

#include "base/util.h"
#include "base/worker.h"

#include <errno.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A look takes the core from the application for a few microseconds. */
#define SHORTEST_SLEEP (CULVERT_MILLISECOND / 20)
/* While the application keeps starting work and waiting for it, so that it need not kick. Also the
 * longest sleep of a window's target. */
#define WATCHING_SLEEP CULVERT_MILLISECOND
/* The owner of freed memory and the rank that maps it may each sleep once, within a second. */
#define LONGEST_SLEEP (200 * CULVERT_MILLISECOND)
#define SHARE_OF_QUIET_TIME 8

typedef struct {
    uint64_t last_news;
    uint64_t sleep;
    bool has_helped; /* it has made progress for the application since that last polled */
} pace_t;

/* It fails only for bad arguments. */
static void set_timer(const culvert_progress_thread_t *thread, uint64_t nanoseconds)
{
    const struct itimerspec once = {.it_value.tv_nsec = (long)nanoseconds};
    timerfd_settime(thread->timer, 0, &once, NULL);
}

static bool take(bool *flag)
{
    return __atomic_exchange_n(flag, false, __ATOMIC_SEQ_CST);
}

static uint64_t back_off(const pace_t *pace, uint64_t shortest)
{
    return culvert_min(
        culvert_max((culvert_now() - pace->last_news) / SHARE_OF_QUIET_TIME, shortest),
        LONGEST_SLEEP);
}

/* Goes on until nothing happens or the application is back. Returns whether work is pending. */
static bool work(culvert_progress_thread_t *thread, pace_t *pace)
{
    culvert_pass_t pass;
    while ((pass = thread->pass(thread)).events > 0) {
        pace->last_news = culvert_now();
        pace->has_helped = true;
        if (culvert_lock_is_wanted(thread->lock)) {
            return true;
        }
    }
    return pass.pending;
}

/* Returns how long to sleep. */
static uint64_t look(culvert_progress_thread_t *thread, pace_t *pace)
{
    const bool has_news = take(&thread->has_news);
    pace->last_news = has_news ? culvert_now() : pace->last_news;
    if (take(&thread->polled)) {
        pace->has_helped = false;
        /* After a long sleep, that poll may be long past. A second look soon tells. */
        return pace->sleep > WATCHING_SLEEP ? WATCHING_SLEEP : back_off(pace, WATCHING_SLEEP);
    }
    if (!culvert_lock_borrow(thread->lock)) {
        return back_off(pace, SHORTEST_SLEEP);
    }
    const bool pending = work(thread, pace);
    culvert_lock_return(thread->lock);
    return pending                         ? back_off(pace, SHORTEST_SLEEP)
           : has_news && !pace->has_helped ? WATCHING_SLEEP
                                           : LONGEST_SLEEP;
}

static void *run(void *argument)
{
    culvert_progress_thread_t *thread = argument;
    pace_t pace = {.last_news = culvert_now()};
    culvert_thread_become_background();
    for (uint64_t expirations = 0; !__atomic_load_n(&thread->stopping, __ATOMIC_SEQ_CST) &&
                                   read(thread->timer, &expirations, sizeof expirations) > 0;) {
        pace.sleep = look(thread, &pace);
        if (__atomic_load_n(&thread->windows, __ATOMIC_RELAXED) > 0) {
            pace.sleep = culvert_min(pace.sleep, WATCHING_SLEEP);
        }
        set_timer(thread, pace.sleep);
        /* A program that has just overlapped will probably do so again. */
        const bool wants_kick = pace.sleep > WATCHING_SLEEP || pace.has_helped;
        __atomic_store_n(&thread->wants_kick, wants_kick, __ATOMIC_SEQ_CST);
        /* Work that came during the look has seen no such wish. */
        if (wants_kick && __atomic_load_n(&thread->has_news, __ATOMIC_SEQ_CST)) {
            set_timer(thread, SHORTEST_SLEEP);
        }
    }
    return NULL;
}

CULVERT_APART void culvert_progress_thread_start(culvert_progress_thread_t *thread)
{
    thread->may_start = false;
    thread->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (thread->timer < 0) {
        culvert_record_cause("timerfd_create: %s", strerror(errno));
    } else {
        set_timer(thread, SHORTEST_SLEEP);
        thread->running =
            culvert_thread_start(&thread->thread, "culvert-advance", run, thread) == CULVERT_OK;
        if (thread->running) {
            return;
        }
        close(thread->timer);
    }
    culvert_log(thread->log, CULVERT_LOG_ALWAYS,
                "there is no progress thread (%s). Calls advance only while the rank is in MPI.",
                culvert_cause());
}

/* Setting the timer does not wake the thread yet, so the caller keeps its core. */
CULVERT_APART void culvert_progress_thread_kick(culvert_progress_thread_t *thread)
{
    __atomic_store_n(&thread->wants_kick, false, __ATOMIC_RELAXED);
    set_timer(thread, SHORTEST_SLEEP);
}

void culvert_progress_thread_wake(culvert_progress_thread_t *thread)
{
    __atomic_store_n(&thread->polled, false, __ATOMIC_RELAXED);
    __atomic_store_n(&thread->has_news, true, __ATOMIC_SEQ_CST);
    set_timer(thread, 1);
}

void culvert_progress_thread_stop(culvert_progress_thread_t *thread)
{
    if (thread->running) {
        __atomic_store_n(&thread->stopping, true, __ATOMIC_SEQ_CST);
        set_timer(thread, 1);
        pthread_join(thread->thread, NULL);
        close(thread->timer);
        thread->running = false;
        thread->wants_kick = false;
    }
    thread->may_start = false;
}
