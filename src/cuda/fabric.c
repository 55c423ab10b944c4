#include "cuda/fabric.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool lists_channels(const char *device_list)
{
    FILE *file = fopen(device_list, "re");
    if (file == NULL) {
        return false;
    }
    char line[128];
    bool found = false;
    while (!found && fgets(line, sizeof line, file) != NULL) {
        found = strstr(line, "nvidia-caps-imex-channels") != NULL;
    }
    fclose(file);
    return found;
}

const char *culvert_fabric_diagnose(const char *device_list, const char *channel_folder)
{
    if (!lists_channels(device_list)) {
        return "the driver has no nvidia-caps-imex-channels device";
    }
    const char *cause = "no channel file is in /dev/nvidia-caps-imex-channels";
    DIR *folder = opendir(channel_folder);
    if (folder == NULL) {
        return cause;
    }
    for (const struct dirent *file; (file = readdir(folder)) != NULL;) {
        if (strncmp(file->d_name, "channel", strlen("channel")) != 0) {
            continue;
        }
        if (faccessat(dirfd(folder), file->d_name, R_OK, 0) == 0) {
            cause = "an IMEX channel is accessible; is nvidia-imex running?";
            break;
        }
        cause = "this user has no permission for a file in /dev/nvidia-caps-imex-channels";
    }
    closedir(folder);
    return cause;
}

static culvert_status_t try_allocation(CUdevice device)
{
    const CUmemAllocationProp properties =
        culvert_allocation_properties(device, CU_MEM_HANDLE_TYPE_FABRIC);
    size_t bytes = 0;
    culvert_status_t status = CULVERT_CUDA(cuMemGetAllocationGranularity, &bytes, &properties,
                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (status != CULVERT_OK) {
        return status;
    }
    CUmemGenericAllocationHandle memory = 0;
    const CUresult result = culvert_driver.cuMemCreate(&memory, bytes, &properties, 0);
    status = culvert_driver_check(result, "cuMemCreate");
    if (result == CUDA_ERROR_NOT_PERMITTED) {
        return CULVERT_FAIL(
            status, "%s; %s", culvert_cause(),
            culvert_fabric_diagnose("/proc/devices", "/dev/nvidia-caps-imex-channels"));
    }
    if (status != CULVERT_OK) {
        return status;
    }
    CUmemFabricHandle handle;
    status =
        CULVERT_CUDA(cuMemExportToShareableHandle, &handle, memory, CU_MEM_HANDLE_TYPE_FABRIC, 0);
    const culvert_status_t released = CULVERT_CUDA(cuMemRelease, memory);
    return status != CULVERT_OK ? status : released;
}

bool culvert_fabric_works(culvert_fabric_t *fabric, CUdevice device)
{
    if (fabric->tried) {
        return fabric->works;
    }
    int claimed = 0;
    culvert_status_t status = CULVERT_CUDA(
        cuDeviceGetAttribute, &claimed, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, device);
    if (status == CULVERT_OK) {
        status = claimed ? try_allocation(device)
                         : CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "the GPU does not support them");
    }
    /* If the trial failed for lack of memory, fabric handles may still work. */
    fabric->tried = status != CULVERT_ERROR_NO_MEMORY;
    fabric->works = status == CULVERT_OK;
    snprintf(fabric->cause, sizeof fabric->cause, "%s", fabric->works ? "" : culvert_cause());
    return fabric->works;
}
