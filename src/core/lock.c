#include "core/lock.h"

#include "base/util.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void culvert_lock_init(culvert_lock_t *lock, bool threaded, bool shared)
{
    *lock = (culvert_lock_t){
        .biased = !threaded && (!shared || membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)),
        .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void culvert_lock_destroy(culvert_lock_t *lock)
{
    pthread_mutex_destroy(&lock->mutex);
}

CULVERT_APART void culvert_lock_reclaim(culvert_lock_t *lock)
{
    __atomic_store_n(&lock->wanted, true, __ATOMIC_RELAXED);
    pthread_mutex_lock(&lock->mutex);
    __atomic_store_n(&lock->wanted, false, __ATOMIC_RELAXED);
    __atomic_store_n(&lock->revoked, false, __ATOMIC_RELAXED);
    if (lock->biased) {
        pthread_mutex_unlock(&lock->mutex);
    }
}

static bool is_inside(const culvert_lock_t *lock)
{
    return __atomic_load_n(&lock->inside, __ATOMIC_ACQUIRE);
}

bool culvert_lock_borrow(culvert_lock_t *lock)
{
    if (is_inside(lock) || pthread_mutex_trylock(&lock->mutex) != 0) {
        return false;
    }
    /* After the barrier, either the application sees `revoked`, or this thread sees `inside`. */
    const bool was_revoked = __atomic_exchange_n(&lock->revoked, true, __ATOMIC_SEQ_CST);
    if (lock->biased && !was_revoked && !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        __atomic_store_n(&lock->revoked, false, __ATOMIC_RELAXED);
    } else if (!is_inside(lock)) {
        return true;
    }
    pthread_mutex_unlock(&lock->mutex);
    return false;
}

void culvert_lock_return(culvert_lock_t *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}
