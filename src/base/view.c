#include "base/view.h"

#include "base/util.h"

#include <string.h>

bool culvert_view_span(culvert_view_t view, uint64_t bytes, uintptr_t *low, uintptr_t *high)
{
    const culvert_layout_t *layout = view.layout;
    uint64_t end = 0;
    if (__builtin_add_overflow(view.position, bytes, &end)) {
        return false;
    }
    if (layout == NULL || bytes == 0) {
        *low = view.base + view.position;
        return !__builtin_add_overflow(view.base, end, high);
    }
    int64_t first = 0;
    int64_t last = 0;
    if (__builtin_mul_overflow(view.position / layout->size, layout->extent, &first) ||
        __builtin_mul_overflow((end - 1) / layout->size, layout->extent, &last)) {
        return false;
    }
    int64_t below = 0;
    int64_t above = 0;
    uint64_t width = 0;
    if (__builtin_add_overflow(first < last ? first : last, layout->low, &below) ||
        __builtin_add_overflow(first < last ? last : first, layout->high, &above) ||
        __builtin_sub_overflow(above, below, &width)) {
        return false;
    }
    /* The base alone may wrap: callers shift it by a datatype's absolute addresses. */
    *low = view.base + (uintptr_t)below;
    return !__builtin_add_overflow(*low, width, high);
}

static void enter_block(culvert_cursor_t *cursor)
{
    const culvert_run_t *run = cursor->run;
    cursor->address = cursor->element + (uintptr_t)run->offset +
                      cursor->index[0] * (uintptr_t)run->stride[0] +
                      cursor->index[1] * (uintptr_t)run->stride[1];
    cursor->left = run->length;
}

static const culvert_run_t *run_holding(const culvert_layout_t *layout, uint64_t position)
{
    size_t low = 0;
    size_t high = layout->run_count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        *(layout->runs[middle].position <= position ? &low : &high) = middle;
    }
    return &layout->runs[low];
}

void culvert_cursor_init(culvert_cursor_t *cursor, culvert_view_t view)
{
    const culvert_layout_t *layout = view.layout;
    if (layout == NULL) {
        *cursor = (culvert_cursor_t){.address = view.base + view.position, .left = UINT64_MAX};
        return;
    }
    const culvert_run_t *run = run_holding(layout, view.position % layout->size);
    const uint64_t in_run = view.position % layout->size - run->position;
    const uint64_t block = in_run / run->length;
    *cursor = (culvert_cursor_t){.layout = layout,
                                 .element = view.base + view.position / layout->size *
                                                            (uintptr_t)layout->extent,
                                 .run = run,
                                 .index = {block % run->count[0], block / run->count[0]}};
    enter_block(cursor);
    cursor->address += in_run % run->length;
    cursor->left -= in_run % run->length;
}

void culvert_cursor_advance(culvert_cursor_t *cursor, uint64_t bytes)
{
    const culvert_layout_t *layout = cursor->layout;
    if (layout == NULL || bytes < cursor->left) {
        cursor->address += bytes;
        cursor->left -= bytes;
        return;
    }
    int level = 0;
    while (level < CULVERT_RUN_LEVELS && ++cursor->index[level] == cursor->run->count[level]) {
        cursor->index[level++] = 0;
    }
    if (level == CULVERT_RUN_LEVELS && ++cursor->run == layout->runs + layout->run_count) {
        cursor->run = layout->runs;
        cursor->element += (uintptr_t)layout->extent;
    }
    enter_block(cursor);
}

typedef char bytes16_t __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t words2_t __attribute__((vector_size(16)));

/* Over zeros, memmem alone is 30 times slower if the sequence ends in zeros, as a small number
 * does. */
static bool block_contains(const char *data, size_t bytes, const char *sought, size_t length)
{
    const size_t step = sizeof(bytes16_t);
    for (; bytes >= step + length; data += step, bytes -= step) {
        const words2_t starts = (words2_t)((*(const bytes16_t *)data == sought[0]) &
                                           (*(const bytes16_t *)(data + 1) == sought[1]) &
                                           (*(const bytes16_t *)(data + 2) == sought[2]));
        if ((starts[0] | starts[1]) != 0 &&
            memmem(data, step + length - 1, sought, length) != NULL) {
            return true;
        }
    }
    return memmem(data, bytes, sought, length) != NULL;
}

bool culvert_view_contains(culvert_view_t view, uint64_t bytes, const void *sought, size_t length)
{
    culvert_cursor_t cursor;
    culvert_cursor_init(&cursor, view);
    while (bytes > 0) {
        const uint64_t block = culvert_min(bytes, cursor.left);
        if (block_contains((const char *)cursor.address, block, sought, length)) {
            return true;
        }
        culvert_cursor_advance(&cursor, block);
        bytes -= block;
    }
    return false;
}

static void measure_block(culvert_pairing_t *pairing)
{
    pairing->length = culvert_min(pairing->left, culvert_min(pairing->to.left, pairing->from.left));
}

void culvert_pairing_init(culvert_pairing_t *pairing, culvert_view_t target, culvert_view_t source,
                          uint64_t bytes)
{
    culvert_cursor_init(&pairing->to, target);
    culvert_cursor_init(&pairing->from, source);
    pairing->left = bytes;
    measure_block(pairing);
}

void culvert_pairing_advance(culvert_pairing_t *pairing)
{
    culvert_cursor_advance(&pairing->to, pairing->length);
    culvert_cursor_advance(&pairing->from, pairing->length);
    pairing->left -= pairing->length;
    measure_block(pairing);
}
