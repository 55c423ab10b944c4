/* Maps another process's export into this one, and unmaps it. The GPU's context is current. */
#ifndef CULVERT_MEMORY_IMPORT_H
#define CULVERT_MEMORY_IMPORT_H

#include "memory/handle.h"

culvert_status_t culvert_import_open(const culvert_handle_t *handle, CUdevice device,
                                     uintptr_t *address);
/* Closing a legacy handle waits for all work in the context. */
culvert_status_t culvert_import_close(const culvert_handle_t *handle, uintptr_t address);

/* Maps `memory` and releases it, so that it lives as long as the mapping. */
culvert_status_t culvert_virtual_map(uintptr_t address, uint64_t bytes,
                                     CUmemGenericAllocationHandle memory);
culvert_status_t culvert_virtual_allow(uintptr_t address, uint64_t bytes, CUdevice device);
/* At least `bytes`, mapped for the device. On failure the last two are untouched. */
culvert_status_t culvert_virtual_allocate(CUdevice device, uint64_t bytes,
                                          CUmemAllocationHandleType type, CUdeviceptr *address,
                                          uint64_t *mapped);
/* A descriptor or fabric handle for the chunk that is mapped at this address. */
culvert_status_t culvert_virtual_export(uintptr_t address, CUmemAllocationHandleType type,
                                        void *shareable);
/* Unmaps the first `mapped` bytes and frees the reservation. It needs no context. */
culvert_status_t culvert_virtual_free(uintptr_t address, uint64_t mapped, uint64_t reserved);

#endif
