#include "engine/run_tables.h"

#include <stdlib.h>

#define FIRST_ARENA_BYTES (UINT64_C(2) << 20)

typedef struct {
    culvert_entry_t entry;
    culvert_link_t link;
    uint64_t address;
} run_table_t;

void culvert_run_tables_init(culvert_run_tables_t *tables)
{
    *tables = (culvert_run_tables_t){0};
    culvert_list_init(&tables->all);
}

static void forget_all(culvert_run_tables_t *tables)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&tables->all)) != NULL;) {
        free(CULVERT_CONTAINER(link, run_table_t, link));
    }
    culvert_table_clear(&tables->by_serial);
    tables->used = 0;
}

void culvert_run_tables_close(culvert_run_tables_t *tables, bool context_is_current)
{
    forget_all(tables);
    while (context_is_current && tables->arena_count > 0) {
        culvert_driver.cuMemFree(tables->arenas[--tables->arena_count]);
    }
}

static uint64_t table_bytes(const culvert_layout_t *layout)
{
    return layout != NULL && layout->run_count > 1 ? layout->run_count * sizeof(culvert_run_t) : 0;
}

static uint64_t bytes_missing(const culvert_run_tables_t *tables, const culvert_layout_t *layout)
{
    const uint64_t bytes = table_bytes(layout);
    return bytes > 0 && culvert_table_first(&tables->by_serial, layout->serial) == NULL ? bytes : 0;
}

static culvert_status_t make_room(culvert_run_tables_t *tables, const culvert_stream_t *streams,
                                  int stream_count, uint64_t bytes)
{
    for (int i = 0; i < stream_count; i++) {
        const culvert_status_t status = culvert_stream_wait(&streams[i], 0);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    forget_all(tables);
    /* With room for a few of this size, tables that alternate do not evict each other. */
    if (4 * bytes <= tables->capacity) {
        return CULVERT_OK;
    }
    const uint64_t capacity = culvert_max(FIRST_ARENA_BYTES, 8 * bytes);
    const culvert_status_t status =
        CULVERT_CUDA(cuMemAlloc, &tables->arenas[tables->arena_count], capacity);
    if (status == CULVERT_OK) {
        tables->arena_count++;
        tables->capacity = capacity;
    }
    return bytes <= tables->capacity ? CULVERT_OK : status;
}

static culvert_status_t upload(culvert_run_tables_t *tables, const culvert_stream_t *stream,
                               const culvert_layout_t *layout)
{
    run_table_t *table = malloc(sizeof *table);
    if (table == NULL) {
        return CULVERT_OUT_OF_MEMORY("a datatype");
    }
    table->address = tables->arenas[tables->arena_count - 1] + tables->used;
    culvert_status_t status = CULVERT_CUDA(cuMemcpyAsync, table->address, (uintptr_t)layout->runs,
                                           table_bytes(layout), stream->handle);
    if (status != CULVERT_OK || (status = culvert_stream_wait(stream, 0)) != CULVERT_OK) {
        free(table);
        return status;
    }
    tables->used += table_bytes(layout);
    culvert_table_append(&tables->by_serial, &table->entry, layout->serial);
    culvert_list_append(&tables->all, &table->link);
    return CULVERT_OK;
}

culvert_status_t culvert_run_tables_find(culvert_run_tables_t *tables,
                                         const culvert_stream_t *streams, int stream_count,
                                         const culvert_layout_t *const layouts[2],
                                         uint64_t addresses[2])
{
    culvert_status_t status = CULVERT_OK;
    if (bytes_missing(tables, layouts[0]) + bytes_missing(tables, layouts[1]) >
        tables->capacity - tables->used) {
        status = make_room(tables, streams, stream_count,
                           table_bytes(layouts[0]) + table_bytes(layouts[1]));
    }
    for (int i = 0; i < 2; i++) {
        addresses[i] = 0;
        if (status == CULVERT_OK && bytes_missing(tables, layouts[i]) > 0) {
            status = upload(tables, &streams[0], layouts[i]);
        }
        if (status == CULVERT_OK && table_bytes(layouts[i]) > 0) {
            const culvert_entry_t *entry =
                culvert_table_first(&tables->by_serial, layouts[i]->serial);
            addresses[i] = CULVERT_CONTAINER(entry, run_table_t, entry)->address;
        }
    }
    return status;
}
