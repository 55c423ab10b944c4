#include "tools/common/cuda_api.h"

#include <dlfcn.h>
#include <errno.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void tool_abort(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "%s: %s\n", program_invocation_short_name, text);
    int started = 0;
    int finished = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    if (started && !finished) {
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    exit(EXIT_FAILURE);
}

static void *driver(void)
{
    return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
}

void *cuda_symbol(const char *name)
{
    void *library = driver();
    void *function = library != NULL ? dlsym(library, name) : NULL;
    if (function == NULL) {
        tool_abort("no CUDA driver with %s is installed", name);
    }
    return function;
}

void cuda_check(CUresult result, const char *function)
{
    if (result != CUDA_SUCCESS) {
        const char *name = NULL;
        CUDA_FUNCTION(cuGetErrorName)(result, &name);
        tool_abort("%s: %s", function, name != NULL ? name : "an unknown error");
    }
}

bool cuda_start(int turn)
{
    if (driver() == NULL || CUDA_FUNCTION(cuInit)(0) != CUDA_SUCCESS) {
        return false;
    }
    int count = 0;
    CUdevice device = 0;
    CUcontext context = NULL;
    CUDA(cuDeviceGetCount, &count);
    if (count == 0) {
        return false;
    }
    CUDA(cuDeviceGet, &device, turn % count);
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    CUDA(cuCtxSetCurrent, context);
    return true;
}

CUdevice cuda_device(void)
{
    CUdevice device = 0;
    CUDA(cuCtxGetDevice, &device);
    return device;
}

bool cuda_has_mps(void)
{
    int mps = 0;
    CUDA(cuDeviceGetAttribute, &mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, cuda_device());
    return mps != 0;
}

bool cuda_takes_turns(int ranks)
{
    int gpus = 0;
    CUDA(cuDeviceGetCount, &gpus);
    return gpus < ranks && !cuda_has_mps();
}

void *tool_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (memory == NULL) {
        tool_abort("out of host memory for %zu bytes", bytes);
    }
    return memory;
}

static int number_in(const char *variable, int otherwise)
{
    const char *text = getenv(variable);
    return text != NULL ? (int)strtol(text, NULL, 10) : otherwise;
}

int tool_rank(void)
{
    return number_in("PMIX_RANK", 0);
}

int tool_local_rank(int otherwise)
{
    return number_in("OMPI_COMM_WORLD_LOCAL_RANK", number_in("SLURM_LOCALID", otherwise));
}
