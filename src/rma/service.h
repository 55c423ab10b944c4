/* One command at its target, from its arrival to its last reply. Private to rma. */
#ifndef CULVERT_RMA_SERVICE_H
#define CULVERT_RMA_SERVICE_H

#include "peer/attach.h"
#include "rma/window.h"

typedef struct {
    culvert_rma_task_t task;
    culvert_window_t *window;
    culvert_rma_link_t origin;
    culvert_link_t queue; /* among the window's atomics, or those that wait for its lock */
    culvert_command_t *command;
    culvert_reply_t *reply;
    culvert_rma_message_t answer;
    culvert_rma_message_t data;
    culvert_path_t path;
    culvert_reason_t reason;

    /* For an access. */
    culvert_layout_t layout;
    culvert_buffer_t target;
    culvert_reduction_t reduction;

    /* For one that reduces a large operand, piece by piece. */
    uint64_t done;
    uint64_t piece;               /* the most bytes of one */
    culvert_reason_t host_reason; /* why no kernel reduces */
    culvert_buffer_t operand;     /* all of it if it is mapped, or else the room for a piece */
    culvert_buffer_t gathered;    /* the room for a piece of a window with gaps */
    bool operand_is_mapped;
    culvert_mapping_t *mapping;
    culvert_region_t region;
    void *memory;
    culvert_rma_job_t job;
} culvert_service_t;

/* It has room for the command's body. NULL without memory. */
culvert_service_t *culvert_service_create(culvert_window_t *window, int rank,
                                          const culvert_command_t *command);
/* Some data took this path. `reason` is why it was not mapped. */
void culvert_service_took(culvert_service_t *service, culvert_path_t path, culvert_reason_t reason);
/* Moves a piece of the operand into a view, or of the result out of one, and tells the origin. */
void culvert_service_move(culvert_service_t *service, culvert_reply_kind_t kind, uint64_t offset,
                          culvert_view_t view, uint64_t bytes);
/* Sends DONE, lets the next atomic begin, and frees the service. */
void culvert_service_finish(culvert_service_t *service);

#endif
