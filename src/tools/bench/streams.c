/* Steps that stay on a stream. Their calls are looked up, so that the program starts on any MPI. */
#include "culvert/mpix.h"
#include "tools/bench/bench.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define STEPS 20

typedef struct {
    __typeof__(MPIX_Allreduce_enqueue) *allreduce;
    MPI_Comm comm;
    CUgraphExec graph;
} steps_t;

static void *find(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    if (function == NULL) {
        tool_abort("this MPI has no stream calls");
    }
    return function;
}

/* What libculvert_mpix would call. */
#define FIND(name) ((__typeof__(MPIX_##name) *)find("culvert_ompi_" #name))

static void *prepare(const trial_t *trial)
{
    steps_t *steps = tool_allocate(sizeof *steps);
    CUstream handle = bare_stream();
    char value[2 * sizeof(CUstream) + 1];
    MPI_Info info;
    MPIX_Stream stream;
    for (size_t i = 0; i < sizeof(CUstream); i++) {
        snprintf(value + 2 * i, 3, "%02x", ((const unsigned char *)&handle)[i]);
    }
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    MPI_Info_set(info, "value", value);
    FIND(Stream_create)(info, &stream);
    FIND(Stream_comm_create)(trial->comm, stream, &steps->comm);
    FIND(Stream_free)(&stream);
    MPI_Info_free(&info);
    steps->allreduce = FIND(Allreduce_enqueue);
    return steps;
}

static void enqueue_steps(const trial_t *trial, const steps_t *steps)
{
    for (int step = 0; step < STEPS; step++) {
        if (trial->bare != NULL) {
            bare_start_move(trial, trial->row.bytes, 0, 1);
        }
        steps->allreduce(trial->send, trial->receive, floats(trial), MPI_FLOAT, MPI_SUM,
                         steps->comm);
    }
}

static void *prepare_graph(const trial_t *trial)
{
    steps_t *steps = prepare(trial);
    CUgraph graph = NULL;
    CUDA(cuStreamBeginCapture, bare_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    enqueue_steps(trial, steps);
    CUDA(cuStreamEndCapture, bare_stream(), &graph);
    CUDA(cuGraphInstantiateWithFlags, &steps->graph, graph, 0);
    CUDA(cuGraphDestroy, graph);
    return steps;
}

static void run(const trial_t *trial)
{
    const steps_t *steps = trial->state;
    if (steps->graph != NULL) {
        CUDA(cuGraphLaunch, steps->graph, bare_stream());
    } else {
        enqueue_steps(trial, steps);
    }
    bare_wait();
}

static void release(const trial_t *trial)
{
    steps_t *steps = trial->state;
    if (steps->graph != NULL) {
        CUDA(cuGraphExecDestroy, steps->graph);
    }
    MPI_Comm_free(&steps->comm);
    free(steps);
}

const work_t stream_works[] = {{"stream_step", "one of 20 steps that are enqueued on a stream",
                                false, STEPS, 0, run, NULL, sum_of_all, prepare, release,
                                .computes = true},
                               {"graph_step", "the same, replayed from a graph", false, STEPS, 0,
                                run, NULL, sum_of_all, prepare_graph, release, .computes = true},
                               {0}};
