/*
 * Who owns the buffers that the application has opened with cudaIpcOpenMemHandle. The driver does
 * not export those again, but their owner's export serves as well. A record is found by the
 * driver's buffer id, so it ends with the application's mapping. peer/owner_search.h fills the
 * records in. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_OWNERS_H
#define CULVERT_MEMORY_OWNERS_H

#include "base/parameters.h"
#include "base/table.h"
#include "memory/chunks.h"
#include "memory/handle.h"

/* Another process's export, which may be the imported buffer's memory. */
typedef struct {
    culvert_handle_t handle;
    culvert_owner_t owner;
} culvert_candidate_t;

typedef struct {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_chunks_t chunks;
    culvert_reason_t refusal; /* NONE once the driver has proved `found` */
    culvert_candidate_t found;

    /* For the search. */
    const culvert_link_t *last_asked; /* in the list of peers */
    unsigned unanswered;
    culvert_candidate_t *untried;
    size_t untried_count;
} culvert_ownership_t;

typedef struct {
    culvert_table_t by_buffer_id;
    culvert_link_t all;
    unsigned long long found; /* how many owners ever were */
} culvert_owners_t;

static inline bool culvert_owners_are_sought(const culvert_parameters_t *parameters)
{
    return parameters->owner_search > 0 &&
           culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC);
}

void culvert_owners_init(culvert_owners_t *owners);
void culvert_owners_close(culvert_owners_t *owners);

/* NULL if no search has begun. */
culvert_ownership_t *culvert_owners_find(const culvert_owners_t *owners, uint64_t buffer_id);
/* Also forgets the buffers that have been closed. NULL without memory. */
culvert_ownership_t *culvert_owners_add(culvert_owners_t *owners, const culvert_buffer_t *buffer);
/* The process with this name has freed that export. */
void culvert_owners_revoke(culvert_owners_t *owners, uint64_t name, uint64_t id);

#endif
