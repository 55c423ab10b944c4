/*
 * Where the pages of managed memory are. Whichever of the processor and the GPU touches a page
 * pulls it to its own side, in a kernel or in one of the driver's copies alike. So a buffer whose
 * pages are all on the host is best left to the processor. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_RESIDENCY_H
#define CULVERT_MEMORY_RESIDENCY_H

#include "memory/buffer.h"

bool culvert_managed_is_on_host(const culvert_buffer_t *buffer);

/* For a buffer that is about to be used once. If its pages move meanwhile, that costs only time. */
static inline void culvert_buffer_follow_pages(culvert_buffer_t *buffer)
{
    if (buffer->kind == CULVERT_MEMORY_MANAGED && culvert_managed_is_on_host(buffer)) {
        buffer->kind = CULVERT_MEMORY_MANAGED_ON_HOST;
        buffer->gpu = NULL;
    }
}

#endif
