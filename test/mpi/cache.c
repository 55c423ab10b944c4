/* The mapping cache never serves stale data, is bounded, and gives memory back. Two ranks. */
#include "harness.h"

#include <unistd.h>

#define MAPPINGS "pml_culvert_mappings"
#define LARGE (4 * MIB)

/* From rank 1, so that rank 0 maps. */
static void send_to_first(const buffer_t *own, size_t bytes, uint64_t seed)
{
    buffer_fill(own, bytes, rank == 1 ? seed : ~seed);
    if (rank == 1) {
        MPI_Send(own->data, (int)bytes, MPI_BYTE, 0, 0, WORLD);
    } else {
        MPI_Recv(own->data, (int)bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
    buffer_check(own, bytes, seed);
}

static void a_new_allocation_at_an_old_address(void)
{
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_VMM_FD, MEMORY_VMM_CHUNKS,
                                   MEMORY_SHARED_POOL};
    for (size_t kind = 0; kind < CULVERT_COUNT_OF(kinds); kind++) {
        const char *last = NULL;
        int repeats = 0;
        for (int round = 0; round < 12; round++) {
            buffer_t own = local_buffer(kinds[kind], LARGE);
            repeats += own.data == last;
            last = own.data;
            send_to_first(&own, LARGE, round);
            buffer_free(&own);
        }
        CHECK(rank == 0 || repeats > 0 || kinds[kind] == MEMORY_SHARED_POOL);
    }
    await_mappings(0);
}

/* Rank 0's application opens a handle to what rank 1 has allocated where a cached buffer was. */
static void a_stale_mapping_is_gone_before_a_handle_arrives(void)
{
    for (int round = 0; round < 20; round++) {
        buffer_t own = local_buffer(MEMORY_DEVICE, round % 2 ? LARGE : 100 * KIB);
        CUipcMemHandle handle;
        CUdeviceptr opened = 0;
        CUDA(cuIpcGetMemHandle, &handle, (uintptr_t)own.allocation.own.data);
        MPI_Bcast(&handle, sizeof handle, MPI_BYTE, 1, WORLD);
        if (rank == 0) {
            CUDA(cuIpcOpenMemHandle, &opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
            CUDA(cuIpcCloseMemHandle, opened);
        }
        send_to_first(&own, own.bytes, round);
        buffer_free(&own);
    }
}

static void host_sends_do_not_check_every_export(void)
{
    enum {
        EXPORTS = 400,
        SENDS = 20
    };
    static buffer_t buffers[EXPORTS];
    char text[128] = "";
    for (int i = 0; i < EXPORTS; i++) {
        buffers[i] = local_buffer(MEMORY_DEVICE, 16 * KIB);
        send_to_first(&buffers[i], buffers[i].bytes, i);
    }
    const unsigned long before = sim_calls("cuPointerGetAttributes");
    for (int i = 0; rank == 1 && i < SENDS; i++) {
        usleep(100);
        MPI_Send(text, sizeof text, MPI_CHAR, 0, 0, WORLD);
    }
    CHECK(sim_calls("cuPointerGetAttributes") - before < SENDS * EXPORTS / 4);
    for (int i = 0; rank == 0 && i < SENDS; i++) {
        MPI_Recv(text, sizeof text, MPI_CHAR, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
    a_stale_mapping_is_gone_before_a_handle_arrives();
    for (int i = 0; i < EXPORTS; i++) {
        buffer_free(&buffers[i]);
    }
}

static void a_chunk_is_replaced(void)
{
    buffer_t own = local_buffer(MEMORY_VMM_CHUNKS, 5 * MIB);
    for (size_t round = 0; round < 7; round++) {
        char *chunk = own.allocation.own.data + round % 3 * 2 * MIB;
        path_taken("pml");
        send_to_first(&own, round % 2 ? 3 * MIB : own.bytes, round);
        CHECK_PATH("pml", rank == 0 ? "ipc" : "none");
        CUDA(cuMemUnmap, (uintptr_t)chunk, 2 * MIB);
        allocation_map_chunk(chunk, 2 * MIB, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    }
    /* Now a part of the range cannot be exported. */
    CUDA(cuMemUnmap, (uintptr_t)own.allocation.own.data + 2 * MIB, 2 * MIB);
    allocation_map_chunk(own.allocation.own.data + 2 * MIB, 2 * MIB, CU_MEM_HANDLE_TYPE_NONE);
    send_to_first(&own, own.bytes, 99);
    CHECK_PATH("pml", rank == 0 ? "ipc_bounce" : "none");
    buffer_free(&own);
}

static void a_warm_buffer_is_mapped_once(void)
{
    buffer_t own = local_buffer(MEMORY_DEVICE, LARGE);
    counter("pml_culvert_mappings_opened");
    for (int round = 0; round < 5; round++) {
        send_to_first(&own, LARGE - round, round);
        MPI_Allreduce(MPI_IN_PLACE, own.data, 100, MPI_INT, MPI_MAX, WORLD);
    }
    CHECK_EQUAL(counter("pml_culvert_mappings_opened"), rank == 0);
    buffer_free(&own);
    await_mappings(0);
}

/* The argument is how many of these buffers the run's settings let stay mapped. */
static void it_is_bounded(void)
{
    const unsigned long long most = strtoull(test_arguments[2], NULL, 10);
    buffer_t buffers[6];
    for (int i = 0; i < 6; i++) {
        buffers[i] = local_buffer(MEMORY_DEVICE, LARGE);
    }
    for (int round = 0; round < 12; round++) {
        send_to_first(&buffers[round % 6], LARGE, round);
        CHECK(most > 0 || counter(MAPPINGS) == 0);
    }
    await_mappings(most);
    CHECK_EQUAL(counter(MAPPINGS), rank == 0 ? most : 0);
    for (int i = 0; i < 6; i++) {
        buffer_free(&buffers[i]);
    }
}

static void churn(int rounds, size_t largest, uint64_t seed, size_t *lowest_free)
{
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_DEVICE, MEMORY_VMM_FD, MEMORY_POOL};
    for (int round = 0; round < rounds; round++) {
        const size_t bytes = culvert_max(largest >> next_random(&seed) % 14, 16) - 8;
        const memory_kind_t kind = kinds[next_random(&seed) % 4];
        allocation_t own = allocation_create(kind, bytes);
        char *last = own.data + bytes - sizeof round;
        int mark = rank == round % 2 ? round : -1;
        size_t free_bytes = 0;
        size_t total = 0;
        memory_copy(last, &mark, sizeof mark, kind);
        if (rank == round % 2) {
            MPI_Send(own.data, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD);
        } else {
            MPI_Recv(own.data, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        }
        memory_copy(&mark, last, sizeof mark, kind);
        CHECK_EQUAL(mark, round);
        allocation_free(&own);
        CUDA(cuMemGetInfo, &free_bytes, &total);
        *lowest_free = culvert_min(*lowest_free, free_bytes);
    }
}

static size_t free_memory(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    MPI_Barrier(WORLD);
    CUDA(cuMemGetInfo, &free_bytes, &total);
    MPI_Barrier(WORLD);
    return free_bytes;
}

/* The arguments are the rounds, and the largest size in MiB. The bounce buffers stay, and each rank
 * keeps the other's mapped. */
static void freed_memory_comes_back(void)
{
    const size_t pools = 2 * culvert_round_up(parameter("bounce_size"), 2 * MIB);
    const size_t before = free_memory();
    size_t lowest = before;
    const int rounds = (int)strtol(test_arguments[2], NULL, 10);
    const size_t largest = strtoul(test_arguments[3], NULL, 10) * MIB;
    churn(rounds / 4, largest, 1, &lowest);
    await_mappings(1);
    const int files = open_files();
    churn(rounds - rounds / 4, largest, 2, &lowest);
    await_mappings(1);
    const size_t after = free_memory();
    if (rank == 0) {
        printf(
            "# %.0f MiB less free than before, of which %zu are bounce buffers; at most %zu less\n",
            ((double)before - (double)after) / MIB, pools / MIB, (before - lowest) / MIB);
    }
    CHECK(after + pools + (is_simulated() ? MIB : 64 * MIB) >= before);
    CHECK(open_files() <= files + 4);
}

TEST_MAIN(CASE(a_new_allocation_at_an_old_address, 0),
          CASE(a_stale_mapping_is_gone_before_a_handle_arrives, 0),
          CASE(host_sends_do_not_check_every_export, 0), CASE(a_chunk_is_replaced, 0),
          CASE(a_warm_buffer_is_mapped_once, 0), CASE(it_is_bounded, 0),
          CASE(freed_memory_comes_back, 0))
