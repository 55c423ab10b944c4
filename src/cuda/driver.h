/*
 * The CUDA driver's entry points, loaded with dlopen so that one installation also starts on a
 * node with no GPU. The application initialises CUDA; Culvert never does. The table is written
 * once, at start-up.
 */
#ifndef CULVERT_CUDA_DRIVER_H
#define CULVERT_CUDA_DRIVER_H

#include "base/status.h"

#include <cuda.h>
#include <stdbool.h>

/* Only this version tells MIG instances apart, and cuda.h selects it from CUDA 13 on. */
#ifndef cuDeviceGetUuid
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#endif

/* cuda.h turns each name into that of its current version, here and at each use. */
#define CULVERT_DRIVER_FUNCTIONS(X)                                                                \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetFlags)                                                                               \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuEventSynchronize)                                                                          \
    X(cuFlushGPUDirectRDMAWrites)                                                                  \
    X(cuGetErrorName)                                                                              \
    X(cuGraphCreate)                                                                               \
    X(cuGraphDebugDotPrint)                                                                        \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphRetainUserObject)                                                                     \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuLaunchHostFunc)                                                                            \
    X(cuLaunchKernel)                                                                              \
    X(cuMemAddressFree)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAlloc)                                                                                  \
    X(cuMemCreate)                                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemFree)                                                                                   \
    X(cuMemGetAccess)                                                                              \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemGetHandleForAddressRange)                                                               \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemMap)                                                                                    \
    X(cuMemPoolDestroy)                                                                            \
    X(cuMemPoolExportPointer)                                                                      \
    X(cuMemPoolExportToShareableHandle)                                                            \
    X(cuMemPoolImportFromShareableHandle)                                                          \
    X(cuMemPoolImportPointer)                                                                      \
    X(cuMemPoolSetAccess)                                                                          \
    X(cuMemRelease)                                                                                \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemSetAccess)                                                                              \
    X(cuMemUnmap)                                                                                  \
    X(cuMemcpy2DAsync)                                                                             \
    X(cuMemcpyAsync)                                                                               \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuPointerGetAttributes)                                                                      \
    X(cuPointerSetAttribute)                                                                       \
    X(cuStreamBatchMemOp)                                                                          \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuUserObjectCreate)                                                                          \
    X(cuUserObjectRelease)

typedef struct {
    bool loaded;
#define CULVERT_DRIVER_FIELD(name) __typeof__(name) *name;
    CULVERT_DRIVER_FUNCTIONS(CULVERT_DRIVER_FIELD)
    /* The one version that the drivers for CUDA 12 and 13 all have. */
    CUresult (*cuStreamGetCaptureInfo_v2)(CUstream, CUstreamCaptureStatus *, cuuint64_t *,
                                          CUgraph *, const CUgraphNode **, size_t *);
    CUresult (*cuCtxSetFlags)(unsigned);              /* NULL before CUDA 12.1 */
    CUresult (*cuCtxRecordEvent)(CUcontext, CUevent); /* NULL before CUDA 12.5 */
} culvert_driver_t;

extern culvert_driver_t culvert_driver;

/* Succeeds, with `loaded` false, if there is no driver. Fails if the driver is too old. */
culvert_status_t culvert_driver_load(void);
/* Fails, with the cause and its cure, if the driver is older than the toolkit of this build. */
culvert_status_t culvert_driver_check_version(void);

/* While any thread captures a graph, the driver takes many calls of every thread for mistakes, and
 * invalidates the capture. Between these two it does not, on this thread. They may be nested. */
void culvert_driver_relax_capture_mode(void);
void culvert_driver_restore_capture_mode(void);

void culvert_driver_record_failure(CUresult result, const char *function);

static inline culvert_status_t culvert_driver_check(CUresult result, const char *function)
{
    if (result == CUDA_SUCCESS) {
        return CULVERT_OK;
    }
    culvert_driver_record_failure(result, function);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? CULVERT_ERROR_NO_MEMORY : CULVERT_ERROR_CUDA;
}

/* Calls the driver, and yields a status whose cause names the function and its error. */
#define CULVERT_CUDA(function, ...)                                                                \
    culvert_driver_check(culvert_driver.function(__VA_ARGS__), #function)

#endif
