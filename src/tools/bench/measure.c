/* Times one row: the median, over runs, of the slowest rank, with a barrier before each run. */
#include "base/util.h"
#include "tools/bench/bench.h"
#include "tools/common/times.h"

#define WARM_UP_RUNS 3
#define WARM_UP_SHARE 8
#define FEWEST_RUNS 5
#define MOST_RUNS 2000
/* Buffers are filled and checked by windows. Of a large one, only so many windows are checked. */
#define WINDOW_FLOATS (64 * (size_t)VALUE_PERIOD)
#define MOST_WINDOWS 128

typedef void action_t(const trial_t *trial);

typedef struct {
    double timed;
    double whole; /* with what the work does before */
} medians_t;

static double median_of(const trial_t *trial, double *times, int runs)
{
    MPI_Allreduce(MPI_IN_PLACE, times, runs, MPI_DOUBLE, MPI_MAX, trial->comm);
    sort_times(times, runs);
    return times[runs / 2];
}

static medians_t time_runs(const trial_t *trial, action_t *action, int runs)
{
    static double times[MOST_RUNS];
    static double wholes[MOST_RUNS];
    for (int run = 0; run < runs; run++) {
        MPI_Barrier(trial->comm);
        const uint64_t begin = culvert_now();
        if (trial->row.work->before != NULL) {
            trial->row.work->before(trial);
        }
        const uint64_t start = culvert_now();
        action(trial);
        times[run] = (double)(culvert_now() - start) / CULVERT_SECOND;
        wholes[run] = times[run] + (double)(start - begin) / CULVERT_SECOND;
    }
    const double timed = median_of(trial, times, runs);
    return (medians_t){timed, median_of(trial, wholes, runs)};
}

static int runs_in(double seconds, double each)
{
    const double affordable = seconds / each;
    return affordable > MOST_RUNS ? MOST_RUNS : (int)culvert_max((int)affordable, FEWEST_RUNS);
}

static double microseconds(const trial_t *trial, action_t *action, double seconds)
{
    /* The first runs may connect, map and load, and so say little of how many can be afforded. */
    double each = time_runs(trial, action, WARM_UP_RUNS).whole;
    if (each < seconds) {
        each = time_runs(trial, action, runs_in(seconds / WARM_UP_SHARE, each)).whole;
    }
    return time_runs(trial, action, runs_in(seconds, each)).timed * 1e6 / trial->row.work->calls;
}

/* The values repeat, so the GPU can make the rest from the first window. */
static void spread_window(const trial_t *trial, float *buffer, const float *window)
{
    size_t done = culvert_min(trial->count, WINDOW_FLOATS);
    memory_copy(buffer, window, done * sizeof(float), trial->row.memory);
    for (size_t more; (more = culvert_min(done, trial->count - done)) > 0; done += more) {
        memory_copy(buffer + done, buffer, more * sizeof(float), trial->row.memory);
    }
}

static void fill(const trial_t *trial)
{
    static float window[WINDOW_FLOATS];
    for (size_t i = 0; i < culvert_min(trial->count, WINDOW_FLOATS); i++) {
        window[i] = initial_value(trial->rank, i);
    }
    spread_window(trial, trial->send, window);
    for (size_t i = 0; i < culvert_min(trial->count, WINDOW_FLOATS); i++) {
        window[i] = UNTOUCHED;
    }
    spread_window(trial, trial->receive, window);
}

