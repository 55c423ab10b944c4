#include "memory/pinned.h"

#include <sys/mman.h>

culvert_status_t culvert_pin(const culvert_gpu_t *gpu, void *data, uint64_t bytes)
{
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    status = CULVERT_CUDA(cuMemHostRegister, data, bytes,
                          CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE);
    if (status == CULVERT_OK) {
        CUdeviceptr alias = 0;
        status = CULVERT_CUDA(cuMemHostGetDevicePointer, &alias, data, 0);
        if (status == CULVERT_OK && alias != (uintptr_t)data) {
            status = CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                  "the GPU sees pinned memory at another address");
        }
        if (status != CULVERT_OK) {
            culvert_driver.cuMemHostUnregister(data);
        }
    }
    culvert_gpu_leave();
    return status;
}

bool culvert_unpin(const culvert_gpu_t *gpu, void *data)
{
    if (!culvert_gpu_enter_if_alive(gpu)) {
        return true;
    }
    const CUresult result = culvert_driver.cuMemHostUnregister(data);
    culvert_gpu_leave();
    return result == CUDA_SUCCESS;
}

culvert_status_t culvert_pinned_adopt(const culvert_gpu_t *gpu, culvert_topology_t *topology,
                                      void *memory, uint64_t bytes)
{
    if (topology != NULL) {
        culvert_topology_place(topology, gpu->bus_id, memory, bytes);
    }
    const culvert_status_t status = culvert_pin(gpu, memory, bytes);
    if (status != CULVERT_OK) {
        munmap(memory, bytes);
    }
    return status;
}

culvert_status_t culvert_pinned_allocate(const culvert_gpu_t *gpu, culvert_topology_t *topology,
                                         uint64_t bytes, void **data)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const culvert_status_t status = memory != MAP_FAILED
                                        ? culvert_pinned_adopt(gpu, topology, memory, bytes)
                                        : CULVERT_OUT_OF_MEMORY("a pinned buffer");
    if (status == CULVERT_OK) {
        *data = memory;
    }
    return status;
}

void culvert_pinned_free(const culvert_gpu_t *gpu, void *data, uint64_t bytes)
{
    /* Addresses that the driver still knows must not be given to anything else. */
    if (culvert_unpin(gpu, data)) {
        munmap(data, bytes);
    }
}
