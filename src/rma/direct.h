/* Puts and gets that the origin does alone, in its own window or through a mapping. */
#ifndef CULVERT_RMA_DIRECT_H
#define CULVERT_RMA_DIRECT_H

#include "rma/window.h"

typedef struct {
    culvert_rma_job_t job;
    culvert_mapping_t *mapping;
    culvert_path_t path;
} culvert_direct_t;

/* Copies between the origin's buffer and a view of a member's window. It returns false if the
 * target has to serve the call. Otherwise the task is pending until the copy has ended, and has a
 * failure if there was one. */
bool culvert_direct_start(culvert_direct_t *direct, culvert_rma_task_t *task,
                          culvert_window_t *window, int rank, culvert_view_t view,
                          const culvert_buffer_t *origin, bool puts);
void culvert_direct_end(culvert_direct_t *direct, culvert_core_t *core);

#endif
