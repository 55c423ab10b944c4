/* How a lower layer tells a higher one that an asynchronous operation has ended. The caller embeds
 * it in an object that outlives the operation. `done` is called with the lock held. */
#ifndef CULVERT_BASE_COMPLETION_H
#define CULVERT_BASE_COMPLETION_H

#include "base/status.h"

typedef struct culvert_completion {
    void (*done)(struct culvert_completion *completion, culvert_status_t status);
} culvert_completion_t;

#endif
