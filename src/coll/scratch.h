/* A schedule's scratch memory: part of the bounce buffer if that keeps the data on the GPU, and
 * otherwise host memory. Private to coll.  */
#ifndef CULVERT_COLL_SCRATCH_H
#define CULVERT_COLL_SCRATCH_H

#include "coll/task.h"

/* Start from all zeros. */
typedef struct {
    uintptr_t address;
    culvert_reason_t host_reason; /* why it is not on the GPU */
    bool on_device;
    uint64_t waiting_since;
    culvert_region_t region;
    void *memory; /* kept for the next schedule */
    uint64_t memory_bytes;
} culvert_scratch_t;

/* The most device memory that one collective takes. The rest lets messages bounce meanwhile. */
uint64_t culvert_scratch_limit(const culvert_core_t *core);
/* CULVERT_PENDING while it waits, briefly, for others to give device memory back. */
culvert_status_t culvert_scratch_acquire(culvert_scratch_t *scratch, const culvert_task_t *task,
                                         const culvert_schedule_t *schedule);
void culvert_scratch_release(culvert_scratch_t *scratch, culvert_core_t *core);
/* Frees its host memory, unless that is small. */
void culvert_scratch_trim(culvert_scratch_t *scratch);
void culvert_scratch_free(culvert_scratch_t *scratch);

static inline culvert_site_t culvert_scratch_resolve(const culvert_scratch_t *scratch,
                                                     culvert_site_t site)
{
    if (site.area == CULVERT_AREA_SCRATCH) {
        site.area = CULVERT_AREA_MEMORY;
        site.view.base += scratch->address;
    }
    return site;
}

#endif
