/* MPIX_Query_cuda_support. Open MPI answers for its own build, which is wrong under Culvert. */
#include "shim/shim.h"

#include <stdio.h>
#include <stdlib.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Some programs ask before MPI_Init. mpirun has put its options into the environment. */
static bool will_run_on_culvert(void)
{
    const char *pml = getenv("OMPI_MCA_pml");
    __typeof__(&PMPI_Initialized) initialized = shim_find("PMPI_Initialized");
    int started = 0;
    return pml != NULL && strcmp(pml, "culvert") == 0 && initialized != NULL &&
           initialized(&started) == MPI_SUCCESS && !started;
}

SHIM_EXPORT int MPIX_Query_cuda_support(void)
{
    if (culvert_shim_services != NULL && culvert_shim_services->is_running()) {
        return culvert_shim_services->serves_device_buffers();
    }
    if (will_run_on_culvert()) {
        /* MPI_Init is about to load it anyway. */
        return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL) != NULL;
    }
    int (*real)(void) = shim_find("MPIX_Query_cuda_support");
    return real != NULL ? real() : 0;
}

void *shim_allocate(const char *call, size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (memory == NULL) {
        char cause[96];
        snprintf(cause, sizeof cause, "out of host memory for %zu bytes", bytes);
        culvert_shim_services->complain(call, cause);
    }
    return memory;
}
