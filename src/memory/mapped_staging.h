/*
 * Another rank's file of staging buffers, mapped in this process. Its blocks are pinned here as
 * they are needed, and stay so, since unpinning waits for the context's work. The caller holds the
 * lock.
 */
#ifndef CULVERT_MEMORY_MAPPED_STAGING_H
#define CULVERT_MEMORY_MAPPED_STAGING_H

#include "memory/staging_pool.h"

/* It starts as zeros. */
typedef struct {
    char *data;
    uint64_t bytes;
    struct culvert_pinned_part *pinned;
    size_t pinned_count;
    uint64_t part_bytes;
    bool pinning_failed;
} culvert_mapped_staging_t;

/* Where so many bytes of the file are, or NULL. The first call maps it. */
void *culvert_mapped_staging_at(culvert_mapped_staging_t *staging,
                                const culvert_shared_file_t *file, uint64_t offset, uint64_t bytes);
/* For such bytes. Returns whether GPUs now reach them. */
bool culvert_mapped_staging_pin(culvert_mapped_staging_t *staging,
                                const culvert_parameters_t *parameters, const culvert_gpu_t *gpu,
                                const void *data, uint64_t bytes);
void culvert_mapped_staging_close(culvert_mapped_staging_t *staging);

#endif
