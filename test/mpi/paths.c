/* Point-to-point data arrives right, by the path that it should take. All cases have two ranks. */
#include "harness.h"

#include <unistd.h>

static bool is_device(memory_kind_t kind)
{
    return kind > MEMORY_PINNED;
}

static bool is_exportable(memory_kind_t kind)
{
    return kind == MEMORY_DEVICE || kind == MEMORY_SHARED_POOL || kind == MEMORY_VMM_FD ||
           kind == MEMORY_VMM_CHUNKS || kind == MEMORY_VMM_FABRIC ||
           (kind == MEMORY_IMPORTED && parameter("owner_search") > 0);
}

/* The case's arguments, if any, replace the paths of exportable pairs and of the other device
 * pairs. */
static const char *expected_path(memory_kind_t from, memory_kind_t to, size_t bytes)
{
    if (bytes <= parameter("eager_limit") ||
        (!is_device(from) && bytes <= parameter("ring_eager_limit"))) {
        return "eager";
    }
    if (!is_device(from) || !is_device(to)) {
        return is_device(from) || is_device(to) ? "staged" : "host";
    }
    const bool exportable = is_exportable(from) || is_exportable(to);
    if (test_arguments[2] != NULL) {
        return test_arguments[exportable ? 2 : 3];
    }
    return exportable ? "ipc" : "ipc_bounce";
}

