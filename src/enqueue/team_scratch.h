/*
 * The scratch of a stream's communicator within a team. Each rank has some on its GPU, which the
 * others have mapped: a head, the buffers of exchange kernels, and two halves for larger steps.
 */
#ifndef CULVERT_ENQUEUE_TEAM_SCRATCH_H
#define CULVERT_ENQUEUE_TEAM_SCRATCH_H

#include "coll/algorithms/algorithms.h"
#include "coll/group.h"
#include "engine/emitter.h"

typedef enum {
    CULVERT_HAS_READ,
    CULVERT_HAS_LOADED,
    CULVERT_HAS_OFFERED, /* its input to the executor */
    CULVERT_HAS_REDUCED,
    CULVERT_SIGNAL_COUNT
} culvert_signal_t;

typedef struct {
    uint64_t signals[CULVERT_SIGNAL_COUNT][CULVERT_TEAM_MAX]; /* for each other rank to set */
    culvert_exchange_head_t exchange;
} culvert_scratch_head_t;

/* What each rank tells all others when the communicator is made. */
typedef struct {
    uint64_t refusal; /* why it has no scratch */
    uint64_t bytes;   /* of a half */
    uint32_t sliced;
    uint32_t spins;
    culvert_remote_t remote;
} culvert_scratch_offer_t;

/* Start from all zeros. */
typedef struct {
    const culvert_group_t *group;
    CUdeviceptr own;
    uint64_t own_bytes;
    uintptr_t addresses[CULVERT_TEAM_MAX];
    culvert_mapping_t *mappings[CULVERT_TEAM_MAX];
    /* The same on all ranks. */
    uint64_t exchange_buffer_bytes;
    uint64_t halves; /* their offset */
    uint64_t half;
    bool one_gpu;
    bool spins;        /* streams wait in kernels, and not by memory operations */
    bool has_executor; /* all take turns on one GPU, so rank 0 reduces for them */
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

#endif
