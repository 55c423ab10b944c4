/* Open MPI 5's threads.h includes a header of this name, which Debian does not install. It declares
 * one function that it expects from it. */
#ifndef CULVERT_STAND_IN_THREADS_THREADS_H
#define CULVERT_STAND_IN_THREADS_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
