#include "tools/tune/job.h"

#include "base/quantity.h"
#include "base/util.h"
#include "cuda/nccl_library.h"
#include "culvert/culvert.h"
#include "tools/tune/live.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LARGE_MESSAGE (UINT64_C(16) << 20)
/* The part of the whole time for which one timing repeats its work. */
#define TIMING_SHARE 0.0002
/* A probe is first timed at this size, and then at sizes that grow by no more than this factor. */
#define FIRST_SIZE 4096
#define MOST_GROWTH 8

typedef struct {
    char host[sizeof((job_t *)NULL)->host];
    CUuuid gpu;
} seat_t;

static int first_staged(const int *partners)
{
    allocation_t buffer = allocation_create(MEMORY_DEVICE, LARGE_MESSAGE);
    int staged = 0;
    for (party_t party = PARTY_SAME_NODE; party <= PARTY_OTHER_NODE; party++) {
        culvert_answer_t answer = {0};
        if (partners[party] == 0) {
            continue;
        }
        if (culvert_query_path(buffer.data, LARGE_MESSAGE, partners[party], MPI_COMM_WORLD,
                               &answer) != MPI_SUCCESS) {
            tool_abort("the path to rank %d is unknown: %s", partners[party], answer.why);
        }
        staged = strcmp(answer.path, "staged") == 0 ? partners[party] : staged;
    }
    allocation_free(&buffer);
    return staged;
}

