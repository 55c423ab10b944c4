#include "coll/scratch.h"

#include <stdlib.h>

#define MOST_BYTES_KEPT 4096

/* How long a collective waits for device memory. Without a limit, two could deadlock, each holding
 * on one rank what the other needs on another. */
#define SCRATCH_TIMEOUT (50 * CULVERT_MILLISECOND)

uint64_t culvert_scratch_limit(const culvert_core_t *core)
{
    return core->ipc_bounce.bytes - culvert_round_up(core->ipc_bounce.bytes / 8, 256);
}

static culvert_reason_t refuse_device(const culvert_task_t *task,
                                      const culvert_schedule_t *schedule)
{
    const culvert_parameters_t *parameters = &task->core->parameters;
    const culvert_reason_t refusal = culvert_task_kernel_refusal(task);
    if (refusal != CULVERT_REASON_NONE || schedule->host_reason != CULVERT_REASON_NONE) {
        return refusal != CULVERT_REASON_NONE ? refusal : schedule->host_reason;
    }
    if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC_BOUNCE)) {
        return CULVERT_REASON_SWITCHED_OFF;
    }
    if (task->bytes <= parameters->eager_limit &&
        culvert_paths_contain(parameters->paths, CULVERT_PATH_STAGED)) {
        return CULVERT_REASON_SMALL;
    }
    return schedule->scratch_bytes > culvert_scratch_limit(task->core) ? CULVERT_REASON_BOUNCE_BUSY
                                                                       : CULVERT_REASON_NONE;
}

static culvert_status_t reserve(culvert_scratch_t *scratch, const culvert_task_t *task,
                                uint64_t bytes)
{
    culvert_core_t *core = task->core;
    const culvert_status_t status =
        culvert_bounces_reserve(&core->ipc_bounce, task->gpu, bytes, &scratch->region);
    if (status == CULVERT_OK && scratch->region.buffer.bytes == bytes) {
        scratch->on_device = true;
        scratch->address = scratch->region.buffer.view.base;
        return CULVERT_OK;
    }
    if (status == CULVERT_OK) {
        culvert_region_release(&scratch->region);
    } else if (status != CULVERT_BUSY) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS, "there is no bounce buffer (%s). Staging.",
                    culvert_cause());
        scratch->host_reason = CULVERT_REASON_NO_BOUNCE_BUFFER;
        return CULVERT_OK;
    }
    const uint64_t now = culvert_now();
    scratch->waiting_since = scratch->waiting_since != 0 ? scratch->waiting_since : now;
    scratch->host_reason = CULVERT_REASON_BOUNCE_BUSY;
    return now - culvert_max(scratch->waiting_since, core->last_bounce_release) < SCRATCH_TIMEOUT
               ? CULVERT_PENDING
               : CULVERT_OK;
}

CULVERT_APART culvert_status_t culvert_scratch_acquire(culvert_scratch_t *scratch,
                                                       const culvert_task_t *task,
                                                       const culvert_schedule_t *schedule)
{
    scratch->host_reason = refuse_device(task, schedule);
    if (scratch->host_reason == CULVERT_REASON_NONE) {
        const culvert_status_t status = reserve(scratch, task, schedule->scratch_bytes);
        if (status == CULVERT_PENDING) {
            return status;
        }
    }
    scratch->waiting_since = 0;
    if (scratch->on_device) {
        return CULVERT_OK;
    }
    if (scratch->memory_bytes < schedule->scratch_bytes) {
        free(scratch->memory);
        scratch->memory = malloc(schedule->scratch_bytes);
        scratch->memory_bytes = scratch->memory != NULL ? schedule->scratch_bytes : 0;
    }
    scratch->address = (uintptr_t)scratch->memory;
    return scratch->memory != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("a collective's scratch");
}

void culvert_scratch_release(culvert_scratch_t *scratch, culvert_core_t *core)
{
    if (scratch->on_device) {
        culvert_region_release(&scratch->region);
        core->last_bounce_release = culvert_now();
        scratch->on_device = false;
    }
    scratch->host_reason = CULVERT_REASON_NONE;
}

void culvert_scratch_trim(culvert_scratch_t *scratch)
{
    if (scratch->memory_bytes > MOST_BYTES_KEPT) {
        culvert_scratch_free(scratch);
    }
}

void culvert_scratch_free(culvert_scratch_t *scratch)
{
    free(scratch->memory);
    scratch->memory = NULL;
    scratch->memory_bytes = 0;
}
