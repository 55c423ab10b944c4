/* The collectives that can be timed: for each its MPI call, its floor, and the result that it must
 * give. A size is the most that a rank sends or receives in all. */
#include "base/util.h"
#include "tools/bench/bench.h"

#include <dlfcn.h>
#include <stdio.h>

#define MOST_RANKS 4096

typedef int any_function_t();

/* Open MPI 4 and 5 name it differently, and the same program runs on both. */
static any_function_t *persistent(const char *collective)
{
    void *function = NULL;
    for (int extension = 0; function == NULL && extension < 2; extension++) {
        char name[64];
        snprintf(name, sizeof name, "MPI%s_%s_init", extension ? "X" : "", collective);
        function = dlsym(RTLD_DEFAULT, name);
    }
    if (function == NULL) {
        tool_abort("this MPI has no persistent collectives");
    }
    return (any_function_t *)function;
}

#define COLLECTIVE(trial, name, non_blocking, ...)                                                 \
    if ((trial)->row.form == CULVERT_FORM_BLOCKING) {                                              \
        MPI_##name(__VA_ARGS__, (trial)->comm);                                                    \
    } else {                                                                                       \
        if ((trial)->row.form == CULVERT_FORM_NON_BLOCKING) {                                      \
            MPI_##non_blocking(__VA_ARGS__, (trial)->comm, (trial)->request);                      \
        } else {                                                                                   \
            if (*(trial)->request == MPI_REQUEST_NULL) {                                           \
                persistent(#name)(__VA_ARGS__, (trial)->comm, MPI_INFO_NULL, (trial)->request);    \
            }                                                                                      \
            MPI_Start((trial)->request);                                                           \
        }                                                                                          \
        MPI_Wait((trial)->request, MPI_STATUS_IGNORE);                                             \
    }

#define WHOLE(trial) (trial)->send, (trial)->receive, floats(trial), MPI_FLOAT, MPI_SUM
#define SHARES(trial)                                                                              \
    (trial)->send, share(trial), MPI_FLOAT, (trial)->receive, share(trial), MPI_FLOAT

static int share(const trial_t *trial)
{
    return floats(trial) / trial->ranks;
}

typedef struct {
    int counts[MOST_RANKS];
    int places[MOST_RANKS];
} shares_t;

static const shares_t *shares(const trial_t *trial)
{
    static shares_t all;
    if (trial->ranks > MOST_RANKS) {
        tool_abort("this work takes at most %d ranks", MOST_RANKS);
    }
    for (int rank = 0; rank < trial->ranks; rank++) {
        all.counts[rank] = share(trial);
        all.places[rank] = rank * share(trial);
    }
    return &all;
}

/* One rank does the work of all. The harness has put a barrier before it. */
static void alone(const trial_t *trial, size_t bytes, unsigned inputs, unsigned outputs)
{
    if (trial->rank == 0) {
        bare_move(trial, bytes, inputs, outputs);
    }
    MPI_Barrier(trial->comm);
}

static void all_to_all(const trial_t *trial)
{
    alone(trial, trial->row.bytes, trial->ranks, trial->ranks);
}

static void allreduce_floor(const trial_t *trial)
{
    (is_unmappable(trial->row.memory) ? unmappable_allreduce_floor : all_to_all)(trial);
}

static void all_to_one(const trial_t *trial)
{
    alone(trial, trial->row.bytes, trial->ranks, 1);
}

static void one_to_one(const trial_t *trial)
{
    alone(trial, trial->row.bytes, 1, 1);
}

static float sum_over(int ranks, size_t index)
{
    float sum = 0;
    for (int rank = 0; rank < ranks; rank++) {
        sum += initial_value(rank, index);
    }
    return sum;
}

static void allreduce(const trial_t *trial)
{
    COLLECTIVE(trial, Allreduce, Iallreduce, WHOLE(trial))
}

float sum_of_all(const trial_t *trial, size_t index)
{
    return sum_over(trial->ranks, index);
}

static void compute(const trial_t *trial)
{
    if (trial->bare != NULL) {
        bare_move(trial, trial->row.bytes, 0, 1);
    }
}

static void step(const trial_t *trial)
{
    compute(trial);
    allreduce(trial);
}

static void step_floor(const trial_t *trial)
{
    compute(trial);
    MPI_Barrier(trial->comm);
    all_to_all(trial);
}

static void reduce(const trial_t *trial)
{
    COLLECTIVE(trial, Reduce, Ireduce, WHOLE(trial), 0)
}

static float reduce_expected(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? sum_over(trial->ranks, index) : UNTOUCHED;
}

static void reduce_scatter(const trial_t *trial)
{
    COLLECTIVE(trial, Reduce_scatter_block, Ireduce_scatter_block, trial->send, trial->receive,
               share(trial), MPI_FLOAT, MPI_SUM)
}

static float reduce_scatter_expected(const trial_t *trial, size_t index)
{
    const size_t each = share(trial);
    return index < each ? sum_over(trial->ranks, trial->rank * each + index) : UNTOUCHED;
}

static void scan(const trial_t *trial)
{
    COLLECTIVE(trial, Scan, Iscan, WHOLE(trial))
}

static float scan_expected(const trial_t *trial, size_t index)
{
    return sum_over(trial->rank + 1, index);
}

static void alltoall(const trial_t *trial)
{
    COLLECTIVE(trial, Alltoall, Ialltoall, SHARES(trial))
}

static void alltoallv(const trial_t *trial)
{
    const shares_t *all = shares(trial);
    COLLECTIVE(trial, Alltoallv, Ialltoallv, trial->send, all->counts, all->places, MPI_FLOAT,
               trial->receive, all->counts, all->places, MPI_FLOAT)
}

static void alltoall_floor(const trial_t *trial)
{
    if (is_unmappable(trial->row.memory)) {
        unmappable_alltoall_floor(trial);
    } else {
        alone(trial, trial->row.bytes * trial->ranks, 1, 1);
    }
}

/* A receive buffer with this share of each rank's data. */
static float share_of_each(const trial_t *trial, size_t index, size_t which)
{
    const size_t each = share(trial);
    return index < each * trial->ranks
               ? initial_value((int)(index / each), which * each + index % each)
               : UNTOUCHED;
}

float own_share_of_each(const trial_t *trial, size_t index)
{
    return share_of_each(trial, index, trial->rank);
}

static void allgather(const trial_t *trial)
{
    COLLECTIVE(trial, Allgather, Iallgather, SHARES(trial))
}

static void allgather_floor(const trial_t *trial)
{
    alone(trial, trial->row.bytes, 1, trial->ranks);
}

static float allgather_expected(const trial_t *trial, size_t index)
{
    return share_of_each(trial, index, 0);
}

static void gather(const trial_t *trial)
{
    COLLECTIVE(trial, Gather, Igather, SHARES(trial), 0)
}

static void gatherv(const trial_t *trial)
{
    const shares_t *all = shares(trial);
    COLLECTIVE(trial, Gatherv, Igatherv, trial->send, share(trial), MPI_FLOAT, trial->receive,
               all->counts, all->places, MPI_FLOAT, 0)
}

static float gather_expected(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? share_of_each(trial, index, 0) : UNTOUCHED;
}

static void scatter(const trial_t *trial)
{
    COLLECTIVE(trial, Scatter, Iscatter, SHARES(trial), 0)
}

static float scatter_expected(const trial_t *trial, size_t index)
{
    const size_t each = share(trial);
    return index < each ? initial_value(0, trial->rank * each + index) : UNTOUCHED;
}

static void bcast(const trial_t *trial)
{
    COLLECTIVE(trial, Bcast, Ibcast, trial->rank == 0 ? trial->send : trial->receive, floats(trial),
               MPI_FLOAT, 0)
}

static void bcast_floor(const trial_t *trial)
{
    alone(trial, trial->row.bytes, 1, trial->ranks - 1);
}

static float bcast_expected(const trial_t *trial, size_t index)
{
    return trial->rank == 0 ? UNTOUCHED : initial_value(0, index);
}

static double twice_the_others(int ranks)
{
    return 2.0 * (ranks - 1) / ranks;
}

static double the_others(int ranks)
{
    return (double)(ranks - 1) / ranks;
}

static double all_of_it(int ranks)
{
    (void)ranks;
    return 1;
}

#define WORK(name, help, run, floor, expected, bus_factor)                                         \
    {                                                                                              \
        name, help, false, 1, 0, run, floor, expected, NULL, NULL, false, NULL, bus_factor         \
    }

const work_t collective_works[] = {
    WORK("allreduce", "the sum of floats", allreduce, allreduce_floor, sum_of_all,
         twice_the_others),
    {"step", "every rank runs a kernel, then allreduce", false, 1, 0, step, step_floor, sum_of_all,
     .computes = true},
    WORK("reduce", "to rank 0", reduce, all_to_one, reduce_expected, all_of_it),
    WORK("reduce_scatter", "the size is each rank's input", reduce_scatter, all_to_one,
         reduce_scatter_expected, the_others),
    WORK("scan", "the sum of floats", scan, all_to_all, scan_expected, NULL),
    WORK("alltoall", "the size is what each rank sends in all", alltoall, alltoall_floor,
         own_share_of_each, the_others),
    WORK("alltoallv", "the same, by counts and places", alltoallv, alltoall_floor,
         own_share_of_each, the_others),
    WORK("allgather", "the size is what each rank receives in all", allgather, allgather_floor,
         allgather_expected, the_others),
    WORK("gather", "the size is what rank 0 receives in all", gather, one_to_one, gather_expected,
         the_others),
    WORK("gatherv", "the same, by counts and places", gatherv, one_to_one, gather_expected,
         the_others),
    WORK("scatter", "the size is what rank 0 sends in all", scatter, one_to_one, scatter_expected,
         the_others),
    WORK("bcast", "from rank 0", bcast, bcast_floor, bcast_expected, all_of_it),
    {0}};
