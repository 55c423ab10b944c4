/*
 * Enqueued collectives within a team, with no host on their way. A call is a series of steps on
 * each rank's own stream: it copies a piece of its input to its scratch, meets the other ranks, and
 * copies or reduces from everyone's scratch to its output. Where kernels may spin, a small call is
 * one launch.
 *
 * No rank touches another's buffers, so any kind of memory will do. The words that memory
 * operations wait for are only set and cleared, so a step is the same whenever it runs, and a graph
 * can repeat it.
 */
#ifndef CULVERT_ENQUEUE_BY_SCRATCH_H
#define CULVERT_ENQUEUE_BY_SCRATCH_H

#include "enqueue/call.h"
#include "enqueue/team_scratch.h"

/* Lets the others begin their first step. */
void culvert_emit_scratch_start(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch);
/* A reduction needs a kernel, and a type with no gaps. `late_rank` is as for an exchange kernel. */
void culvert_emit_by_scratch(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch,
                             const culvert_enqueued_t *call, uintptr_t late_rank);

#endif
