#include "cuda/sync_memops.h"

#include "base/util.h"
#include "base/worker.h"
#include "cuda/idle.h"

/* An upload returns only once the work before it has ended, so it then needs no more than its
 * context's next turn on the GPU. Whatever takes longer is probably an unrelated kernel. */
#define LONGEST_WAIT (20 * CULVERT_MILLISECOND)
#define FLAG_RETRY_INTERVAL (100 * CULVERT_MILLISECOND)

static bool record_unless_capturing(CUevent event, CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return culvert_driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE &&
           culvert_driver.cuEventRecord(event, stream) == CUDA_SUCCESS;
}

/* Any blocking stream follows the legacy stream. Using that one itself would invalidate a capture
 * on a blocking stream, so it is left for a GPU that has no room for another. */
static bool mark_default_stream(CUevent event)
{
    CUstream stream = NULL;
    if (record_unless_capturing(event, CU_STREAM_PER_THREAD)) {
        return true;
    }
    if (culvert_driver.cuStreamCreateWithPriority(&stream, CU_STREAM_DEFAULT, 0) != CUDA_SUCCESS) {
        return record_unless_capturing(event, CU_STREAM_LEGACY);
    }
    const bool recorded = record_unless_capturing(event, stream);
    culvert_driver.cuStreamDestroy(stream);
    return recorded;
}

/* Returns whether the default stream has drained. */
static bool await_default_stream(culvert_gpu_t *gpu)
{
    if (gpu->default_stream_mark == NULL &&
        culvert_driver.cuEventCreate(&gpu->default_stream_mark, CU_EVENT_DISABLE_TIMING) !=
            CUDA_SUCCESS) {
        gpu->default_stream_mark = NULL;
        return false;
    }
    /* While the work that an earlier wait gave up on still runs, no later upload can have returned.
     */
    CUevent mark = gpu->default_stream_mark;
    if ((gpu->mark_is_overdue && culvert_driver.cuEventQuery(mark) == CUDA_ERROR_NOT_READY) ||
        !mark_default_stream(mark)) {
        return false;
    }
    const uint64_t deadline = culvert_now() + LONGEST_WAIT;
    do {
        gpu->mark_is_overdue = culvert_driver.cuEventQuery(mark) == CUDA_ERROR_NOT_READY;
    } while (gpu->mark_is_overdue && culvert_now() < deadline);
    return !gpu->mark_is_overdue;
}

/* Memory that has no attribute of its own comes here at every use. */
static bool is_current_with_flag(const culvert_gpu_t *gpu)
{
    CUcontext current = NULL;
    unsigned flags = 0;
    return culvert_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == gpu->context &&
           culvert_driver.cuCtxGetFlags(&flags) == CUDA_SUCCESS && (flags & CU_CTX_SYNC_MEMOPS);
}

/* A failure leaves the flag or the attribute unset, and so the next use of the buffer tries again.
 */
void culvert_gpu_settle_copies(culvert_gpu_t *gpu, uintptr_t allocation)
{
    /* The call that gave the buffer to the progress thread has done this. */
    if (culvert_thread_is_background() || (allocation == 0 && is_current_with_flag(gpu)) ||
        culvert_gpu_enter(gpu) != CULVERT_OK) {
        return;
    }
    const unsigned on = 1;
    if (allocation != 0) {
        culvert_driver.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, allocation);
    }
    /* cudaSetDeviceFlags clears the flag, so it is read each time. */
    unsigned flags = 0;
    const bool known = culvert_driver.cuCtxGetFlags(&flags) == CUDA_SUCCESS;
    if (!(flags & CU_CTX_SYNC_MEMOPS) && await_default_stream(gpu) && known &&
        culvert_driver.cuCtxSetFlags != NULL && culvert_now() >= gpu->next_flag_attempt &&
        (!culvert_gpu_is_idle(gpu) ||
         culvert_driver.cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS) != CUDA_SUCCESS)) {
        gpu->next_flag_attempt = culvert_now() + FLAG_RETRY_INTERVAL;
    }
    culvert_gpu_leave();
}
