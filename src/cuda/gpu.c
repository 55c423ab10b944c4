#include "cuda/gpu.h"

#include <stdlib.h>
#include <string.h>

void culvert_gpus_init(culvert_gpus_t *gpus)
{
    culvert_list_init(&gpus->all);
}

bool culvert_gpu_is_alive(const culvert_gpu_t *gpu)
{
    unsigned long long id = 0;
    const CUresult result = culvert_driver.cuCtxGetId(gpu->context, &id);
    return result == CUDA_SUCCESS
               ? id == gpu->context_id
               : result != CUDA_ERROR_CONTEXT_IS_DESTROYED &&
                     result != CUDA_ERROR_INVALID_CONTEXT && result != CUDA_ERROR_DEINITIALIZED;
}

void culvert_gpus_close(culvert_gpus_t *gpus)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&gpus->all)) != NULL;) {
        culvert_gpu_t *gpu = CULVERT_CONTAINER(link, culvert_gpu_t, link);
        if (gpu->default_stream_mark != NULL && culvert_gpu_enter_if_alive(gpu)) {
            culvert_driver.cuEventDestroy(gpu->default_stream_mark);
            culvert_gpu_leave();
        }
        if (gpu->retained) {
            culvert_driver.cuDevicePrimaryCtxRelease(gpu->device);
        }
        free(gpu->trials);
        free(gpu);
    }
}

static culvert_status_t identify(culvert_gpu_t *gpu)
{
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    CUuuid uuid;
    status = CULVERT_CUDA(cuCtxGetDevice, &gpu->device);
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuDeviceGetUuid, &uuid, gpu->device);
    }
    if (status == CULVERT_OK) {
        memcpy(&gpu->uuid, &uuid, sizeof gpu->uuid);
        if (culvert_driver.cuDeviceGetPCIBusId(gpu->bus_id, sizeof gpu->bus_id, gpu->device) !=
            CUDA_SUCCESS) {
            gpu->bus_id[0] = '\0';
        }
        int shared = 0;
        gpu->sliced = culvert_driver.cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MPS_ENABLED,
                                                          gpu->device) != CUDA_SUCCESS ||
                      !shared;
        int concurrent = 0;
        gpu->shares_managed = culvert_driver.cuDeviceGetAttribute(
                                  &concurrent, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                                  gpu->device) == CUDA_SUCCESS &&
                              concurrent;
    }
    culvert_gpu_leave();
    return status;
}

culvert_status_t culvert_gpus_find(culvert_gpus_t *gpus, CUcontext context, culvert_gpu_t **found)
{
    unsigned long long id = 0;
    culvert_status_t status = CULVERT_CUDA(cuCtxGetId, context, &id);
    if (status != CULVERT_OK) {
        return status;
    }
    CULVERT_LIST_EACH(link, &gpus->all) {
        *found = CULVERT_CONTAINER(link, culvert_gpu_t, link);
        if ((*found)->context_id == id) {
            return CULVERT_OK;
        }
    }
    culvert_gpu_t *gpu = malloc(sizeof *gpu);
    if (gpu == NULL) {
        return CULVERT_OUT_OF_MEMORY("a GPU's record");
    }
    *gpu = (culvert_gpu_t){.context = context, .context_id = id};
    status = identify(gpu);
    if (status != CULVERT_OK) {
        free(gpu);
        return status;
    }
    if (culvert_driver.cuDeviceGetCount(&gpus->visible) != CUDA_SUCCESS) {
        gpus->visible = 1;
    }
    culvert_list_append(&gpus->all, &gpu->link);
    *found = gpu;
    return CULVERT_OK;
}

static culvert_status_t find_primary(culvert_gpus_t *gpus, CUdevice device, culvert_gpu_t **gpu)
{
    CUcontext context = NULL;
    culvert_status_t status = CULVERT_CUDA(cuDevicePrimaryCtxRetain, &context, device);
    if (status != CULVERT_OK) {
        return status;
    }
    status = culvert_gpus_find(gpus, context, gpu);
    if (status != CULVERT_OK || (*gpu)->retained) {
        culvert_driver.cuDevicePrimaryCtxRelease(device);
    } else {
        (*gpu)->retained = true;
    }
    return status;
}

static bool reaches(CUdevice device, uintptr_t address)
{
    const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    unsigned long long access = 0;
    return culvert_driver.cuMemGetAccess(&access, &location, address) == CUDA_SUCCESS &&
           access != 0;
}

/* A context that the application already has on the device, or NULL. A second one would cost memory
 * and context switches. */
static culvert_gpu_t *in_use_on(culvert_gpus_t *gpus, CUdevice device)
{
    CULVERT_LIST_EACH(link, &gpus->all) {
        culvert_gpu_t *gpu = CULVERT_CONTAINER(link, culvert_gpu_t, link);
        if (gpu->device == device && culvert_gpu_is_alive(gpu)) {
            return gpu;
        }
    }
    unsigned flags = 0;
    int active = 0;
    culvert_gpu_t *gpu = NULL;
    return culvert_driver.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS &&
                   active && find_primary(gpus, device, &gpu) == CULVERT_OK
               ? gpu
               : NULL;
}

/* Virtual memory may lie on one GPU and be mapped for others only, as an imported buffer often is.
 */
static culvert_gpu_t *in_use_reaching(culvert_gpus_t *gpus, CUdevice owner, uintptr_t address)
{
    int count = 0;
    culvert_gpu_t *gpu = NULL;
    if (culvert_driver.cuDeviceGetCount(&count) == CUDA_SUCCESS) {
        for (int i = 0; gpu == NULL && i < count; i++) {
            const CUdevice device = (owner + i) % count;
            gpu = reaches(device, address) ? in_use_on(gpus, device) : NULL;
        }
    }
    return gpu;
}

culvert_status_t culvert_gpus_find_device(culvert_gpus_t *gpus, int ordinal, uintptr_t virtual,
                                          culvert_gpu_t **gpu)
{
    CUdevice device = 0;
    const culvert_status_t status = CULVERT_CUDA(cuDeviceGet, &device, ordinal);
    if (status != CULVERT_OK) {
        return status;
    }
    CUcontext current = NULL;
    if (culvert_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current != NULL &&
        culvert_gpus_find(gpus, current, gpu) == CULVERT_OK && (*gpu)->device == device) {
        return CULVERT_OK;
    }
    *gpu = virtual != 0 ? in_use_reaching(gpus, device, virtual) : in_use_on(gpus, device);
    return *gpu != NULL ? CULVERT_OK : find_primary(gpus, device, gpu);
}

culvert_status_t culvert_gpu_enter(const culvert_gpu_t *gpu)
{
    const culvert_status_t status = CULVERT_CUDA(cuCtxPushCurrent, gpu->context);
    if (status == CULVERT_OK) {
        culvert_driver_relax_capture_mode();
    }
    return status;
}

void culvert_gpu_leave(void)
{
    /* This fails only on an empty stack, and it always follows a push. */
    CUcontext context = NULL;
    culvert_driver.cuCtxPopCurrent(&context);
    culvert_driver_restore_capture_mode();
}

bool culvert_gpu_enter_if_alive(const culvert_gpu_t *gpu)
{
    return culvert_gpu_is_alive(gpu) && culvert_gpu_enter(gpu) == CULVERT_OK;
}
