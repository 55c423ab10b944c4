/*
 * Open MPI passes a request between threads with plain accesses and fences. These say the same in
 * the terms of C11, which ThreadSanitizer follows.
 */
#ifndef CULVERT_OMPI_HANDOVER_H
#define CULVERT_OMPI_HANDOVER_H

#include "ompi/request/request.h"

#include <stdbool.h>

/*
 * For Open MPI's inline code that runs after a handover: its completion flag and its reference
 * counts. TSan would take those for a race with whatever the next owner does.
 */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line); /* and reads */
void AnnotateIgnoreWritesEnd(const char *file, int line);
#define CULVERT_UNSEEN_BY_TSAN(statement)                                                          \
    do {                                                                                           \
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);                                             \
        statement;                                                                                 \
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);                                               \
    } while (0)
#else
#define CULVERT_UNSEEN_BY_TSAN(statement) statement
#endif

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

/* Open MPI sets the flag without release order, so a fence keeps the status and data before it. */
static inline void culvert_hand_over_completed(culvert_handover_t *handover,
                                               ompi_request_t *request)
{
    culvert_hand_over(handover);
    opal_atomic_wmb();
    CULVERT_UNSEEN_BY_TSAN(ompi_request_complete(request, true));
}

#endif
