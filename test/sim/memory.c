/* The plain allocators: device, managed and pinned memory. */
#include "sim.h"

#include <sys/mman.h>
#include <unistd.h>

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total)
{
    SIM_CALL_IN(context);
    *total = sim_settings.memory_bytes;
    *free_bytes = sim_memory_used() < *total ? *total - sim_memory_used() : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    SIM_CALL_IN(context);
    sim_region_t region = {.kind = SIM_DEVICE, .context = context, .device = context->device};
    SIM_TRY(sim_memory_create(bytes, context->device, &region.memory));
    return sim_region_map(region, address);
}

static CUresult allocate_visible(CUcontext context, sim_kind_t kind, size_t bytes,
                                 uintptr_t *address)
{
    SIM_REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    *address = sim_addresses_reserve(bytes);
    SIM_REQUIRE(*address != 0 && mprotect((void *)*address, bytes, PROT_READ | PROT_WRITE) == 0,
                CUDA_ERROR_OUT_OF_MEMORY);
    return sim_region_add((sim_region_t){.address = *address,
                                         .bytes = bytes,
                                         .kind = kind,
                                         .context = context,
                                         .device = context->device,
                                         .access = ~0U,
                                         .synchronous = kind == SIM_MANAGED});
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags)
{
    (void)flags;
    SIM_CALL_IN(context);
    uintptr_t allocated = 0;
    SIM_TRY(allocate_visible(context, SIM_MANAGED, bytes, &allocated));
    /* The GPU has a mapping of its own, so that the processor's can lose its pages. */
    const int file = memfd_create("simulated-managed", MFD_CLOEXEC);
    void *alias = file >= 0 && ftruncate(file, (off_t)bytes) == 0 &&
                          mmap((void *)allocated, bytes, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED
                      ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
    close(file);
    SIM_REQUIRE(alias != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    sim_region_find(allocated)->alias = alias;
    *address = allocated;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    (void)flags;
    SIM_CALL_IN(context);
    uintptr_t allocated = 0;
    SIM_TRY(allocate_visible(context, SIM_PINNED, bytes, &allocated));
    *address = (void *)allocated;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **address, size_t bytes)
{
    return cuMemHostAlloc(address, bytes, 0);
}

CUresult sim_free(CUcontext context, uintptr_t address, unsigned kinds)
{
    const sim_region_t *found = sim_region_find(address);
    if (found == NULL || found->kind != SIM_POOL) {
        SIM_TRY(sim_context_drain_exclusively(context));
    }
    sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL && region->address == address && ((kinds >> region->kind) & 1),
                CUDA_ERROR_INVALID_VALUE);
    if (region->opens > 1) {
        region->opens--;
    } else {
        sim_region_remove(region);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    SIM_CALL_IN(context);
    return sim_free(context, address, 1U << SIM_DEVICE | 1U << SIM_MANAGED | 1U << SIM_POOL);
}

CUresult cuMemFreeHost(void *address)
{
    SIM_CALL_IN(context);
    return sim_free(context, (uintptr_t)address, 1U << SIM_PINNED);
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags)
{
    (void)flags;
    SIM_CALL_IN(context);
    const CUresult result = sim_region_add((sim_region_t){.address = (uintptr_t)address,
                                                          .bytes = bytes,
                                                          .kind = SIM_REGISTERED,
                                                          .context = context,
                                                          .device = context->device,
                                                          .access = ~0U});
    return result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : result;
}

CUresult cuMemHostUnregister(void *address)
{
    SIM_CALL_IN(context);
    return sim_free(context, (uintptr_t)address, 1U << SIM_REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *alias, void *address, unsigned flags)
{
    SIM_CALL_IN(context);
    const sim_region_t *region = sim_region_find((uintptr_t)address);
    SIM_REQUIRE(flags == 0 && region != NULL && region->memory == NULL, CUDA_ERROR_INVALID_VALUE);
    *alias = (uintptr_t)address;
    return CUDA_SUCCESS;
}
