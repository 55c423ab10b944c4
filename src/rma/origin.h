/* An origin's operations: its accesses to windows, and the commands that synchronise them. */
#ifndef CULVERT_RMA_ORIGIN_H
#define CULVERT_RMA_ORIGIN_H

#include "rma/window.h"

#define CULVERT_ALL_RANKS (-1)

/* A put, a get, or any accumulate. The caller keeps its buffers and layouts until it has ended. */
typedef struct {
    const char *name;
    int rank;
    int64_t displacement;
    culvert_view_t target; /* relative to the displacement */
    uint64_t bytes;        /* of each view that is in use; not 0 */
    culvert_update_t update;
    culvert_operator_t named; /* for CULVERT_UPDATE_REDUCE */
    bool atomic;
    bool fetches;
    bool has_request; /* which takes a failure in the window's place */
    culvert_view_t operand;
    culvert_view_t compare;
    culvert_view_t result;
    culvert_completion_t *completion; /* may be NULL */
} culvert_access_t;

/* CULVERT_PENDING if it has started, and then the completion will be called. It waits while the
 * window has many accesses outstanding. */
culvert_status_t culvert_origin_access(culvert_window_t *window, const culvert_access_t *access);
/* Sends a command that synchronises, and does not wait. */
culvert_status_t culvert_origin_tell(culvert_window_t *window, int rank,
                                     culvert_command_kind_t kind, const char *name);

typedef enum {
    CULVERT_AWAIT_BUFFERS, /* the origin's buffers are the application's again */
    CULVERT_AWAIT_ACCESSES,
    CULVERT_AWAIT_LOCKS,
    CULVERT_AWAIT_ALL
} culvert_await_t;

/* Waits for the operations so far, on one rank or on all. It drops the lock meanwhile. It returns
 * and forgets the window's failure, whose cause has been logged. */
culvert_status_t culvert_origin_await(culvert_window_t *window, int rank, culvert_await_t what);

#endif
