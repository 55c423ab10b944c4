#include "common/flatten.h"

#include "opal/datatype/opal_datatype_internal.h"

/* A description is a list of rows of blocks, and of loops round such lists. */
typedef struct {
    const dt_elem_desc_t *first;
    const dt_elem_desc_t *end;
} items_t;

static bool is_loop(const dt_elem_desc_t *item)
{
    return item->elem.common.type == OPAL_DATATYPE_LOOP;
}

/* It ends at the item that closes the loop. */
static items_t body_of(const dt_elem_desc_t *loop)
{
    return (items_t){loop + 1, loop + loop->loop.items};
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_items(culvert_layout_builder_t *builder, items_t items, int64_t origin)
{
    for (const dt_elem_desc_t *item = items.first; item < items.end; item++) {
        if (is_loop(item)) {
            for (int64_t turn = 0; turn < item->loop.loops; turn++) {
                add_items(builder, body_of(item), origin + turn * item->loop.extent);
            }
            item = body_of(item).end;
        } else {
            culvert_layout_add_blocks(builder, origin + item->elem.disp,
                                      item->elem.blocklen * BASIC_DDT_FROM_ELEM(*item)->size,
                                      item->elem.count, item->elem.extent);
        }
    }
}

culvert_status_t culvert_ompi_flatten(const opal_datatype_t *type, culvert_layout_t **layout)
{
    items_t items = {type->opt_desc.desc, type->opt_desc.desc + type->opt_desc.used};
    int64_t extent = type->ub - type->lb;
    uint64_t parts = 1;
    while (items.first < items.end && is_loop(items.first) &&
           body_of(items.first).end + 1 == items.end &&
           items.first->loop.loops * items.first->loop.extent == extent) {
        parts *= items.first->loop.loops;
        extent = items.first->loop.extent;
        items = body_of(items.first);
    }
    culvert_layout_builder_t builder = {0};
    add_items(&builder, items, 0);
    const culvert_status_t status = culvert_layout_build(&builder, extent, layout);
    if (status == CULVERT_OK && (*layout)->size * parts != type->size) {
        culvert_layout_free(*layout);
        return CULVERT_FAIL(CULVERT_ERROR_ARGUMENT,
                            "Open MPI's description of a datatype does not add up to its size");
    }
    return status;
}
