/* Legacy IPC handles. */
#include "sim.h"

#include <string.h>
#include <unistd.h>

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    SIM_CALL_IN(context);
    const sim_region_t *region = sim_region_find(address);
    SIM_REQUIRE(region != NULL && region->kind == SIM_DEVICE, CUDA_ERROR_INVALID_VALUE);
    sim_ticket_t ticket = sim_memory_ticket(region->memory);
    ticket.address = region->address;
    *handle = (CUipcMemHandle){{0}};
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    SIM_CALL_IN(context);
    sim_ticket_t ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    SIM_REQUIRE(ticket.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    sim_region_t *open = sim_region_of_import(&ticket, context);
    if (open != NULL) {
        SIM_REQUIRE(open->memory->inode == ticket.inode, CUDA_ERROR_ALREADY_MAPPED);
        open->opens++;
        *address = open->address;
        return CUDA_SUCCESS;
    }
    sim_region_t region = {.kind = SIM_IMPORTED,
                           .context = context,
                           .device = context->device,
                           .opens = 1,
                           .owner = ticket.process,
                           .owner_address = ticket.address};
    SIM_TRY(sim_memory_redeem(&ticket, &region.memory));
    if (region.memory->gpu != sim_settings.gpus[context->device] &&
        !(sim_reaches(context->device, region.memory->gpu) &&
          (flags & CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))) {
        sim_memory_release(region.memory);
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    return sim_region_map(region, address);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    SIM_CALL_IN(context);
    return sim_free(context, address, 1U << SIM_IMPORTED);
}
