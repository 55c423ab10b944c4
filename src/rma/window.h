/*
 * An MPI window, on memory of any kind. Each rank is an origin (origin.h, epoch.h) and a target
 * (target.h). An origin does a put or get itself if it can map the target's memory (direct.h).
 * The target serves all else, in progress. It applies accumulates one at a time, and that makes
 * them atomic among all origins. The caller holds the lock.
 */
#ifndef CULVERT_RMA_WINDOW_H
#define CULVERT_RMA_WINDOW_H

#include "rma/command.h"
#include "rma/regions.h"

/* What each rank tells all others when the window is made. */
typedef struct {
    uint64_t name;
    uint64_t node;
    uint64_t bytes;
    uint32_t unit;           /* of displacements */
    uint32_t refusal;        /* why the memory cannot be mapped */
    culvert_remote_t remote; /* its `base` is set even then */
} culvert_window_member_t;

typedef enum {
    CULVERT_LOCK_NONE,
    CULVERT_LOCK_UNCHECKED, /* MPI_MODE_NOCHECK: the target is not asked */
    CULVERT_LOCK_DEFERRED,  /* by MPI_Win_lock_all, until the first access */
    CULVERT_LOCK_ASKED,
    CULVERT_LOCK_HELD
} culvert_lock_state_t;

/* What this rank keeps about each member. */
typedef struct {
    uint8_t lock;
    bool started;   /* it is in the group of MPI_Win_start */
    unsigned posts; /* its calls of MPI_Win_post that no MPI_Win_start has matched */
} culvert_window_peer_t;

typedef struct {
    /* Set by the caller, and the rest starts as zeros. */
    culvert_rma_t *rma;
    uint32_t comm_id; /* of a communicator that nothing else sends on */
    int rank;
    int size;
    bool dynamic;

    culvert_window_member_t *members;
    culvert_window_peer_t *peers;
    culvert_buffer_t own; /* empty in a dynamic window */
    culvert_regions_t regions;
    culvert_status_t status; /* a failure that the next synchronisation reports */

    struct {
        culvert_link_t operations; /* that have not ended, oldest first */
        unsigned accesses;         /* among those */
        uint64_t last_serial;
    } origin;
    struct {
        bool fenced;
        bool started;
        bool posted;
        bool locked_all;
        int locks;          /* by MPI_Win_lock */
        unsigned origins;   /* in the group of MPI_Win_post */
        unsigned completes; /* calls of MPI_Win_complete that have arrived */
    } epoch;
    struct {
        culvert_rma_task_t listener;
        culvert_rma_message_t message;
        culvert_command_t *inbox;
        unsigned services;
        culvert_link_t atomics; /* the first is being applied */
        culvert_link_t lock_waiters;
        unsigned readers;
        bool has_writer;
    } target;
} culvert_window_t;

/* If the memory is imported, this takes one step in the search for its owner, who has to be known
 * when the window is made. Returns whether a further step could help. */
bool culvert_window_seek_owner(culvert_rma_t *rma, void *base, uint64_t bytes);
/* Describes this rank in `members[rank]`. The caller then gathers all members. The window needs
 * culvert_window_free even if this fails. */
culvert_status_t culvert_window_init(culvert_window_t *window, void *base, uint64_t bytes,
                                     uint32_t unit);
/* When the members are known. */
culvert_status_t culvert_window_admit(culvert_window_t *window);
void culvert_window_free(culvert_window_t *window);

culvert_status_t culvert_window_attach(culvert_window_t *window, void *base, uint64_t bytes);
culvert_status_t culvert_window_detach(culvert_window_t *window, const void *base);
/* Lets the application's blocking copies into the window land, before others access it. */
void culvert_window_settle(culvert_window_t *window);

/* Fails unless a view of a member's memory lies within its window. Only the target can tell that
 * for a dynamic window, so an origin passes it. */
culvert_status_t culvert_window_check_range(const culvert_window_t *window, int rank,
                                            culvert_view_t view, uint64_t bytes);

static inline culvert_rma_link_t culvert_window_link(const culvert_window_t *window, int rank)
{
    return (culvert_rma_link_t){window->members[rank].name, window->comm_id, rank, window->rank};
}

#endif
