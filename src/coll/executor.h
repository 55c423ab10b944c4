/*
 * An executor's job in a team round: it maps the members' buffers, and does its share in one
 * launch. Private to coll.
 */
#ifndef CULVERT_COLL_EXECUTOR_H
#define CULVERT_COLL_EXECUTOR_H

#include "coll/buffer_info.h"
#include "coll/task.h"

/* Start from all zeros. */
typedef struct {
    culvert_launch_t launch;
    bool borrows; /* it has mapped pool memory, which it must release before it returns */
    int held;
    culvert_mapping_t *mappings[CULVERT_TEAM_MAX * CULVERT_SIDES];
} culvert_executor_t;

/* If it has touched no data, it returns why. Otherwise `launch` tells when the job is done. It
 * releases the mappings of the last job. */
culvert_reason_t culvert_executor_start(culvert_executor_t *executor, culvert_task_t *task,
                                        const culvert_team_t *team, culvert_gpu_t *gpu,
                                        const culvert_agreement_t *agreement,
                                        culvert_reduce_kind_t reduce_kind);
void culvert_executor_release(culvert_executor_t *executor, culvert_core_t *core);

#endif
