/*
 * Enqueued calls that the host does: messages, and the collectives that by_scratch.h cannot do. The
 * stream copies the input to its shadow, hands the call over by a host function, and later waits
 * for the word of its block. Meanwhile progress runs an ordinary request or collective on the
 * shadows.
 *
 * Progress thus gives the GPU no work. A waiting stream can hold up others that share its hardware
 * queue, so such work might never start.
 */
#ifndef CULVERT_ENQUEUE_BY_HOST_H
#define CULVERT_ENQUEUE_BY_HOST_H

#include "coll/operation.h"
#include "enqueue/call.h"

/* Where the process's streams leave their calls. */
typedef struct {
    culvert_coll_t *coll;
    pthread_mutex_t mutex; /* for the next four, which host functions use */
    culvert_link_t handed;
    bool has_handed; /* it is also read without the mutex */
    bool wakes;      /* the progress thread is running */
    bool closed;
    culvert_link_t running;
} culvert_handover_queue_t;

/* The host's side of one communicator. The caller sets the first two, and the rest starts as zeros.
 */
typedef struct culvert_host_side {
    culvert_handover_queue_t *queue;
    culvert_group_t *group;
    /* The first failure that has not been collected. */
    culvert_status_t failure;
    const char *failed_call;

    /* A communicator's collectives run one at a time. */
    culvert_enqueued_t *current;
    bool is_open;
    culvert_block_t *blocks;
    culvert_collective_t collective;
    culvert_operation_t operation;
} culvert_host_side_t;

/* The caller holds the lock for these. */
void culvert_handover_queue_open(culvert_handover_queue_t *queue, culvert_coll_t *coll);
/* Fails if there is no progress thread, and none can be started. */
culvert_status_t culvert_handover_queue_need_thread(culvert_handover_queue_t *queue);
/* Before the progress thread is stopped. This one needs no lock. */
void culvert_handover_queue_lose_thread(culvert_handover_queue_t *queue);
/* Lets every stream go on, now and later, with its call undone. */
void culvert_handover_queue_close(culvert_handover_queue_t *queue);
/* Starts the calls that have been handed over, and returns how many. */
unsigned culvert_handover_queue_progress(culvert_handover_queue_t *queue);
void culvert_host_side_close(culvert_host_side_t *side);

static inline bool culvert_handover_queue_has_work(const culvert_handover_queue_t *queue)
{
    return __atomic_load_n(&queue->has_handed, __ATOMIC_RELAXED);
}

/* The host function. Its argument is the call. */
void culvert_hand_to_host(void *argument);

#endif
