/*
 * Puts calls on a communicator's stream. One thread at a time does so for a communicator, and it
 * does not hold the lock. After a failure the cause is recorded.
 */
#ifndef CULVERT_ENQUEUE_ENQUEUE_H
#define CULVERT_ENQUEUE_ENQUEUE_H

#include "enqueue/stream_comm.h"

/* Enqueues what must come before the first call, and so finds out whether the driver takes it. If
 * it refuses only what the scratch needs, this sets `scratch_refusal`. */
culvert_status_t culvert_enqueue_first(culvert_stream_comm_t *comm);

/* The call is the layer's from here on, even if this fails. It runs after the stream's earlier
 * work. With `waits`, the stream's later work runs after it. Otherwise it is a message, and that is
 * so from its culvert_enqueue_wait on. */
culvert_status_t culvert_enqueue(culvert_stream_comm_t *comm, culvert_enqueued_t *call, bool waits);
/* With CULVERT_ERROR_ARGUMENT, the call is still to be waited for. */
culvert_status_t culvert_enqueue_wait(culvert_stream_comm_t *comm, culvert_enqueued_t *call);

/* Returns, once, the failure of a call that has run since the last time. */
culvert_status_t culvert_enqueue_collect_failure(culvert_stream_comm_t *comm);

#endif
