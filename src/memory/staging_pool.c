#include "memory/staging_pool.h"

#include <stdlib.h>
#include <unistd.h>

#define RETRY_INTERVAL CULVERT_SECOND

void culvert_staging_pool_init(culvert_staging_pool_t *pool, const culvert_parameters_t *parameters,
                               culvert_topology_t *topology)
{
    *pool = (culvert_staging_pool_t){.parameters = parameters, .topology = topology};
    culvert_list_init(&pool->spare);
}

static void unpin(culvert_staging_pool_t *pool, culvert_link_t *link)
{
    culvert_staging_buffer_t *buffer = CULVERT_CONTAINER(link, culvert_staging_buffer_t, link);
    culvert_pinned_free(buffer->gpu, buffer->data, pool->parameters->pipeline_size);
    pool->pinned_bytes -= pool->parameters->pipeline_size;
    free(buffer);
}

void culvert_staging_pool_trim(culvert_staging_pool_t *pool)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&pool->spare)) != NULL;) {
        unpin(pool, link);
    }
    pool->next.offset = pool->pinned_bytes == 0 ? 0 : pool->next.offset;
}

void culvert_staging_pool_close(culvert_staging_pool_t *pool)
{
    culvert_staging_pool_trim(pool);
    culvert_shared_file_close(&pool->next.file);
}

static culvert_status_t allocate(culvert_staging_pool_t *pool, culvert_staging_buffer_t *buffer)
{
    const uint64_t bytes = pool->parameters->pipeline_size;
    culvert_staging_address_t *next = &pool->next;
    if (next->file.bytes == 0) {
        culvert_shared_file_create(
            &next->file, "culvert-staging",
            culvert_min(pool->parameters->pinned_limit, culvert_shared_file_limit()));
    }
    if ((buffer->data = culvert_shared_file_map(&next->file, next->offset, bytes)) == NULL) {
        return culvert_pinned_allocate(buffer->gpu, pool->topology, bytes, &buffer->data);
    }
    const culvert_status_t status =
        culvert_pinned_adopt(buffer->gpu, pool->topology, buffer->data, bytes);
    if (status == CULVERT_OK) {
        buffer->address = *next;
        next->offset += culvert_round_up(bytes, (uint64_t)getpagesize());
    }
    return status;
}

/* Every context can use a pinned buffer. It stays pinned in its first context, since unpinning
 * waits for that context's work. */
static culvert_staging_buffer_t *borrow_from_other_gpu(culvert_staging_pool_t *pool)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&pool->spare)) != NULL;) {
        culvert_staging_buffer_t *buffer = CULVERT_CONTAINER(link, culvert_staging_buffer_t, link);
        if (culvert_gpu_is_alive(buffer->gpu)) {
            return buffer;
        }
        unpin(pool, link);
    }
    return NULL;
}

static culvert_staging_buffer_t *acquire_pinned(culvert_staging_pool_t *pool,
                                                const culvert_gpu_t *gpu)
{
    CULVERT_LIST_EACH(link, &pool->spare) {
        culvert_staging_buffer_t *buffer = CULVERT_CONTAINER(link, culvert_staging_buffer_t, link);
        if (buffer->gpu == gpu) {
            culvert_list_remove(link);
            return buffer;
        }
    }
    const uint64_t bytes = pool->parameters->pipeline_size;
    const uint64_t limit = pool->parameters->pinned_limit;
    culvert_staging_buffer_t *buffer =
        pool->pinned_bytes + bytes > limit ? borrow_from_other_gpu(pool) : NULL;
    if (buffer != NULL) {
        return buffer;
    }
    if (pool->pinned_bytes + bytes > limit || culvert_now() < pool->retry_time) {
        return NULL;
    }
    if ((buffer = malloc(sizeof *buffer)) != NULL) {
        *buffer = (culvert_staging_buffer_t){.gpu = gpu};
    }
    if (buffer == NULL || allocate(pool, buffer) != CULVERT_OK) {
        pool->retry_time = culvert_now() + RETRY_INTERVAL;
        free(buffer);
        return NULL;
    }
    pool->pinned_bytes += bytes;
    return buffer;
}

culvert_status_t culvert_staging_pool_acquire(culvert_staging_pool_t *pool,
                                              const culvert_gpu_t *gpu, uint64_t bytes, bool vital,
                                              culvert_staging_buffer_t **buffer)
{
    if (gpu != NULL) {
        *buffer = bytes <= pool->parameters->pipeline_size ? acquire_pinned(pool, gpu) : NULL;
        if (*buffer != NULL || !vital) {
            return *buffer != NULL ? CULVERT_OK : CULVERT_BUSY;
        }
    }
    *buffer = malloc(sizeof **buffer + bytes);
    if (*buffer == NULL) {
        return vital ? CULVERT_OUT_OF_MEMORY("a staging buffer of a message") : CULVERT_BUSY;
    }
    **buffer = (culvert_staging_buffer_t){.data = *buffer + 1};
    return CULVERT_OK;
}

void culvert_staging_pool_release(culvert_staging_pool_t *pool, culvert_staging_buffer_t *buffer)
{
    if (buffer->gpu == NULL) {
        free(buffer);
    } else {
        /* At the front, where it is found first, while it is still in the processor's cache. */
        culvert_list_append(pool->spare.next, &buffer->link);
    }
}
