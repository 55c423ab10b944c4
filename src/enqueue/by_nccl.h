/* Enqueued collectives that NCCL does. No rank can ask the others about their buffers, so one that
 * NCCL cannot use gives it a shadow instead. */
#ifndef CULVERT_ENQUEUE_BY_NCCL_H
#define CULVERT_ENQUEUE_BY_NCCL_H

#include "enqueue/stream_comm.h"

/* Every rank finds the same. */
bool culvert_enqueued_suits_nccl(const culvert_stream_comm_t *comm, const culvert_enqueued_t *call);
/* For an operand on the device. */
bool culvert_nccl_needs_shadow(const culvert_enqueued_t *call, int side);
void culvert_emit_by_nccl(culvert_emitter_t *emitter, const culvert_stream_comm_t *comm,
                          const culvert_enqueued_t *call);

#endif
