/*
 * Device copies that wait a moment for others, to share a launch. A launch takes about 10 us,
 * and one more copy in it almost nothing. Private to the engine.
 */
#ifndef CULVERT_ENGINE_QUEUE_H
#define CULVERT_ENGINE_QUEUE_H

#include "engine/engine.h"

struct culvert_engine_device;

typedef struct {
    culvert_grid_t target;
    culvert_grid_t source;
    uint32_t bytes;
    culvert_job_t *job; /* NULL: it belongs to the job of a later copy */
} culvert_queued_t;

/* All zeros is empty. */
typedef struct {
    unsigned count;
    uint64_t bytes;
    bool strided; /* at least one of the copies is */
    culvert_queued_t copies[CULVERT_BATCH_MAX_COPIES];
} culvert_queue_t;

static inline bool culvert_queued_is_strided(const culvert_queued_t *copy)
{
    return copy->target.length != 0 || copy->source.length != 0;
}

/* False for a copy that needs a launch of its own. Any other ends on the device stream, even if it
 * cannot be started. */
bool culvert_queue_add(struct culvert_engine_device *device, culvert_place_t target,
                       culvert_place_t source, uint64_t bytes, culvert_job_t *job);
/* The same for contiguous copies that are one job. It queues all of them or none. */
bool culvert_queue_add_batch(struct culvert_engine_device *device, const culvert_copy_t *copies,
                             size_t count, culvert_job_t *job);
void culvert_queue_launch(struct culvert_engine_device *device);

#endif
