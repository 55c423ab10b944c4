/*
 * Loads the embedded kernels into a context. That waits for all work in the context, which may be
 * waiting for an MPI call to return. So it is done early, and while the context is idle.
 */
#include "cuda/host_function.h"
#include "cuda/idle.h"
#include "engine/device.h"

#include <stdlib.h>

#define RETRY_INTERVAL CULVERT_SECOND
#define IDLE_CHECK_INTERVAL (10 * CULVERT_MILLISECOND)
/* A call that needs the kernels waits this long for the context to drain. Each wait in vain doubles
 * the next, so a GPU that is always busy with kernels that end gets them too. */
#define FIRST_WAIT (10 * CULVERT_MILLISECOND)
#define LONGEST_WAIT CULVERT_SECOND
#define PAUSE_PER_WAIT 8

extern const char culvert_kernels_image[];

#define REDUCE_NAME(name, kernel, ...) #kernel,
#define SIMPLE_NAMES(name, kernel, ...)                                                            \
    [CULVERT_ELEMENT_##name] = {#kernel "_total", #kernel "_totals", #kernel "_exchange"},
static const char *const reduce_names[] = {CULVERT_ELEMENTS(REDUCE_NAME)};
static const char *const simple_names[CULVERT_ELEMENT_COUNT][3] = {
    CULVERT_SIMPLE_ELEMENTS(SIMPLE_NAMES)};

void culvert_kernels_close(culvert_kernels_t *kernels)
{
    if (kernels->module != NULL) {
        culvert_driver.cuModuleUnload(kernels->module);
    }
    *kernels = (culvert_kernels_t){.retry_time = kernels->retry_time};
}

static culvert_status_t load(culvert_engine_device_t *device)
{
    culvert_kernels_t *kernels = &device->kernels;
    CUmodule module = NULL;
    culvert_status_t status = CULVERT_CUDA(cuModuleLoadData, &module, culvert_kernels_image);
    if (status == CULVERT_OK) {
        kernels->module = module;
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->copy, module, "culvert_copy");
    }
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->scatter, module, "culvert_scatter");
    }
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->batch, module, "culvert_copy_batch");
    }
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->grids, module, "culvert_copy_grids");
    }
    /* Each lookup may load code, which waits for the context's work, so all are done together. */
    for (int i = 0; status == CULVERT_OK && i < CULVERT_ELEMENT_COUNT; i++) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->reduce[i], module, reduce_names[i]);
        CUfunction *simple[] = {&kernels->total[i], &kernels->totals[i], &kernels->exchange[i]};
        for (size_t j = 0;
             status == CULVERT_OK && simple_names[i][0] != NULL && j < CULVERT_COUNT_OF(simple);
             j++) {
            status = CULVERT_CUDA(cuModuleGetFunction, simple[j], module, simple_names[i][j]);
        }
    }
    return status;
}

/* The lowest compute capability of the build is also kept as PTX, which serves every later one. */
static culvert_status_t check_build(const culvert_gpu_t *gpu)
{
    int major = 0;
    int minor = 0;
    if (culvert_driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                            gpu->device) == CUDA_SUCCESS &&
        culvert_driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                            gpu->device) == CUDA_SUCCESS &&
        10 * major + minor < strtol(CULVERT_CUDA_ARCHS, NULL, 10)) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                            "the GPU has compute capability %d%d, and this build is for %s. Build "
                            "Culvert with --with-cuda-arch=%d%d, and a toolkit that knows it",
                            major, minor, CULVERT_CUDA_ARCHS, major, minor);
    }
    return culvert_driver_check_version();
}

static void explain_failed_load(const culvert_engine_device_t *device)
{
    culvert_engine_t *engine = device->engine;
    const bool is_news = check_build(device->gpu) != CULVERT_OK && !engine->told_of_unfit_build &&
                         engine->log->speaks_for_node;
    engine->told_of_unfit_build |= is_news;
    culvert_log(engine->log, is_news ? CULVERT_LOG_ALWAYS : CULVERT_LOG_FALLBACKS,
                "the kernels cannot be loaded, so reductions are done on the host: %s.",
                culvert_cause());
}

/* If it cannot be known whether the context is idle, only a call that needs the kernels risks the
 * wait. */
static bool may_load_now(culvert_engine_device_t *device, bool needed)
{
    culvert_kernels_t *kernels = &device->kernels;
    const uint64_t now = culvert_now();
    const bool waits = needed && now >= kernels->next_wait;
    if (!waits && now < kernels->next_idle_check) {
        return false;
    }
    kernels->next_idle_check = now + IDLE_CHECK_INTERVAL;
    const uint64_t wait =
        culvert_min(culvert_max(2 * kernels->last_wait, FIRST_WAIT), LONGEST_WAIT);
    const culvert_activity_t activity = culvert_gpu_await_idle(device->gpu, waits ? wait : 0);
    if (waits && activity == CULVERT_GPU_BUSY) {
        kernels->last_wait = wait;
        kernels->next_wait = culvert_now() + PAUSE_PER_WAIT * wait;
    }
    return activity == CULVERT_GPU_IDLE || (needed && activity == CULVERT_GPU_UNKNOWN);
}

static CULVERT_APART culvert_status_t try_to_load(culvert_engine_device_t *device, bool needed)
{
    culvert_kernels_t *kernels = &device->kernels;
    if (culvert_now() < kernels->retry_time) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "loading the kernels failed a moment ago");
    }
    if (!culvert_may_wait_for_context() || !may_load_now(device, needed)) {
        return CULVERT_FAIL(CULVERT_BUSY,
                            "loading the kernels would wait for the GPU's other work");
    }
    culvert_status_t status = culvert_gpu_enter(device->gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    if ((status = load(device)) == CULVERT_OK) {
        culvert_gpu_prepare_await(device->gpu);
    } else {
        explain_failed_load(device);
        kernels->retry_time = culvert_now() + RETRY_INTERVAL;
        culvert_kernels_close(kernels);
    }
    culvert_gpu_leave();
    return status;
}

culvert_status_t culvert_kernels_load(culvert_engine_device_t *device)
{
    return device->kernels.module != NULL ? CULVERT_OK : try_to_load(device, true);
}

bool culvert_kernels_are_at_hand(culvert_engine_device_t *device)
{
    return device->kernels.module != NULL || (culvert_now() >= device->kernels.next_idle_check &&
                                              try_to_load(device, false) == CULVERT_OK);
}
