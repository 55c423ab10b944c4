/* The stream calls of <culvert/mpix.h>. Each finds the Culvert that Open MPI has loaded. */
#include "culvert/mpix.h"
#include "mpix/stream_calls.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

/* Culvert's library is never unloaded. NULL if the job does not run on it. */
static void *find(const char *name, void **known)
{
    void *function = __atomic_load_n(known, __ATOMIC_RELAXED);
    void *library =
        function == NULL ? dlopen("libmca_common_culvert.so", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library != NULL) {
        bool (*is_running)(void) = dlsym(library, "culvert_ompi_is_running");
        function = is_running != NULL && is_running() ? dlsym(library, name) : NULL;
        __atomic_store_n(known, function, __ATOMIC_RELAXED);
        dlclose(library);
    }
    return function;
}

static int refuse(const char *name, MPI_Comm comm)
{
    dprintf(STDERR_FILENO,
            "culvert: %s failed: this job does not run on Culvert. Start it with culvert-run.\n",
            name);
    MPI_Comm_call_errhandler(comm, MPI_ERR_UNSUPPORTED_OPERATION);
    return MPI_ERR_UNSUPPORTED_OPERATION;
}

#define PASS_ON(name, comm, parameters, arguments)                                                 \
    int MPIX_##name parameters                                                                     \
    {                                                                                              \
        static void *known;                                                                        \
        __typeof__(MPIX_##name) *function = find("culvert_ompi_" #name, &known);                   \
        return function != NULL ? function arguments : refuse("MPIX_" #name, comm);                \
    }

CULVERT_STREAM_CALLS(PASS_ON)

int MPIX_Info_set_hex(MPI_Info info, const char *key, const void *value, int value_size)
{
    char text[MPI_MAX_INFO_VAL] = "";
    if (value == NULL || value_size <= 0 || value_size > (MPI_MAX_INFO_VAL - 1) / 2) {
        MPI_Comm_call_errhandler(MPI_COMM_SELF, MPI_ERR_INFO_VALUE);
        return MPI_ERR_INFO_VALUE;
    }
    for (size_t i = 0; i < (size_t)value_size; i++) {
        snprintf(text + 2 * i, 3, "%02x", ((const unsigned char *)value)[i]);
    }
    return MPI_Info_set(info, key, text);
}
