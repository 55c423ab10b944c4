#include "memory/mapped_staging.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct culvert_pinned_part {
    const culvert_gpu_t *gpu; /* in whose context */
    uint64_t offset;
} part_t;

void *culvert_mapped_staging_at(culvert_mapped_staging_t *staging,
                                const culvert_shared_file_t *file, uint64_t offset, uint64_t bytes)
{
    if (staging->bytes == 0 && file->bytes <= culvert_shared_file_limit()) {
        staging->bytes = file->bytes;
        staging->data = culvert_shared_file_map(file, 0, staging->bytes);
    }
    return staging->data != NULL && offset <= staging->bytes && bytes <= staging->bytes - offset
               ? staging->data + offset
               : NULL;
}

/* A destroyed context takes its pinning with it. */
static bool is_pinned(culvert_mapped_staging_t *staging, uint64_t offset)
{
    for (part_t *part = staging->pinned;
         part != NULL && part < staging->pinned + staging->pinned_count; part++) {
        if (part->offset == offset) {
            if (culvert_gpu_is_alive(part->gpu)) {
                return true;
            }
            *part = staging->pinned[--staging->pinned_count];
            break;
        }
    }
    return false;
}

/* False if the driver still knows some of the addresses. */
static bool unpin_all(culvert_mapped_staging_t *staging)
{
    bool unpinned = true;
    while (staging->pinned_count > 0) {
        const part_t *part = &staging->pinned[--staging->pinned_count];
        unpinned &= culvert_unpin(part->gpu, staging->data + part->offset);
    }
    return unpinned;
}

/* The driver refuses a copy across two pinned ranges. A part is one of the other rank's blocks, and
 * so holds each buffer whole, unless that rank has another pml_culvert_pipeline_size. */
bool culvert_mapped_staging_pin(culvert_mapped_staging_t *staging,
                                const culvert_parameters_t *parameters, const culvert_gpu_t *gpu,
                                const void *data, uint64_t bytes)
{
    const uint64_t length = culvert_round_up(parameters->pipeline_size, (uint64_t)getpagesize());
    const uint64_t first = (const char *)data - staging->data;
    const uint64_t offset = first / length * length;
    /* culvert-tune changes it, between messages. */
    if (length != staging->part_bytes) {
        staging->pinning_failed = !unpin_all(staging);
        staging->part_bytes = length;
    }
    if (first + bytes > offset + length ||
        offset + length > culvert_min(staging->bytes, parameters->pinned_limit)) {
        return false;
    }
    if (is_pinned(staging, offset)) {
        return true;
    }
    part_t *pinned = staging->pinning_failed
                         ? NULL
                         : realloc(staging->pinned, (staging->pinned_count + 1) * sizeof *pinned);
    if (pinned == NULL) {
        return false;
    }
    staging->pinned = pinned;
    staging->pinning_failed = culvert_pin(gpu, staging->data + offset, length) != CULVERT_OK;
    if (!staging->pinning_failed) {
        pinned[staging->pinned_count++] = (part_t){gpu, offset};
    }
    return !staging->pinning_failed;
}

void culvert_mapped_staging_close(culvert_mapped_staging_t *staging)
{
    /* Addresses that the driver still knows must not be given to anything else. */
    if (staging->data != NULL && unpin_all(staging)) {
        munmap(staging->data, staging->bytes);
    }
    free(staging->pinned);
    staging->pinned = NULL;
    staging->data = NULL;
}
