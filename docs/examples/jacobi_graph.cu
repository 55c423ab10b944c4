/*
 * The Jacobi solver as one replayed graph. Its MPI calls are enqueued, so the host waits only at
 * the end. Build it with the flags of `pkg-config --cflags --libs culvert-mpix`.
 *
 *   culvert-run -np 4 ./jacobi_graph [SIZE [ITERATIONS]]
 */
#include "jacobi.cuh"

/* The two arrays swap roles, and a graph's addresses are fixed. */
constexpr size_t ITERATIONS_IN_GRAPH = 2;
static_assert(UNTIMED_ITERATIONS % ITERATIONS_IN_GRAPH == 0);

struct Solver {
    Field &field;
    MPI_Comm grid;
    MPI_Datatype column;
    cudaStream_t stream;
    MPI_Comm ordered; /* the grid's ranks, in the stream's order */
    double *changes;
    size_t *noted;
};

__global__ void note_change(const double *change, double *changes, size_t *noted)
{
    changes[(*noted)++] = *change;
}

static MPI_Comm order_by_stream(MPI_Comm parent, cudaStream_t cuda_stream)
{
    MPI_Info info;
    MPIX_Stream stream;
    MPI_Comm comm;
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &cuda_stream, sizeof cuda_stream);
    MPIX_Stream_create(info, &stream);
    MPIX_Stream_comm_create(parent, stream, &comm);
    MPIX_Stream_free(&stream);
    MPI_Info_free(&info);
    return comm;
}

static void enqueue_iteration(const Solver &solver)
{
    Field &field = solver.field;
    const auto sides = sides_of(field, solver.grid, solver.column);
    MPI_Request requests[8];
    MPI_Request *request = requests;
    for (const Side &side : sides) {
        MPIX_Irecv_enqueue(side.rim, side.count, side.type, side.peer, 0, solver.ordered,
                           request++);
    }
    for (const Side &side : sides) {
        MPIX_Isend_enqueue(side.edge, side.count, side.type, side.peer, 0, solver.ordered,
                           request++);
    }
    MPIX_Waitall_enqueue(8, requests, MPI_STATUSES_IGNORE);
    enqueue_step(field, solver.stream);
    MPIX_Allreduce_enqueue(MPI_IN_PLACE, field.change, 1, MPI_DOUBLE, MPI_MAX, solver.ordered);
    note_change<<<1, 1, 0, solver.stream>>>(field.change, solver.changes, solver.noted);
    CHECK(cudaGetLastError());
}

static cudaGraphExec_t capture_iterations(const Solver &solver)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(solver.stream, cudaStreamCaptureModeGlobal));
    for (size_t i = 0; i < ITERATIONS_IN_GRAPH; i++) {
        enqueue_iteration(solver);
    }
    CHECK(cudaStreamEndCapture(solver.stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return executable;
}

static double solve_together(Field &field, MPI_Comm grid, MPI_Datatype column,
                             std::vector<double> &changes)
{
    const size_t bytes = changes.size() * sizeof(double);
    Solver solver = {field, grid, column, nullptr, MPI_COMM_NULL, nullptr, nullptr};
    CHECK(cudaStreamCreate(&solver.stream));
    solver.ordered = order_by_stream(grid, solver.stream);
    CHECK(cudaMalloc(&solver.changes, bytes));
    CHECK(cudaMalloc(&solver.noted, sizeof(size_t)));
    CHECK(cudaMemsetAsync(solver.noted, 0, sizeof(size_t), solver.stream));
    const cudaGraphExec_t graph = capture_iterations(solver);

    double start = 0;
    for (size_t i = 0; i < changes.size(); i += ITERATIONS_IN_GRAPH) {
        if (i == UNTIMED_ITERATIONS) {
            CHECK(cudaStreamSynchronize(solver.stream));
            MPI_Barrier(grid);
            start = MPI_Wtime();
        }
        if (i + ITERATIONS_IN_GRAPH <= changes.size()) {
            CHECK(cudaGraphLaunch(graph, solver.stream));
        } else {
            enqueue_iteration(solver);
        }
    }
    CHECK(cudaStreamSynchronize(solver.stream));
    const double seconds = MPI_Wtime() - start;

    CHECK(cudaMemcpy(changes.data(), solver.changes, bytes, cudaMemcpyDeviceToHost));
    CHECK(cudaGraphExecDestroy(graph));
    CHECK(cudaFree(solver.noted));
    CHECK(cudaFree(solver.changes));
    MPI_Comm_free(&solver.ordered);
    CHECK(cudaStreamDestroy(solver.stream));
    return seconds;
}
