/*
 * Device copies of the run tables of irregular layouts, for one GPU. They share an arena, which is
 * emptied when it is full: freeing device memory would wait for the application's kernels.
 */
#ifndef CULVERT_ENGINE_RUN_TABLES_H
#define CULVERT_ENGINE_RUN_TABLES_H

#include "base/table.h"
#include "engine/stream.h"

#define CULVERT_RUN_TABLE_ARENAS 32

typedef struct {
    culvert_table_t by_serial;
    culvert_link_t all;
    CUdeviceptr arenas[CULVERT_RUN_TABLE_ARENAS]; /* each is at least twice the one before; the last
                                                     is in use */
    unsigned arena_count;
    uint64_t capacity;
    uint64_t used;
} culvert_run_tables_t;

void culvert_run_tables_init(culvert_run_tables_t *tables);
void culvert_run_tables_close(culvert_run_tables_t *tables, bool context_is_current);

/* The device addresses for the two layouts of one launch; 0 for one that needs no table. `streams`
 * are all that may be reading older tables, and the first carries the upload. */
culvert_status_t culvert_run_tables_find(culvert_run_tables_t *tables,
                                         const culvert_stream_t *streams, int stream_count,
                                         const culvert_layout_t *const layouts[2],
                                         uint64_t addresses[2]);

#endif
