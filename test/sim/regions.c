/* The table of addresses that the driver knows, and what it says of them. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static sim_region_t *regions; /* by address */
static size_t region_count;

static size_t whole_units(size_t bytes)
{
    return (bytes + SIM_GRANULARITY - 1) / SIM_GRANULARITY * SIM_GRANULARITY;
}

/* The range freed last is kept for the next allocation of its size, as the real driver tends to. */
static uintptr_t spare;
static size_t spare_bytes;

uintptr_t sim_addresses_reserve(size_t bytes)
{
    bytes = whole_units(bytes);
    if (bytes == spare_bytes) {
        spare_bytes = 0;
        return spare;
    }
    char *start = mmap(NULL, bytes + SIM_GRANULARITY, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        return 0;
    }
    const size_t lead = -(uintptr_t)start % SIM_GRANULARITY;
    if (lead > 0) {
        munmap(start, lead);
    }
    munmap(start + lead + bytes, SIM_GRANULARITY - lead);
    return (uintptr_t)start + lead;
}

void sim_addresses_free(uintptr_t address, size_t bytes)
{
    if (spare_bytes > 0) {
        munmap((void *)spare, spare_bytes);
    }
    spare = address;
    spare_bytes = mmap((void *)address, whole_units(bytes), PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED
                      ? whole_units(bytes)
                      : 0;
}

/* The index of the first region that ends after `address`. */
static size_t index_of(uintptr_t address)
{
    size_t low = 0;
    for (size_t high = region_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (regions[middle].address + regions[middle].bytes <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

sim_region_t *sim_region_find(uintptr_t address)
{
    const size_t index = index_of(address);
    return index < region_count && regions[index].address <= address ? &regions[index] : NULL;
}

sim_region_t *sim_region_of_import(const sim_ticket_t *ticket, CUcontext context)
{
    for (size_t i = 0; i < region_count; i++) {
        if (regions[i].kind == SIM_IMPORTED && regions[i].owner == ticket->process &&
            regions[i].owner_address < ticket->address + ticket->bytes &&
            ticket->address < regions[i].owner_address + regions[i].bytes &&
            regions[i].context == context) {
            return &regions[i];
        }
    }
    return NULL;
}

sim_region_t *sim_region_in_pool(uint64_t inode)
{
    for (size_t i = 0; i < region_count; i++) {
        if (regions[i].kind == SIM_POOL && regions[i].memory->inode == inode) {
            return &regions[i];
        }
    }
    return NULL;
}

CUresult sim_region_add(sim_region_t region)
{
    static unsigned long long last_id;
    const size_t index = index_of(region.address);
    SIM_REQUIRE(index == region_count || regions[index].address >= region.address + region.bytes,
                CUDA_ERROR_INVALID_VALUE);
    sim_region_t *grown = realloc(regions, (region_count + 1) * sizeof *grown);
    SIM_REQUIRE(grown != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    regions = grown;
    memmove(&regions[index + 1], &regions[index], (region_count++ - index) * sizeof *regions);
    region.id = ++last_id;
    region.alias = region.memory != NULL ? region.memory->alias : (char *)region.address;
    regions[index] = region;
    if (region.kind != SIM_VIRTUAL) {
        sim_region_grant(&regions[index], region.device);
    }
    return CUDA_SUCCESS;
}

void sim_region_grant(sim_region_t *region, CUdevice device)
{
    if (sim_settings.peer_access == 2 && region->memory != NULL &&
        region->memory->gpu != sim_settings.gpus[device]) {
        region->alias = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
}

void sim_region_touch(const sim_region_t *region)
{
    if (region->kind == SIM_MANAGED) {
        madvise((void *)region->address, region->bytes, MADV_DONTNEED);
    }
}

CUresult sim_region_map(sim_region_t region, CUdeviceptr *address)
{
    region.bytes = region.memory->bytes;
    region.access = 1U << region.device;
    region.address = sim_addresses_reserve(region.bytes);
    const CUresult result = region.address != 0 ? sim_region_add(region) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        sim_memory_release(region.memory);
        return result;
    }
    *address = region.address;
    return CUDA_SUCCESS;
}

void sim_region_remove(sim_region_t *region)
{
    if (region->memory != NULL) {
        sim_memory_release(region->memory);
    } else if (region->kind == SIM_MANAGED && (uintptr_t)region->alias != region->address) {
        munmap(region->alias, region->bytes);
    }
    const bool pool_import = region->kind == SIM_POOL && region->owner != 0;
    if (region->kind != SIM_VIRTUAL && region->kind != SIM_REGISTERED && !pool_import) {
        sim_addresses_free(region->address, region->bytes);
    }
    memmove(region, region + 1, (--region_count - (size_t)(region - regions)) * sizeof *region);
}

void sim_regions_remove_all(CUcontext context)
{
    for (size_t i = region_count; i > 0; i--) {
        if (regions[i - 1].context == context) {
            sim_region_remove(&regions[i - 1]);
        }
    }
}

#define ANSWER(type, value) (*(type *)data = (type)(value), CUDA_SUCCESS)

/* For an unknown address, `region` is all zeros. */
static CUresult answer(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                       const sim_region_t *region)
{
    const bool known = region->bytes > 0;
    const bool on_host = region->kind == SIM_PINNED || region->kind == SIM_REGISTERED;
    uintptr_t start = region->address;
    size_t bytes = region->bytes;
    const bool in_range = sim_reservation_find(address, &start, &bytes) || known;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, region->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, !known ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(uintptr_t, region->memory == NULL ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, region->synchronous);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(unsigned long long, region->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, region->kind == SIM_MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, known ? region->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(unsigned, known && region->kind == SIM_DEVICE);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return in_range ? ANSWER(CUdeviceptr, start) : CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return in_range ? ANSWER(size_t, bytes) : CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(unsigned, known);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(unsigned long long,
                      region->memory != NULL ? region->memory->handle_types : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(CUmemoryPool, region->pool);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return ANSWER(CUdeviceptr, region->address);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return ANSWER(size_t, region->bytes);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address)
{
    static const sim_region_t unknown;
    SIM_CALL;
    const sim_region_t *region = sim_region_find(address);
    for (unsigned i = 0; i < count; i++) {
        SIM_TRY(answer(data[i], attributes[i], address, region != NULL ? region : &unknown));
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    SIM_CALL;
    const sim_region_t *region = sim_region_find(address);
    return region != NULL ? answer(data, attribute, address, region) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    SIM_CALL;
    sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                CUDA_ERROR_INVALID_VALUE);
    SIM_REQUIRE(region->kind != SIM_VIRTUAL, CUDA_ERROR_NOT_SUPPORTED);
    region->synchronous = *(const unsigned *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *bytes, CUdeviceptr address)
{
    SIM_CALL_IN(context);
    const sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL, CUDA_ERROR_NOT_FOUND);
    if (start != NULL) {
        *start = region->address;
    }
    if (bytes != NULL) {
        *bytes = region->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    (void)flags;
    SIM_CALL;
    const sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && region != NULL &&
                    region->memory != NULL && region->kind != SIM_IMPORTED &&
                    (address | bytes) % (size_t)getpagesize() == 0,
                CUDA_ERROR_INVALID_VALUE);
    *(int *)handle = dup(region->memory->file);
    return *(int *)handle >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void *culvert_sim_alias(uintptr_t address, size_t bytes)
{
    SIM_LOCKED;
    const sim_region_t *region = sim_region_find(address);
    const size_t page = (size_t)getpagesize();
    const bool whole =
        region != NULL && region->memory != NULL && region->kind != SIM_IMPORTED &&
        address - region->address + bytes <= (region->bytes + page - 1) / page * page;
    return whole ? region->alias + (address - region->address) : NULL;
}
