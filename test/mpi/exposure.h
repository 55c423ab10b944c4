/* A buffer of each rank as an MPI window, and epochs of every style on it. */
#ifndef CULVERT_TEST_EXPOSURE_H
#define CULVERT_TEST_EXPOSURE_H

#include "harness.h"

typedef struct {
    buffer_t buffer;
    MPI_Win window;
    MPI_Aint *starts; /* the displacement of each rank's first byte */
    bool dynamic;
} exposure_t;

/* All ranks call these. Errors are returned, and a displacement counts bytes. */
exposure_t exposure_create(memory_kind_t kind, size_t bytes, bool dynamic);
void exposure_free(exposure_t *exposure);

typedef enum {
    STYLE_FENCE,
    STYLE_GROUPS,
    STYLE_LOCK,
    STYLE_LOCK_ALL,
    STYLE_UNCHECKED, /* MPI_Win_lock_all with MPI_MODE_NOCHECK */
    STYLE_COUNT
} style_t;

static inline int next_rank(void)
{
    return (rank + 1) % ranks;
}

static inline int previous_rank(void)
{
    return (rank + ranks - 1) % ranks;
}

/* All ranks call these. In between, each may access the next rank; outside, its own memory. */
void epoch_open(const exposure_t *exposure, style_t style);
void epoch_close(const exposure_t *exposure, style_t style);

#define SUCCEEDS(call) check_equal(call, MPI_SUCCESS, #call, __FILE__, __LINE__)
#define FAILS_WITH(class, call) check_equal(error_class(call), class, #call, __FILE__, __LINE__)

#endif
