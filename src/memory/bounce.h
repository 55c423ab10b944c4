/*
 * The bounce buffer: device memory of our own that can be exported, for data whose own memory
 * cannot. Each GPU gets one on first use, and lends regions of it. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_BOUNCE_H
#define CULVERT_MEMORY_BOUNCE_H

#include "base/log.h"
#include "memory/buffer.h"

typedef enum {
    CULVERT_BOUNCE_IN_NODE,
    CULVERT_BOUNCE_BETWEEN_NODES, /* fabric handles are worth a trial */
    CULVERT_BOUNCE_FOR_RDMA       /* from cuMemAlloc, which both kinds of registration take */
} culvert_bounce_use_t;

typedef struct {
    culvert_link_t all;
    uint64_t bytes;
    culvert_bounce_use_t use;
    culvert_gpus_t *gpus;
    const culvert_log_t *log;
} culvert_bounces_t;

/* The caller owns the storage, which must not move while the region is reserved. */
typedef struct {
    culvert_link_t link;
    culvert_buffer_t buffer;
} culvert_region_t;

void culvert_bounces_init(culvert_bounces_t *bounces, uint64_t bytes, culvert_bounce_use_t use,
                          culvert_gpus_t *gpus, const culvert_log_t *log);
void culvert_bounces_close(culvert_bounces_t *bounces);

/* Reserves up to `wanted` bytes: all of them if a gap is that large, else the largest gap.
 * CULVERT_BUSY if that is too small to be worth a copy. */
culvert_status_t culvert_bounces_reserve(culvert_bounces_t *bounces, culvert_gpu_t *gpu,
                                         uint64_t wanted, culvert_region_t *region);

static inline void culvert_region_release(culvert_region_t *region)
{
    culvert_list_remove(&region->link);
}

#endif
