#include "memory/allocations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Runtimes and sanitizers reserve terabytes of addresses too. So many probes cover 128 GiB, apart
 * from what the driver knows, and take about 9 ms. */
#define MOST_PROBES 65536

typedef struct {
    uintptr_t low;
    uintptr_t high;
} range_t;

static int compare_sizes(const void *left, const void *right)
{
    const range_t *a = left;
    const range_t *b = right;
    return (a->high - a->low > b->high - b->low) - (a->high - a->low < b->high - b->low);
}

/* The smallest come first. The caller frees them. */
static size_t read_inaccessible_ranges(range_t **ranges)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    size_t capacity = 0;
    size_t count = 0;
    while (maps != NULL && getline(&line, &capacity, maps) > 0) {
        char *rest = NULL;
        range_t range = {.low = strtoull(line, &rest, 16)};
        range.high = strtoull(rest + 1, &rest, 16);
        range_t *grown =
            strncmp(rest, " ---", 4) == 0 ? realloc(*ranges, (count + 1) * sizeof *grown) : NULL;
        if (grown != NULL) {
            *ranges = grown;
            grown[count++] = range;
        }
    }
    free(line);
    if (maps != NULL) {
        fclose(maps);
    }
    if (count > 0) {
        qsort(*ranges, count, sizeof **ranges, compare_sizes);
    }
    return count;
}

/* A small allocation is taken to lie at the same place in its block as its mapping does. */
static uintptr_t first_probe_from(uintptr_t address, uintptr_t like)
{
    return address + (like - address) % CULVERT_LEGACY_BLOCK_BYTES;
}

size_t culvert_allocations_list(culvert_gpus_t *gpus, uint64_t bytes, uintptr_t like,
                                culvert_buffer_t *found, size_t most)
{
    range_t *ranges = NULL;
    const size_t range_count = read_inaccessible_ranges(&ranges);
    size_t count = 0;
    size_t probes = 0;
    culvert_status_t status = CULVERT_OK;
    for (size_t i = 0; i < range_count; i++) {
        uintptr_t address = first_probe_from(ranges[i].low, like);
        while (address < ranges[i].high && status == CULVERT_OK && count < most &&
               probes++ < MOST_PROBES) {
            culvert_buffer_t *there = &found[count];
            status = culvert_buffer_probe(gpus, address, bytes, there);
            count += status == CULVERT_OK && there->gpu != NULL;
            address = first_probe_from(
                culvert_max(address + 1, there->allocation + there->allocation_bytes), like);
        }
    }
    free(ranges);
    return count;
}
