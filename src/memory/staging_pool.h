/*
 * Staging buffers: host memory in which messages are staged or packed. Pinned ones are made on
 * demand, up to a limit, and kept. If they can, they lie in one file that the node's other ranks
 * map. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_STAGING_POOL_H
#define CULVERT_MEMORY_STAGING_POOL_H

#include "base/parameters.h"
#include "base/shared_file.h"
#include "memory/pinned.h"

/* Where another process finds a staging buffer. It crosses the wire. */
typedef struct {
    culvert_shared_file_t file;
    uint64_t offset;
} culvert_staging_address_t;

typedef struct {
    culvert_link_t link;
    const culvert_gpu_t *gpu; /* in whose context it is pinned; NULL if it is pageable */
    void *data;
    culvert_staging_address_t address; /* all zeros if it is private */
} culvert_staging_buffer_t;

typedef struct {
    const culvert_parameters_t *parameters;
    culvert_topology_t *topology; /* if not NULL, it puts staging buffers near their GPU */
    culvert_link_t spare;
    uint64_t pinned_bytes;
    uint64_t retry_time;
    culvert_staging_address_t next; /* of the next buffer to be made */
} culvert_staging_pool_t;

void culvert_staging_pool_init(culvert_staging_pool_t *pool, const culvert_parameters_t *parameters,
                               culvert_topology_t *topology);
/* Frees the buffers that are not in use. */
void culvert_staging_pool_trim(culvert_staging_pool_t *pool);
void culvert_staging_pool_close(culvert_staging_pool_t *pool);

/* With no pinned staging buffer left for `gpu`, a `vital` request gets a pageable one, so that no
 * transfer depends on another to finish, and any other gets CULVERT_BUSY. `gpu` may be NULL. */
culvert_status_t culvert_staging_pool_acquire(culvert_staging_pool_t *pool,
                                              const culvert_gpu_t *gpu, uint64_t bytes, bool vital,
                                              culvert_staging_buffer_t **buffer);
void culvert_staging_pool_release(culvert_staging_pool_t *pool, culvert_staging_buffer_t *buffer);

#endif
