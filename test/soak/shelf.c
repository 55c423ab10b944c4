/* Where a worker's buffers come from. Each rank draws its own kinds of memory. */
#include "soak.h"

/* VMM memory comes in chunks of 2 MiB, and buffers should lie across their ends. */
#define CHUNK (2 * MIB)
#define MANAGED_MARGIN (1024 * MIB)

static bool can_import;

void shelf_survey(void)
{
    MPI_Comm node;
    int neighbours = 0;
    int gpus = 0;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    CUDA(cuDeviceGetCount, &gpus);
    int reaches = 1;
    CUdevice lender = 0;
    CUDA(cuDeviceGet, &lender, (rank + 1) % ranks % gpus);
    if (lender != cuda_device()) {
        CUDA(cuDeviceCanAccessPeer, &reaches, cuda_device(), lender);
    }
    can_import = neighbours == ranks && reaches;
}

/* A real GPU can hang when it has to evict managed memory. */
static bool has_room_for_managed(size_t bytes)
{
    return options.spare == 0 &&
           free_device_memory() > MANAGED_MARGIN + bytes * ranks * options.threads;
}

static memory_kind_t random_kind(worker_t *worker, size_t bytes, bool may_import)
{
    /* The two commonest kinds get half of all draws. */
    const int draw = below(&worker->whim, 2 * MEMORY_KIND_COUNT);
    const memory_kind_t kind = draw < MEMORY_KIND_COUNT ? (memory_kind_t)draw
                               : draw % 4 == 0          ? MEMORY_HOST
                                                        : MEMORY_DEVICE;
    if (!may_import && (kind == MEMORY_IMPORTED || kind == MEMORY_VMM_IMPORTED)) {
        return MEMORY_POOL;
    }
    const bool possible =
        kind == MEMORY_MANAGED ? has_room_for_managed(bytes) : memory_kind_works(kind);
    return possible ? kind : MEMORY_DEVICE;
}

static void create_arena(worker_t *worker, int index)
{
    const size_t bytes = CHUNK + 2 * options.largest + random_size(&worker->whim, CHUNK);
    faults_pause();
    const memory_kind_t kind = random_kind(worker, bytes, can_import);
    ANNOUNCE(worker, "making an arena of %zu bytes of %s memory", bytes, memory_kind_name(kind));
    worker->shelf.arenas[index] = shared_allocation_create(kind, bytes, worker->home);
    faults_resume();
}

static void free_arena(worker_t *worker, int index)
{
    ANNOUNCE(worker, "freeing arena %d", index);
    shared_allocation_free(&worker->shelf.arenas[index]);
}

void shelf_stock(worker_t *worker)
{
    for (int i = 0; i < ARENAS; i++) {
        create_arena(worker, i);
    }
    shelf_end_step(worker);
}

void shelf_replace_arena(worker_t *worker)
{
    /* On a full GPU, what is freed may be gone before it can be had again. */
    if (options.spare == 0) {
        const int index = below(&worker->plan, ARENAS);
        free_arena(worker, index);
        create_arena(worker, index);
    }
}

void shelf_clear(worker_t *worker)
{
    for (int i = 0; i < ARENAS; i++) {
        free_arena(worker, i);
    }
}

/* This competes with MPI for the last of the device's memory, and may lose. */
static allocation_t create_on_full_gpu(size_t bytes)
{
    CUdeviceptr address = 0;
    const CUresult result = CUDA_FUNCTION(cuMemAlloc)(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        return allocation_create(MEMORY_HOST, bytes);
    }
    cuda_check(result, "cuMemAlloc");
    return (allocation_t){
        .kind = MEMORY_DEVICE, .data = (char *)(uintptr_t)address, .bytes = bytes};
}

static const allocation_t *create_fresh(worker_t *worker, size_t bytes)
{
    CHECK(worker->shelf.fresh_count < MOST_FRESH);
    allocation_t *fresh = &worker->shelf.fresh[worker->shelf.fresh_count++];
    faults_pause();
    *fresh = options.spare > 0 ? create_on_full_gpu(bytes)
                               : allocation_create(random_kind(worker, bytes, false), bytes);
    faults_resume();
    return fresh;
}

buffer_t shelf_take(worker_t *worker, size_t bytes, size_t alignment)
{
    shelf_t *shelf = &worker->shelf;
    const size_t offset =
        64 + (below(&worker->whim, 2) ? 192 : below(&worker->whim, 16) * alignment);
    const size_t whole = offset + bytes + GUARD_BYTES;
    const int index = below(&worker->whim, ARENAS);
    const size_t start = culvert_round_up(shelf->used[index], 256);
    if (below(&worker->whim, 12) == 0 || start + whole > shelf->arenas[index].own.bytes) {
        return buffer_within(create_fresh(worker, whole), 0, bytes, offset);
    }
    shelf->used[index] = start + whole;
    return buffer_within(&shelf->arenas[index].own, start, bytes, offset);
}

void shelf_end_step(worker_t *worker)
{
    shelf_t *shelf = &worker->shelf;
    while (shelf->fresh_count > 0) {
        allocation_free(&shelf->fresh[--shelf->fresh_count]);
    }
    for (int i = 0; i < ARENAS; i++) {
        shelf->used[i] = CHUNK - random_size(&worker->whim, CHUNK);
    }
}
