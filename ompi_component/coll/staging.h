/*
 * Host shadows of a blocking collective's device buffers. A shadow has its buffer's own layout, so
 * Open MPI's algorithm gets the caller's counts and types unchanged. Only data bytes are copied,
 * never gaps.
 */
#ifndef CULVERT_OMPI_STAGING_H
#define CULVERT_OMPI_STAGING_H

#include "coll/call.h"

typedef struct {
    bool needed;
    coll_operand_t operand; /* as the caller gave it */
    uintptr_t shift;        /* from the buffer to its shadow */
    void *memory;
    size_t mapped_bytes; /* 0: from malloc */
} staging_shadow_t;

typedef struct {
    staging_shadow_t shadows[2];
    coll_operand_t result; /* the part of the receive buffer that is copied back */
    const char *name;
    culvert_reason_t reason;
    culvert_trace_t trace;
    culvert_host_range_t
        on_host[2]; /* what the driver has just said of the operands, if anything */
} staging_t;

/* Whether any of the call's buffers is on a GPU, or is invalid. It comes before the other two. */
bool culvert_staging_is_needed(const coll_call_t *call, staging_t *staging);

/* These return MPI errors, and have logged the cause. The first copies in, and puts the shadows'
 * addresses in the call. The second, given the algorithm's result, copies out. */
int culvert_staging_begin(coll_call_t *call, staging_t *staging, culvert_reason_t reason);
int culvert_staging_end(staging_t *staging, int result);

#endif
