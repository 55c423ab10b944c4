/* The memory of a dynamic window: ranges of addresses that do not overlap. */
#ifndef CULVERT_RMA_REGIONS_H
#define CULVERT_RMA_REGIONS_H

#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

/* All zeros is empty. */
typedef struct {
    void *tree;
    uint64_t empty; /* regions of no bytes, which are only counted */
} culvert_regions_t;

culvert_status_t culvert_regions_add(culvert_regions_t *regions, uintptr_t base, uint64_t bytes);
culvert_status_t culvert_regions_remove(culvert_regions_t *regions, uintptr_t base);
/* Whether one region, or several that adjoin, hold all from `low` up to `high`. */
bool culvert_regions_hold(const culvert_regions_t *regions, uintptr_t low, uintptr_t high);
void culvert_regions_clear(culvert_regions_t *regions);

#endif
