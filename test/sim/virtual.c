/* Virtual memory management. An allocation handle is a pointer to its sim_memory_t. */
#include "sim.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

typedef struct reservation {
    struct reservation *next;
    uintptr_t address;
    size_t bytes;
} reservation_t;

static reservation_t *reservations;

static sim_memory_t *memory_of(CUmemGenericAllocationHandle handle)
{
    return (sim_memory_t *)(uintptr_t)handle;
}

/* The ordinal of the memory's GPU, or 0 if that is not visible. */
static CUdevice device_of(const sim_memory_t *memory)
{
    for (int device = 0; device < sim_settings.device_count; device++) {
        if (sim_settings.gpus[device] == memory->gpu) {
            return device;
        }
    }
    return 0;
}

bool sim_reservation_find(uintptr_t address, uintptr_t *start, size_t *bytes)
{
    for (const reservation_t *each = reservations; each != NULL; each = each->next) {
        if (address - each->address < each->bytes) {
            *start = each->address;
            *bytes = each->bytes;
            return true;
        }
    }
    return false;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    SIM_CALL;
    *bytes = SIM_GRANULARITY;
    return sim_check_device(properties->location.id);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    SIM_CALL;
    SIM_REQUIRE(bytes > 0 && bytes % SIM_GRANULARITY == 0 && alignment <= SIM_GRANULARITY && !flags,
                CUDA_ERROR_INVALID_VALUE);
    *address = sim_addresses_reserve(bytes);
    reservation_t *reservation = *address != 0 ? malloc(sizeof *reservation) : NULL;
    SIM_REQUIRE(reservation != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    *reservation = (reservation_t){reservations, *address, bytes};
    reservations = reservation;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    SIM_CALL;
    reservation_t **link = &reservations;
    while (*link != NULL && ((*link)->address != address || (*link)->bytes != bytes)) {
        link = &(*link)->next;
    }
    SIM_REQUIRE(*link != NULL, CUDA_ERROR_INVALID_VALUE);
    for (size_t offset = 0; offset < bytes; offset += SIM_GRANULARITY) {
        SIM_REQUIRE(sim_region_find(address + offset) == NULL, CUDA_ERROR_INVALID_VALUE);
    }
    reservation_t *reservation = *link;
    *link = reservation->next;
    free(reservation);
    sim_addresses_free(address, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(properties->location.id));
    SIM_REQUIRE(bytes % SIM_GRANULARITY == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
    SIM_REQUIRE(sim_settings.fabric ||
                    !(properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC),
                CUDA_ERROR_NOT_PERMITTED);
    sim_memory_t *memory = NULL;
    SIM_TRY(sim_memory_create(bytes, properties->location.id, &memory));
    memory->handle_types = properties->requestedHandleTypes;
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    SIM_CALL;
    const sim_memory_t *memory = memory_of(handle);
    *properties = (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .requestedHandleTypes = memory->handle_types,
                                        .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                        .location.id = device_of(memory)};
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_CALL;
    sim_memory_release(memory_of(handle));
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    SIM_CALL;
    sim_region_t region = {
        .address = address, .bytes = bytes, .kind = SIM_VIRTUAL, .memory = memory_of(handle)};
    uintptr_t start = 0;
    size_t reserved = 0;
    SIM_REQUIRE(flags == 0 && address % SIM_GRANULARITY == 0 &&
                    sim_reservation_find(address, &start, &reserved) &&
                    address + bytes <= start + reserved,
                CUDA_ERROR_INVALID_VALUE);
    SIM_REQUIRE(offset == 0 && bytes == region.memory->bytes, CUDA_ERROR_NOT_SUPPORTED);
    region.device = device_of(region.memory);
    SIM_TRY(sim_region_add(region));
    region.memory->references++;
    return CUDA_SUCCESS;
}

/* Whether whole mappings, and nothing else, fill the range. */
static CUresult check_mapped(CUdeviceptr address, size_t bytes)
{
    for (const CUdeviceptr end = address + bytes; address != end;) {
        const sim_region_t *region = sim_region_find(address);
        SIM_REQUIRE(region != NULL && region->kind == SIM_VIRTUAL && region->address == address &&
                        region->bytes <= end - address,
                    CUDA_ERROR_INVALID_VALUE);
        address += region->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    SIM_CALL;
    SIM_TRY(check_mapped(address, bytes));
    for (const CUdeviceptr end = address + bytes; address < end;) {
        sim_region_t *region = sim_region_find(address);
        address += region->bytes;
        sim_region_remove(region);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *accesses,
                        size_t count)
{
    SIM_CALL;
    SIM_TRY(check_mapped(address, bytes));
    for (const CUdeviceptr end = address + bytes; address < end;) {
        sim_region_t *region = sim_region_find(address);
        for (size_t i = 0; i < count; i++) {
            const CUdevice device = accesses[i].location.id;
            SIM_TRY(sim_check_device(device));
            SIM_REQUIRE(sim_reaches(device, region->memory->gpu), CUDA_ERROR_INVALID_DEVICE);
            sim_region_grant(region, device);
            region->access &= ~(1U << device);
            region->access |= (unsigned)(accesses[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
                              << device;
        }
        address += region->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                        CUdeviceptr address)
{
    SIM_CALL;
    const sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL && region->kind == SIM_VIRTUAL, CUDA_ERROR_INVALID_VALUE);
    SIM_TRY(sim_check_device(location->id));
    *flags = (region->access >> location->id) & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    SIM_CALL;
    const sim_region_t *region = sim_region_find((uintptr_t)address);
    SIM_REQUIRE(region != NULL && region->kind == SIM_VIRTUAL, CUDA_ERROR_INVALID_VALUE);
    region->memory->references++;
    *handle = (uintptr_t)region->memory;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    SIM_CALL;
    const sim_memory_t *memory = memory_of(handle);
    SIM_REQUIRE(flags == 0 && (memory->handle_types & type) != 0, CUDA_ERROR_INVALID_VALUE);
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        const sim_ticket_t ticket = sim_memory_ticket(memory);
        memset(shareable, 0, sizeof(CUmemFabricHandle));
        memcpy(shareable, &ticket, sizeof ticket);
        return CUDA_SUCCESS;
    }
    const int file = fcntl(memory->file, F_DUPFD_CLOEXEC, 0);
    SIM_REQUIRE(file >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    *(int *)shareable = file;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    SIM_CALL;
    sim_memory_t *memory = NULL;
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        SIM_REQUIRE(sim_settings.fabric, CUDA_ERROR_NOT_PERMITTED);
        sim_ticket_t ticket;
        memcpy(&ticket, shareable, sizeof ticket);
        SIM_TRY(sim_memory_redeem(&ticket, &memory));
    } else {
        const int file = fcntl((int)(intptr_t)shareable, F_DUPFD_CLOEXEC, 0);
        SIM_REQUIRE(file >= 0, CUDA_ERROR_INVALID_VALUE);
        SIM_TRY(sim_memory_adopt(file, &memory));
    }
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}
