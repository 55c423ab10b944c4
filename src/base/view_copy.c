/* Copies between views of host memory. Blocks that are evenly spaced are copied by one tight loop.
 */
#include "base/view.h"

#include "base/util.h"

#include <inttypes.h>
#include <string.h>

/* Elements that are small, or interleaved as a matrix's columns are, are copied many at a time: one
 * block of all of them after another. */
#define SMALL_ELEMENT 128
#define ELEMENTS_AT_ONCE 64
/* Between two layouts, the data passes through so many packed bytes. */
#define BETWEEN_BYTES 4096

typedef struct {
    uintptr_t address;
    int64_t stride;
} row_t;

/* Each block is two moves of `word` bytes, which overlap if it is shorter than two words. */
static inline __attribute__((always_inline)) void copy_short(row_t to, row_t from, uint64_t length,
                                                             uint64_t count, size_t word)
{
    const uint64_t tail = length - word;
    for (; count > 0; count--, to.address += to.stride, from.address += from.stride) {
        memcpy((void *)to.address, (const void *)from.address, word);
        memcpy((void *)(to.address + tail), (const void *)(from.address + tail), word);
    }
}

static inline __attribute__((always_inline)) void copy_row(row_t to, row_t from, uint64_t length,
                                                           uint64_t count)
{
    if (length > 32) {
        for (; count > 0; count--, to.address += to.stride, from.address += from.stride) {
            memcpy((void *)to.address, (const void *)from.address, length);
        }
    } else if (length >= 16) {
        copy_short(to, from, length, count, 16);
    } else if (length >= 8) {
        copy_short(to, from, length, count, 8);
    } else if (length >= 4) {
        copy_short(to, from, length, count, 4);
    } else if (length >= 2) {
        copy_short(to, from, length, count, 2);
    } else {
        copy_short(to, from, length, count, 1);
    }
}

static inline __attribute__((always_inline)) void move_row(row_t spread, row_t packed, bool packs,
                                                           uint64_t length, uint64_t count)
{
    copy_row(packs ? packed : spread, packs ? spread : packed, length, count);
}

/* Moves the packed bytes of `count` elements. The cursor may be anywhere in one. */
static void move_elements(culvert_cursor_t *cursor, uintptr_t packed, bool packs, uint64_t count)
{
    const culvert_layout_t *layout = cursor->layout;
    for (uint64_t done = 0; done < layout->size;) {
        const uint64_t length = culvert_min(cursor->left, layout->size - done);
        move_row((row_t){cursor->address, layout->extent},
                 (row_t){packed + done, (int64_t)layout->size}, packs, length, count);
        culvert_cursor_advance(cursor, length);
        done += length;
    }
    cursor->element += (count - 1) * (uintptr_t)layout->extent;
    cursor->address += (count - 1) * (uintptr_t)layout->extent;
}

/* Moves the whole blocks that are left of the cursor's row, or else a part of one. Returns the
 * bytes. */
static inline uint64_t move_blocks(culvert_cursor_t *cursor, uintptr_t packed, bool packs,
                                   uint64_t bytes)
{
    const culvert_run_t *run = cursor->run;
    const uint64_t length = culvert_min(cursor->left, bytes);
    uint64_t count = length == run->length ? run->count[0] - cursor->index[0] : 1;
    if (count * length > bytes) {
        count = bytes / length;
    }
    move_row((row_t){cursor->address, run->stride[0]}, (row_t){packed, (int64_t)length}, packs,
             length, count);
    cursor->index[0] += count - 1;
    culvert_cursor_advance(cursor, length);
    return count * length;
}

static void move(culvert_cursor_t *cursor, uintptr_t packed, bool packs, uint64_t bytes)
{
    const uint64_t size = cursor->layout->size;
    const bool together = culvert_min(size, imaxabs(cursor->layout->extent)) <= SMALL_ELEMENT;
    const uintptr_t end = packed + bytes;
    while (together && end - packed >= 2 * size) {
        const uint64_t count = culvert_min((end - packed) / size, ELEMENTS_AT_ONCE);
        move_elements(cursor, packed, packs, count);
        packed += count * size;
    }
    while (packed < end) {
        packed += move_blocks(cursor, packed, packs, end - packed);
    }
}

static CULVERT_APART void copy_with_gaps(culvert_view_t target, culvert_view_t source,
                                         uint64_t bytes)
{
    culvert_cursor_t to;
    culvert_cursor_t from;
    culvert_cursor_init(&to, target);
    culvert_cursor_init(&from, source);
    if (target.layout == NULL) {
        move(&from, to.address, true, bytes);
    } else if (source.layout == NULL) {
        move(&to, from.address, false, bytes);
    } else {
        char between[BETWEEN_BYTES];
        for (uint64_t done = 0; done < bytes; done += sizeof between) {
            const uint64_t length = culvert_min(bytes - done, sizeof between);
            move(&from, (uintptr_t)between, true, length);
            move(&to, (uintptr_t)between, false, length);
        }
    }
}

void culvert_view_copy(culvert_view_t target, culvert_view_t source, uint64_t bytes)
{
    if (target.layout != NULL || source.layout != NULL) {
        copy_with_gaps(target, source, bytes);
    } else if (bytes > 0) {
        memcpy(culvert_view_pointer(target), culvert_view_pointer(source), bytes);
    }
}
