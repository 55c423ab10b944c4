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
    if (missing != NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                            "the CUDA driver lacks %s. Culvert needs driver 525 (CUDA 12.0) or "
                            "later",
                            missing);
    }
    culvert_driver.cuCtxRecordEvent = dlsym(library, "cuCtxRecordEvent");
    culvert_driver.loaded = true;
    return CULVERT_OK;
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
