/* Reduces an operand into a window: by a kernel if it can, and otherwise on the host. Private to
 * rma. */
#ifndef CULVERT_RMA_ACCUMULATE_H
#define CULVERT_RMA_ACCUMULATE_H

#include "rma/service.h"

/* Stores in `target` the reduction of `operand` and `old`, which is the target or a copy of it.
 * Each may be any memory. */
culvert_status_t culvert_accumulate_on_host(culvert_engine_t *engine,
                                            const culvert_reduction_t *reduction,
                                            const culvert_buffer_t *target,
                                            const culvert_buffer_t *old,
                                            const culvert_buffer_t *operand, uint64_t bytes);
/* For an operand that is still at the origin. It finishes the service, now or later. */
void culvert_accumulate(culvert_service_t *service);

#endif
