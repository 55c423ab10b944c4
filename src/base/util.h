/* Small helpers that every layer uses. */
#ifndef CULVERT_BASE_UTIL_H
#define CULVERT_BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define CULVERT_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CULVERT_CONTAINER(pointer, type, member)                                                   \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* A small message's path is written in layers, and compiled as one function. A HOT function inlines
 * all that it calls, across files if the link is optimised, except functions marked APART. */
#define CULVERT_HOT __attribute__((flatten, hot))
#define CULVERT_APART __attribute__((noinline))

#define CULVERT_MILLISECOND UINT64_C(1000000)
#define CULVERT_SECOND (1000 * CULVERT_MILLISECOND)

static inline uint64_t culvert_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t culvert_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t culvert_divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t culvert_round_up(uint64_t value, uint64_t unit)
{
    return culvert_divide_up(value, unit) * unit;
}

/* Changes a counter that MPI_T shows. The caller holds the lock, but a reader does not. */
static inline void culvert_count(unsigned long long *counter, int64_t change)
{
    __atomic_store_n(counter, *counter + change, __ATOMIC_RELAXED);
}

/* Monotonic nanoseconds. */
static inline uint64_t culvert_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * CULVERT_SECOND + (uint64_t)now.tv_nsec;
}

#endif
