/*
 * Exposes this rank's buffers for a team round, and describes them in its buffer info. Private to
 * coll.
 */
#ifndef CULVERT_COLL_EXPOSE_H
#define CULVERT_COLL_EXPOSE_H

#include "coll/buffer_info.h"
#include "coll/runner.h"

typedef struct {
    culvert_buffer_t sides[CULVERT_SIDES]; /* of 0 bytes if nothing of one is exposed */
    culvert_gpu_t *gpu;
} culvert_exposed_t;

/* The buffer info is all zeros, and for TEAM_COPY has room for the team's blocks. */
void culvert_expose_round(const culvert_runner_t *runner, culvert_buffer_info_t *info,
                          culvert_exposed_t *exposed);
/* Executors keep their mappings, so they must hear when these buffers are freed. */
void culvert_expose_to_executors(const culvert_runner_t *runner,
                                 const culvert_agreement_t *agreement,
                                 const culvert_exposed_t *exposed);

#endif
