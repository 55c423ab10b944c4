/* An executor's job: map every rank's buffers, and reduce its slice into all of them in one launch.
 */
#ifndef CULVERT_COLL_EXECUTOR_H
#define CULVERT_COLL_EXECUTOR_H

#include "coll/plan.h"

typedef struct {
    uint8_t refusal; /* why the slice is untouched */
    uint8_t failed;  /* the kernel faulted, and the slice is undefined */
} culvert_verdict_t;

/* Returns when the slice is done. It takes the context lock itself. */
culvert_verdict_t culvert_execute(const culvert_team_t *team, const culvert_gpu_t *gpu,
                                  const culvert_statement_t *statements, culvert_slice_t slice,
                                  culvert_element_t element, culvert_op_t op);

#endif