static bool verify(const trial_t *trial)
{
    static float window[WINDOW_FLOATS];
    const size_t length = culvert_min(trial->count, WINDOW_FLOATS);
    const size_t windows = culvert_min(culvert_divide_up(trial->count, length), MOST_WINDOWS);
    int right = 1;
    for (size_t which = 0; which < windows; which++) {
        const size_t first = (trial->count - length) * which / culvert_max(windows - 1, 1);
        memory_copy(window, trial->receive + first, length * sizeof(float), trial->row.memory);
        for (size_t i = 0; i < length; i++) {
            right &= window[i] == trial->row.work->expected(trial, first + i);
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, trial->comm);
    return right;
}

static result_t run_trial(trial_t *trial, const method_t *method)
{
    const row_t *row = &trial->row;
    const work_t *work = row->work;
    const size_t bytes = row->bytes * culvert_max(work->spread, 1);
    const bool on_gpu = row->memory > MEMORY_PINNED;
    const bool floor = on_gpu && work->floor != NULL && method->floors;
    shared_allocation_t send =
        shared_allocation_create(row->memory, method->offset + bytes, trial->comm);
    shared_allocation_t receive =
        shared_allocation_create(row->memory, method->offset + bytes, trial->comm);
    const size_t copies = floor && (trial->rank == 0 || work->pair || is_unmappable(row->memory))
                              ? 2 * (size_t)trial->ranks
                              : on_gpu && work->computes;
    allocation_t bare = {0};
    if (copies > 0) {
        bare = allocation_create(MEMORY_DEVICE, copies * culvert_round_up(bytes, 16));
    }
    trial->send = (float *)(void *)(send.own.data + method->offset);
    trial->receive = (float *)(void *)(receive.own.data + method->offset);
    trial->count = bytes / sizeof(float);
    trial->bare = bare.data;
    MPI_Request request = MPI_REQUEST_NULL;
    trial->request = &request;
    fill(trial);
    trial->state = work->prepare != NULL ? work->prepare(trial) : NULL;

    result_t result = {.microseconds = microseconds(trial, work->run, method->seconds),
                       .ranks = trial->ranks};
    result.right = verify(trial);
    if (floor) {
        result.floor = microseconds(trial, work->floor, method->seconds);
    }

    if (request != MPI_REQUEST_NULL) {
        MPI_Request_free(&request);
    }
    trial->request = NULL;
    if (work->release != NULL) {
        work->release(trial);
    }
    allocation_free(&bare);
    shared_allocation_free(&receive);
    shared_allocation_free(&send);
    return result;
}

result_t measure(row_t row, const method_t *method)
{
    trial_t trial = {.row = row};
    MPI_Comm_rank(MPI_COMM_WORLD, &trial.rank);
    const bool in_pair = trial.rank == 0 || trial.rank == method->partner;
    MPI_Comm_split(MPI_COMM_WORLD, row.work->pair && !in_pair ? MPI_UNDEFINED : 0, 0, &trial.comm);
    result_t result = {.right = true};
    if (trial.comm != MPI_COMM_NULL) {
        MPI_Comm_rank(trial.comm, &trial.rank);
        MPI_Comm_size(trial.comm, &trial.ranks);
        result = run_trial(&trial, method);
        MPI_Comm_free(&trial.comm);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return result;
}

const work_t start_work = {.name = "start", .expected = from_previous};

result_t measure_start(row_t row, int *count, char ***arguments)
{
    allocation_t memory = allocation_create(row.memory, 2 * row.bytes);
    trial_t trial = {.row = row,
                     .comm = MPI_COMM_WORLD,
                     .rank = tool_rank(),
                     .send = (float *)(void *)memory.data,
                     .receive = (float *)(void *)(memory.data + row.bytes),
                     .count = row.bytes / sizeof(float)};
    fill(&trial);
    const uint64_t start = culvert_now();
    MPI_Init(count, arguments);
    MPI_Comm_size(trial.comm, &trial.ranks);
    MPI_Sendrecv(trial.send, floats(&trial), MPI_FLOAT, (trial.rank + 1) % trial.ranks, 0,
                 trial.receive, floats(&trial), MPI_FLOAT,
                 (trial.rank + trial.ranks - 1) % trial.ranks, 0, trial.comm, MPI_STATUS_IGNORE);
    result_t result = {.microseconds = (double)(culvert_now() - start) / 1000,
                       .ranks = trial.ranks};
    /* The others have also waited for the last rank to create its CUDA context. */
    MPI_Allreduce(MPI_IN_PLACE, &result.microseconds, 1, MPI_DOUBLE, MPI_MIN, trial.comm);
    result.right = verify(&trial);
    allocation_free(&memory);
    return result;
}
