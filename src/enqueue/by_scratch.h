/*
 * Enqueued collectives within a team, with no host on their way. Each rank has scratch memory on
 * its GPU, which the others have mapped. A call is a series of steps on each rank's own stream:
 *
 *   wait until all have read the last step, and copy a piece of the input to the scratch
 *   tell all, and wait for all
 *   copy or reduce from everyone's scratch to the output, and tell all that this rank has read
 *
 * No rank touches another's buffers, so any kind of memory will do. The words that the streams wait
 * for are only set and cleared, so a step is the same whenever it runs, and a graph can repeat it.
 */
#ifndef CULVERT_ENQUEUE_BY_SCRATCH_H
#define CULVERT_ENQUEUE_BY_SCRATCH_H

#include "coll/group.h"
#include "enqueue/call.h"

/* What each rank tells all others when the communicator is made. */
typedef struct {
    uint64_t refusal; /* why it has no scratch */
    uint64_t bytes;
    culvert_remote_t remote;
} culvert_scratch_offer_t;

/* Start from all zeros. */
typedef struct {
    const culvert_group_t *group;
    CUdeviceptr own;
    uint64_t own_bytes;
    uint64_t half; /* the bytes for input, and again for results */
    uintptr_t addresses[CULVERT_TEAM_MAX];
    culvert_mapping_t *mappings[CULVERT_TEAM_MAX];
} culvert_team_scratch_t;

/* The caller holds the lock for these three. */
void culvert_team_scratch_offer(culvert_team_scratch_t *scratch, const culvert_group_t *group,
                                const culvert_user_stream_t *stream,
                                culvert_scratch_offer_t *offer);
/* Returns why this rank cannot use the offers, of which there is one for each rank. */
culvert_reason_t culvert_team_scratch_map(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu,
                                          const culvert_scratch_offer_t *offers);
/* Once this rank's stream has done all its steps. The others' mappings keep the memory for theirs.
 */
void culvert_team_scratch_close(culvert_team_scratch_t *scratch);

/* Lets the others begin their first step. */
void culvert_emit_scratch_start(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch);
/* A reduction needs a kernel, and a type with no gaps. */
void culvert_emit_by_scratch(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch,
                             const culvert_enqueued_t *call);

#endif
