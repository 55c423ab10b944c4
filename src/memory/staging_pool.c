#include "memory/staging_pool.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define RETRY_INTERVAL CULVERT_SECOND
#define BUFFER_ALIGNMENT 256

typedef struct culvert_staging_block {
    culvert_link_t link;
    const culvert_gpu_t *gpu; /* in whose context it is pinned, or NULL */
    void *data;
    uint64_t offset;
    uint64_t used;
    unsigned buffers;
} block_t;

void culvert_staging_pool_init(culvert_staging_pool_t *pool, const culvert_parameters_t *parameters,
                               culvert_topology_t *topology)
{
    *pool = (culvert_staging_pool_t){.parameters = parameters, .topology = topology};
    culvert_list_init(&pool->spare);
    /* Without it, all buffers are private. */
    culvert_shared_file_create(&pool->file, "culvert-staging",
                               culvert_min(parameters->pinned_limit, culvert_shared_file_limit()));
}

static block_t *block_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, block_t, link);
}

static void destroy(culvert_staging_pool_t *pool, block_t *block)
{
    const uint64_t bytes = pool->parameters->pipeline_size;
    if (block->gpu != NULL) {
        culvert_pinned_free(block->gpu, block->data, bytes);
    } else {
        munmap(block->data, bytes);
    }
    pool->bytes -= bytes;
    culvert_list_remove(&block->link);
    free(block);
}

void culvert_staging_pool_trim(culvert_staging_pool_t *pool)
{
    CULVERT_LIST_EACH(link, &pool->spare) {
        destroy(pool, block_of(link));
    }
    pool->next_offset = pool->bytes == 0 ? 0 : pool->next_offset;
}

void culvert_staging_pool_close(culvert_staging_pool_t *pool)
{
    culvert_staging_pool_trim(pool);
    culvert_shared_file_close(&pool->file);
}

/* A block that is neither shared nor pinned would be no better than the heap. */
static bool allocate(culvert_staging_pool_t *pool, block_t *block)
{
    const uint64_t bytes = pool->parameters->pipeline_size;
    if ((block->data = culvert_shared_file_map(&pool->file, pool->next_offset, bytes)) == NULL) {
        return block->gpu != NULL && culvert_pinned_allocate(block->gpu, pool->topology, bytes,
                                                             &block->data) == CULVERT_OK;
    }
    if (block->gpu != NULL &&
        culvert_pinned_adopt(block->gpu, pool->topology, block->data, bytes) != CULVERT_OK) {
        return false;
    }
    block->offset = pool->next_offset;
    pool->next_offset += culvert_round_up(bytes, (uint64_t)getpagesize());
    return true;
}

static block_t *create(culvert_staging_pool_t *pool, const culvert_gpu_t *gpu)
{
    block_t *block = culvert_now() >= pool->retry_time ? malloc(sizeof *block) : NULL;
    if (block == NULL) {
        return NULL;
    }
    *block = (block_t){.gpu = gpu, .offset = CULVERT_STAGING_PRIVATE};
    if (!allocate(pool, block)) {
        pool->retry_time = gpu != NULL ? culvert_now() + RETRY_INTERVAL : pool->retry_time;
        free(block);
        return NULL;
    }
    culvert_list_init(&block->link);
    pool->bytes += pool->parameters->pipeline_size;
    return block;
}

/* Every context can use a pinned block. It stays pinned in its first context, since unpinning waits
 * for that context's work. */
static block_t *find_unused(culvert_staging_pool_t *pool, const culvert_gpu_t *gpu)
{
    const culvert_parameters_t *parameters = pool->parameters;
    CULVERT_LIST_EACH(link, &pool->spare) {
        if (block_of(link)->gpu == gpu) {
            return block_of(link);
        }
    }
    CULVERT_LIST_EACH(link, &pool->spare) {
        block_t *block = block_of(link);
        if (pool->bytes + parameters->pipeline_size <= parameters->pinned_limit) {
            break;
        }
        if (gpu == NULL || (block->gpu != NULL && culvert_gpu_is_alive(block->gpu))) {
            return block;
        }
        destroy(pool, block);
    }
    return pool->bytes + parameters->pipeline_size <= parameters->pinned_limit ? create(pool, gpu)
                                                                               : NULL;
}

culvert_staging_buffer_t *culvert_staging_pool_take(culvert_staging_pool_t *pool,
                                                    const culvert_gpu_t *gpu, uint64_t bytes)
{
    const uint64_t room = pool->parameters->pipeline_size;
    block_t *block = pool->open;
    culvert_staging_buffer_t *buffer = bytes <= room ? malloc(sizeof *buffer) : NULL;
    if (buffer != NULL && (block == NULL || block->gpu != gpu || block->used + bytes > room)) {
        block = find_unused(pool, gpu);
    }
    if (buffer == NULL || block == NULL) {
        free(buffer);
        return NULL;
    }
    *buffer = (culvert_staging_buffer_t){
        block, gpu != NULL, (char *)block->data + block->used,
        block->offset + (block->offset != CULVERT_STAGING_PRIVATE ? block->used : 0)};
    culvert_list_remove(&block->link);
    block->used += culvert_round_up(bytes, BUFFER_ALIGNMENT);
    block->buffers++;
    pool->open = block;
    return buffer;
}

culvert_status_t culvert_staging_pool_acquire(culvert_staging_pool_t *pool,
                                              const culvert_gpu_t *gpu, uint64_t bytes, bool vital,
                                              culvert_staging_buffer_t **buffer)
{
    if (gpu != NULL) {
        *buffer = culvert_staging_pool_take(pool, gpu, bytes);
        if (*buffer != NULL || !vital) {
            return *buffer != NULL ? CULVERT_OK : CULVERT_BUSY;
        }
    }
    *buffer = malloc(sizeof **buffer + bytes);
    if (*buffer == NULL) {
        return vital ? CULVERT_OUT_OF_MEMORY("a staging buffer of a message") : CULVERT_BUSY;
    }
    **buffer = (culvert_staging_buffer_t){.data = *buffer + 1, .offset = CULVERT_STAGING_PRIVATE};
    return CULVERT_OK;
}

void culvert_staging_pool_release(culvert_staging_pool_t *pool, culvert_staging_buffer_t *buffer)
{
    block_t *block = buffer->block;
    free(buffer);
    if (block != NULL && --block->buffers == 0) {
        block->used = 0;
        pool->open = pool->open != block ? pool->open : NULL;
        /* At the front, where it is found first, while it is still in the processor's cache. */
        culvert_list_append(pool->spare.next, &block->link);
    }
}
