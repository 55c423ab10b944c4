/* One-sided calls from rank 0 to rank 1, each with a flush. The window is the receive buffer, but
 * for a get it is the send buffer. */
#include "tools/bench/bench.h"

#include <stdlib.h>

typedef struct {
    MPI_Win window;
    float total;   /* what the additions so far have made of rank 1's first float */
    float fetched; /* and what it was before the last */
} state_t;

static void *expose(const trial_t *trial, float *memory)
{
    state_t *state = tool_allocate(sizeof *state);
    state->total = UNTOUCHED;
    MPI_Win_create(memory, (MPI_Aint)trial->row.bytes, sizeof(float), MPI_INFO_NULL, trial->comm,
                   &state->window);
    MPI_Win_lock_all(0, state->window);
    return state;
}

static void *expose_receive(const trial_t *trial)
{
    return expose(trial, trial->receive);
}

static void *expose_send(const trial_t *trial)
{
    return expose(trial, trial->send);
}

static MPI_Win window_of(const trial_t *trial)
{
    return ((state_t *)trial->state)->window;
}

static void release(const trial_t *trial)
{
    state_t *state = trial->state;
    MPI_Win_unlock_all(state->window);
    MPI_Win_free(&state->window);
    free(state);
}

#define FLOATS floats(trial), MPI_FLOAT

static void put(const trial_t *trial)
{
    if (trial->rank == 0) {
        MPI_Put(trial->send, FLOATS, 1, 0, FLOATS, window_of(trial));
        MPI_Win_flush(1, window_of(trial));
    }
}

static void get(const trial_t *trial)
{
    if (trial->rank == 0) {
        MPI_Get(trial->receive, FLOATS, 1, 0, FLOATS, window_of(trial));
        MPI_Win_flush(1, window_of(trial));
    }
}

/* A maximum costs what a sum does, and its result does not depend on the number of runs. */
static void accumulate(const trial_t *trial)
{
    if (trial->rank == 0) {
        MPI_Accumulate(trial->send, FLOATS, 1, 0, FLOATS, MPI_MAX, window_of(trial));
        MPI_Win_flush(1, window_of(trial));
    }
}

static void fetch_add(const trial_t *trial)
{
    static const float one = 1;
    state_t *state = trial->state;
    state->fetched = state->total;
    state->total += one;
    if (trial->rank == 0) {
        MPI_Fetch_and_op(&one, trial->receive, MPI_FLOAT, 1, 0, MPI_SUM, state->window);
        MPI_Win_flush(1, state->window);
    }
}

static float only_from_rank_1(const trial_t *trial, size_t index)
{
    return trial->rank == 1 ? UNTOUCHED : from_partner(trial, index);
}

static float counted(const trial_t *trial, size_t index)
{
    const state_t *state = trial->state;
    return index > 0 ? UNTOUCHED : trial->rank == 0 ? state->fetched : state->total;
}

static void copy_floor(const trial_t *trial)
{
    if (trial->rank == 0) {
        bare_move(trial, trial->row.bytes, 1, 1);
    }
}

static void accumulate_floor(const trial_t *trial)
{
    if (trial->rank == 0) {
        bare_move(trial, trial->row.bytes, 2, 1);
    }
}

const work_t one_sided_works[] = {
    {"put", "MPI_Put and a flush", true, 1, 0, put, copy_floor, only_from_rank_0, expose_receive,
     .release = release},
    {"get", "MPI_Get and a flush", true, 1, 0, get, copy_floor, only_from_rank_1, expose_send,
     .release = release},
    {"accumulate", "MPI_Accumulate and a flush", true, 1, 0, accumulate, accumulate_floor,
     only_from_rank_0, expose_receive, .release = release},
    {"fetch_add", "MPI_Fetch_and_op on one float, and a flush", true, 1, 0, fetch_add, NULL,
     counted, expose_receive, .release = release},
    {0}};
