/*
 * Whether fabric handles work on a device. The attribute says yes on machines where no IMEX
 * channel is accessible, so a trial allocation decides, once.
 */
#ifndef CULVERT_CUDA_FABRIC_H
#define CULVERT_CUDA_FABRIC_H

#include "cuda/driver.h"

#include <stddef.h>

typedef struct {
    bool tried;
    bool works;
    char cause[CULVERT_CAUSE_BYTES]; /* why not */
} culvert_fabric_t;

bool culvert_fabric_works(culvert_fabric_t *fabric, CUdevice device);
/* Why the user has no IMEX channel, given the kernel's list of devices and the channels' folder. */
const char *culvert_fabric_diagnose(const char *device_list, const char *channel_folder);

static inline CUmemAllocationProp culvert_allocation_properties(CUdevice device,
                                                                CUmemAllocationHandleType type)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = type,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

#endif
