/*
 * This process's allocations that others may map, and who they were offered to. An export is found
 * by the driver's buffer ids, of every chunk, on every use. A mapping keeps freed memory alive, so
 * a sweep finds dead exports and has them revoked. The caller holds the lock.
 */
#ifndef CULVERT_MEMORY_EXPORTS_H
#define CULVERT_MEMORY_EXPORTS_H

#include "base/table.h"
#include "memory/buffer.h"
#include "memory/fd_server.h"
#include "memory/handle.h"

#define CULVERT_SEEN_BUFFERS 4093

typedef struct culvert_export culvert_export_t;
typedef void culvert_revoke_t(void *owner, uint64_t holder, uint64_t id);

typedef struct {
    culvert_table_t by_buffer_id;
    culvert_link_t all; /* the next to be swept comes first */
    uint64_t last_id;
    uint64_t next_sweep;
    uint64_t next_full_sweep;
    uint64_t last_visit;
    bool has_paused; /* the application has been away from MPI since all exports were checked */
    bool threaded;
    size_t legacy_count; /* of those that have a holder */
    uint64_t process_id;
    bool handles_are_opaque; /* a legacy handle has been seen without this process's id in it */
    culvert_revoke_t *revoke;
    void *owner;
    pthread_mutex_t list_lock; /* the fd server's thread reads `all` */
    culvert_fd_server_t fd_server;
    struct {
        uint64_t id;
        uint64_t times;
    } seen[CULVERT_SEEN_BUFFERS]; /* a collision only delays a mapping */
} culvert_exports_t;

void culvert_exports_init(culvert_exports_t *exports, bool threaded, culvert_revoke_t *revoke,
                          void *owner);
void culvert_exports_close(culvert_exports_t *exports);

/* Counts a use of the buffer, and returns how many came before it. */
uint64_t culvert_exports_count_use(culvert_exports_t *exports, const culvert_buffer_t *buffer);
/* Counts a use too. True if it is the first, and the buffer has no export. */
bool culvert_exports_first_sight(culvert_exports_t *exports, const culvert_buffer_t *buffer);
/* For a buffer that culvert_buffer_refusal accepts. The export lives until the buffer is freed. */
culvert_status_t culvert_exports_find(culvert_exports_t *exports, const culvert_buffer_t *buffer,
                                      culvert_export_t **export);
/* The export with this address and id, or NULL if its memory has been freed. */
culvert_export_t *culvert_exports_look_up(const culvert_exports_t *exports, uintptr_t address,
                                          uint64_t id);
const culvert_handle_t *culvert_export_handle(const culvert_export_t *export);
const culvert_gpu_t *culvert_export_gpu(const culvert_export_t *export);
/* Notes that the process with this name may map the export. */
culvert_status_t culvert_export_add_holder(culvert_export_t *export, uint64_t holder);

/* Checks a bounded number of exports, if it is time to. */
void culvert_exports_sweep(culvert_exports_t *exports);
/* For host data that the application sends. If that may hold an IPC handle of this process, it
 * checks every legacy export. */
void culvert_exports_sweep_for(culvert_exports_t *exports, const culvert_buffer_t *sent);

#endif