/* Culvert too knows a node by its name, and a GPU by its UUID. */
static void find_shape(job_t *job)
{
    seat_t own = {0};
    if (gethostname(job->host, sizeof job->host - 1) != 0) {
        tool_abort("gethostname: %m");
    }
    memcpy(own.host, job->host, sizeof own.host);
    CUDA(cuDeviceGetUuid, &own.gpu, cuda_device());
    seat_t *seats = tool_allocate(job->ranks * sizeof *seats);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, seats, sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    int *partners = job->shape.partners;
    uint64_t place_in_node = 0;
    int suits_nccl = true;
    for (int rank = job->ranks - 1; rank >= 0; rank--) {
        place_in_node += rank < job->rank && strcmp(seats[rank].host, own.host) == 0;
        suits_nccl &= rank == job->rank || memcmp(&seats[rank], &own, sizeof own) != 0;
        if (rank > 0) {
            const bool near = strcmp(seats[rank].host, seats[0].host) == 0;
            partners[near ? PARTY_SAME_NODE : PARTY_OTHER_NODE] = rank;
            if (memcmp(&seats[rank], &seats[0], sizeof own) == 0) {
                partners[PARTY_SAME_GPU] = rank;
            } else if (near) {
                partners[PARTY_OTHER_GPU] = rank;
            }
        }
    }
    free(seats);
    suits_nccl = suits_nccl && culvert_nccl_load() == CULVERT_OK;
    MPI_Allreduce(MPI_IN_PLACE, &suits_nccl, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    job->shape.nccl = suits_nccl;
    partners[PARTY_STAGED] = job->rank == 0 ? first_staged(partners) : 0;
    MPI_Bcast(&partners[PARTY_STAGED], 1, MPI_INT, 0, MPI_COMM_WORLD);
    int leads[] = {place_in_node == 0, place_in_node % live_get("team_size") == 0};
    MPI_Allreduce(MPI_IN_PLACE, leads, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    job->nodes = leads[0];
    job->shape.teams = leads[1];
}

/* A rank's own output is a pipe or a pseudo-terminal of mpirun's, wherever the text ends up. */
static bool launcher_has_terminal(void)
{
    char path[64];
    char target[16] = "";
    const char *terminal = getenv("TERM");
    snprintf(path, sizeof path, "/proc/%d/fd/2", getppid());
    return terminal != NULL && strcmp(terminal, "dumb") != 0 &&
           readlink(path, target, sizeof target - 1) > 0 &&
           (strncmp(target, "/dev/pts/", 9) == 0 || strncmp(target, "/dev/tty", 8) == 0);
}

/* Open MPI 5 passes on only whole lines. So one that is to be overwritten moves up before it ends.
 */
static void show_progress(job_t *job, bool lasting)
{
    if (job->rank == 0) {
        dprintf(STDERR_FILENO, "culvert-tune: %2.0f s of at most %.0f: %s%s%s\n",
                job->stopwatch.now, job->seconds, job->activity, job->redraws ? "\033[K" : "",
                job->redraws && !lasting ? "\033[A" : "");
    }
    job->second_shown = (int)job->stopwatch.now;
}

static void announce(stopwatch_t *stopwatch, knob_id_t knob)
{
    job_t *job = CULVERT_CONTAINER(stopwatch, job_t, stopwatch);
    job->activity = knob < KNOB_COUNT ? knobs[knob].name : "all changes together";
    show_progress(job, false);
}

static const work_t *work_named(const char *name)
{
    const work_t *const tables[] = {collective_works, message_works, churn_works};
    for (size_t table = 0; table < CULVERT_COUNT_OF(tables); table++) {
        for (const work_t *work = tables[table]; work->name != NULL; work++) {
            if (strcmp(work->name, name) == 0) {
                return work;
            }
        }
    }
    tool_abort("the benchmark has no work %s", name);
}

/* All ranks go by rank 0's figures, and so decide alike. */
static double share_time(job_t *job, double microseconds)
{
    double figures[] = {microseconds, (double)(culvert_now() - job->start) / CULVERT_SECOND};
    MPI_Bcast(figures, 2, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    job->stopwatch.now = figures[1];
    return figures[0];
}

static double run(job_t *job, task_t task, double seconds)
{
    const probe_t *probe = task.probe;
    const method_t method = {.seconds = seconds,
                             .partner =
                                 probe->party < PARTY_ALL ? job->shape.partners[probe->party] : 0};
    const result_t result =
        measure((row_t){work_named(probe->work), task.bytes, probe->memory, probe->form}, &method);
    if (!result.right) {
        tool_abort("%s of %s in %s memory gave wrong data", probe->work,
                   culvert_format_bytes(task.bytes).text, memory_kind_name(probe->memory));
    }
    return share_time(job, result.microseconds);
}

static void apply(job_t *job, const settings_t *settings)
{
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        if (job->settings.values[knob] != settings->values[knob]) {
            live_set(knobs[knob].name, settings->values[knob]);
        }
    }
    job->settings = *settings;
}

static cost_t *cost_of(job_t *job, const probe_t *probe)
{
    cost_t *cost = job->costs;
    while (cost->probe != NULL && cost->probe != probe) {
        cost++;
    }
    cost->probe = probe;
    return cost;
}

/* A timing cannot be stopped, so none is begun unless a smaller one has shown that it will fit. */
static double time_task(stopwatch_t *stopwatch, const settings_t *settings, task_t task,
                        double deadline)
{
    job_t *job = CULVERT_CONTAINER(stopwatch, job_t, stopwatch);
    cost_t *cost = cost_of(job, task.probe);
    apply(job, settings);
    for (;;) {
        const uint64_t bytes =
            culvert_min(task.bytes, culvert_max(MOST_GROWTH * cost->bytes, FIRST_SIZE));
        const double growth =
            cost->bytes > 0 && bytes > cost->bytes ? (double)bytes / (double)cost->bytes : 1;
        const double began = stopwatch->now;
        if (began + growth * cost->seconds >= deadline) {
            return 0;
        }
        const bool wanted = bytes == task.bytes;
        const double microseconds =
            run(job, (task_t){task.probe, bytes}, wanted ? TIMING_SHARE * job->seconds : 0);
        if (bytes >= cost->bytes) {
            cost->bytes = bytes;
            cost->seconds = stopwatch->now - began;
        }
        if (job->redraws && (int)stopwatch->now != job->second_shown) {
            show_progress(job, false);
        }
        if (wanted) {
            return microseconds;
        }
    }
}

void job_open(job_t *job, uint64_t start, double seconds, bool host_buffers)
{
    *job = (job_t){.stopwatch = {.time = time_task, .announce = announce},
                   .shape.host = host_buffers,
                   .seconds = seconds,
                   .start = start,
                   .redraws = launcher_has_terminal()};
    MPI_Comm_rank(MPI_COMM_WORLD, &job->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job->ranks);
    CUDA(cuDeviceGetName, job->gpu, sizeof job->gpu, cuda_device());
    find_shape(job);
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        uint64_t *value = &job->settings.values[knob];
        *value = live_get(knobs[knob].name);
        MPI_Bcast(value, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
        live_set(knobs[knob].name, *value);
    }
    share_time(job, 0);
}

void job_close(job_t *job)
{
    job->activity = "done";
    show_progress(job, true);
}
