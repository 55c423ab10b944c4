/*
 * A flattened datatype: where the bytes of one element lie, as runs of evenly spaced blocks.
 * A layout is immutable once built. Whoever built it frees it, after its last use.
 */
#ifndef CULVERT_BASE_LAYOUT_H
#define CULVERT_BASE_LAYOUT_H

#include "base/run.h"
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    uint64_t size;  /* packed bytes of one element; never 0 */
    int64_t extent; /* from one element to the next */
    int64_t low; /* an element touches only offsets from `low` up to, but not including, `high` */
    int64_t high;
    uint64_t alignment; /* a power of two that divides every offset, length and stride */
    uint64_t serial;    /* names the run table in caches; never reused in this process */
    size_t run_count;
    const culvert_run_t *runs;
} culvert_layout_t;

/* Finds the strides in a sequence of blocks. Start from all zeros. */
typedef struct {
    culvert_run_t *runs;
    size_t run_count;
    size_t capacity;
    culvert_run_t row; /* blocks that are not yet part of a run */
    int64_t block_offset;
    uint64_t block_length; /* bytes that are not yet part of a row */
    bool out_of_memory;
} culvert_layout_builder_t;

void culvert_layout_add_block(culvert_layout_builder_t *builder, int64_t offset, uint64_t length);
/* The same for `count` blocks that are `stride` apart, in a time that does not depend on `count`.
 */
void culvert_layout_add_blocks(culvert_layout_builder_t *builder, int64_t offset, uint64_t length,
                               uint64_t count, int64_t stride);
/* Consumes the builder. */
culvert_status_t culvert_layout_build(culvert_layout_builder_t *builder, int64_t extent,
                                      culvert_layout_t **layout);
void culvert_layout_free(culvert_layout_t *layout);

/* Describes runs that the caller keeps. It fails if they are inconsistent or overflow, so they
 * may come from the wire. */
culvert_status_t culvert_layout_init(culvert_layout_t *layout, const culvert_run_t *runs,
                                     size_t run_count, int64_t extent);

#endif
