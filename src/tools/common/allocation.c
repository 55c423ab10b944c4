#include "tools/common/allocation.h"

#include "base/util.h"
#include "cuda/fabric.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_UNIT (UINT64_C(2) << 20)
#define MOST_CHUNKS 8
#define LENDING_TAG 32000

/* What a rank tells the one that imports from it. */
typedef struct {
    CUipcMemHandle handle;
    uint64_t fd_server;
} loan_t;

const char *memory_kind_name(memory_kind_t kind)
{
#define MEMORY_KIND_NAME(enumerator, name, description) name,
    static const char *const names[] = {MEMORY_KINDS(MEMORY_KIND_NAME)};
    return names[kind];
}

bool memory_kind_works(memory_kind_t kind)
{
    if (kind != MEMORY_VMM_FABRIC) {
        return true;
    }
    const CUmemAllocationProp properties =
        culvert_allocation_properties(cuda_device(), CU_MEM_HANDLE_TYPE_FABRIC);
    CUmemGenericAllocationHandle memory = 0;
    return CUDA_FUNCTION(cuMemCreate)(&memory, CHUNK_UNIT, &properties, 0) == CUDA_SUCCESS &&
           CUDA_FUNCTION(cuMemRelease)(memory) == CUDA_SUCCESS;
}

static bool succeeded(CUresult result, const char *function)
{
    const char *name = NULL;
    if (result != CUDA_SUCCESS) {
        CUDA_FUNCTION(cuGetErrorName)(result, &name);
        culvert_record_cause("%s: %s", function, name != NULL ? name : "an unknown error");
    }
    return result == CUDA_SUCCESS;
}

/* Calls the driver, and on failure makes the caller return false. */
#define TRY(function, ...)                                                                         \
    do {                                                                                           \
        if (!succeeded(CUDA_FUNCTION(function)(__VA_ARGS__), #function)) {                         \
            return false;                                                                          \
        }                                                                                          \
    } while (0)

static void require(bool made)
{
    if (!made) {
        tool_abort("%s", culvert_cause());
    }
}

static bool map(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle memory)
{
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, cuda_device()},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    TRY(cuMemMap, address, bytes, 0, memory, 0);
    TRY(cuMemRelease, memory);
    TRY(cuMemSetAccess, address, bytes, &access, 1);
    return true;
}

static bool map_chunk(CUdeviceptr address, size_t bytes, CUmemAllocationHandleType type)
{
    const CUmemAllocationProp properties = culvert_allocation_properties(cuda_device(), type);
    CUmemGenericAllocationHandle memory = 0;
    TRY(cuMemCreate, &memory, bytes, &properties, 0);
    return map(address, bytes, memory);
}

void allocation_map_chunk(char *address, size_t bytes, CUmemAllocationHandleType type)
{
    require(map_chunk((uintptr_t)address, bytes, type));
}

static bool create_virtual(const allocation_t *allocation, CUdeviceptr *address)
{
    const memory_kind_t kind = allocation->kind;
    const CUmemAllocationHandleType type = kind == MEMORY_VMM ? CU_MEM_HANDLE_TYPE_NONE
                                           : kind == MEMORY_VMM_FABRIC
                                               ? CU_MEM_HANDLE_TYPE_FABRIC
                                               : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const size_t bytes = culvert_round_up(allocation->bytes, CHUNK_UNIT);
    const size_t chunk =
        kind == MEMORY_VMM_CHUNKS ? culvert_round_up(bytes / MOST_CHUNKS, CHUNK_UNIT) : bytes;
    TRY(cuMemAddressReserve, address, bytes, 0, 0, 0);
    for (size_t offset = 0; offset < bytes; offset += chunk) {
        if (!map_chunk(*address + offset, culvert_min(chunk, bytes - offset), type)) {
            return false;
        }
    }
    return true;
}

static bool create_in_pool(allocation_t *allocation, CUdeviceptr *address)
{
    if (allocation->kind == MEMORY_POOL) {
        TRY(cuMemAllocAsync, address, allocation->bytes, NULL);
    } else {
        const CUmemPoolProps properties = {
            .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
            .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            .location = {CU_MEM_LOCATION_TYPE_DEVICE, cuda_device()}};
        TRY(cuMemPoolCreate, &allocation->pool, &properties);
        TRY(cuMemAllocFromPoolAsync, address, allocation->bytes, allocation->pool, NULL);
    }
    TRY(cuStreamSynchronize, NULL);
    return true;
}

bool allocation_try(memory_kind_t kind, size_t bytes, allocation_t *allocation)
{
    *allocation = (allocation_t){.kind = kind, .bytes = bytes};
    CUdeviceptr address = 0;
    bool made = true;
    switch (kind) {
    case MEMORY_HOST:
        allocation->data = aligned_alloc(256, culvert_round_up(bytes, 256));
        return allocation->data != NULL || CULVERT_FAIL(false, "out of host memory");
    case MEMORY_PINNED:
        TRY(cuMemAllocHost, (void **)&allocation->data, bytes);
        return true;
    case MEMORY_DEVICE:
        TRY(cuMemAlloc, &address, bytes);
        break;
    case MEMORY_MANAGED:
        TRY(cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL);
        break;
    case MEMORY_POOL:
    case MEMORY_SHARED_POOL:
        made = create_in_pool(allocation, &address);
        break;
    default:
        made = create_virtual(allocation, &address);
    }
    allocation->data = made ? (char *)(uintptr_t)address : NULL;
    return made;
}

allocation_t allocation_create(memory_kind_t kind, size_t bytes)
{
    allocation_t allocation;
    require(allocation_try(kind, bytes, &allocation));
    return allocation;
}

