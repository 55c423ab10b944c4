#include "rma/regions.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

typedef struct {
    uintptr_t low;
    uintptr_t high;
} range_t;

/* Ranges that overlap are equal. */
static int compare(const void *first, const void *second)
{
    const range_t *a = first;
    const range_t *b = second;
    return (a->low >= b->high) - (a->high <= b->low);
}

static range_t *overlapping(const culvert_regions_t *regions, range_t range)
{
    range_t *const *found = tfind(&range, &regions->tree, compare);
    return found != NULL ? *found : NULL;
}

culvert_status_t culvert_regions_add(culvert_regions_t *regions, uintptr_t base, uint64_t bytes)
{
    if (bytes == 0) {
        regions->empty++;
        return CULVERT_OK;
    }
    if (base + bytes < base || overlapping(regions, (range_t){base, base + bytes}) != NULL) {
        return CULVERT_FAIL(
            CULVERT_ERROR_REGION,
            "the %" PRIu64 " bytes at 0x%" PRIxPTR " overlap memory that is attached", bytes, base);
    }
    range_t *range = malloc(sizeof *range);
    if (range != NULL) {
        *range = (range_t){base, base + bytes};
    }
    if (range == NULL || tsearch(range, &regions->tree, compare) == NULL) {
        free(range);
        return CULVERT_OUT_OF_MEMORY("a window's region");
    }
    return CULVERT_OK;
}

culvert_status_t culvert_regions_remove(culvert_regions_t *regions, uintptr_t base)
{
    range_t *range = overlapping(regions, (range_t){base, base + 1});
    if (range != NULL && range->low == base) {
        tdelete(range, &regions->tree, compare);
        free(range);
    } else if (regions->empty > 0) {
        regions->empty--;
    } else {
        return CULVERT_FAIL(CULVERT_ERROR_REGION, "no memory is attached at 0x%" PRIxPTR, base);
    }
    return CULVERT_OK;
}

bool culvert_regions_hold(const culvert_regions_t *regions, uintptr_t low, uintptr_t high)
{
    for (const range_t *range;
         low < high && (range = overlapping(regions, (range_t){low, low + 1})) != NULL;) {
        low = range->high;
    }
    return low >= high;
}

void culvert_regions_clear(culvert_regions_t *regions)
{
    tdestroy(regions->tree, free);
    *regions = (culvert_regions_t){0};
}
