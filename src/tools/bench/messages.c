/* Plain messages between two ranks: for each work its MPI calls, its floor, and the result that it
 * must give. */
#include "base/util.h"
#include "tools/bench/bench.h"

#define LATENCY_TRIPS 500
#define WINDOW 64

void round_trip(const trial_t *trial, int count, MPI_Datatype type)
{
    const int partner = 1 - trial->rank;
    if (trial->rank == 0) {
        MPI_Send(trial->send, count, type, partner, 0, trial->comm);
    }
    MPI_Recv(trial->receive, count, type, partner, 0, trial->comm, MPI_STATUS_IGNORE);
    if (trial->rank == 1) {
        MPI_Send(trial->send, count, type, partner, 0, trial->comm);
    }
}

static void pingpong(const trial_t *trial)
{
    round_trip(trial, floats(trial), MPI_FLOAT);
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

static void stream_floor(const trial_t *trial)
{
    if (trial->rank == 0) {
        bare_move(trial, WINDOW * trial->row.bytes, 1, 1);
    }
    MPI_Barrier(trial->comm);
}

const work_t message_works[] = {{"pingpong", "half a round trip", true, 2, 0, pingpong,
                                 pingpong_floor, .expected = from_partner},
                                {"latency", "pingpong, 500 times between barriers", true,
                                 2 * LATENCY_TRIPS, 0, latency, .expected = from_partner},
                                {"stream", "one message in a window of 64", true, WINDOW, WINDOW,
                                 stream, stream_floor, .expected = only_from_rank_0},
                                {0}};
