/*
 * Addresses that cannot be device memory: those of the heap that brk grows, and of the main
 * thread's stack. Most small buffers are there, and asking the driver about one takes 0.15
 * microseconds.
 */
#ifndef CULVERT_MEMORY_HOST_H
#define CULVERT_MEMORY_HOST_H

#include <stdbool.h>
#include <stdint.h>

/* Once, before any other thread asks. Without it, no address is known. */
void culvert_host_ranges_init(void);
bool culvert_is_heap_or_stack(uintptr_t address);

#endif
