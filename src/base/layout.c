#include "base/layout.h"

#include "base/util.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Makes a part at `offset` the next repetition of the run's `level`, if it continues the stride. */
static bool repeat(culvert_run_t *run, int level, int64_t offset)
{
    if (run->count[level] == 1) {
        run->stride[level] = offset - run->offset;
    } else if (offset != run->offset + (int64_t)run->count[level] * run->stride[level]) {
        return false;
    }
    run->count[level]++;
    return true;
}

static uint64_t run_bytes(const culvert_run_t *run)
{
    return run->length * run->count[0] * run->count[1];
}

static void finish_row(culvert_layout_builder_t *builder)
{
    culvert_run_t row = builder->row;
    if (row.length == 0) {
        return;
    }
    if (builder->run_count > 0) {
        culvert_run_t *last = &builder->runs[builder->run_count - 1];
        if (last->length == row.length && last->count[0] == row.count[0] &&
            last->stride[0] == row.stride[0] && repeat(last, 1, row.offset)) {
            return;
        }
        row.position = last->position + run_bytes(last);
    }
    if (builder->run_count == builder->capacity) {
        const size_t capacity = builder->capacity * 2 + 1;
        culvert_run_t *runs = realloc(builder->runs, capacity * sizeof *runs);
        if (runs == NULL) {
            builder->out_of_memory = true;
            return;
        }
        builder->runs = runs;
        builder->capacity = capacity;
    }
    builder->runs[builder->run_count++] = row;
}

static void finish_block(culvert_layout_builder_t *builder)
{
    if (builder->block_length == 0 || (builder->row.length == builder->block_length &&
                                       repeat(&builder->row, 0, builder->block_offset))) {
        return;
    }
    finish_row(builder);
    builder->row = (culvert_run_t){
        .offset = builder->block_offset, .length = builder->block_length, .count = {1, 1}};
}

void culvert_layout_add_block(culvert_layout_builder_t *builder, int64_t offset, uint64_t length)
{
    if (length == 0) {
        return;
    }
    if (offset == builder->block_offset + (int64_t)builder->block_length) {
        builder->block_length += length;
        return;
    }
    finish_block(builder);
    builder->block_offset = offset;
    builder->block_length = length;
}

/* Whether the block that is not yet part of the row will continue it, by this stride. */
static bool row_goes_on(const culvert_layout_builder_t *builder, uint64_t length, int64_t stride)
{
    const culvert_run_t *row = &builder->row;
    return builder->block_length == length && row->length == length && row->count[0] > 1 &&
           row->stride[0] == stride &&
           builder->block_offset == row->offset + (int64_t)row->count[0] * stride;
}

void culvert_layout_add_blocks(culvert_layout_builder_t *builder, int64_t offset, uint64_t length,
                               uint64_t count, int64_t stride)
{
    if (length == 0 || stride == (int64_t)length) {
        culvert_layout_add_block(builder, offset, length * count);
        return;
    }
    for (; count > 0; count--, offset += stride) {
        culvert_layout_add_block(builder, offset, length);
        if (row_goes_on(builder, length, stride)) {
            builder->row.count[0] += count - 1;
            builder->block_offset += (int64_t)(count - 1) * stride;
            return;
        }
    }
}

culvert_status_t culvert_layout_build(culvert_layout_builder_t *builder, int64_t extent,
                                      culvert_layout_t **layout)
{
    finish_block(builder);
    finish_row(builder);
    *layout = builder->out_of_memory ? NULL : malloc(sizeof **layout);
    const culvert_status_t status =
        *layout == NULL ? CULVERT_OUT_OF_MEMORY("a datatype")
                        : culvert_layout_init(*layout, builder->runs, builder->run_count, extent);
    if (status != CULVERT_OK) {
        free(builder->runs);
        free(*layout);
        *layout = NULL;
    }
    return status;
}

void culvert_layout_free(culvert_layout_t *layout)
{
    if (layout != NULL) {
        free((void *)layout->runs);
        free(layout);
    }
}

/* Adds one run to the layout's size, bounds and alignment. */
static bool include_run(culvert_layout_t *layout, const culvert_run_t *run)
{
    uint64_t bytes = run->length;
    int64_t low = run->offset;
    int64_t high = 0;
    if (run->position != layout->size || __builtin_add_overflow(low, run->length, &high)) {
        return false;
    }
    layout->alignment |= (uint64_t)run->offset | run->length;
    for (int level = 0; level < CULVERT_RUN_LEVELS; level++) {
        int64_t reach = 0;
        int64_t *bound = run->stride[level] < 0 ? &low : &high;
        if (__builtin_mul_overflow(bytes, run->count[level], &bytes) || bytes == 0 ||
            __builtin_mul_overflow(run->count[level] - 1, run->stride[level], &reach) ||
            __builtin_add_overflow(*bound, reach, bound)) {
            return false;
        }
        layout->alignment |= (uint64_t)run->stride[level];
    }
    layout->low = low < layout->low ? low : layout->low;
    layout->high = high > layout->high ? high : layout->high;
    return !__builtin_add_overflow(layout->size, bytes, &layout->size);
}

culvert_status_t culvert_layout_init(culvert_layout_t *layout, const culvert_run_t *runs,
                                     size_t run_count, int64_t extent)
{
    static _Atomic uint64_t last_serial;
    *layout = (culvert_layout_t){.extent = extent,
                                 .low = INT64_MAX,
                                 .high = INT64_MIN,
                                 .alignment = (uint64_t)extent,
                                 .serial = run_count > 1 ? ++last_serial : 0,
                                 .run_count = run_count,
                                 .runs = runs};
    bool valid = run_count > 0;
    for (size_t i = 0; valid && i < run_count; i++) {
        valid = include_run(layout, &runs[i]);
    }
    layout->alignment &= -layout->alignment;
    return valid ? CULVERT_OK
                 : CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, "a datatype is empty or overflows");
}
