/*
 * Addresses that cannot be device memory: those of the heap that brk grows, and of the main
 * thread's stack. Most small buffers are there, and asking the driver about one takes 0.1
 * microseconds.
 */
#ifndef CULVERT_MEMORY_HOST_H
#define CULVERT_MEMORY_HOST_H

#include <stdbool.h>
#include <stdint.h>

/* Once, before any other thread asks. Without it, no address is known. */
void culvert_host_ranges_init(void);
bool culvert_is_heap_or_stack(uintptr_t address);

typedef struct {
    uintptr_t start;
    uint64_t bytes;
} culvert_host_range_t;

/* The buffers of the MPI call that this thread is in, if it has found them in host memory. The
 * messages of that call then need not ask the driver again. The call clears them when it ends. */
extern _Thread_local culvert_host_range_t culvert_vouched_for[2];

static inline bool culvert_is_vouched_for(uintptr_t address)
{
    return address - culvert_vouched_for[0].start < culvert_vouched_for[0].bytes ||
           address - culvert_vouched_for[1].start < culvert_vouched_for[1].bytes;
}

#endif
