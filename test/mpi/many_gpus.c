/* A GPU for each rank. Most cases count what the simulated driver does. */
#include "harness.h"

#include <dlfcn.h>

#define MOST_GPUS 8
#define HOST MOST_GPUS
#define ROUNDS 20

typedef uint64_t traffic_t[HOST + 1][HOST + 1];

/* Adds or subtracts what this process has moved so far. */
static void count_traffic(traffic_t traffic, uint64_t sign)
{
    uint64_t (*moved)(int, int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "culvert_sim_traffic");
    CHECK(moved != NULL);
    for (int from = 0; from <= HOST; from++) {
        for (int to = 0; to <= HOST; to++) {
            traffic[from][to] += sign * moved(from < HOST ? from : -1, to < HOST ? to : -1);
        }
    }
}

/* Teams stand for nodes, so what moves between two is on the NICs of both GPUs. */
static void expect_bounds(traffic_t traffic, int gpus, double port_bound, double nic_bound)
{
    uint64_t busiest[2] = {0};
    uint64_t staged = 0;
    MPI_Allreduce(MPI_IN_PLACE, traffic, sizeof(traffic_t) / sizeof(uint64_t), MPI_UINT64_T,
                  MPI_SUM, WORLD);
    for (int gpu = 0; gpu < ranks; gpu++) {
        uint64_t out[2] = {0};
        uint64_t in[2] = {0};
        for (int other = 0; other < ranks; other++) {
            out[other / gpus != gpu / gpus] += traffic[gpu][other];
            in[other / gpus != gpu / gpus] += traffic[other][gpu];
        }
        for (int nic = 0; nic < 2; nic++) {
            busiest[nic] = culvert_max(busiest[nic], culvert_max(out[nic], in[nic]));
        }
        staged += traffic[gpu][HOST] + traffic[HOST][gpu];
    }
    const double port = (double)busiest[0] / port_bound;
    const double nic = gpus < ranks ? (double)busiest[1] / nic_bound : 1;
    if (rank == 0) {
        printf("%s: port %.3f and NIC %.3f times the bound\n", situation, port, nic);
    }
    CHECK(port > 0.99 && port <= 1.15);
    CHECK(nic > 0.99 && nic <= 1.15);
    CHECK(staged < MIB);
}

enum {
    ALLREDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    BCAST,
    ALLTOALL,
    COLLECTIVES
};

static void call(int collective, const buffer_t *send, const buffer_t *receive, int count)
{
    const int share = count / ranks;
    switch (collective) {
    case ALLREDUCE:
        MPI_Allreduce(send->data, receive->data, count, MPI_INT, MPI_SUM, WORLD);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(send->data, receive->data, share, MPI_INT, MPI_SUM, WORLD);
        break;
    case ALLGATHER:
        MPI_Allgather(send->data + sizeof(int) * rank * share, share, MPI_INT, receive->data, share,
                      MPI_INT, WORLD);
        break;
    case BCAST:
        MPI_Bcast(rank == 1 ? send->data : receive->data, count, MPI_INT, 1, WORLD);
        break;
    default:
        MPI_Alltoall(send->data, share, MPI_INT, receive->data, share, MPI_INT, WORLD);
    }
}

/* Every rank's input counts up from 0. */
static void check_result(int collective, const buffer_t *receive, int count)
{
    const int share = count / ranks;
    int *result = checked_malloc(count * sizeof(int));
    memory_copy(result, receive->data, count * sizeof(int), MEMORY_DEVICE);
    const int results = collective == REDUCE_SCATTER       ? share
                        : collective == BCAST && rank == 1 ? 0
                                                           : count;
    const bool of_own_share = collective == REDUCE_SCATTER || collective == ALLTOALL;
    for (int i = 0; i < results; i++) {
        CHECK(result[i] == (of_own_share ? rank * share + i % share : i) *
                               (collective <= REDUCE_SCATTER ? ranks : 1));
    }
    free(result);
}

