/* Loses the last byte of what rank 0 sends to rank 1, for culvert-info --check to notice. */
#include <mpi.h>

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    return PMPI_Isend(buf, count - (rank == 0 && dest == 1), datatype, dest, tag, comm, request);
}
