/*
 * The Jacobi solver with MPI's own calls. Nothing here is specific to Culvert.
 *
 *   mpirun -np 4 ./jacobi [SIZE [ITERATIONS]]
 */
#include "jacobi.cuh"

static void exchange_halos(const Field &field, MPI_Comm grid, MPI_Datatype column)
{
    const auto sides = sides_of(field, grid, column);
    MPI_Request requests[8];
    MPI_Request *request = requests;
    for (const Side &side : sides) {
        MPI_Irecv(side.rim, side.count, side.type, side.peer, 0, grid, request++);
    }
    for (const Side &side : sides) {
        MPI_Isend(side.edge, side.count, side.type, side.peer, 0, grid, request++);
    }
    MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
}

static double solve_together(Field &field, MPI_Comm grid, MPI_Datatype column,
                             std::vector<double> &changes)
{
    double start = 0;
    for (size_t i = 0; i < changes.size(); i++) {
        if (i == UNTIMED_ITERATIONS) {
            MPI_Barrier(grid);
            start = MPI_Wtime();
        }
        exchange_halos(field, grid, column);
        /* MPI knows no streams, so this waits for its kernel. */
        step(field);
        MPI_Allreduce(MPI_IN_PLACE, field.change, 1, MPI_DOUBLE, MPI_MAX, grid);
        changes[i] = read_change(field);
    }
    return MPI_Wtime() - start;
}
