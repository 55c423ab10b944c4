/* A view is a place in a stream of packed bytes, and says where in memory each of them lies. */
#ifndef CULVERT_BASE_VIEW_H
#define CULVERT_BASE_VIEW_H

#include "base/layout.h"

typedef struct {
    uintptr_t base;
    const culvert_layout_t *layout; /* NULL: contiguous */
    uint64_t position;              /* packed bytes to skip */
} culvert_view_t;

/* Walks the contiguous blocks of a view. */
typedef struct {
    const culvert_layout_t *layout;
    uintptr_t element;
    const culvert_run_t *run;
    uint64_t index[CULVERT_RUN_LEVELS];
    uintptr_t address; /* the current block's next byte */
    uint64_t left;     /* and how many remain in it */
} culvert_cursor_t;

/* Walks two views together, by the blocks that are contiguous in both. */
typedef struct {
    culvert_cursor_t to;
    culvert_cursor_t from;
    uint64_t length; /* of the current block; 0 at the end */
    uint64_t left;
} culvert_pairing_t;

static inline culvert_view_t culvert_view_of(const void *address)
{
    return (culvert_view_t){.base = (uintptr_t)address};
}

/* Sets a view field by field. Assigning the struct loads 16 bytes at once, and stalls if they were
 * just stored as 8 and 8. That stall costs as much as the rest of a small message's matching. */
static inline void culvert_view_set(culvert_view_t *view, uintptr_t base,
                                    const culvert_layout_t *layout, uint64_t position)
{
    view->base = base;
    view->layout = layout;
    view->position = position;
}

static inline culvert_view_t culvert_view_at(culvert_view_t view, uint64_t offset)
{
    view.position += offset;
    return view;
}

/* Where a contiguous view starts. */
static inline void *culvert_view_pointer(culvert_view_t view)
{
    return (void *)(view.base + view.position);
}

/* The addresses from `low` up to `high` that hold the first `bytes`, counting whole elements.
 * False if they leave the address space. */
bool culvert_view_span(culvert_view_t view, uint64_t bytes, uintptr_t *low, uintptr_t *high);
/* Both views are of host memory. */
void culvert_view_copy(culvert_view_t target, culvert_view_t source, uint64_t bytes);

/* Whether one of the blocks of a view of host memory holds this sequence, of 3 bytes or more. */
bool culvert_view_contains(culvert_view_t view, uint64_t bytes, const void *sought, size_t length);

void culvert_cursor_init(culvert_cursor_t *cursor, culvert_view_t view);
/* `bytes` is at most cursor->left. */
void culvert_cursor_advance(culvert_cursor_t *cursor, uint64_t bytes);

void culvert_pairing_init(culvert_pairing_t *pairing, culvert_view_t target, culvert_view_t source,
                          uint64_t bytes);
void culvert_pairing_advance(culvert_pairing_t *pairing);

#endif
