/* Buffers opened with cuIpcOpenMemHandle are reached through their owners, and stay right. */
#include "harness.h"

#include <unistd.h>

#define FOUND "pml_culvert_owners_found"
#define BYTES (48 * KIB)
#define COUNT (BYTES / sizeof(int))
#define DECOYS 3

typedef struct {
    buffer_t send;
    buffer_t receive;
    MPI_Comm comm;
    int rank;
    int size;
    int round;
} pair_t;

static pair_t pair_of(buffer_t send, buffer_t receive, MPI_Comm comm)
{
    pair_t pair = {.send = send, .receive = receive, .comm = comm};
    /* A counter starts when it is first read. */
    counter(FOUND);
    counter("pml_culvert_mappings_opened");
    MPI_Comm_rank(comm, &pair.rank);
    MPI_Comm_size(comm, &pair.size);
    return pair;
}

static pair_t import_pair_of(size_t bytes)
{
    const buffer_t send = buffer_create(MEMORY_IMPORTED, bytes, 104);
    return pair_of(send, buffer_create(MEMORY_IMPORTED, bytes, 104), WORLD);
}

static pair_t import_pair(void)
{
    return import_pair_of(BYTES);
}

static void free_pair(pair_t *pair)
{
    buffer_free(&pair->receive);
    buffer_free(&pair->send);
}

static void refill(pair_t *pair)
{
    pair->round++;
    buffer_fill_ints(&pair->send, COUNT, pair->round + pair->rank, 1);
    buffer_write(&pair->receive, NULL, 0);
    path_taken("coll");
    path_taken("pml");
    path_taken("osc");
}

static void allreduce(pair_t *pair)
{
    const int size = pair->size;
    refill(pair);
    MPI_Allreduce(pair->send.data, pair->receive.data, COUNT, MPI_INT, MPI_SUM, pair->comm);
    buffer_check_ints(&pair->receive, COUNT, size * pair->round + size * (size - 1) / 2, size);
}

static bool everywhere(const pair_t *pair, bool condition)
{
    int holds = condition;
    MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_LAND, pair->comm);
    return holds;
}

/* Every result on the way is checked. */
static void reduce_until_found(pair_t *pair, unsigned long long found)
{
    for (int uses = 0; !everywhere(pair, counter(FOUND) == found); uses++) {
        CHECK(uses < 1000);
        allreduce(pair);
    }
    allreduce(pair);
    CHECK_PATH("coll", "ipc");
}

static void pass_round_ring(pair_t *pair, int count, MPI_Datatype type, size_t ints)
{
    const int previous = (pair->rank + pair->size - 1) % pair->size;
    refill(pair);
    MPI_Sendrecv(pair->send.data, count, type, (pair->rank + 1) % pair->size, 0, pair->receive.data,
                 (int)ints, MPI_INT, previous, 0, pair->comm, MPI_STATUS_IGNORE);
    buffer_check_ints(&pair->receive, ints, pair->round + previous, type == MPI_INT ? 1 : 2);
}

