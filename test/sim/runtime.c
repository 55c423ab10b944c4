/* A libcudart with the calls that the examples make. The real one needs the driver's private
 * interfaces. The two libraries share their error codes. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <string.h>

static _Thread_local int chosen_device;

static CUresult activate(void)
{
    CUcontext context = NULL;
    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS &&
        (result = cuDevicePrimaryCtxRetain(&context, chosen_device)) == CUDA_SUCCESS) {
        result = cuCtxSetCurrent(context);
    }
    return result;
}

#define IN_CONTEXT(call)                                                                           \
    const CUresult result = activate();                                                            \
    return (cudaError_t)(result != CUDA_SUCCESS ? result : (call))

const char *cudaGetErrorString(cudaError_t error)
{
    const char *text = NULL;
    return cuGetErrorString((CUresult)error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

cudaError_t cudaGetDeviceCount(int *count)
{
    const CUresult result = cuInit(0);
    return (cudaError_t)(result != CUDA_SUCCESS ? result : cuDeviceGetCount(count));
}

cudaError_t cudaSetDevice(int device)
{
    chosen_device = device;
    return (cudaError_t)activate();
}

cudaError_t cudaDeviceSynchronize(void)
{
    IN_CONTEXT(cuCtxSynchronize());
}

cudaError_t cudaDeviceReset(void)
{
    IN_CONTEXT(cuDevicePrimaryCtxReset(chosen_device));
}

cudaError_t cudaMalloc(void **address, size_t bytes)
{
    CUdeviceptr allocated = 0;
    CUresult result = activate();
    result = result != CUDA_SUCCESS ? result : cuMemAlloc(&allocated, bytes);
    *address = (void *)(uintptr_t)allocated;
    return (cudaError_t)result;
}

cudaError_t cudaFree(void *address)
{
    IN_CONTEXT(address != NULL ? cuMemFree((uintptr_t)address) : CUDA_SUCCESS);
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t bytes, enum cudaMemcpyKind kind)
{
    (void)kind;
    IN_CONTEXT(cuMemcpy((uintptr_t)target, (uintptr_t)source, bytes));
}

cudaError_t cudaMemset(void *target, int value, size_t bytes)
{
    IN_CONTEXT(cuMemsetD8((uintptr_t)target, (unsigned char)value, bytes));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address)
{
    IN_CONTEXT(cuIpcGetMemHandle((CUipcMemHandle *)handle, (uintptr_t)address));
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t handle, unsigned flags)
{
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    CUdeviceptr opened = 0;
    CUresult result = activate();
    result = result != CUDA_SUCCESS ? result : cuIpcOpenMemHandle(&opened, same, flags);
    *address = (void *)(uintptr_t)opened;
    return (cudaError_t)result;
}

cudaError_t cudaIpcCloseMemHandle(void *address)
{
    IN_CONTEXT(cuIpcCloseMemHandle((uintptr_t)address));
}
