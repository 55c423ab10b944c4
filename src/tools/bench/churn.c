/* Messages from buffers that keep changing. Their floor is the same with staging by hand. */
#include "base/util.h"
#include "tools/bench/bench.h"

#include <stdlib.h>

#define ROTATED 1000

typedef struct {
    allocation_t pinned;
    size_t count;
    size_t passes;
    shared_allocation_t rotated[ROTATED]; /* each has what is sent, and then what is received */
} churn_t;

static void *prepare_fresh(const trial_t *trial)
{
    churn_t *churn = tool_allocate(sizeof *churn);
    churn->pinned = allocation_create(
        trial->row.memory == MEMORY_HOST ? MEMORY_HOST : MEMORY_PINNED, trial->row.bytes);
    return churn;
}

static void *prepare_rotation(const trial_t *trial)
{
    churn_t *churn = prepare_fresh(trial);
    const row_t *row = &trial->row;
    for (; churn->count < ROTATED; churn->count++) {
        shared_allocation_t *next = &churn->rotated[churn->count];
        *next = shared_allocation_create(row->memory, 2 * row->bytes, trial->comm);
        memory_copy(next->own.data, trial->send, row->bytes, row->memory);
    }
    return churn;
}

static void release(const trial_t *trial)
{
    churn_t *churn = trial->state;
    while (churn->count > 0) {
        shared_allocation_free(&churn->rotated[--churn->count]);
    }
    allocation_free(&churn->pinned);
    free(churn);
}

static void send(const trial_t *trial, char *data, bool by_hand)
{
    char *message = by_hand ? ((churn_t *)trial->state)->pinned.data : data;
    if (by_hand) {
        memory_copy(message, data, trial->row.bytes, trial->row.memory);
    }
    MPI_Send(message, floats(trial), MPI_FLOAT, 1 - trial->rank, 0, trial->comm);
}

static void receive(const trial_t *trial, char *data, bool by_hand)
{
    char *message = by_hand ? ((churn_t *)trial->state)->pinned.data : data;
    MPI_Recv(message, floats(trial), MPI_FLOAT, 1 - trial->rank, 0, trial->comm, MPI_STATUS_IGNORE);
    if (by_hand) {
        memory_copy(data, message, trial->row.bytes, trial->row.memory);
    }
}

/* A new buffer each time, as from an allocator that keeps no pool. */
static void use_once(const trial_t *trial, bool by_hand)
{
    const row_t *row = &trial->row;
    shared_allocation_t fresh = shared_allocation_create(row->memory, row->bytes, trial->comm);
    if (trial->rank == 0) {
        memory_copy(fresh.own.data, trial->send, row->bytes, row->memory);
        send(trial, fresh.own.data, by_hand);
    } else {
        receive(trial, fresh.own.data, by_hand);
        memory_copy(trial->receive, fresh.own.data, row->bytes, row->memory);
    }
    shared_allocation_free(&fresh);
}

static void fresh(const trial_t *trial)
{
    use_once(trial, false);
}

static void fresh_by_hand(const trial_t *trial)
{
    use_once(trial, true);
}

static void pass_through_all(const trial_t *trial, bool by_hand)
{
    churn_t *churn = trial->state;
    const size_t bytes = trial->row.bytes;
    for (size_t i = 0; i < ROTATED; i++) {
        char *data = churn->rotated[i].own.data;
        if (trial->rank == 0) {
            send(trial, data, by_hand);
        }
        receive(trial, data + bytes, by_hand);
        if (trial->rank == 1) {
            send(trial, data, by_hand);
        }
    }
    memory_copy(trial->receive, churn->rotated[churn->passes++ % ROTATED].own.data + bytes, bytes,
                trial->row.memory);
}

static void rotate(const trial_t *trial)
{
    pass_through_all(trial, false);
}

static void rotate_by_hand(const trial_t *trial)
{
    pass_through_all(trial, true);
}

const work_t churn_works[] = {
    {"fresh", "allocate, fill, send, use and free; the floor stages by hand", true, 1, 0, fresh,
     fresh_by_hand, only_from_rank_0, prepare_fresh, .release = release},
    {"rotate", "pingpong through 1,000 allocations; the floor stages by hand", true, 2 * ROTATED, 0,
     rotate, rotate_by_hand, from_partner, prepare_rotation, .release = release},
    {0}};
