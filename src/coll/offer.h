/* Makes this rank's statement about a round's buffers. Private to coll. The caller holds the
 * context lock. */
#ifndef CULVERT_COLL_OFFER_H
#define CULVERT_COLL_OFFER_H

#include "coll/runner.h"
#include "coll/statement.h"

typedef struct {
    culvert_buffer_t sides[CULVERT_SIDES]; /* of 0 bytes if nothing of one is offered */
    culvert_gpu_t *gpu;
} culvert_offered_t;

/* The statement is all zeros, and for MEET has room for the team's blocks. */
void culvert_offer_round(const culvert_runner_t *runner, culvert_statement_t *statement,
                         culvert_offered_t *offered);
/* Executors keep their mappings, so they must hear when these buffers are freed. */
void culvert_offer_to_executors(const culvert_runner_t *runner,
                                const culvert_agreement_t *agreement,
                                const culvert_offered_t *offered);

#endif
