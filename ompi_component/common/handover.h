/*
 * Open MPI passes a request between threads with plain accesses and fences. These two say the same
 * in the terms of C11, which ThreadSanitizer follows.
 */
#ifndef CULVERT_OMPI_HANDOVER_H
#define CULVERT_OMPI_HANDOVER_H

#include <stdbool.h>

typedef struct {
    bool done;
} culvert_handover_t;

static inline void culvert_hand_over(culvert_handover_t *handover)
{
    __atomic_store_n(&handover->done, true, __ATOMIC_RELEASE);
}

static inline void culvert_take_over(const culvert_handover_t *handover)
{
    (void)__atomic_load_n(&handover->done, __ATOMIC_ACQUIRE);
}

#endif
