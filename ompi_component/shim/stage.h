/*
 * A stand-in on the host for a buffer, which Open MPI may touch. Its datatype is compact. The
 * functions return an MPI error code, and call no error handler.
 */
#ifndef CULVERT_SHIM_STAGE_H
#define CULVERT_SHIM_STAGE_H

#include "shim/compact.h"

typedef struct {
    const char *call;
    shim_buffer_t user;
    MPI_Count bytes; /* when packed */
    void *memory;
    int count;
    MPI_Datatype type;
    MPI_Datatype held; /* or NULL */
} shim_stage_t;

/* With `filled`, it starts as a copy of the user's data. A failure leaves nothing to close. */
int shim_stage_open(shim_stage_t *stage, const char *call, shim_buffer_t user, bool filled);
/* For a stage that outlives the call, after which the user may free the datatype. */
int shim_stage_hold_type(shim_stage_t *stage);
int shim_stage_copy_back(const shim_stage_t *stage);
void shim_stage_close(shim_stage_t *stage);

#endif
