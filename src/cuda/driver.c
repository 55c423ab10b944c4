#include "cuda/driver.h"

#include <dlfcn.h>

culvert_driver_t culvert_driver;

#define SYMBOL_NAME(name) #name
#define LOAD_FUNCTION(name) culvert_driver.name = find(library, SYMBOL_NAME(name), &missing);

static void *find(void *library, const char *name, const char **missing)
{
    void *function = dlsym(library, name);
    if (function == NULL) {
        *missing = name;
    }
    return function;
}

culvert_status_t culvert_driver_load(void)
{
    if (culvert_driver.loaded) {
        return CULVERT_OK;
    }
    /* The driver starts threads of its own, so it is never closed. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return CULVERT_OK;
    }
    const char *missing = NULL;
    CULVERT_DRIVER_FUNCTIONS(LOAD_FUNCTION)
    LOAD_FUNCTION(cuStreamGetCaptureInfo_v2)
    if (missing != NULL) {
        return CULVERT_FAIL(
            CULVERT_ERROR_UNSUPPORTED,
            "the CUDA driver lacks %s. This build needs a driver for CUDA %d.0 or later", missing,
            CUDA_VERSION / 1000);
    }
    culvert_driver.cuCtxRecordEvent = dlsym(library, "cuCtxRecordEvent");
    culvert_driver.cuCtxSetFlags = dlsym(library, "cuCtxSetFlags");
    culvert_driver.loaded = true;
    return CULVERT_OK;
}

culvert_status_t culvert_driver_check_version(void)
{
    int version = 0;
    if (culvert_driver.cuDriverGetVersion(&version) != CUDA_SUCCESS ||
        version / 1000 >= CUDA_VERSION / 1000) {
        return CULVERT_OK;
    }
    return CULVERT_FAIL(
        CULVERT_ERROR_UNSUPPORTED,
        "the driver is for CUDA %d.%d, too old for this build with CUDA %d.%d. Update "
        "the driver, or build Culvert with an older toolkit",
        version / 1000, version % 1000 / 10, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
}

static _Thread_local struct {
    unsigned depth;
    bool exchanged;
    CUstreamCaptureMode mode;
} relaxation;

void culvert_driver_relax_capture_mode(void)
{
    if (relaxation.depth++ == 0) {
        relaxation.mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        relaxation.exchanged =
            culvert_driver.cuThreadExchangeStreamCaptureMode(&relaxation.mode) == CUDA_SUCCESS;
    }
}

void culvert_driver_restore_capture_mode(void)
{
    if (--relaxation.depth == 0 && relaxation.exchanged) {
        culvert_driver.cuThreadExchangeStreamCaptureMode(&relaxation.mode);
    }
}

void culvert_driver_record_failure(CUresult result, const char *function)
{
    const char *name = NULL;
    if (culvert_driver.cuGetErrorName(result, &name) == CUDA_SUCCESS) {
        culvert_record_cause("%s: %s", function, name);
    } else {
        culvert_record_cause("%s: CUDA error %d", function, (int)result);
    }
}
