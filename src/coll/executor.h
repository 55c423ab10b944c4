/* An executor's job at a team round: map the members' buffers, and do its share in one launch.
 * Private to coll. The caller holds the context lock. */
#ifndef CULVERT_COLL_EXECUTOR_H
#define CULVERT_COLL_EXECUTOR_H

#include "coll/buffer_info.h"
#include "coll/task.h"

/* Start from all zeros. */
typedef struct {
    culvert_launch_t launch;
    bool borrows; /* from another process's pool, which must be given back within this MPI call */
    int held;
    culvert_mapping_t *mappings[CULVERT_TEAM_MAX * CULVERT_SIDES];
} culvert_executor_t;

/* Returns why it has touched nothing, if so; otherwise the launch tells when it is done. It gives
 * back the mappings of its last job. */
culvert_reason_t culvert_executor_start(culvert_executor_t *executor, culvert_task_t *task,
                                        const culvert_team_t *team, culvert_gpu_t *gpu,
                                        const culvert_agreement_t *agreement,
                                        culvert_reduce_kind_t reduce_kind);
void culvert_executor_release(culvert_executor_t *executor, culvert_context_t *context);

#endif
