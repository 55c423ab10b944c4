/* What Culvert assumes of the CUDA driver. The real one and the simulated one must both pass. */
#include "harness.h"

#include "cuda/fabric.h"

#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

#define INVALID CUDA_ERROR_INVALID_VALUE
#define UNSUPPORTED CUDA_ERROR_NOT_SUPPORTED
#define OK CUDA_SUCCESS

typedef struct {
    memory_kind_t kind;
    bool legacy_ipc;
    unsigned handle_types;
    bool has_context;
    bool has_pool;
    CUresult get_handle;
    CUresult retain;
    CUresult export_descriptor;
    CUresult dma_buf;
    CUresult set_synchronous;
} answers_t;

static unsigned long long attribute(const void *address, CUpointer_attribute name)
{
    unsigned long long value = 0;
    void *values[] = {&value};
    CUDA(cuPointerGetAttributes, 1, &name, values, (uintptr_t)address);
    return value;
}

static void check_sharing(const answers_t *expected, char *data)
{
    CUipcMemHandle handle;
    CUmemGenericAllocationHandle memory = 0;
    int file = -1;
    CHECK_EQUAL(CUDA_FUNCTION(cuIpcGetMemHandle)(&handle, (uintptr_t)data), expected->get_handle);
    CHECK_EQUAL(CUDA_FUNCTION(cuMemRetainAllocationHandle)(&memory, data), expected->retain);
    if (expected->retain == OK) {
        CHECK_EQUAL(CUDA_FUNCTION(cuMemExportToShareableHandle)(
                        &file, memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                    expected->export_descriptor);
        CUDA(cuMemRelease, memory);
        CHECK(file < 0 || close(file) == 0);
    }
    int claimed = 0;
    CUDA(cuDeviceGetAttribute, &claimed, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, cuda_device());
    if (claimed) {
        file = -1;
        CHECK_EQUAL(CUDA_FUNCTION(cuMemGetHandleForAddressRange)(
                        &file, (uintptr_t)data, 2 * MIB, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                    expected->dma_buf);
        CHECK(file < 0 || close(file) == 0);
    }
}

static void each_kind_of_memory_answers_as_measured(void)
{
    static const answers_t table[] = {
        {MEMORY_DEVICE, true, 0, true, false, OK, INVALID, INVALID, OK, OK},
        {MEMORY_IMPORTED, false, 0, true, false, INVALID, INVALID, INVALID, INVALID, OK},
        {MEMORY_POOL, false, 0, false, true, INVALID, INVALID, INVALID, OK, OK},
        {MEMORY_SHARED_POOL, false, 1, false, true, INVALID, INVALID, INVALID, OK, OK},
        {MEMORY_MANAGED, false, 0, true, false, INVALID, INVALID, INVALID, INVALID, OK},
        {MEMORY_VMM, false, 0, false, false, INVALID, OK, INVALID, OK, UNSUPPORTED},
        {MEMORY_VMM_FD, false, 1, false, false, INVALID, OK, OK, OK, UNSUPPORTED},
        {MEMORY_VMM_IMPORTED, false, 0, false, false, INVALID, OK, INVALID, OK, UNSUPPORTED}};
    for (const answers_t *row = table; row < table + CULVERT_COUNT_OF(table); row++) {
        SITUATION("%s", memory_kind_name(row->kind));
        shared_allocation_t allocation = shared_allocation_create(row->kind, 4 * MIB, WORLD);
        char *data = allocation.own.data;
        const unsigned on = 1;
        CHECK_EQUAL(attribute(data + 104, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
        CHECK_EQUAL(attribute(data + 104, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), (uintptr_t)data);
        CHECK_EQUAL(attribute(data + 104, CU_POINTER_ATTRIBUTE_RANGE_SIZE), 4 * MIB);
        CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_IS_MANAGED), row->kind == MEMORY_MANAGED);
        CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE),
                    row->legacy_ipc);
        CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE),
                    row->legacy_ipc);
        CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), row->handle_types);
        CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_CONTEXT) != 0, row->has_context);
        CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) != 0, row->has_pool);
        CHECK_EQUAL(CUDA_FUNCTION(cuPointerSetAttribute)(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                                         (uintptr_t)data),
                    row->set_synchronous);
        check_sharing(row, data);
        shared_allocation_free(&allocation);
    }
    CHECK_EQUAL(attribute(&rank, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
}

static void buffer_ids_only_grow(void)
{
    unsigned long long last = 0;
    for (memory_kind_t kind = MEMORY_DEVICE; kind <= MEMORY_VMM_FD; kind++) {
        for (int i = 0; kind != MEMORY_IMPORTED && i < 3; i++) {
            allocation_t allocation = allocation_create(kind, MIB);
            const char *data = allocation.data;
            const unsigned long long id = attribute(data, CU_POINTER_ATTRIBUTE_BUFFER_ID);
            CHECK(id > last);
            last = id;
            allocation_free(&allocation);
            CHECK_EQUAL(attribute(data, CU_POINTER_ATTRIBUTE_BUFFER_ID), 0);
        }
    }
}

static void each_chunk_has_its_own_identity(void)
{
    allocation_t allocation = allocation_create(MEMORY_VMM_CHUNKS, 4 * MIB);
    char *second = allocation.data + 2 * MIB;
    const unsigned long long before = attribute(second, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    CHECK(before != attribute(allocation.data, CU_POINTER_ATTRIBUTE_BUFFER_ID));
    CHECK_EQUAL(attribute(second + 8, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR), (uintptr_t)second);
    CHECK_EQUAL(attribute(second + 8, CU_POINTER_ATTRIBUTE_MAPPING_SIZE), 2 * MIB);
    CHECK_EQUAL(attribute(second + 8, CU_POINTER_ATTRIBUTE_RANGE_SIZE), 4 * MIB);
    CUDA(cuMemUnmap, (uintptr_t)second, 2 * MIB);
    CHECK_EQUAL(attribute(second, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
    allocation_map_chunk(second, 2 * MIB, CU_MEM_HANDLE_TYPE_NONE);
    CHECK(attribute(second, CU_POINTER_ATTRIBUTE_BUFFER_ID) > before);
    allocation_free(&allocation);
}

static void opens_of_one_handle_are_counted(void)
{
    buffer_t buffer = local_buffer(MEMORY_DEVICE, MIB);
    CUipcMemHandle handle;
    CUdeviceptr first = 0;
    CUdeviceptr second = 0;
    buffer_fill(&buffer, MIB, rank);
    CUDA(cuIpcGetMemHandle, &handle, (uintptr_t)buffer.allocation.own.data);
    CHECK_EQUAL(
        CUDA_FUNCTION(cuIpcOpenMemHandle)(&first, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        CUDA_ERROR_INVALID_CONTEXT);
    MPI_Sendrecv_replace(&handle, sizeof handle, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, WORLD,
                         MPI_STATUS_IGNORE);
    CUDA(cuIpcOpenMemHandle, &first, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    CUDA(cuIpcOpenMemHandle, &second, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    CHECK_EQUAL(second, first);
    CUDA(cuIpcCloseMemHandle, first);
    buffer_t theirs = buffer;
    theirs.allocation.own.data = (char *)(uintptr_t)first;
    theirs.data = theirs.allocation.own.data + (buffer.data - buffer.allocation.own.data);
    buffer_check(&theirs, MIB, 1 - rank);
    CUDA(cuIpcCloseMemHandle, first);
    CHECK_EQUAL(attribute(theirs.data, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
    MPI_Barrier(WORLD);
    buffer_free(&buffer);
}

/* The real driver refuses such a handle only sometimes, and the simulated one always. */
static void a_stale_mapping_never_serves_its_successor(void)
{
    CUdeviceptr opened[2] = {0};
    for (int round = 0; round < 2; round++) {
        allocation_t allocation = allocation_create(MEMORY_DEVICE, 64 * MIB);
        CUipcMemHandle handle;
        int value = round;
        memory_copy(allocation.data, &value, sizeof value, MEMORY_DEVICE);
        CUDA(cuIpcGetMemHandle, &handle, (uintptr_t)allocation.data);
        MPI_Bcast(&handle, sizeof handle, MPI_BYTE, 1, WORLD);
        if (rank == 0) {
            const CUresult result = CUDA_FUNCTION(cuIpcOpenMemHandle)(
                &opened[round], handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
            CHECK(result == OK || (round == 1 && result == CUDA_ERROR_ALREADY_MAPPED));
            if (result == OK) {
                memory_copy(&value, (const void *)(uintptr_t)opened[round], sizeof value,
                            MEMORY_DEVICE);
                CHECK_EQUAL(value, round);
            }
        }
        MPI_Barrier(WORLD);
        allocation_free(&allocation);
    }
    for (int round = 0; round < 2 && opened[round] != 0; round++) {
        CUDA(cuIpcCloseMemHandle, opened[round]);
    }
}

static void a_handle_names_its_context_and_process(void)
{
    CUipcMemHandle handles[2];
    for (int i = 0; i < 2; i++) {
        allocation_t allocation = allocation_create(MEMORY_DEVICE, (4 + 60 * i) * MIB);
        CUDA(cuIpcGetMemHandle, &handles[i], (uintptr_t)allocation.data);
        allocation_free(&allocation);
    }
    const uint64_t process = (uint64_t)getpid();
    CHECK(memcmp(&handles[0], &handles[1], 16) == 0);
    CHECK(memmem(&handles[0], 16, &process, sizeof process) != NULL);
}

static void a_copy_may_not_run_out_of_pinned_memory(void)
{
    static _Alignas(4096) char host[3][4096];
    allocation_t device = allocation_create(MEMORY_DEVICE, MIB);
    CUDA(cuMemHostRegister, host[1], sizeof host[1], 0);
    for (int first = 0; first < 2; first++) {
        CHECK_EQUAL(CUDA_FUNCTION(cuMemcpy)((uintptr_t)host[first], (uintptr_t)device.data,
                                            2 * sizeof host[0]),
                    first == 0 ? OK : INVALID);
    }
    CUDA(cuMemHostUnregister, host[1]);
    allocation_free(&device);
}

static void streams_write_to_no_pool_or_managed_memory(void)
{
    for (memory_kind_t kind = MEMORY_PINNED; kind <= MEMORY_VMM_IMPORTED; kind++) {
        SITUATION("%s", memory_kind_name(kind));
        shared_allocation_t allocation = shared_allocation_create(kind, MIB, WORLD);
        CUstreamBatchMemOpParams write = {
            .writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                           .address = (uintptr_t)allocation.own.data}};
        CHECK_EQUAL(CUDA_FUNCTION(cuStreamBatchMemOp)(NULL, 1, &write, 0),
                    kind == MEMORY_POOL || kind == MEMORY_SHARED_POOL || kind == MEMORY_MANAGED
                        ? INVALID
                        : OK);
        CUDA(cuStreamSynchronize, NULL);
        shared_allocation_free(&allocation);
    }
}

static sigjmp_buf after_fault;

static void on_fault(int signal)
{
    siglongjmp(after_fault, signal);
}

static void device_memory_faults_on_the_host(void)
{
    allocation_t allocation = allocation_create(MEMORY_DEVICE, MIB);
    struct sigaction before;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, &before);
    if (sigsetjmp(after_fault, 1) == 0) {
        *(volatile char *)allocation.data = 1;
        tool_abort("the processor wrote to device memory");
    }
    sigaction(SIGSEGV, &before, NULL);
    allocation_free(&allocation);
}

static void hold_stream(void *flag)
{
    await_flag(flag);
}

static void streams_are_asynchronous_and_ordered(void)
{
    allocation_t device = allocation_create(MEMORY_DEVICE, 4);
    allocation_t pinned = allocation_create(MEMORY_PINNED, 4);
    int *value = (int *)(void *)pinned.data;
    int go = 0;
    CUstream stream = NULL;
    *value = 1;
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuMemsetD32Async, (uintptr_t)device.data, 2, 1, stream);
    CUDA(cuLaunchHostFunc, stream, hold_stream, &go);
    CUDA(cuMemcpyAsync, (uintptr_t)value, (uintptr_t)device.data, 4, stream);
    CHECK_EQUAL(CUDA_FUNCTION(cuStreamQuery)(stream), CUDA_ERROR_NOT_READY);
    CHECK_EQUAL(*value, 1);
    raise_flag(&go);
    CUDA(cuStreamSynchronize, stream);
    CHECK_EQUAL(*value, 2);
    CUDA(cuStreamDestroy, stream);
    allocation_free(&pinned);
    allocation_free(&device);
}

static void a_reset_context_gets_a_new_id(void)
{
    CUcontext context = NULL;
    unsigned long long before = 0;
    unsigned long long after = 0;
    const CUdevice device = cuda_device();
    CUDA(cuCtxGetCurrent, &context);
    CUDA(cuCtxGetId, context, &before);
    CUDA(cuDevicePrimaryCtxReset, device);
    CHECK_EQUAL(CUDA_FUNCTION(cuCtxGetId)(context, &after), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    CUDA(cuCtxGetId, context, &after);
    CHECK(after != before);
}

static void driver_conforms(void)
{
    each_kind_of_memory_answers_as_measured();
    SITUATION("the rest");
    buffer_ids_only_grow();
    each_chunk_has_its_own_identity();
    opens_of_one_handle_are_counted();
    a_stale_mapping_never_serves_its_successor();
    a_handle_names_its_context_and_process();
    a_copy_may_not_run_out_of_pinned_memory();
    streams_write_to_no_pool_or_managed_memory();
    device_memory_faults_on_the_host();
    streams_are_asynchronous_and_ordered();
    a_reset_context_gets_a_new_id();
}

TEST_MAIN(CASE(driver_conforms, 0))
