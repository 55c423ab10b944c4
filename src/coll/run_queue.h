/*
 * The state of the collectives layer: which non-blocking collectives can go on. Each is woken by
 * what it waits for, so the cost of progress does not grow with the number that are outstanding.
 */
#ifndef CULVERT_COLL_RUN_QUEUE_H
#define CULVERT_COLL_RUN_QUEUE_H

#include "coll/nccl.h"
#include "p2p/p2p.h"
#include "peer/team_message.h"

typedef struct {
    culvert_core_t *core;
    culvert_p2p_t *p2p;
    culvert_team_messages_t *team_messages;
    unsigned running;      /* non-blocking collectives that have started, and not ended */
    unsigned on_device;    /* those with a device buffer */
    bool job_is_host_only; /* every rank has published that; it spares later groups the look-ups */
    culvert_link_t ready;
    culvert_link_t postponed; /* ready, but not for the thread that last looked */
    culvert_link_t starved;   /* collectives that wait for scratch memory, oldest first */
    culvert_nccl_t nccl;
} culvert_coll_t;

/* A collective, as progress sees it. */
typedef struct culvert_runnable {
    /* Advances it, and returns whether it has ended. NULL for a blocking call, which its own thread
     * advances. */
    bool (*run)(struct culvert_runnable *runnable);
    bool uses_gpu;
    bool needs_application; /* the progress thread may not run it */
    bool is_running;        /* the lock may be dropped meanwhile */
    bool was_woken;         /* while it was running */
    culvert_link_t ready;
    culvert_link_t queue; /* while it waits for scratch memory, or for its turn */
} culvert_runnable_t;

void culvert_coll_open(culvert_coll_t *coll, culvert_p2p_t *p2p,
                       culvert_team_messages_t *team_messages);
void culvert_runnable_init(culvert_runnable_t *runnable, bool (*run)(culvert_runnable_t *));

/* Runs a collective for the first time, and leaves the rest to progress. */
void culvert_coll_start(culvert_coll_t *coll, culvert_runnable_t *runnable);
/* Has progress run a collective. */
void culvert_coll_wake(culvert_coll_t *coll, culvert_runnable_t *runnable);
/* The same for the first in a queue, if there is one. */
void culvert_coll_wake_first(culvert_coll_t *coll, culvert_link_t *queue);
/* Runs those that are ready, and returns how many have ended. */
unsigned culvert_coll_progress(culvert_coll_t *coll);

static inline bool culvert_coll_has_work(const culvert_coll_t *coll)
{
    return coll->running > 0;
}

/* Adds a non-blocking collective to a queue, unless it is there. */
static inline void culvert_runnable_enqueue(culvert_runnable_t *runnable, culvert_link_t *queue)
{
    if (runnable->run != NULL && culvert_list_is_empty(&runnable->queue)) {
        culvert_list_append(queue, &runnable->queue);
    }
}

#endif
