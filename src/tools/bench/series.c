/* Collectives in a series, with no barrier between them. Ranks that may run ahead overlap them. */
#include "tools/bench/bench.h"

#define IN_A_ROW 64
#define OUTSTANDING 1000

static void bcasts(const trial_t *trial)
{
    for (int i = 0; i < IN_A_ROW; i++) {
        MPI_Bcast(trial->rank == 0 ? trial->send : trial->receive, floats(trial), MPI_FLOAT, 0,
                  trial->comm);
    }
}

static float from_the_root(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? UNTOUCHED : initial_value(0, index);
}

static void ireduces(const trial_t *trial)
{
    for (int i = 0; i < IN_A_ROW; i++) {
        MPI_Request request;
        MPI_Ireduce(trial->send, trial->receive, floats(trial), MPI_FLOAT, MPI_SUM, 0, trial->comm,
                    &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static float sum_at_the_root(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? sum_of_all(trial, index) : UNTOUCHED;
}

static void outstanding(const trial_t *trial)
{
    static MPI_Request requests[OUTSTANDING];
    const int count = floats(trial);
    for (size_t i = 0; i < OUTSTANDING; i++) {
        MPI_Iallreduce(trial->send + i * count, trial->receive + i * count, count, MPI_FLOAT,
                       MPI_SUM, trial->comm, &requests[i]);
    }
    MPI_Waitall(OUTSTANDING, requests, MPI_STATUSES_IGNORE);
}

const work_t series_works[] = {{"bcasts", "one of 64 bcasts in a row", .calls = IN_A_ROW,
                                .run = bcasts, .expected = from_the_root},
                               {"ireduces", "one of 64 ireduces in a row, each with its wait",
                                .calls = IN_A_ROW, .run = ireduces, .expected = sum_at_the_root},
                               {"outstanding", "one of 1,000 iallreduces that are pending together",
                                .calls = OUTSTANDING, .spread = OUTSTANDING, .run = outstanding,
                                .expected = sum_of_all},
                               {0}};
