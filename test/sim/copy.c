/* Copies, fills, and a stream's writes and waits. */
#include "sim.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How late an upload lands that its caller does not wait for, as on a GPU that is shared. */
#define TIME_SLICE_US 1000
#define YIELDS_BEFORE_SLEEPING 20
#define WAIT_SLEEP_US 20

typedef struct {
    uintptr_t target;
    uintptr_t source; /* 0: repeat `data` */
    size_t bytes;
    size_t data_bytes;
    char data[];
} transfer_t;

/* Where the processor finds an address, and how many of `bytes` follow it there. */
static char *reach(uintptr_t address, size_t *bytes, int *end)
{
    SIM_LOCKED;
    const sim_region_t *region = sim_region_find(address);
    *end = sim_traffic_end(region);
    if (region == NULL) {
        return (char *)address;
    }
    sim_region_touch(region);
    const size_t offset = address - region->address;
    *bytes = *bytes < region->bytes - offset ? *bytes : region->bytes - offset;
    return region->alias + offset;
}

static void store(char *target, const char *source, size_t bytes)
{
    /* The host may be polling a small target. */
    if (bytes == sizeof(uint64_t) && (uintptr_t)target % sizeof(uint64_t) == 0) {
        uint64_t word = 0;
        memcpy(&word, source, sizeof word);
        __atomic_store_n((uint64_t *)(void *)target, word, __ATOMIC_RELEASE);
    } else if (bytes <= 64) {
        for (size_t i = 0; i < bytes; i++) {
            __atomic_store_n(&target[i], source[i], __ATOMIC_RELEASE);
        }
    } else {
        memmove(target, source, bytes);
    }
}

static CUresult run_transfer(CUcontext context, void *data)
{
    (void)context;
    const transfer_t *transfer = data;
    for (size_t done = 0; done < transfer->bytes;) {
        size_t bytes = transfer->bytes - done;
        const char *source = NULL;
        int from = SIM_HOST;
        int to = SIM_HOST;
        if (transfer->source != 0) {
            source = reach(transfer->source + done, &bytes, &from);
        } else {
            const size_t offset = done % transfer->data_bytes;
            source = transfer->data + offset;
            bytes = bytes < transfer->data_bytes - offset ? bytes : transfer->data_bytes - offset;
        }
        char *target = reach(transfer->target + done, &bytes, &to);
        const bool fills = transfer->source == 0 && transfer->data_bytes < transfer->bytes;
        sim_traffic_add(from, to, fills ? 0 : bytes);
        store(target, source, bytes);
        done += bytes;
    }
    return CUDA_SUCCESS;
}