static void links_stay_near_their_bounds(void)
{
    static const char *const names[] = {"allreduce", "reduce_scatter", "allgather", "bcast",
                                        "alltoall"};
    const int gpus = (int)strtol(test_arguments[2], NULL, 10);
    const int nodes = ranks / gpus;
    const int count = 24 * MIB / sizeof(int);
    const double bytes = 24 * MIB;
    const double port = bytes * (gpus - 1) / gpus;
    const double nic = bytes * (nodes - 1) / ranks;
    const double bounds[COLLECTIVES][2] = {{2 * port, 2 * nic},
                                           {port, nic},
                                           {port, nic},
                                           {nodes > 1 ? port : bytes, bytes / gpus},
                                           {port / nodes, nic * gpus}};
    buffer_t send = buffer_create(MEMORY_DEVICE, 24 * MIB, 0);
    buffer_t receive = buffer_create(MEMORY_DEVICE, 24 * MIB, 0);
    buffer_fill_ints(&send, count, 0, 1);
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        traffic_t traffic = {0};
        SITUATION("%s on %d x %d", names[collective], nodes, gpus);
        CUDA(cuMemsetD32, (CUdeviceptr)receive.data, UINT32_MAX, count);
        CUDA(cuCtxSynchronize);
        MPI_Barrier(WORLD);
        count_traffic(traffic, UINT64_MAX);
        call(collective, &send, &receive, count);
        MPI_Barrier(WORLD);
        count_traffic(traffic, 1);
        expect_bounds(traffic, gpus, bounds[collective][0], bounds[collective][1]);
        check_result(collective, &receive, count);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

static void swap_with(int peer, const buffer_t *send, const buffer_t *receive, int round)
{
    MPI_Request request;
    buffer_fill(receive, 0, 0);
    buffer_fill(send, send->bytes, round * ranks + rank);
    MPI_Isend(send->data, (int)send->bytes, MPI_BYTE, peer, 0, WORLD, &request);
    MPI_Recv(receive->data, (int)send->bytes, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_check(receive, send->bytes, round * ranks + peer);
}

static unsigned long mapping_attempts(void)
{
    return sim_calls("cuIpcOpenMemHandle") + sim_calls("cuMemImportFromShareableHandle");
}

/* The control messages that all ranks send in some swaps with another island, after the first. */
static unsigned long long control_messages(const buffer_t *send, const buffer_t *receive)
{
    swap_with(rank ^ 2, send, receive, 0);
    MPI_Barrier(WORLD);
    unsigned long long sent = counter("pml_culvert_control_messages");
    for (int round = 1; round <= ROUNDS; round++) {
        swap_with(rank ^ 2, send, receive, round);
    }
    sent = counter("pml_culvert_control_messages") - sent;
    MPI_Allreduce(MPI_IN_PLACE, &sent, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, WORLD);
    return sent;
}

static void sum_and_gather(const buffer_t *send, const buffer_t *receive)
{
    const int count = (int)(send->bytes / sizeof(int));
    buffer_fill_ints(send, count, 0, 1);
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        call(collective, send, receive, count);
        check_result(collective, receive, count);
    }
}

/* On 4 GPUs in islands of 2. */
static void a_pair_without_peer_access_is_tried_once(void)
{
    buffer_t send = buffer_create(MEMORY_DEVICE, MIB, 0);
    buffer_t receive = buffer_create(MEMORY_DEVICE, MIB, 0);
    buffer_t host = buffer_create(MEMORY_HOST, MIB, 0);
    buffer_t managed = buffer_create(MEMORY_MANAGED, MIB, 0);
    const unsigned long long staged = control_messages(&send, &host);
    CHECK(control_messages(&send, &receive) <= staged + staged / 10);
    CHECK(control_messages(&managed, &receive) <= staged + staged / 10);
    path_taken("pml");
    swap_with(rank ^ 1, &send, &receive, 0);
    CHECK_PATH("pml", "ipc");

    sum_and_gather(&send, &receive);
    sum_and_gather(&send, &receive);
    const unsigned long attempts = mapping_attempts();
    const unsigned long long executed = counter("coll_culvert_executor_calls");
    sum_and_gather(&send, &receive);
    CHECK_EQUAL(mapping_attempts(), attempts);
    CHECK(counter("coll_culvert_executor_calls") > executed);

    MPI_Comm island;
    MPI_Comm_split(WORLD, rank / 2, 0, &island);
    path_taken("coll");
    MPI_Allreduce(send.data, receive.data, MIB / sizeof(int), MPI_INT, MPI_SUM, island);
    CHECK_PATH("coll", "ipc");
    MPI_Comm_free(&island);
    buffer_free(&managed);
    buffer_free(&host);
    buffer_free(&receive);
    buffer_free(&send);
}

/* The simulated slabs are sparse. */
static void large_slabs_stay_mapped(void)
{
    allocation_t slab = allocation_create(MEMORY_DEVICE, (size_t)40 << 30);
    const buffer_t send = buffer_within(&slab, 0, 60 * KIB, 0);
    const buffer_t receive = buffer_within(&slab, MIB, 60 * KIB, 0);
    for (int round = 0; round < 3; round++) {
        sum_and_gather(&send, &receive);
    }
    CHECK_EQUAL(sim_calls("cuIpcOpenMemHandle"), ranks - 1);
    MPI_Barrier(WORLD);
    allocation_free(&slab);
}

/* Each rank sees one GPU. The argument is how many there are, and then the path. */
static void small_messages_know_whether_gpus_are_shared(void)
{
    char visible[16];
    snprintf(visible, sizeof visible, "%ld", rank % strtol(test_arguments[2], NULL, 10));
    setenv("CUDA_VISIBLE_DEVICES", visible, 1);
    CHECK(cuda_start(0));
    buffer_t buffer = buffer_create(MEMORY_DEVICE, 64, 0);
    buffer_fill(&buffer, 0, 0);
    counter("pml_culvert_ipc_operations");
    for (int round = 0; round < 100 && rank < 2; round++) {
        MPI_Request request;
        if (rank == 0) {
            buffer_fill(&buffer, 64, round);
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Isend(buffer.data, 64, MPI_BYTE, 1, 0, WORLD, &request);
        } else {
            MPI_Irecv(buffer.data, 64, MPI_BYTE, 0, 0, WORLD, &request);
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_check(&buffer, 64, round);
    }
    CHECK(rank != 1 ||
          (counter("pml_culvert_ipc_operations") > 0) == (strcmp(test_arguments[3], "ipc") == 0));
    buffer_free(&buffer);
}

static void every_rank_has_a_gpu_of_its_own(void)
{
    CUuuid *all = checked_malloc(ranks * sizeof *all);
    CUDA(cuDeviceGetUuid_v2, &all[rank], cuda_device());
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, sizeof *all, MPI_BYTE, WORLD);
    for (int other = 0; other < rank; other++) {
        CHECK(memcmp(&all[other], &all[rank], sizeof *all) != 0);
    }
    free(all);
    buffer_t send = buffer_create(MEMORY_DEVICE, 3 * MIB, 0);
    buffer_t receive = buffer_create(MEMORY_DEVICE, 3 * MIB, 0);
    counter("pml_culvert_mappings_opened");
    sum_and_gather(&send, &receive);
    /* On one GPU, only its executor would map anything. */
    CHECK(counter("pml_culvert_mappings_opened") >= (unsigned)ranks - 1);
    buffer_free(&receive);
    buffer_free(&send);
}

TEST_MAIN(CASE(links_stay_near_their_bounds, 0), CASE(a_pair_without_peer_access_is_tried_once, 0),
          CASE(large_slabs_stay_mapped, 0),
          CASE(small_messages_know_whether_gpus_are_shared, NO_GPU),
          CASE(every_rank_has_a_gpu_of_its_own, 0))
