/* A reduction among this process's own buffers: by a kernel if they are all on one GPU, and
 * otherwise on the host, in the same order. Private to coll. */
#ifndef CULVERT_COLL_LOCAL_REDUCE_H
#define CULVERT_COLL_LOCAL_REDUCE_H

#include "coll/task.h"

typedef struct {
    culvert_site_t input;
    culvert_site_t output; /* may be nowhere */
} culvert_operand_t;

/* CULVERT_PENDING if it has begun the launch. `host_reason` is reported if an operand is in host
 * memory. Except on the progress thread, it drops the lock while it reduces on the host. */
culvert_status_t culvert_local_reduce(culvert_task_t *task, culvert_reduce_kind_t reduce_kind,
                                      const culvert_operand_t *operands, int count, uint64_t bytes,
                                      culvert_reason_t host_reason, culvert_launch_t *launch);

#endif
