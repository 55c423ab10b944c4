/*
 * MPI calls from a host function in a CUDA stream. The driver runs host functions on a thread of
 * its own, and refuses its calls there. A proxy thread makes them instead, while the caller waits.
 */
#ifndef CULVERT_CUDA_HOST_FUNCTION_H
#define CULVERT_CUDA_HOST_FUNCTION_H

#include "base/status.h"

#include <stdbool.h>

/* Whether the calling thread is the driver's. */
bool culvert_in_host_function(void);
/* False there and on the proxy, where a wait for the context would include the waiter itself. False
 * on the progress thread too, where it would hold up the application's next MPI call. */
bool culvert_may_wait_for_context(void);
/* Returns the function's status and cause. The function must not take the lock. */
culvert_status_t culvert_call_by_proxy(culvert_status_t (*function)(void *), void *argument);
void culvert_proxy_stop(void);

#endif