static void broadcast(pair_t *pair, int root)
{
    MPI_Request request;
    refill(pair);
    MPI_Ibcast(pair->send.data, COUNT, MPI_INT, root, pair->comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_check_ints(&pair->send, COUNT, pair->round + root, 1);
}

/* Every rank has further allocations of the same size. Later rounds open new handles where the
 * owners' freed allocations were, which fails if any mapping of those is left. */
static void imported_buffers_come_to_take_ipc(void)
{
    MPI_Datatype every_second;
    MPI_Type_vector(COUNT / 2, 1, 2, MPI_INT, &every_second);
    MPI_Type_commit(&every_second);
    buffer_t decoys[DECOYS];
    for (int i = 0; i < DECOYS; i++) {
        decoys[i] = local_buffer(MEMORY_DEVICE, BYTES);
        buffer_fill(&decoys[i], BYTES, i);
    }
    for (unsigned long long round = 1; round <= 3; round++) {
        pair_t pair = import_pair();
        reduce_until_found(&pair, 2 * round);
        pass_round_ring(&pair, COUNT, MPI_INT, COUNT);
        CHECK_PATH("pml", "ipc");
        pass_round_ring(&pair, 1, every_second, COUNT / 2);
        CHECK_PATH("pml", "ipc");
        broadcast(&pair, (int)round % ranks);
        CHECK_PATH("coll", "ipc");
        free_pair(&pair);
    }
    for (int i = 0; i < DECOYS; i++) {
        buffer_check(&decoys[i], BYTES, i);
        buffer_free(&decoys[i]);
    }
    /* Only the others' bounce buffers stay. */
    await_mappings(ranks - 1);
    MPI_Type_free(&every_second);
}

/* Two ranks, so each operand and window is the other rank's own memory. */
static void small_messages_and_windows_follow(void)
{
    pair_t pair = import_pair();
    /* A message whose receiver is late is still put aside, so each rank needs only one. */
    bool took_ipc = false;
    for (int uses = 0; !everywhere(&pair, took_ipc); uses++) {
        CHECK(uses < 10000);
        pass_round_ring(&pair, 5, MPI_INT, 5);
        took_ipc |= strcmp(path_taken("pml"), "ipc") == 0;
    }
    reduce_until_found(&pair, 2);

    MPI_Win window;
    refill(&pair);
    MPI_Win_create(pair.receive.data, BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(pair.send.data, COUNT, MPI_INT, 1 - rank, 0, COUNT, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Accumulate(pair.send.data, COUNT, MPI_INT, 1 - rank, 0, COUNT, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK_PATH("osc", "ipc");
    MPI_Win_free(&window);
    buffer_check_ints(&pair.receive, COUNT, 2 * (pair.round + 1 - rank), 2);
    free_pair(&pair);
}

static void a_buffer_that_does_not_last_is_not_sought(void)
{
    for (int round = 0; round < 3; round++) {
        pair_t pair = import_pair();
        const unsigned long handles = sim_calls("cuIpcGetMemHandle");
        for (int use = 0; use < 6; use++) {
            allreduce(&pair);
            CHECK_PATH("coll", scratch_path(BYTES));
        }
        CHECK_EQUAL(sim_calls("cuIpcGetMemHandle"), handles);
        free_pair(&pair);
    }
}

/* The importer's mapping keeps the memory, and the owner's address goes to a new allocation. Small
 * ones share a block, and the driver would give the new one the very bytes that are imported. */
static void the_owner_frees_it(void)
{
    pair_t pair = import_pair_of(2 * MIB);
    reduce_until_found(&pair, 2);
    MPI_Barrier(WORLD);
    allocation_free(&pair.receive.allocation.lent);
    pair.receive.allocation.lent = (allocation_t){0};
    buffer_t successor = local_buffer(MEMORY_DEVICE, 2 * MIB);
    buffer_fill(&successor, BYTES, 7);
    allreduce(&pair);
    const char *path = scratch_path(BYTES);
    for (int uses = 0; !everywhere(&pair, strcmp(path_taken("coll"), path) == 0); uses++) {
        CHECK(uses < 100000);
        allreduce(&pair);
    }
    buffer_check(&successor, BYTES, 7);
    buffer_free(&successor);
    free_pair(&pair);
}

/* The allocation stays until its process ends. */
static void lend(int to, MPI_Comm comm)
{
    CUipcMemHandle handle;
    CUDA(cuIpcGetMemHandle, &handle,
         (uintptr_t)local_buffer(MEMORY_DEVICE, BYTES).allocation.own.data);
    MPI_Send(&handle, sizeof handle, MPI_BYTE, to, 0, comm);
}

static buffer_t borrow(int from, MPI_Comm comm)
{
    CUipcMemHandle handle;
    CUdeviceptr address = 0;
    MPI_Recv(&handle, sizeof handle, MPI_BYTE, from, 0, comm, MPI_STATUS_IGNORE);
    CUDA(cuIpcOpenMemHandle, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    const allocation_t memory = {.kind = MEMORY_IMPORTED,
                                 .data = (char *)(uintptr_t)address,
                                 .bytes = 104 + BYTES + GUARD_BYTES};
    return buffer_within(&memory, 0, BYTES, 104);
}

static pair_t borrow_pair(int from, MPI_Comm lender, MPI_Comm comm)
{
    const buffer_t send = borrow(from, lender);
    return pair_of(send, borrow(from, lender), comm);
}

/* Rank 0 owns all. It is in MPI_Finalize before another executor maps its memory. */
static void the_owner_is_outside_the_communicator(void)
{
    MPI_Comm others;
    MPI_Comm reversed;
    MPI_Comm_split(WORLD, rank == 0 ? MPI_UNDEFINED : 0, rank, &others);
    MPI_Comm_split(WORLD, rank == 0 ? MPI_UNDEFINED : 0, -rank, &reversed);
    if (rank == 0) {
        for (int i = 0; i < 2 * (ranks - 1); i++) {
            lend(1 + i / 2, WORLD);
        }
        MPI_Barrier(WORLD);
        return;
    }
    pair_t pair = borrow_pair(0, WORLD, others);
    reduce_until_found(&pair, 2);
    MPI_Barrier(WORLD);
    usleep(50000);
    pair = pair_of(pair.send, pair.receive, reversed);
    allreduce(&pair);
    CHECK_PATH("coll", "ipc");
    MPI_Comm_free(&reversed);
    MPI_Comm_free(&others);
}

/* The child is the executor of the merged communicator. Nobody would tell it of a free, so it keeps
 * no mapping of what the parents have imported. */
static void another_job_owns_or_maps_it(void)
{
    MPI_Comm inter;
    MPI_Comm merged;
    MPI_Comm_get_parent(&inter);
    const bool is_parent = inter == MPI_COMM_NULL;
    pair_t pair;
    if (is_parent) {
        MPI_Comm_spawn(test_arguments[0], test_arguments + 1, 1, MPI_INFO_NULL, 0, WORLD, &inter,
                       MPI_ERRCODES_IGNORE);
        pair = borrow_pair(0, inter, WORLD);
        for (int use = 0; use < 8; use++) {
            allreduce(&pair);
            CHECK_PATH("coll", scratch_path(BYTES));
        }
        CHECK_EQUAL(counter(FOUND), 0);
        pair = import_pair();
        reduce_until_found(&pair, 2);
    } else {
        int parents = 0;
        MPI_Comm_remote_size(inter, &parents);
        for (int i = 0; i < 2 * parents; i++) {
            lend(i / 2, inter);
        }
        pair.send = local_buffer(MEMORY_DEVICE, BYTES);
        pair.receive = local_buffer(MEMORY_DEVICE, BYTES);
    }
    MPI_Intercomm_merge(inter, is_parent, &merged);
    pair = pair_of(pair.send, pair.receive, merged);
    allreduce(&pair);
    CHECK_PATH("coll", "ipc");
    if (!is_parent) {
        CHECK(counter("pml_culvert_mappings_opened") > 0);
        await_mappings(0);
    }
    free_pair(&pair);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
}

static void a_failed_trial_leaves_the_bounce(void)
{
    pair_t pair = import_pair();
    const unsigned long before = sim_calls("cuIpcOpenMemHandle");
    sim_fail("cuIpcOpenMemHandle", 0, 1000, CUDA_ERROR_UNKNOWN);
    /* Two buffers try two candidates each, and only once. */
    for (int uses = 0;
         uses < 20 || !everywhere(&pair, sim_calls("cuIpcOpenMemHandle") >= before + 4); uses++) {
        CHECK(uses < 1000);
        allreduce(&pair);
        CHECK_PATH("coll", scratch_path(BYTES));
    }
    CHECK_EQUAL(sim_calls("cuIpcOpenMemHandle"), before + 4);
    CHECK_EQUAL(counter(FOUND), 0);
    free_pair(&pair);
}

TEST_MAIN(CASE(imported_buffers_come_to_take_ipc, 0), CASE(small_messages_and_windows_follow, 0),
          CASE(a_buffer_that_does_not_last_is_not_sought, 0), CASE(the_owner_frees_it, 0),
          CASE(the_owner_is_outside_the_communicator, 0), CASE(another_job_owns_or_maps_it, 0),
          CASE(a_failed_trial_leaves_the_bounce, 0))
