/* The one place that polls: the wire, the GPU, the mailboxes and the timers. */
#ifndef CULVERT_RUNTIME_PROGRESS_H
#define CULVERT_RUNTIME_PROGRESS_H

#include "runtime/runtime.h"

/* Advances messages and collectives, and returns how much happened. It takes the lock itself, and
 * does nothing if another thread holds that. */
unsigned culvert_progress(culvert_runtime_t *runtime);
/* Advances messages alone, for a caller that holds the lock. `core` is a runtime's. */
unsigned culvert_progress_poll(culvert_core_t *core);

/* One pass of a runtime's progress thread. */
culvert_pass_t culvert_progress_in_background(culvert_progress_thread_t *thread);

#endif
