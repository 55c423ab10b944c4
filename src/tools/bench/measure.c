/* Times one row: the median, over runs, of the slowest rank, with a barrier before each run. */
#include "base/util.h"
#include "tools/bench/bench.h"

#include <stdlib.h>

#define WARM_UP_RUNS 3
#define FEWEST_RUNS 5
#define MOST_RUNS 2000

typedef void action_t(const trial_t *trial);

static int compare(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_seconds(const trial_t *trial, action_t *action, int runs)
{
    static double times[MOST_RUNS];
    for (int run = 0; run < runs; run++) {
        MPI_Barrier(trial->comm);
        const uint64_t start = culvert_now();
        action(trial);
        times[run] = (double)(culvert_now() - start) / CULVERT_SECOND;
    }
    MPI_Allreduce(MPI_IN_PLACE, times, runs, MPI_DOUBLE, MPI_MAX, trial->comm);
    qsort(times, runs, sizeof times[0], compare);
    return times[runs / 2];
}

static double microseconds(const trial_t *trial, action_t *action, double seconds)
{
    const double affordable = seconds / median_seconds(trial, action, WARM_UP_RUNS);
    const int runs =
        affordable > MOST_RUNS ? MOST_RUNS : (int)culvert_max((int)affordable, FEWEST_RUNS);
    return median_seconds(trial, action, runs) * 1e6 / trial->row.work->calls;
}

static void fill(const trial_t *trial, float *host)
{
    const size_t bytes = trial->count * sizeof(float);
    for (size_t i = 0; i < trial->count; i++) {
        host[i] = initial_value(trial->rank, i);
    }
    memory_copy(trial->send, host, bytes, trial->row.memory);
    for (size_t i = 0; i < trial->count; i++) {
        host[i] = UNTOUCHED;
    }
    memory_copy(trial->receive, host, bytes, trial->row.memory);
}

static bool verify(const trial_t *trial, float *host)
{
    memory_copy(host, trial->receive, trial->count * sizeof(float), trial->row.memory);
    int right = 1;
    for (size_t i = 0; i < trial->count; i++) {
        right &= host[i] == trial->row.work->expected(trial, i);
    }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, trial->comm);
    return right;
}

static result_t run_trial(trial_t *trial, double seconds)
{
    const row_t *row = &trial->row;
    const size_t bytes = row->bytes * culvert_max(row->work->spread, 1);
    const bool on_gpu = row->memory > MEMORY_PINNED;
    shared_allocation_t send =
        shared_allocation_create(row->memory, trial->offset + bytes, trial->comm);
    shared_allocation_t receive =
        shared_allocation_create(row->memory, trial->offset + bytes, trial->comm);
    allocation_t host = allocation_create(MEMORY_HOST, bytes);
    allocation_t bare = {0};
    if (on_gpu && row->work->floor != NULL) {
        const size_t copies = trial->rank == 0 ? 2 * (size_t)trial->ranks : 2;
        bare = allocation_create(MEMORY_DEVICE, copies * culvert_round_up(bytes, 16));
    }
    trial->send = (float *)(void *)(send.own.data + trial->offset);
    trial->receive = (float *)(void *)(receive.own.data + trial->offset);
    trial->count = bytes / sizeof(float);
    trial->bare = bare.data;
    MPI_Request request = MPI_REQUEST_NULL;
    trial->request = &request;
    trial_prepare_type(trial);

    fill(trial, (float *)(void *)host.data);
    result_t result = {.microseconds = microseconds(trial, row->work->run, seconds),
                       .ranks = trial->ranks};
    result.right = verify(trial, (float *)(void *)host.data);
    if (bare.data != NULL) {
        result.floor = microseconds(trial, row->work->floor, seconds);
    }

    if (request != MPI_REQUEST_NULL) {
        MPI_Request_free(&request);
    }
    trial->request = NULL;
    MPI_Type_free(&trial->type);
    allocation_free(&bare);
    allocation_free(&host);
    shared_allocation_free(&receive);
    shared_allocation_free(&send);
    return result;
}

result_t measure(row_t row, size_t offset, double seconds)
{
    trial_t trial = {.row = row, .offset = offset};
    MPI_Comm_rank(MPI_COMM_WORLD, &trial.rank);
    MPI_Comm_split(MPI_COMM_WORLD, row.work->pair && trial.rank > 1 ? MPI_UNDEFINED : 0, 0,
                   &trial.comm);
    result_t result = {.right = true};
    if (trial.comm != MPI_COMM_NULL) {
        MPI_Comm_size(trial.comm, &trial.ranks);
        result = run_trial(&trial, seconds);
        MPI_Comm_free(&trial.comm);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return result;
}
