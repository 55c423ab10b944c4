/*
 * MPI_Allreduce and MPI_Sendrecv on buffers that belong to another process.
 *
 * Each rank allocates two device buffers and lends them to its neighbour with CUDA IPC. All MPI
 * calls then use the borrowed pointers, 104 bytes in. Nothing here is specific to Culvert.
 *
 *   mpicc imported_allreduce.c -I$CUDA_HOME/include -L$CUDA_HOME/lib64 -lcudart -o
 * imported_allreduce culvert-run --mca pml_culvert_report 1 -np 4 ./imported_allreduce [LARGEST_MIB
 * [REPEATS]]
 */
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define OFFSET 104

#define CHECK(call)                                                                                \
    do {                                                                                           \
        const cudaError_t error = (call);                                                          \
        if (error != cudaSuccess) {                                                                \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error));                         \
            MPI_Abort(MPI_COMM_WORLD, 1);                                                          \
        }                                                                                          \
    } while (0)

typedef struct {
    void *lent;
    void *borrowed;
    int *data;
} buffer_t;

static int rank;
static int ranks;
static int next;
static int previous;

static buffer_t borrow(size_t bytes)
{
    buffer_t buffer = {0};
    cudaIpcMemHandle_t handle;
    CHECK(cudaMalloc(&buffer.lent, OFFSET + bytes));
    CHECK(cudaIpcGetMemHandle(&handle, buffer.lent));
    MPI_Sendrecv_replace(&handle, sizeof handle, MPI_BYTE, next, 0, previous, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    CHECK(cudaIpcOpenMemHandle(&buffer.borrowed, handle, cudaIpcMemLazyEnablePeerAccess));
    buffer.data = (int *)((char *)buffer.borrowed + OFFSET);
    return buffer;
}

static void give_back(buffer_t buffer)
{
    CHECK(cudaIpcCloseMemHandle(buffer.borrowed));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(cudaFree(buffer.lent));
}

/* Counts the elements that differ from scale * (their index modulo 1009) + shift. */
static long count_wrong(const int *device, int *host, int count, int scale, int shift)
{
    CHECK(cudaMemcpy(host, device, count * sizeof(int), cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (int i = 0; i < count; i++) {
        wrong += host[i] != scale * (i % 1009) + shift;
    }
    return wrong;
}

static long exchange(int *send, int *receive, int *host, int count, int round)
{
    for (int i = 0; i < count; i++) {
        host[i] = i % 1009 + rank + round;
    }
    CHECK(cudaMemcpy(send, host, count * sizeof(int), cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());

    MPI_Allreduce(send, receive, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    const long wrong =
        count_wrong(receive, host, count, ranks, ranks * (ranks - 1) / 2 + ranks * round);

    MPI_Sendrecv(send, count, MPI_INT, next, 1, receive, count, MPI_INT, previous, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return wrong + count_wrong(receive, host, count, 1, previous + round);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    const long mebibytes = argc > 1 ? strtol(argv[1], NULL, 10) : 256;
    const long repeats = argc > 2 ? strtol(argv[2], NULL, 10) : 3;
    const size_t largest = (size_t)mebibytes << 20;
    int *host =
        ranks > 1 && mebibytes > 0 && mebibytes <= 4096 && repeats > 0 ? malloc(largest) : NULL;
    if (host == NULL) {
        fprintf(stderr, "usage, with 2 or more ranks: %s [LARGEST_MIB [REPEATS]]\n", argv[0]);
        MPI_Finalize();
        return 2;
    }
    int gpus = 1;
    CHECK(cudaGetDeviceCount(&gpus));
    CHECK(cudaSetDevice(rank % gpus));
    const buffer_t send = borrow(largest);
    const buffer_t receive = borrow(largest);

    long total = 0;
    int round = 0;
    for (size_t bytes = sizeof(int); bytes <= largest; bytes *= 4) {
        long wrong = 0;
        for (long i = 0; i < repeats; i++) {
            wrong += exchange(send.data, receive.data, host, (int)(bytes / sizeof(int)), round++);
        }
        MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("%10zu bytes on %d ranks: %ld wrong elements\n", bytes, ranks, wrong);
        }
        total += wrong;
    }

    give_back(receive);
    give_back(send);
    free(host);
    MPI_Finalize();
    return total != 0;
}
