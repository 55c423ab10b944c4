/* Start-up, and the devices. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

sim_settings_t sim_settings;
pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned long setting(const char *name, unsigned long otherwise)
{
    const char *text = getenv(name);
    return text != NULL && *text != '\0' ? strtoul(text, NULL, 10) : otherwise;
}

static void choose_visible(int gpus)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (sim_settings.device_count = 0; sim_settings.device_count < gpus;) {
        char *end = NULL;
        const long gpu = list != NULL ? strtol(list, &end, 10) : sim_settings.device_count;
        if (list != NULL && (end == list || gpu < 0 || gpu >= gpus)) {
            return;
        }
        sim_settings.gpus[sim_settings.device_count++] = (int)gpu;
        list = list != NULL ? end + (*end == ',') : NULL;
    }
}

CUresult cuInit(unsigned flags)
{
    SIM_LOCKED;
    SIM_REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    if (sim_settings.initialised) {
        return CUDA_SUCCESS;
    }
    const unsigned long gpus = setting("CULVERT_SIM_GPUS", 1);
    choose_visible(gpus < SIM_MAX_DEVICES ? (int)gpus : SIM_MAX_DEVICES);
    SIM_REQUIRE(sim_settings.device_count > 0, CUDA_ERROR_NO_DEVICE);
    sim_settings.fabric = setting("CULVERT_SIM_FABRIC", 0);
    sim_settings.peer_access = (int)setting("CULVERT_SIM_PEER_ACCESS", 1);
    sim_settings.island = (int)setting("CULVERT_SIM_ISLAND", SIM_MAX_DEVICES);
    sim_settings.memory_bytes = setting("CULVERT_SIM_MEMORY_MIB", 16384) << 20;
    sim_settings.one_queue = setting("CUDA_DEVICE_MAX_CONNECTIONS", 8) == 1;
    sim_settings.delay = (unsigned)setting("CULVERT_SIM_DELAY_US", 30);
    /* Every allocation keeps a descriptor open. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    sim_faults_from_environment();
    sim_settings.initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)setting("CULVERT_SIM_DRIVER_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found)
{
    (void)version, (void)flags;
    *function = NULL;
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (int suffix = 4; self != NULL && *function == NULL && suffix > 0; suffix--) {
        char symbol[96];
        snprintf(symbol, sizeof symbol, suffix > 1 ? "%s_v%d" : "%s", name, suffix);
        *function = dlsym(self, symbol);
    }
    if (found != NULL) {
        *found =
            *function != NULL ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return CUDA_SUCCESS;
}

/* NVIDIA's runtime asks for these private interfaces, and nvcc links it statically by default. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    (void)id;
    *table = NULL;
    fputs("culvert: the simulated driver cannot run NVIDIA's CUDA runtime, nor a program's own "
          "kernels. Run this program on a GPU, without --sim.\n",
          stderr);
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult sim_check_device(CUdevice device)
{
    return device >= 0 && device < sim_settings.device_count ? CUDA_SUCCESS
                                                             : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_CALL;
    *count = sim_settings.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_CALL;
    *device = ordinal;
    return sim_check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    SIM_CALL;
    snprintf(name, (size_t)capacity, "Simulated GPU");
    return sim_check_device(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    *uuid = (CUuuid){"simulated gpu"};
    uuid->bytes[sizeof uuid->bytes - 1] = (char)sim_settings.gpus[device];
    return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

/* No real device is on that bus. */
CUresult cuDeviceGetPCIBusId(char *text, int capacity, CUdevice device)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    snprintf(text, (size_t)capacity, "FFF0:%02X:00.0", sim_settings.gpus[device]);
    return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    (void)target;
    SIM_CALL_IN(context);
    return scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
               ? sim_intercept("flushToAllDevices")
               : CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    SIM_CALL;
    *bytes = sim_settings.memory_bytes;
    return sim_check_device(device);
}

bool sim_reaches(CUdevice device, int gpu)
{
    const int own = sim_settings.gpus[device];
    return own == gpu || (sim_settings.peer_access != 0 && sim_settings.island > 0 &&
                          own / sim_settings.island == gpu / sim_settings.island);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    SIM_TRY(sim_check_device(peer));
    *can = device != peer && sim_reaches(device, sim_settings.gpus[peer]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    SIM_CALL;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = 9;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *value = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
        break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *value = 1024;
        break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
    /* Real machines claim this one whether or not it works. */
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        *value = 1;
        break;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        *value = (int)setting("CULVERT_SIM_MPS", 0);
        break;
    default:
        *value = 0;
    }
    return sim_check_device(device);
}