void allocation_free(allocation_t *allocation)
{
    const CUdeviceptr address = (uintptr_t)allocation->data;
    switch (allocation->kind) {
    case MEMORY_HOST:
        free(allocation->data);
        break;
    case MEMORY_PINNED:
        CUDA(cuMemFreeHost, allocation->data);
        break;
    case MEMORY_DEVICE:
    case MEMORY_MANAGED:
        CUDA(cuMemFree, address);
        break;
    case MEMORY_IMPORTED:
        CUDA(cuIpcCloseMemHandle, address);
        break;
    case MEMORY_POOL:
    case MEMORY_SHARED_POOL:
        CUDA(cuMemFreeAsync, address, NULL);
        CUDA(cuStreamSynchronize, NULL);
        if (allocation->pool != NULL) {
            CUDA(cuMemPoolDestroy, allocation->pool);
        }
        break;
    default:
        CUDA(cuMemUnmap, address, culvert_round_up(allocation->bytes, CHUNK_UNIT));
        CUDA(cuMemAddressFree, address, culvert_round_up(allocation->bytes, CHUNK_UNIT));
    }
    *allocation = (allocation_t){0};
}

culvert_status_t pack_descriptor(void *descriptor, uint64_t id, uint64_t index,
                                 culvert_fd_message_t *fd_message)
{
    (void)id;
    fd_message->descriptor = index == 0 ? dup(*(int *)descriptor) : -1;
    return fd_message->descriptor >= 0 ? CULVERT_OK : CULVERT_ERROR_ARGUMENT;
}

int fetch_descriptor(uint64_t fd_server)
{
    int connection = -1;
    culvert_fd_message_t fd_message;
    if (culvert_fd_server_request(fd_server, 0, &connection) != CULVERT_OK ||
        culvert_fd_server_receive(connection, &fd_message) != CULVERT_OK) {
        tool_abort("%s", culvert_cause());
    }
    close(connection);
    return fd_message.descriptor;
}

static loan_t lend(const allocation_t *lent, culvert_fd_server_t *fd_server, int *descriptor)
{
    loan_t loan = {0};
    if (lent->kind == MEMORY_DEVICE) {
        CUDA(cuIpcGetMemHandle, &loan.handle, (uintptr_t)lent->data);
    } else if (lent->kind == MEMORY_VMM_FD) {
        CUmemGenericAllocationHandle memory = 0;
        CUDA(cuMemRetainAllocationHandle, &memory, lent->data);
        CUDA(cuMemExportToShareableHandle, descriptor, memory,
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        CUDA(cuMemRelease, memory);
        if (culvert_fd_server_start(fd_server, pack_descriptor, descriptor) != CULVERT_OK) {
            tool_abort("%s", culvert_cause());
        }
        loan.fd_server = fd_server->name;
    }
    return loan;
}

static allocation_t borrow(memory_kind_t kind, size_t bytes, const loan_t *loan)
{
    CUdeviceptr address = 0;
    if (kind == MEMORY_IMPORTED) {
        CUDA(cuIpcOpenMemHandle, &address, loan->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    } else {
        const int descriptor = fetch_descriptor(loan->fd_server);
        CUmemGenericAllocationHandle memory = 0;
        CUDA(cuMemImportFromShareableHandle, &memory, (void *)(intptr_t)descriptor,
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        close(descriptor);
        CUDA(cuMemAddressReserve, &address, culvert_round_up(bytes, CHUNK_UNIT), 0, 0, 0);
        require(map(address, culvert_round_up(bytes, CHUNK_UNIT), memory));
    }
    return (allocation_t){.kind = kind, .data = (char *)(uintptr_t)address, .bytes = bytes};
}

/* Sends to the rank `step` ahead, and receives from the one as far behind. */
static void pass(void *data, size_t bytes, int step, MPI_Comm comm)
{
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Sendrecv_replace(data, (int)bytes, MPI_BYTE, (rank + size + step) % size, LENDING_TAG,
                         (rank + size - step) % size, LENDING_TAG, comm, MPI_STATUS_IGNORE);
}

shared_allocation_t shared_allocation_create(memory_kind_t kind, size_t bytes, MPI_Comm comm)
{
    shared_allocation_t shared = {.comm = comm};
    size_t wish[] = {kind, bytes};
    pass(wish, sizeof wish, 1, comm);
    if (wish[0] == MEMORY_IMPORTED || wish[0] == MEMORY_VMM_IMPORTED) {
        shared.lent =
            allocation_create(wish[0] == MEMORY_IMPORTED ? MEMORY_DEVICE : MEMORY_VMM_FD, wish[1]);
    }
    culvert_fd_server_t fd_server = {0};
    int descriptor = -1;
    loan_t loan = lend(&shared.lent, &fd_server, &descriptor);
    pass(&loan, sizeof loan, -1, comm);
    shared.own = kind == MEMORY_IMPORTED || kind == MEMORY_VMM_IMPORTED
                     ? borrow(kind, bytes, &loan)
                     : allocation_create(kind, bytes);
    pass(wish, 0, 1, comm);
    culvert_fd_server_stop(&fd_server);
    if (descriptor >= 0) {
        close(descriptor);
    }
    return shared;
}

void shared_allocation_free(shared_allocation_t *shared)
{
    char nothing = 0;
    allocation_free(&shared->own);
    pass(&nothing, 0, 1, shared->comm);
    allocation_free(&shared->lent);
}

void memory_copy(void *target, const void *source, size_t bytes, memory_kind_t kind)
{
    if (kind == MEMORY_HOST) {
        memcpy(target, source, bytes);
        return;
    }
    CUDA(cuMemcpy, (uintptr_t)target, (uintptr_t)source, bytes);
    CUDA(cuStreamSynchronize, NULL);
}
