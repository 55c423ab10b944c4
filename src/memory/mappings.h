/*
 * The cache of other processes' exports that are mapped here. An entry is keyed by owner, export
 * id and local GPU; ids are never reused, so an entry never serves stale data. Entries in use are
 * never closed, and the others are bounded in number and bytes. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_MAPPINGS_H
#define CULVERT_MEMORY_MAPPINGS_H

#include "base/log.h"
#include "base/parameters.h"
#include "base/table.h"
#include "base/view.h"
#include "memory/closer.h"
#include "memory/handle.h"

typedef struct culvert_mapping culvert_mapping_t;

typedef struct {
    const culvert_parameters_t *parameters;
    const culvert_log_t *log;
    culvert_table_t by_export;
    culvert_link_t idle; /* least recently used first */
    culvert_closer_t closer;
    uint64_t entries; /* of those in the table */
    uint64_t bytes;
    unsigned long long opened;
    unsigned long long open_now;
} culvert_mappings_t;

void culvert_mappings_init(culvert_mappings_t *mappings, const culvert_parameters_t *parameters,
                           const culvert_log_t *log);
void culvert_mappings_close(culvert_mappings_t *mappings);

/* Maps the export, and turns `view`, of `bytes` in the owner, into a view in this process. It
 * checks that they lie inside the export, so all of it may come from the wire. A mapping of pool
 * memory must be released before the application runs again: see pool_import.h. */
culvert_status_t culvert_mappings_acquire(culvert_mappings_t *mappings, uint64_t owner,
                                          const culvert_handle_t *handle, culvert_gpu_t *gpu,
                                          culvert_view_t *view, uint64_t bytes,
                                          culvert_mapping_t **mapping);
/* NULL is no mapping. */
void culvert_mappings_release(culvert_mappings_t *mappings, culvert_mapping_t *mapping);
/* The same for one that is not to stay in the cache. */
void culvert_mappings_discard(culvert_mappings_t *mappings, culvert_mapping_t *mapping);
/* Opens a legacy handle only to see its address, which is 0 if the driver refuses. */
uintptr_t culvert_mappings_locate(culvert_mappings_t *mappings, const culvert_handle_t *handle,
                                  culvert_gpu_t *gpu);

void culvert_mappings_revoke(culvert_mappings_t *mappings, uint64_t owner, uint64_t id);
void culvert_mappings_forget_owner(culvert_mappings_t *mappings, uint64_t owner);

/* Fails unless the `bytes` of the view lie inside the export. */
culvert_status_t culvert_handle_check(const culvert_handle_t *handle, culvert_view_t view,
                                      uint64_t bytes);
/* The view that a remote buffer has in the process that exposed it. `layout` is storage for it. */
culvert_status_t culvert_remote_view(const culvert_remote_t *remote, culvert_layout_t *layout,
                                     culvert_view_t *view);

#endif
