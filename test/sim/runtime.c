/* A libcudart with the commonest calls on memory, streams and graphs. The real one needs the
 * driver's private interfaces. The two libraries share their error codes. */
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

cudaError_t cudaMallocHost(void **address, size_t bytes)
{
    IN_CONTEXT(cuMemAllocHost(address, bytes));
}

cudaError_t cudaFreeHost(void *address)
{
    IN_CONTEXT(cuMemFreeHost(address));
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes,
                            enum cudaMemcpyKind kind, cudaStream_t stream)
{
    (void)kind;
    IN_CONTEXT(cuMemcpyAsync((uintptr_t)target, (uintptr_t)source, bytes, stream));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    IN_CONTEXT(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    IN_CONTEXT(cuStreamDestroy(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    IN_CONTEXT(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    IN_CONTEXT(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    IN_CONTEXT(cuStreamEndCapture(stream, graph));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags)
{
    IN_CONTEXT(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    IN_CONTEXT(cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    IN_CONTEXT(cuGraphExecDestroy(executable));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    IN_CONTEXT(cuGraphDestroy(graph));
}
