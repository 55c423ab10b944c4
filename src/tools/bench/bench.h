/*
 * culvert-bench times MPI calls on GPU memory. It links only MPI, so the same binary runs on any
 * Open MPI. A work is what is timed, and a row is one work at one size on one kind of memory.
 */
#ifndef CULVERT_BENCH_H
#define CULVERT_BENCH_H

#include "base/form.h"
#include "tools/bench/passes.h"
#include "tools/common/allocation.h"

#include <stdint.h>

typedef struct work work_t;

typedef struct {
    const work_t *work;
    size_t bytes;
    memory_kind_t memory;
    culvert_form_t form; /* of a collective */
} row_t;

typedef struct {
    row_t row;
    MPI_Comm comm;
    int rank;
    int ranks;
    float *send;
    float *receive;
    size_t count;         /* floats in each of the two */
    void *state;          /* the work's own */
    MPI_Request *request; /* a persistent one is made by the first run */
    char *bare;           /* aligned device memory for the floor and the step */
} trial_t;

struct work {
    const char *name;
    const char *help;
    bool pair;      /* ranks 0 and 1 alone */
    unsigned calls; /* that one run makes in a row; times are per call */
    size_t spread;  /* buffer bytes for each byte of the row; 0 means 1 */
    void (*run)(const trial_t *trial);
    /* The same with no MPI call on GPU memory, unless the help says otherwise; or NULL. */
    void (*floor)(const trial_t *trial);
    float (*expected)(const trial_t *trial, size_t index);
    /* Both or neither. The first makes `state`, once the buffers are filled. */
    void *(*prepare)(const trial_t *trial);
    void (*release)(const trial_t *trial);
    bool computes;                        /* every rank needs `bare` for a kernel of its own */
    void (*before)(const trial_t *trial); /* each run, and not timed; or NULL */
    /* As nccl-tests has it: bus bandwidth over algorithm bandwidth. NULL: the work has neither. */
    double (*bus_factor)(int ranks);
};

/* Each ends with a work that has no name. */
extern const work_t collective_works[];
extern const work_t message_works[];
extern const work_t halo_works[];
extern const work_t churn_works[];
extern const work_t overlap_works[];
extern const work_t datatype_works[];
extern const work_t series_works[];
extern const work_t one_sided_works[];
extern const work_t half_works[];
extern const work_t stream_works[];
extern const work_t start_work;

#define UNTOUCHED (-1.0F)

#define VALUE_PERIOD 1021

static inline float initial_value(int rank, size_t index)
{
    return (float)(index % VALUE_PERIOD + (size_t)rank * 1024);
}

static inline int floats(const trial_t *trial)
{
    return (int)(trial->row.bytes / sizeof(float));
}

static inline float from_partner(const trial_t *trial, size_t index)
{
    return initial_value(1 - trial->rank, index);
}

static inline float from_previous(const trial_t *trial, size_t index)
{
    return initial_value((trial->rank + trial->ranks - 1) % trial->ranks, index);
}

/* From rank 0's send buffer to rank 1's receive buffer, and then the reverse. */
void round_trip(const trial_t *trial, int count, MPI_Datatype type);

/* The results of an allreduce and of an alltoall. */
float sum_of_all(const trial_t *trial, size_t index);
float own_share_of_each(const trial_t *trial, size_t index);

static inline float only_from_rank_0(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? UNTOUCHED : from_partner(trial, index);
}

typedef struct {
    size_t offset; /* of each buffer in its allocation */
    double seconds;
    bool floors;
    int partner; /* the rank that makes a pair with rank 0 */
} method_t;

/* Called by every rank. The result is complete on rank 0. */
result_t measure(row_t row, const method_t *method);
/* Calls MPI_Init, and times that with a first message. */
result_t measure_start(row_t row, int *count, char ***arguments);

/* These launch one kernel, and wait for it. */
void bare_move(const trial_t *trial, size_t bytes, unsigned inputs, unsigned outputs);
void bare_strided(const trial_t *trial, size_t count, size_t stride);
void bare_spin(uint64_t cycles);
/* The two halves of the first, and the stream that all of them use. */
void bare_start_move(const trial_t *trial, size_t bytes, unsigned inputs, unsigned outputs);
void bare_wait(void);
CUstream bare_stream(void);

bool is_unmappable(memory_kind_t kind);
void unmappable_allreduce_floor(const trial_t *trial);
void unmappable_alltoall_floor(const trial_t *trial);

#endif