/* Only virtual memory may run on into a neighbour. */
static CUresult check_range(uintptr_t address, size_t bytes, bool *pageable)
{
    uintptr_t start = 0;
    size_t reserved = 0;
    const sim_region_t *region = sim_region_find(address);
    *pageable = region == NULL;
    if (region == NULL) {
        return sim_reservation_find(address, &start, &reserved) ? CUDA_ERROR_INVALID_VALUE
                                                                : CUDA_SUCCESS;
    }
    while (region->access != 0 && address + bytes > region->address + region->bytes) {
        SIM_REQUIRE(region->kind == SIM_VIRTUAL, CUDA_ERROR_INVALID_VALUE);
        region = sim_region_find(region->address + region->bytes);
        SIM_REQUIRE(region != NULL, CUDA_ERROR_INVALID_VALUE);
    }
    return region->access != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult enqueue(CUstream stream, transfer_t head, const void *data)
{
    transfer_t *transfer = malloc(sizeof *transfer + head.data_bytes);
    if (transfer != NULL) {
        *transfer = head;
        if (head.data_bytes > 0) {
            memcpy(transfer->data, data, head.data_bytes);
        }
    }
    return sim_stream_enqueue(stream, run_transfer, transfer);
}

/* Pageable memory is read before the call returns, and written before it returns. */
static CUresult copy(uintptr_t target, uintptr_t source, size_t bytes, CUstream stream)
{
    bool to_pageable = false;
    bool from_pageable = false;
    SIM_TRY(check_range(target, bytes, &to_pageable));
    SIM_TRY(check_range(source, bytes, &from_pageable));
    if (bytes == 0) {
        return CUDA_SUCCESS;
    }
    if (from_pageable && !to_pageable) {
        return enqueue(stream, (transfer_t){target, 0, bytes, bytes}, (const void *)source);
    }
    SIM_TRY(enqueue(stream, (transfer_t){target, source, bytes, 0}, NULL));
    return to_pageable ? sim_stream_drain(stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream)
{
    SIM_CALL_IN(context);
    return copy(target, source, bytes, stream);
}

static bool is_on_device(uintptr_t address)
{
    const sim_region_t *region = sim_region_find(address);
    return region != NULL && region->memory != NULL;
}

/* Whether a blocking call that writes there has ended when it returns. */
static bool is_synchronous(CUcontext context, uintptr_t target)
{
    const sim_region_t *region = sim_region_find(target);
    return (context->flags & CU_CTX_SYNC_MEMOPS) || region == NULL || region->memory == NULL ||
           (region->synchronous && region->kind != SIM_POOL);
}

static CUresult await_time_slice(CUcontext context, void *data)
{
    (void)context, (void)data;
    usleep(TIME_SLICE_US);
    return CUDA_SUCCESS;
}

/* An upload of pageable memory waits for earlier work, but not for itself. A copy within the device
 * waits for nothing. */
CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t bytes)
{
    SIM_CALL_IN(context);
    const bool pageable = sim_region_find(source) == NULL;
    if (pageable) {
        SIM_TRY(sim_stream_drain(NULL));
    }
    if (pageable && !is_synchronous(context, target)) {
        SIM_TRY(sim_stream_enqueue(NULL, await_time_slice, malloc(1)));
    }
    SIM_TRY(copy(target, source, bytes, NULL));
    return is_synchronous(context, target) || (!pageable && !is_on_device(source))
               ? sim_stream_drain(NULL)
               : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t bytes)
{
    return cuMemcpy(target, (uintptr_t)source, bytes);
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t bytes)
{
    return cuMemcpy((uintptr_t)target, source, bytes);
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr source, size_t bytes)
{
    return cuMemcpy(target, source, bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream)
{
    return cuMemcpyAsync(target, (uintptr_t)source, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream)
{
    return cuMemcpyAsync((uintptr_t)target, source, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream)
{
    return cuMemcpyAsync(target, source, bytes, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream)
{
    SIM_CALL_IN(context);
    SIM_REQUIRE(rows->srcPitch >= rows->WidthInBytes && rows->dstPitch >= rows->WidthInBytes,
                CUDA_ERROR_INVALID_VALUE);
    const uintptr_t source =
        rows->srcMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)rows->srcHost : rows->srcDevice;
    const uintptr_t target =
        rows->dstMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)rows->dstHost : rows->dstDevice;
    for (size_t row = 0; row < rows->Height; row++) {
        SIM_TRY(copy(target + (rows->dstY + row) * rows->dstPitch + rows->dstXInBytes,
                     source + (rows->srcY + row) * rows->srcPitch + rows->srcXInBytes,
                     rows->WidthInBytes, stream));
    }
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr target, const void *value, size_t width, size_t count,
                     CUstream stream)
{
    bool pageable = false;
    SIM_TRY(check_range(target, width * count, &pageable));
    SIM_REQUIRE(!pageable && target % width == 0, CUDA_ERROR_INVALID_VALUE);
    char pattern[4096];
    const size_t bytes = width * count < sizeof pattern ? width * count : sizeof pattern;
    for (size_t i = 0; i < bytes; i += width) {
        memcpy(pattern + i, value, width);
    }
    return enqueue(stream, (transfer_t){target, 0, width * count, bytes}, pattern);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream)
{
    SIM_CALL_IN(context);
    return fill(target, &value, sizeof value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream)
{
    SIM_CALL_IN(context);
    return fill(target, &value, sizeof value, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr target, unsigned char value, size_t count)
{
    SIM_CALL_IN(context);
    SIM_TRY(fill(target, &value, sizeof value, count, NULL));
    return is_synchronous(context, target) ? sim_stream_drain(NULL) : CUDA_SUCCESS;
}

CUresult cuMemsetD32(CUdeviceptr target, unsigned value, size_t count)
{
    SIM_CALL_IN(context);
    SIM_TRY(fill(target, &value, sizeof value, count, NULL));
    return is_synchronous(context, target) ? sim_stream_drain(NULL) : CUDA_SUCCESS;
}

static CUresult run_wait(CUcontext context, void *data)
{
    (void)context;
    const struct CUstreamMemOpWaitValueParams_st *wait = data;
    size_t bytes = sizeof(uint64_t);
    int end = SIM_HOST;
    const uint64_t *word = (const void *)reach(wait->address, &bytes, &end);
    for (unsigned polls = 0; __atomic_load_n(word, __ATOMIC_ACQUIRE) != wait->value64; polls++) {
        if (polls < YIELDS_BEFORE_SLEEPING) {
            sched_yield();
        } else {
            usleep(WAIT_SLEEP_US);
        }
    }
    return CUDA_SUCCESS;
}

static CUresult wait_for_value(const struct CUstreamMemOpWaitValueParams_st *wait, CUstream stream)
{
    SIM_REQUIRE(wait->flags == CU_STREAM_WAIT_VALUE_EQ, CUDA_ERROR_NOT_SUPPORTED);
    SIM_REQUIRE(wait->address % sizeof(uint64_t) == 0, CUDA_ERROR_INVALID_VALUE);
    void *copy = malloc(sizeof *wait);
    return sim_stream_enqueue(stream, run_wait,
                              copy != NULL ? memcpy(copy, wait, sizeof *wait) : NULL);
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations,
                            unsigned flags)
{
    SIM_CALL_IN(context);
    SIM_REQUIRE(flags == 0 && count < 256, CUDA_ERROR_INVALID_VALUE);
    for (unsigned i = 0; i < count; i++) {
        const bool waits = operations[i].operation == CU_STREAM_MEM_OP_WAIT_VALUE_64;
        const bool wide = operations[i].operation == CU_STREAM_MEM_OP_WRITE_VALUE_64;
        SIM_REQUIRE(waits || wide || operations[i].operation == CU_STREAM_MEM_OP_WRITE_VALUE_32,
                    CUDA_ERROR_NOT_SUPPORTED);
        const sim_region_t *region = sim_region_find(operations[i].writeValue.address);
        SIM_REQUIRE(region != NULL && region->kind != SIM_POOL && region->kind != SIM_MANAGED,
                    CUDA_ERROR_INVALID_VALUE);
        SIM_TRY(waits ? wait_for_value(&operations[i].waitValue, stream)
                      : fill(operations[i].writeValue.address, &operations[i].writeValue.value64,
                             wide ? sizeof(uint64_t) : sizeof(uint32_t), 1, stream));
    }
    return CUDA_SUCCESS;
}
