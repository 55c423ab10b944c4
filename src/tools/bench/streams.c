/* Steps that stay on a stream. Their calls are looked up, so that the program starts on any MPI. */
#include "cuda/nccl_library.h"
#include "culvert/mpix.h"
#include "tools/bench/bench.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define STEPS 20

typedef struct {
    __typeof__(MPIX_Allreduce_enqueue) *allreduce;
    MPI_Comm comm;
    culvert_nccl_handle_t nccl; /* in place of those two */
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

static void check_nccl(culvert_status_t status)
{
    if (status != CULVERT_OK) {
        tool_abort("%s", culvert_cause());
    }
}

/* Every row has all ranks, so one communicator serves. */
static void *prepare_nccl(const trial_t *trial)
{
    static culvert_nccl_handle_t handle;
    steps_t *steps = tool_allocate(sizeof *steps);
    culvert_nccl_id_t id;
    if (handle == NULL) {
        check_nccl(culvert_nccl_load());
        check_nccl(trial->rank == 0 ? CULVERT_NCCL(ncclGetUniqueId, &id) : CULVERT_OK);
        MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, trial->comm);
        check_nccl(CULVERT_NCCL(ncclCommInitRank, &handle, trial->ranks, id, trial->rank));
    }
    steps->nccl = handle;
    return steps;
}

static void enqueue_steps(const trial_t *trial, const steps_t *steps)
{
    for (int step = 0; step < STEPS; step++) {
        if (trial->bare != NULL) {
            bare_start_move(trial, trial->row.bytes, 0, 1);
        }
        if (steps->nccl != NULL) {
            check_nccl(CULVERT_NCCL(ncclAllReduce, trial->send, trial->receive, floats(trial),
                                    CULVERT_NCCL_FLOAT32, CULVERT_NCCL_SUM, steps->nccl,
                                    bare_stream()));
        } else {
            steps->allreduce(trial->send, trial->receive, floats(trial), MPI_FLOAT, MPI_SUM,
                             steps->comm);
        }
    }
}

static void *capture(const trial_t *trial, steps_t *steps)
{
    /* Kernels are loaded, and NCCL connects, on first use. */
    enqueue_steps(trial, steps);
    bare_wait();
    CUgraph graph = NULL;
    CUDA(cuStreamBeginCapture, bare_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    enqueue_steps(trial, steps);
    CUDA(cuStreamEndCapture, bare_stream(), &graph);
    CUDA(cuGraphInstantiateWithFlags, &steps->graph, graph, 0);
    CUDA(cuGraphDestroy, graph);
    return steps;
}

static void *prepare_graph(const trial_t *trial)
{
    return capture(trial, prepare(trial));
}

static void *prepare_nccl_graph(const trial_t *trial)
{
    return capture(trial, prepare_nccl(trial));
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
    if (steps->nccl == NULL) {
        MPI_Comm_free(&steps->comm);
    }
    free(steps);
}

#define WORK(name, help, prepare)                                                                  \
    {                                                                                              \
        name, help, false, STEPS, 0, run, NULL, sum_of_all, prepare, release, .computes = true     \
    }

const work_t stream_works[] = {
    WORK("stream_step", "one of 20 steps that are enqueued on a stream", prepare),
    WORK("graph_step", "the same, replayed from a graph", prepare_graph),
    WORK("nccl_step", "stream_step with NCCL's own allreduce", prepare_nccl),
    WORK("nccl_graph", "the same, replayed from a graph", prepare_nccl_graph),
    {0}};