static void transfer(const buffer_t *own, int sender, size_t bytes, bool blocking, const char *path)
{
    static uint64_t seed;
    MPI_Request request;
    MPI_Status status;
    int received = 0;
    seed++;
    if (rank == sender) {
        buffer_fill(own, bytes, seed);
        if (blocking) {
            MPI_Send(own->data, (int)bytes, MPI_BYTE, 1 - rank, 7, WORLD);
        } else {
            MPI_Isend(own->data, (int)bytes, MPI_BYTE, 1 - rank, 7, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    } else {
        buffer_fill(own, bytes, ~seed);
        path_taken("pml");
        MPI_Recv(own->data, (int)own->bytes, MPI_BYTE, sender, 7, WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &received);
        CHECK_EQUAL(received, bytes);
        if (path != NULL) {
            CHECK_PATH("pml", path);
        }
    }
    buffer_check(own, bytes, seed);
}

/* A buffer is mapped from its second use on. */
static void warm_up(const buffer_t *own)
{
    for (int i = 0; i < 2; i++) {
        transfer(own, i, 20000, true, NULL);
    }
}

/* Whether the two ranks share a GPU. Both call it. */
static bool share_a_gpu(void)
{
    struct {
        char node[MPI_MAX_PROCESSOR_NAME];
        CUuuid gpu;
    } own = {0}, theirs;
    int length = 0;
    MPI_Get_processor_name(own.node, &length);
    CUDA(cuDeviceGetUuid, &own.gpu, cuda_device());
    MPI_Sendrecv(&own, sizeof own, MPI_BYTE, 1 - rank, 0, &theirs, sizeof theirs, MPI_BYTE,
                 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    return memcmp(&own, &theirs, sizeof own) == 0;
}

static void try_pair(memory_kind_t first, memory_kind_t second)
{
    const size_t eager = parameter("eager_limit");
    const size_t piece = parameter("pipeline_size");
    const size_t bounce = culvert_min(parameter("bounce_size"), 4 * MIB);
    const size_t sizes[] = {1,     12,        67,         eager,  eager + 1,  piece - 1,
                            piece, piece + 1, bounce - 1, bounce, bounce + 1, 3 * bounce + 77};
    /* A buffer of several chunks starts just before a boundary between two. */
    const memory_kind_t kind = rank == 0 ? first : second;
    const size_t offset = (kind == MEMORY_VMM_CHUNKS ? 2 * MIB - 4096 : 0) + (rank == 0 ? 104 : 3) +
                          (first + second) % 3;
    buffer_t own = buffer_create(kind, 3 * bounce + 77, offset);
    const size_t most_staged = culvert_max(8 * eager, cuda_has_mps() ? 0 : 4 * piece);
    /* A third argument says that the ranks cannot map each other's staging buffers. */
    const bool may_stage = share_a_gpu() && parameter("rings") > 0 &&
                           (test_arguments[2] == NULL || test_arguments[4] == NULL);
    await_owner(&own);
    warm_up(&own);
    for (int sender = 0; sender < 2; sender++) {
        const memory_kind_t from = sender == 0 ? first : second;
        const memory_kind_t to = sender == 0 ? second : first;
        for (size_t i = 0; i < CULVERT_COUNT_OF(sizes); i++) {
            SITUATION("%zu bytes from %s on rank %d to %s", sizes[i], memory_kind_name(from),
                      sender, memory_kind_name(to));
            const bool blocking = (i + first) % 2;
            const char *path = expected_path(from, to, sizes[i]);
            const bool spares_launches =
                may_stage && blocking && sizes[i] <= most_staged && strcmp(path, "ipc_bounce") == 0;
            transfer(&own, sender, sizes[i], blocking, spares_launches ? "staged" : path);
        }
    }
    buffer_free(&own);
}

static void every_pair_of_kinds(void)
{
    for (memory_kind_t first = 0; first < MEMORY_KIND_COUNT; first++) {
        for (memory_kind_t second = first; second < MEMORY_KIND_COUNT; second++) {
            if (memory_kind_works(first) && memory_kind_works(second)) {
                try_pair(first, second);
            }
        }
    }
}

/* For runs in which ranks cannot import from each other. */
static void unshared_kinds(void)
{
    const memory_kind_t kinds[] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_POOL};
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        for (size_t j = i; j < CULVERT_COUNT_OF(kinds); j++) {
            try_pair(kinds[i], kinds[j]);
        }
    }
}

static void fabric_kinds(void)
{
    try_pair(MEMORY_VMM_FABRIC, MEMORY_VMM_FABRIC);
    try_pair(MEMORY_POOL, MEMORY_VMM_FABRIC);
    try_pair(MEMORY_POOL, MEMORY_VMM);
}

static void every_alignment(void)
{
    buffer_t whole = buffer_create(MEMORY_DEVICE, 64 * KIB, 0);
    warm_up(&whole);
    for (size_t shifts = 0; shifts < 256; shifts++) {
        buffer_t own = whole;
        own.data += rank == 0 ? shifts % 16 : shifts / 16;
        own.bytes -= 16;
        SITUATION("offsets %zu and %zu", shifts % 16, shifts / 16);
        transfer(&own, 1, 17000 + shifts, true, "ipc");
        transfer(&own, 0, 1 + shifts % 21, true, "eager");
    }
    buffer_free(&whole);
}

static void a_buffer_used_once_is_not_mapped(void)
{
    const size_t limit = parameter("first_use_limit");
    const struct {
        memory_kind_t kind;
        size_t bytes;
        bool blocking;
        const char *first_path;
    } rows[] = {
        {MEMORY_DEVICE, limit, true, "staged"},          {MEMORY_DEVICE, limit, false, "ipc"},
        {MEMORY_DEVICE, limit + 1, true, "ipc"},         {MEMORY_VMM_FD, limit, true, "staged"},
        {MEMORY_VMM_FD, 16 * limit, true, "ipc_bounce"}, {MEMORY_VMM_FD, 16 * limit, false, "ipc"},
        {MEMORY_VMM_FD, 16 * limit + 1, true, "ipc"}};
    for (size_t i = 0; i < CULVERT_COUNT_OF(rows); i++) {
        SITUATION("row %zu", i);
        buffer_t own = buffer_create(rows[i].kind, rows[i].bytes, 104);
        transfer(&own, 1, own.bytes, rows[i].blocking, rows[i].first_path);
        transfer(&own, 1, own.bytes, rows[i].blocking, "ipc");
        buffer_free(&own);
    }
}

static void open_as_application(const buffer_t *own, CUipcMemHandle *handle)
{
    if (rank == 1) {
        CUDA(cuIpcGetMemHandle, handle, (uintptr_t)own->allocation.own.data);
    }
    MPI_Bcast(handle, sizeof *handle, MPI_BYTE, 1, WORLD);
}

static void read_through(CUdeviceptr opened, const buffer_t *own, size_t offset)
{
    char theirs[64];
    char ours[64];
    memory_copy(theirs, (const char *)(uintptr_t)opened + offset, sizeof theirs, MEMORY_DEVICE);
    memory_copy(ours, own->data, sizeof ours, MEMORY_DEVICE);
    CHECK(memcmp(theirs, ours, sizeof ours) == 0);
}

/* Rank 0 maps rank 1's buffer for a transfer, and its application opens the same handle too. */
static void application_handles_stay_usable(void)
{
    for (int application_first = 0; application_first < 2; application_first++) {
        buffer_t own = buffer_create(MEMORY_DEVICE, 4 * MIB, 104);
        CUipcMemHandle handle;
        CUdeviceptr opened = 0;
        open_as_application(&own, &handle);
        if (!application_first) {
            transfer(&own, 1, own.bytes, true, "ipc");
        }
        if (rank == 0) {
            CUDA(cuIpcOpenMemHandle, &opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        }
        transfer(&own, 1, own.bytes, true, "ipc");
        if (rank == 0) {
            read_through(opened, &own, 104);
            CUDA(cuIpcCloseMemHandle, opened);
        }
        MPI_Barrier(WORLD);
        transfer(&own, 1, own.bytes, true, "ipc");
        buffer_free(&own);
    }
}

static CUmemoryPool import_pool_as_application(const buffer_t *own, CUmemPoolPtrExportData *data)
{
    culvert_fd_server_t fd_server = {0};
    CUmemoryPool pool = NULL;
    int file = -1;
    if (rank == 1) {
        CUDA(cuMemPoolExportToShareableHandle, &file, own->allocation.own.pool,
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        CUDA(cuMemPoolExportPointer, data, (uintptr_t)own->allocation.own.data);
        CHECK_EQUAL(culvert_fd_server_start(&fd_server, pack_descriptor, &file), CULVERT_OK);
    }
    uint64_t name = fd_server.name;
    MPI_Bcast(&name, 1, MPI_UINT64_T, 1, WORLD);
    MPI_Bcast(data, sizeof *data, MPI_BYTE, 1, WORLD);
    if (rank == 0) {
        const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, cuda_device()},
                                        CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        file = fetch_descriptor(name);
        CUDA(cuMemPoolImportFromShareableHandle, &pool, (void *)(intptr_t)file,
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        CUDA(cuMemPoolSetAccess, pool, &access, 1);
    }
    MPI_Barrier(WORLD);
    culvert_fd_server_stop(&fd_server);
    close(file);
    return pool;
}

/* The same for pool memory, whose imports the driver does not count. */
static void application_pool_imports_stay_usable(void)
{
    for (int application_first = 0; application_first < 2; application_first++) {
        buffer_t own = buffer_create(rank == 1 ? MEMORY_SHARED_POOL : MEMORY_POOL, 4 * MIB, 104);
        CUmemPoolPtrExportData data;
        CUdeviceptr opened = 0;
        CUmemoryPool pool = import_pool_as_application(&own, &data);
        if (!application_first) {
            transfer(&own, 1, own.bytes, false, "ipc");
        }
        if (rank == 0) {
            CUDA(cuMemPoolImportPointer, &opened, pool, &data);
        }
        transfer(&own, 1, own.bytes, false, "ipc");
        if (rank == 0) {
            read_through(opened, &own, 104);
            CUDA(cuMemFree, opened);
            CUDA(cuMemPoolDestroy, pool);
        }
        MPI_Barrier(WORLD);
        transfer(&own, 1, own.bytes, false, "ipc");
        buffer_free(&own);
    }
}

static void sends_to_self(void)
{
    const memory_kind_t kinds[] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_IMPORTED, MEMORY_VMM};
    for (size_t pair = 0; pair < 16; pair++) {
        buffer_t from = buffer_create(kinds[pair / 4], MIB, 104);
        buffer_t to = buffer_create(kinds[pair % 4], MIB, 1);
        for (size_t bytes = 1; bytes <= MIB; bytes *= 32) {
            MPI_Request request;
            buffer_fill(&from, bytes, pair + bytes);
            buffer_write(&to, NULL, 0);
            path_taken("pml");
            MPI_Isend(from.data, (int)bytes, MPI_BYTE, rank, 0, WORLD, &request);
            MPI_Recv(to.data, (int)bytes, MPI_BYTE, rank, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            buffer_check(&to, bytes, pair + bytes);
            buffer_write(&to, NULL, 0);
            MPI_Sendrecv(from.data, (int)bytes, MPI_BYTE, 0, 0, to.data, (int)bytes, MPI_BYTE, 0, 0,
                         MPI_COMM_SELF, MPI_STATUS_IGNORE);
            buffer_check(&to, bytes, pair + bytes);
            CHECK_PATH("pml", "local");
        }
        buffer_free(&to);
        buffer_free(&from);
    }
}

static void receive_completes_while_sender_computes(void)
{
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_VMM_CHUNKS};
    int *flag = shared_flags();
    for (size_t i = 0; i < 2 * CULVERT_COUNT_OF(kinds); i++) {
        for (size_t bytes = 8; bytes <= 8 * MIB; bytes *= 32, flag++) {
            const int sender = i % 2;
            buffer_t own = buffer_create(kinds[i / 2], bytes, 104);
            SITUATION("%zu bytes of %s from rank %d", bytes, memory_kind_name(own.kind), sender);
            buffer_fill(&own, bytes, rank);
            if (rank == sender) {
                MPI_Request request;
                MPI_Isend(own.data, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD, &request);
                await_flag(flag);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            } else {
                MPI_Recv(own.data, (int)bytes, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
                raise_flag(flag);
            }
            buffer_check(&own, bytes, sender);
            buffer_free(&own);
        }
    }
}

/* Together they need far more than the bounce buffer and the pinned pool. */
static void many_transfers_share_the_pools(void)
{
    enum {
        COUNT = 48
    };
    const size_t bytes = 200 * KIB + 4;
    for (int round = 0; round < 2; round++) {
        buffer_t from = buffer_create(MEMORY_POOL, COUNT * bytes, 104);
        buffer_t to = buffer_create(round == 0 ? MEMORY_IMPORTED : MEMORY_HOST, COUNT * bytes, 8);
        MPI_Request requests[2 * COUNT];
        buffer_fill(&from, from.bytes, rank);
        buffer_write(&to, NULL, 0);
        path_taken("pml");
        for (size_t i = 0; i < COUNT; i++) {
            MPI_Irecv(to.data + i * bytes, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD, &requests[i]);
            MPI_Isend(from.data + i * bytes, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD,
                      &requests[COUNT + i]);
        }
        MPI_Waitall(2 * COUNT, requests, MPI_STATUSES_IGNORE);
        /* If the owner is sought, the transfers change to ipc whenever it is found. */
        if (!is_exportable(to.kind)) {
            CHECK_PATH("pml", round == 0 ? "ipc_bounce" : "staged");
        }
        buffer_check(&to, to.bytes, 1 - rank);
        buffer_free(&to);
        buffer_free(&from);
    }
}

TEST_MAIN(CASE(every_pair_of_kinds, 0), CASE(unshared_kinds, 0), CASE(fabric_kinds, 0),
          CASE(every_alignment, 0), CASE(a_buffer_used_once_is_not_mapped, 0),
          CASE(application_handles_stay_usable, 0), CASE(application_pool_imports_stay_usable, 0),
          CASE(sends_to_self, 0), CASE(receive_completes_while_sender_computes, 0),
          CASE(many_transfers_share_the_pools, 0))
