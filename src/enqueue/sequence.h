/*
 * Calls that run in one order: straight on a stream, or in one graph. They share pinned memory. A
 * block is free again as soon as its call's wait has been enqueued, since whatever uses it next
 * runs after that. So the memory does not grow with the number of calls that are pending.
 *
 * Unpinning waits for the whole context, so a block that no sequence needs is kept as a spare. The
 * caller holds the lock.
 */
#ifndef CULVERT_ENQUEUE_SEQUENCE_H
#define CULVERT_ENQUEUE_SEQUENCE_H

#include "engine/emitter.h"

/* The room before a block's data. It starts with a word that is 0 whenever the block is free. */
#define CULVERT_BLOCK_HEAD_BYTES 256

typedef struct {
    culvert_link_t link;
    const culvert_gpu_t *gpu;
    uint64_t *word;
    uint64_t bytes; /* after its head */
} culvert_pinned_block_t;

typedef struct {
    culvert_link_t link;
    uint64_t capture;   /* the driver's id of it; unset for the stream's own sequence */
    bool graph_is_gone; /* set by a thread of the driver's */
    unsigned unwaited;
    culvert_link_t calls;
    culvert_link_t free_blocks;
} culvert_sequence_t;

void culvert_sequence_init(culvert_sequence_t *sequence);

/* The sequence of the graph that the stream is capturing, which is added to `graphs` if it is new.
 * NULL if the stream is capturing none. */
culvert_status_t culvert_sequence_of_capture(const culvert_user_stream_t *stream,
                                             culvert_link_t *graphs, culvert_sequence_t **sequence);
/* Whether the graph and all that was made from it are destroyed, and their launches have ended. */
static inline bool culvert_sequence_is_over(const culvert_sequence_t *graph)
{
    return __atomic_load_n(&graph->graph_is_gone, __ATOMIC_ACQUIRE) && graph->unwaited == 0;
}

/* Takes a block from `free_blocks`, or else from `spares`, or else pins one. */
culvert_status_t culvert_pinned_block_take(culvert_link_t *free_blocks, culvert_link_t *spares,
                                           const culvert_gpu_t *gpu, uint64_t bytes,
                                           culvert_pinned_block_t **block);
void culvert_pinned_blocks_free(culvert_link_t *blocks);

#endif
