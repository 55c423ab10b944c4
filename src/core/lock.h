/*
 * The one lock, which the application's calls share with the progress thread.
 *
 * If only one of the application's threads is in MPI at a time, the lock is biased: that thread
 * takes it with two plain stores, and the progress thread pays for both with a membarrier call,
 * once for each absence of the application. An atomic exchange would cost every small message the
 * wait for its own store to a ring. Otherwise the lock is a mutex.
 */
#ifndef CULVERT_CORE_LOCK_H
#define CULVERT_CORE_LOCK_H

#include <pthread.h>
#include <stdbool.h>

typedef struct {
    bool biased;
    bool inside;  /* the application holds the biased lock */
    bool revoked; /* the progress thread may hold the lock, so the application needs the mutex */
    bool wanted;  /* the application is waiting for the progress thread */
    pthread_mutex_t mutex;
} culvert_lock_t;

/* `shared` says whether a progress thread may be started. */
void culvert_lock_init(culvert_lock_t *lock, bool threaded, bool shared);
void culvert_lock_destroy(culvert_lock_t *lock);

/* The application's side. */

void culvert_lock_reclaim(culvert_lock_t *lock);

/* With `waits` false, it fails if another of the application's threads holds the lock. It always
 * waits for the progress thread, which may need the caller's core in order to finish. */
static inline bool culvert_lock_acquire(culvert_lock_t *lock, bool waits)
{
    if (lock->biased) {
        __atomic_store_n(&lock->inside, true, __ATOMIC_RELAXED);
        /* The progress thread's membarrier orders this store and load for the processor. */
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
    }
    if (__atomic_load_n(&lock->revoked, __ATOMIC_ACQUIRE)) {
        culvert_lock_reclaim(lock);
        return true;
    }
    return lock->biased ||
           (waits ? pthread_mutex_lock(&lock->mutex) : pthread_mutex_trylock(&lock->mutex)) == 0;
}

static inline void culvert_lock_release(culvert_lock_t *lock)
{
    if (lock->biased) {
        __atomic_store_n(&lock->inside, false, __ATOMIC_RELEASE);
    } else {
        pthread_mutex_unlock(&lock->mutex);
    }
}

/* Whether the progress thread has had the lock since the application last did. */
static inline bool culvert_lock_was_borrowed(const culvert_lock_t *lock)
{
    return __atomic_load_n(&lock->revoked, __ATOMIC_RELAXED);
}

/* The progress thread's side. It never waits for the application. */

bool culvert_lock_borrow(culvert_lock_t *lock);
void culvert_lock_return(culvert_lock_t *lock);

static inline bool culvert_lock_is_wanted(const culvert_lock_t *lock)
{
    return __atomic_load_n(&lock->wanted, __ATOMIC_RELAXED);
}

#endif
