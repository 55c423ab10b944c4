/*
 * Allreduce among the ranks of one node, by one executor for each GPU.
 *
 * Ranks with device buffers send each other statements, and compute one plan. A rank with host
 * buffers goes straight to the host algorithm and only answers statements, with a veto, so a
 * host-only program pays nothing. A slice that an executor cannot do falls to the next path.
 */
#ifndef CULVERT_COLL_ALLREDUCE_H
#define CULVERT_COLL_ALLREDUCE_H

#include "coll/team.h"

typedef struct {
    const void *input; /* equal to `output` in place */
    void *output;
    uint64_t bytes; /* not 0 */
    culvert_element_t element;
    culvert_op_t op;
    /* Runs the host algorithm on a range. All ranks call it with the same ranges, in order. */
    culvert_status_t (*on_host)(void *argument, uint64_t offset, uint64_t bytes,
                                bool needs_staging);
    void *argument;
} culvert_allreduce_t;

/* It blocks, and takes the context lock itself. */
culvert_status_t culvert_allreduce(culvert_team_t *team, const culvert_allreduce_t *call);

#endif
