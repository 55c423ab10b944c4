/*
 * When a context has no work left. A few driver calls wait for all of it, and meanwhile block every
 * other thread's launches, so they are best made then. The driver's own ways to ask invalidate any
 * graph capture in the context, whatever its mode or thread. These functions never do.
 */
#ifndef CULVERT_CUDA_IDLE_H
#define CULVERT_CUDA_IDLE_H

#include "cuda/gpu.h"

typedef enum {
    CULVERT_GPU_IDLE, /* and no capture is in progress */
    CULVERT_GPU_BUSY,
    CULVERT_GPU_UNKNOWN /* always, once the application has made a graph */
} culvert_activity_t;

/* Waits up to so many nanoseconds for the work that the context has now. The caller holds the lock.
 */
culvert_activity_t culvert_gpu_await_idle(const culvert_gpu_t *gpu, uint64_t timeout);

static inline bool culvert_gpu_is_idle(const culvert_gpu_t *gpu)
{
    return culvert_gpu_await_idle(gpu, 0) == CULVERT_GPU_IDLE;
}

/* Prepares one call of culvert_gpu_await_work. This itself waits for the context, so it belongs
 * beside a call that does. The context is current in both, and any thread may call them. */
void culvert_gpu_prepare_await(culvert_gpu_t *gpu);
/* Returns when the work that the context has now has ended, and blocks no other thread. Unless it
 * was prepared, it waits only for the default stream. */
void culvert_gpu_await_work(culvert_gpu_t *gpu);
void culvert_gpu_cancel_await(culvert_gpu_t *gpu);

#endif
