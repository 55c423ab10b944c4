/*
 * Reductions that wait a moment for others, to share a launch, as the many gradients of a model
 * do. Those in one launch have the same element and operation. Private to the engine.
 */
#ifndef CULVERT_ENGINE_REDUCE_QUEUE_H
#define CULVERT_ENGINE_REDUCE_QUEUE_H

#include "engine/engine.h"

struct culvert_engine_device;

/* All zeros is empty. */
typedef struct {
    unsigned count;
    unsigned addresses;
    uint64_t bytes;
    culvert_element_t element;
    culvert_job_t *jobs[CULVERT_TOTALS_MAX];
    culvert_totals_arguments_t arguments;
} culvert_reduce_queue_t;

/* The job ends on the device stream, even if it cannot be started. The kernels are loaded. */
void culvert_reduce_queue_add(struct culvert_engine_device *device, culvert_element_t element,
                              const culvert_total_arguments_t *total, culvert_job_t *job);
void culvert_reduce_queue_launch(struct culvert_engine_device *device);

#endif
