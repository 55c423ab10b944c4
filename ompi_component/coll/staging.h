/*
 * Host shadows of a collective's device buffers. A shadow has its buffer's own layout, so the host
 * algorithm gets the caller's counts and types unchanged. Only data bytes are copied, never gaps.
 */
#ifndef CULVERT_OMPI_STAGING_H
#define CULVERT_OMPI_STAGING_H

#include "common/datatype.h"
#include "common/runtime.h"

typedef struct {
    culvert_view_t view;
    uint64_t bytes;
    ompi_datatype_t *type; /* retained */
} staging_block_t;

/* One buffer argument, as `blocks` runs of elements. With none, this rank does not use it. */
typedef struct {
    void *address; /* after culvert_staging_open, the one to give the host algorithm */
    int blocks;
    size_t count;
    const int *counts;
    const int *displacements; /* in elements, or with `types`, in bytes */
    const MPI_Aint *wide_displacements;
    ompi_datatype_t *type;
    ompi_datatype_t *const *types;
    bool read;
    bool written;
} staging_operand_t;

typedef struct {
    staging_block_t *blocks; /* NULL if the operand is on the host */
    int block_count;
    bool read;
    bool written;
    uintptr_t shift; /* from the buffer to its shadow */
    void *memory;
    size_t mapped_bytes; /* 0: from malloc */
} staging_shadow_t;

typedef struct {
    staging_operand_t send;
    staging_operand_t receive;
    staging_shadow_t shadows[2];
    const char *call;
    culvert_reason_t reason; /* NONE: someone else counts it */
} staging_t;

/* All of these return MPI errors, and have logged the cause. A failed open needs no close. */
int culvert_staging_open(staging_t *staging);
int culvert_staging_copy_in(const staging_t *staging);
int culvert_staging_copy_out(const staging_t *staging);
void culvert_staging_close(staging_t *staging);

static inline bool culvert_staging_is_needed(const staging_t *staging)
{
    return staging->shadows[0].blocks != NULL || staging->shadows[1].blocks != NULL;
}

/* Open and copy in; and then, given the host algorithm's result, copy out and close. */
int culvert_staging_begin(staging_t *staging);
int culvert_staging_end(staging_t *staging, int result);

/* Given the result of starting or initialising the host algorithm, replaces its request with one
 * that also does the copies. That request takes over the staging. */
int culvert_staging_wrap(staging_t *staging, int result, ompi_communicator_t *comm,
                         ompi_request_t **request);
/* Before the component is unloaded. */
void culvert_staging_stop(void);

#endif
