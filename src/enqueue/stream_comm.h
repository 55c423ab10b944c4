/*
 * A communicator that is tied to one of the application's streams, and the state of the layer.
 *
 * Nothing tells the host when a call has ended. Now and then the stream writes a ticket, after the
 * other calls it records an event, and a graph says when it is destroyed. Later calls of the
 * application look at those, and release what is over. So a communicator that has been freed lives
 * on until its stream and its graphs are done with it.
 */
#ifndef CULVERT_ENQUEUE_STREAM_COMM_H
#define CULVERT_ENQUEUE_STREAM_COMM_H

#include "enqueue/by_host.h"
#include "enqueue/by_scratch.h"

typedef struct {
    culvert_handover_queue_t queue;
    culvert_link_t comms;
    culvert_link_t spare_blocks;
} culvert_stream_comms_t;

/* What the GPU tells the host, in pinned memory. */
typedef struct {
    uint64_t ticket;
    uint64_t late_rank; /* that a kernel has given up on, plus 1 */
} culvert_stream_news_t;

typedef struct {
    /* Set by the caller, and the rest starts as zeros. The group has an id of its own. */
    culvert_group_t group;
    culvert_user_stream_t stream; /* with no GPU if this rank enqueues nothing */
    culvert_callback_t released;

    culvert_stream_comms_t *layer;
    culvert_link_t link;
    bool freed;
    bool broken; /* the driver refused a part of a call, so the stream's state is unknown */
    culvert_sequence_t direct;
    culvert_link_t graphs;
    culvert_pinned_block_t *tickets; /* its data is the news */
    uint64_t last_ticket;
    CUevent event;
    uint64_t
        event_ticket; /* of the call that it was last recorded after; written without the lock */
    culvert_reason_t scratch_refusal; /* the caller makes it the same on all ranks */
    culvert_team_scratch_t scratch;
    culvert_host_side_t host;
    culvert_nccl_comm_t *nccl; /* set by the caller if the user wants NCCL */
} culvert_stream_comm_t;

/* The caller holds the lock for all of these. */
void culvert_stream_comms_open(culvert_stream_comms_t *layer, culvert_coll_t *coll);
/* What a stream or a graph may still use is left allocated. */
void culvert_stream_comms_close(culvert_stream_comms_t *layer);
/* Releases the calls and communicators that are over. */
void culvert_stream_comms_collect(culvert_stream_comms_t *layer);
/* The same for the calls of one communicator. */
void culvert_stream_comm_collect(culvert_stream_comm_t *comm);
/* How many calls the streams have yet to end, outside graphs. */
uint64_t culvert_stream_comms_pending(const culvert_stream_comms_t *layer);

/* Even if this fails, the caller ends it by setting `freed` and collecting. */
culvert_status_t culvert_stream_comm_open(culvert_stream_comm_t *comm,
                                          culvert_stream_comms_t *layer);

static inline culvert_stream_news_t *culvert_stream_comm_news(const culvert_stream_comm_t *comm)
{
    return (void *)(comm->tickets->word + CULVERT_BLOCK_HEAD_BYTES / sizeof(uint64_t));
}

#endif
