/*
 * Staging buffers: host memory in which messages are staged or packed. They are cut from blocks of
 * pml_culvert_pipeline_size, which are made on demand, up to a limit, and kept. If they can, the
 * blocks lie in one file that the node's other ranks map. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_STAGING_POOL_H
#define CULVERT_MEMORY_STAGING_POOL_H

#include "base/parameters.h"
#include "base/shared_file.h"
#include "memory/pinned.h"

#define CULVERT_STAGING_PRIVATE UINT64_MAX

typedef struct {
    struct culvert_staging_block *block; /* NULL if it is from the heap */
    bool is_pinned;
    void *data;
    uint64_t offset; /* in the file, or CULVERT_STAGING_PRIVATE */
} culvert_staging_buffer_t;

typedef struct {
    const culvert_parameters_t *parameters;
    culvert_topology_t *topology; /* if not NULL, it puts staging buffers near their GPU */
    culvert_link_t spare;
    struct culvert_staging_block *open; /* in use, and the last to be cut from */
    uint64_t bytes;                     /* of all blocks */
    uint64_t retry_time;
    culvert_shared_file_t file;
    uint64_t next_offset;
} culvert_staging_pool_t;

void culvert_staging_pool_init(culvert_staging_pool_t *pool, const culvert_parameters_t *parameters,
                               culvert_topology_t *topology);
/* Frees the blocks that are not in use. */
void culvert_staging_pool_trim(culvert_staging_pool_t *pool);
void culvert_staging_pool_close(culvert_staging_pool_t *pool);

/* A buffer from a block, which is pinned unless `gpu` is NULL. NULL if there is no room. */
culvert_staging_buffer_t *culvert_staging_pool_take(culvert_staging_pool_t *pool,
                                                    const culvert_gpu_t *gpu, uint64_t bytes);
/* With no pinned buffer left for `gpu`, a `vital` request gets one from the heap, so that no
 * transfer depends on another to finish, and any other gets CULVERT_BUSY. With no `gpu`, all do. */
culvert_status_t culvert_staging_pool_acquire(culvert_staging_pool_t *pool,
                                              const culvert_gpu_t *gpu, uint64_t bytes, bool vital,
                                              culvert_staging_buffer_t **buffer);
void culvert_staging_pool_release(culvert_staging_pool_t *pool, culvert_staging_buffer_t *buffer);

#endif
