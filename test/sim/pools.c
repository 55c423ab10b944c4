/* Stream-ordered pools, and their sharing between processes. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static struct CUmemPoolHandle_st default_pools[SIM_MAX_DEVICES];

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    *pool = &default_pools[device];
    (*pool)->device = device;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(properties->location.id));
    SIM_REQUIRE(sim_settings.fabric || !(properties->handleTypes & CU_MEM_HANDLE_TYPE_FABRIC),
                CUDA_ERROR_NOT_PERMITTED);
    SIM_REQUIRE((*pool = malloc(sizeof **pool)) != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    **pool = (struct CUmemPoolHandle_st){properties->location.id, properties->handleTypes, false};
    return CUDA_SUCCESS;
}

/* An imported allocation comes back at the same address, which stays reserved for its pool. */
typedef struct place {
    struct place *next;
    uint64_t inode;
    CUmemoryPool pool;
    uintptr_t address;
    size_t bytes;
} place_t;

static place_t *places;

static place_t *place_of(const sim_memory_t *memory, CUmemoryPool pool)
{
    place_t *place = places;
    while (place != NULL && place->inode != memory->inode) {
        place = place->next;
    }
    if (place == NULL && (place = malloc(sizeof *place)) != NULL) {
        *place = (place_t){places, memory->inode, pool, sim_addresses_reserve(memory->bytes),
                           memory->bytes};
        places = place;
    }
    return place;
}

static void free_places(CUmemoryPool pool)
{
    for (place_t **link = &places; *link != NULL;) {
        place_t *place = *link;
        if (place->pool == pool && sim_region_find(place->address) == NULL) {
            sim_addresses_free(place->address, place->bytes);
            *link = place->next;
            free(place);
        } else {
            link = &place->next;
        }
    }
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    SIM_CALL;
    SIM_REQUIRE(pool != &default_pools[pool->device], CUDA_ERROR_INVALID_VALUE);
    free_places(pool);
    free(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    (void)stream;
    SIM_CALL;
    sim_region_t region = {.kind = SIM_POOL, .pool = pool, .device = pool->device};
    SIM_TRY(sim_memory_create(bytes, pool->device, &region.memory));
    region.memory->handle_types = pool->handle_types;
    return sim_region_map(region, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    CUdevice device = 0;
    CUmemoryPool pool = NULL;
    SIM_TRY(cuCtxGetDevice(&device));
    SIM_TRY(cuDeviceGetDefaultMemPool(&pool, device));
    return cuMemAllocFromPoolAsync(address, bytes, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    SIM_CALL;
    SIM_TRY(sim_stream_drain(stream));
    sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL && region->address == address && region->kind == SIM_POOL,
                CUDA_ERROR_INVALID_VALUE);
    sim_region_remove(region);
    return CUDA_SUCCESS;
}

/* A pool's handle stands for nothing here: each allocation's ticket is enough to find it. */
CUresult cuMemPoolExportToShareableHandle(void *shareable, CUmemoryPool pool,
                                          CUmemAllocationHandleType type, unsigned long long flags)
{
    SIM_CALL;
    SIM_REQUIRE(flags == 0 && (pool->handle_types & type) != 0, CUDA_ERROR_INVALID_VALUE);
    pool->exported = true;
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        memset(shareable, 0, sizeof(CUmemFabricHandle));
        return CUDA_SUCCESS;
    }
    *(int *)shareable = memfd_create("simulated-pool", MFD_CLOEXEC);
    return *(int *)shareable >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *shareable,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags)
{
    (void)shareable, (void)type, (void)flags;
    SIM_CALL;
    SIM_REQUIRE((*pool = calloc(1, sizeof **pool)) != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *accesses, size_t count)
{
    SIM_CALL;
    SIM_REQUIRE(count == 1, CUDA_ERROR_NOT_SUPPORTED);
    pool->device = accesses->location.id;
    return sim_check_device(pool->device);
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *data, CUdeviceptr address)
{
    SIM_CALL;
    const sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL && region->pool != NULL && region->pool->exported,
                CUDA_ERROR_INVALID_VALUE);
    const sim_ticket_t ticket = sim_memory_ticket(region->memory);
    *data = (CUmemPoolPtrExportData){{0}};
    memcpy(data, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

/* As in the real driver, these imports are not counted: one free ends them all. */
CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool,
                                CUmemPoolPtrExportData *data)
{
    SIM_CALL;
    sim_ticket_t ticket;
    memcpy(&ticket, data, sizeof ticket);
    const sim_region_t *open = sim_region_in_pool(ticket.inode);
    if (open != NULL) {
        *address = open->address;
        return CUDA_SUCCESS;
    }
    sim_region_t region = {.kind = SIM_POOL, .pool = pool, .device = pool->device};
    SIM_TRY(sim_memory_redeem(&ticket, &region.memory));
    if (!sim_reaches(pool->device, region.memory->gpu)) {
        sim_memory_release(region.memory);
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    const place_t *place = place_of(region.memory, pool);
    if (place == NULL) {
        sim_memory_release(region.memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region.address = *address = place->address;
    region.bytes = region.memory->bytes;
    region.access = 1U << region.device;
    region.owner = ticket.process;
    return sim_region_add(region);
}
