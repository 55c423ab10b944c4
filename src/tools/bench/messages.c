/* The works for two ranks: for each its MPI calls, its floor, and the result that it must give. */
#include "base/util.h"
#include "tools/bench/bench.h"

#include <string.h>

#define HALO_STRIDE 258
#define LATENCY_TRIPS 500
#define WINDOW 64

static float from_partner(const trial_t *trial, size_t index)
{
    return initial_value(1 - trial->rank, index);
}

static void round_trip(const trial_t *trial, const void *send, void *receive, int count)
{
    const int partner = 1 - trial->rank;
    if (trial->rank == 0) {
        MPI_Send(send, count, MPI_FLOAT, partner, 0, trial->comm);
    }
    MPI_Recv(receive, count, MPI_FLOAT, partner, 0, trial->comm, MPI_STATUS_IGNORE);
    if (trial->rank == 1) {
        MPI_Send(send, count, MPI_FLOAT, partner, 0, trial->comm);
    }
}

static void pingpong(const trial_t *trial)
{
    round_trip(trial, trial->send, trial->receive, floats(trial));
}

/* Where neither end can be exported, each rank has to copy once in each direction. */
static void pingpong_floor(const trial_t *trial)
{
    const memory_kind_t memory = trial->row.memory;
    const bool exportable = memory == MEMORY_DEVICE || memory == MEMORY_SHARED_POOL ||
                            memory == MEMORY_VMM_FD || memory == MEMORY_VMM_CHUNKS ||
                            memory == MEMORY_VMM_FABRIC;
    const int copiers[2][4] = {{0, 1, 1, 0}, {0, 0}};
    for (int i = 0; i < (exportable ? 2 : 4); i++) {
        if (trial->rank == copiers[exportable][i]) {
            bare_move(trial, trial->row.bytes, 1, 1);
        }
        MPI_Barrier(trial->comm);
    }
}

static void latency(const trial_t *trial)
{
    for (int i = 0; i < LATENCY_TRIPS; i++) {
        pingpong(trial);
    }
}

static void stream(const trial_t *trial)
{
    MPI_Request requests[WINDOW];
    const int count = floats(trial);
    for (size_t i = 0; i < WINDOW; i++) {
        if (trial->rank == 0) {
            MPI_Isend(trial->send + i * count, count, MPI_FLOAT, 1, 1, trial->comm, &requests[i]);
        } else {
            MPI_Irecv(trial->receive + i * count, count, MPI_FLOAT, 0, 1, trial->comm,
                      &requests[i]);
        }
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

static float stream_expected(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? UNTOUCHED : from_partner(trial, index);
}

/* A new buffer each time, as from an allocator that keeps no pool. */
static void fresh_exchange(const trial_t *trial, bool by_hand)
{
    const size_t bytes = trial->row.bytes;
    const memory_kind_t memory = trial->row.memory;
    static allocation_t pinned;
    if (by_hand && pinned.bytes < bytes) {
        allocation_free(&pinned);
        pinned = allocation_create(memory == MEMORY_HOST ? MEMORY_HOST : MEMORY_PINNED, bytes);
    }
    shared_allocation_t fresh = shared_allocation_create(memory, bytes, trial->comm);
    char *message = by_hand ? pinned.data : fresh.own.data;
    if (trial->rank == 0) {
        memory_copy(fresh.own.data, trial->send, bytes, memory);
        if (by_hand) {
            memory_copy(message, fresh.own.data, bytes, memory);
        }
        MPI_Send(message, floats(trial), MPI_FLOAT, 1, 0, trial->comm);
    } else {
        MPI_Recv(message, floats(trial), MPI_FLOAT, 0, 0, trial->comm, MPI_STATUS_IGNORE);
        if (by_hand) {
            memory_copy(fresh.own.data, message, bytes, memory);
        }
        memory_copy(trial->receive, fresh.own.data, bytes, memory);
    }
    shared_allocation_free(&fresh);
}

static void fresh(const trial_t *trial)
{
    fresh_exchange(trial, false);
}

static void fresh_by_hand(const trial_t *trial)
{
    fresh_exchange(trial, true);
}

static void halo(const trial_t *trial)
{
    const int partner = 1 - trial->rank;
    MPI_Sendrecv(trial->send, 1, trial->type, partner, 0, trial->receive, 1, trial->type, partner,
                 0, trial->comm, MPI_STATUS_IGNORE);
}

static void halo_floor(const trial_t *trial)
{
    if (trial->rank == 0) {
        bare_strided(trial, 2 * trial->row.bytes / sizeof(double), HALO_STRIDE * sizeof(double));
    }
    MPI_Barrier(trial->comm);
}

static float halo_expected(const trial_t *trial, size_t index)
{
    return index / 2 % HALO_STRIDE == 0 ? from_partner(trial, index) : UNTOUCHED;
}

void trial_prepare_type(trial_t *trial)
{
    MPI_Type_vector(trial->row.work->run == halo ? (int)(trial->row.bytes / sizeof(double)) : 0, 1,
                    HALO_STRIDE, MPI_DOUBLE, &trial->type);
    MPI_Type_commit(&trial->type);
}

const work_t message_works[] = {
    {"pingpong", "half a round trip", true, 2, 0, pingpong, pingpong_floor, from_partner},
    {"halo", "sendrecv of doubles with a stride of 258", true, 1, HALO_STRIDE, halo, halo_floor,
     halo_expected},
    {"latency", "pingpong, 500 times between barriers", true, 2 * LATENCY_TRIPS, 0, latency, NULL,
     from_partner},
    {"stream", "one message in a window of 64", true, WINDOW, WINDOW, stream, NULL,
     stream_expected},
    {"fresh", "allocate, fill, send, use and free; the floor stages by hand", true, 1, 0, fresh,
     fresh_by_hand, stream_expected},
    {0}};
