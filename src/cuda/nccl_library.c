#include "cuda/nccl_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

culvert_nccl_library_t culvert_nccl_library;

static char failure[256];

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (function == NULL) {
        snprintf(failure, sizeof failure, "libnccl.so.2 lacks %s", name);
    }
    return function;
}

/* NCCL starts threads of its own, so it is never closed. */
static void load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        snprintf(failure, sizeof failure, "%s", dlerror());
        return;
    }
#define LOAD_FUNCTION(name, parameters) culvert_nccl_library.name = find(library, #name);
    CULVERT_NCCL_FUNCTIONS(LOAD_FUNCTION)
    LOAD_FUNCTION(ncclGetErrorString, ())
}

culvert_status_t culvert_nccl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return failure[0] == '\0' ? CULVERT_OK : CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "%s", failure);
}

culvert_status_t culvert_nccl_check(int result, const char *function)
{
    return result == 0 ? CULVERT_OK
                       : CULVERT_FAIL(CULVERT_ERROR_CUDA, "%s: %s", function,
                                      culvert_nccl_library.ncclGetErrorString(result));
}
