/* Open MPI 5's mutex.h includes a header of this name, which Debian does not install. Its locks are
 * those of POSIX, and the inline functions that complete a request use them under these names. */
#ifndef CULVERT_STAND_IN_THREADS_MUTEX_H
#define CULVERT_STAND_IN_THREADS_MUTEX_H

#include "opal/class/opal_object.h"
#include "opal/constants.h"
#include "opal/util/output.h"

#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

/* Culvert makes no recursive lock. */
#define opal_thread_internal_mutex_init(mutex, recursive) pthread_mutex_init(mutex, NULL)
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock(mutex) (pthread_mutex_trylock(mutex) != 0)
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, NULL)
#define opal_thread_internal_cond_destroy pthread_cond_destroy
#define opal_thread_internal_cond_signal pthread_cond_signal

#endif
