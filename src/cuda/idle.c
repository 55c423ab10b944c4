#include "cuda/idle.h"

#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Even in an idle context, its event makes a round trip to the GPU. */
#define ROUND_TRIP_TIME (CULVERT_MILLISECOND / 4)

extern const char culvert_empty_image[];

/* Before CUDA 13.1, only a graph's picture gives its number. 0 if that fails. */
static unsigned long number_of(CUgraph graph)
{
    char path[32];
    char picture[256] = "";
    const int file = memfd_create("culvert-graph", MFD_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    const bool read = culvert_driver.cuGraphDebugDotPrint(graph, path, 0) == CUDA_SUCCESS &&
                      pread(file, picture, sizeof picture - 1, 0) > 0;
    close(file);
    const char *name = read ? strstr(picture, "graph_") : NULL;
    return name != NULL ? strtoul(name + strlen("graph_"), NULL, 10) : 0;
}

/* No call tells of another thread's capture. But each capture makes a graph, and the driver numbers
 * a process's graphs from 1. So there has been none as long as all numbers were Culvert's own. */
static bool may_have_captures(void)
{
    static unsigned long own_graphs;
    static bool others_exist;
    CUgraph graph = NULL;
    if (others_exist || culvert_driver.cuGraphCreate(&graph, 0) != CUDA_SUCCESS) {
        return true;
    }
    const unsigned long number = number_of(graph);
    own_graphs++;
    others_exist = number > own_graphs;
    culvert_driver.cuGraphDestroy(graph);
    return number != own_graphs;
}

static culvert_activity_t await_event(const culvert_gpu_t *gpu, CUevent event, uint64_t timeout)
{
    /* A driver before CUDA 12.5 tells only of the default stream. */
    CUresult result = culvert_driver.cuCtxRecordEvent != NULL
                          ? culvert_driver.cuCtxRecordEvent(gpu->context, event)
                          : culvert_driver.cuEventRecord(event, CU_STREAM_LEGACY);
    const uint64_t deadline = culvert_now() + ROUND_TRIP_TIME + timeout;
    if (result == CUDA_SUCCESS) {
        do {
            result = culvert_driver.cuEventQuery(event);
        } while (result == CUDA_ERROR_NOT_READY && culvert_now() < deadline);
    }
    return result == CUDA_SUCCESS           ? CULVERT_GPU_IDLE
           : result == CUDA_ERROR_NOT_READY ? CULVERT_GPU_BUSY
                                            : CULVERT_GPU_UNKNOWN;
}

culvert_activity_t culvert_gpu_await_idle(const culvert_gpu_t *gpu, uint64_t timeout)
{
    culvert_activity_t activity = CULVERT_GPU_UNKNOWN;
    if (!culvert_gpu_enter_if_alive(gpu)) {
        return activity;
    }
    CUevent event = NULL;
    if (culvert_driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) {
        activity = may_have_captures() ? activity : await_event(gpu, event, timeout);
        culvert_driver.cuEventDestroy(event);
    }
    culvert_gpu_leave();
    return activity;
}

/* Unloading a module is the one call that waits for the whole context, leaves captures alone, and
 * lets other threads launch meanwhile. So an empty one is kept for that. */
void culvert_gpu_prepare_await(culvert_gpu_t *gpu)
{
    CUmodule module = NULL;
    CUmodule none = NULL;
    if (__atomic_load_n(&gpu->empty_module, __ATOMIC_RELAXED) == NULL &&
        culvert_driver.cuModuleLoadData(&module, culvert_empty_image) == CUDA_SUCCESS &&
        !__atomic_compare_exchange_n(&gpu->empty_module, &none, module, false, __ATOMIC_RELEASE,
                                     __ATOMIC_RELAXED)) {
        culvert_driver.cuModuleUnload(module);
    }
}

void culvert_gpu_cancel_await(culvert_gpu_t *gpu)
{
    CUmodule module = __atomic_exchange_n(&gpu->empty_module, NULL, __ATOMIC_ACQUIRE);
    if (module != NULL) {
        culvert_driver.cuModuleUnload(module);
    }
}

void culvert_gpu_await_work(culvert_gpu_t *gpu)
{
    /* The unload may spin. For the default stream, at least, the thread can sleep. */
    CUevent event = NULL;
    if (culvert_driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC) ==
        CUDA_SUCCESS) {
        if (culvert_driver.cuEventRecord(event, CU_STREAM_PER_THREAD) == CUDA_SUCCESS) {
            culvert_driver.cuEventSynchronize(event);
        }
        culvert_driver.cuEventDestroy(event);
    }
    culvert_gpu_cancel_await(gpu);
}
