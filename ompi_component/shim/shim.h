/*
 * The shim takes over the calls in which Open MPI itself touches a user's buffer, where no
 * component can step in. It replaces the PMPI_ names, which the Fortran bindings and profilers
 * call. It refers to no symbol of MPI's until one of its own is called, so any process may load it.
 */
#ifndef CULVERT_SHIM_SHIM_H
#define CULVERT_SHIM_SHIM_H

#include "shim/services.h"

#define SHIM_EXPORT __attribute__((visibility("default")))

/* The first definition in a library that was loaded after the shim, or NULL. */
void *shim_find(const char *name);
/* The same, but the process ends if there is none. */
void *shim_require(const char *name);
/* Where a call to an MPI_ name goes: to a profiler that follows the shim, or else to `own`. */
void *shim_find_entry(const char *name, const char *profiling_name, void *own);

/* Threads that race here store the same value. */
#define SHIM_ONCE(name, search)                                                                    \
    ((__typeof__(&PMPI_##name))__extension__({                                                     \
        static void *kept;                                                                         \
        void *found = __atomic_load_n(&kept, __ATOMIC_RELAXED);                                    \
        if (found == NULL) {                                                                       \
            __atomic_store_n(&kept, found = (search), __ATOMIC_RELAXED);                           \
        }                                                                                          \
        found;                                                                                     \
    }))

/* Open MPI's own function. */
#define REAL(name) SHIM_ONCE(name, shim_require("PMPI_" #name))

/* Defines MPI_name, and begins the definition of PMPI_name. */
#define INTERCEPT(name, parameters, arguments)                                                     \
    SHIM_EXPORT int MPI_##name parameters                                                          \
    {                                                                                              \
        return SHIM_ONCE(name, shim_find_entry("MPI_" #name, "PMPI_" #name, PMPI_##name))          \
            arguments;                                                                             \
    }                                                                                              \
    SHIM_EXPORT int PMPI_##name parameters

static inline bool shim_is_on_device(const void *address, MPI_Count count, MPI_Datatype type)
{
    return culvert_shim_services != NULL &&
           culvert_shim_services->is_on_device(address, count, type);
}

/* Whether this address is in device memory. */
static inline bool shim_is_device_address(const void *address)
{
    return culvert_shim_services != NULL &&
           culvert_shim_services->is_on_device(address, 1, culvert_shim_services->byte);
}

static inline shim_buffer_t shim_buffer(const void *address, MPI_Count count, MPI_Datatype type)
{
    return (shim_buffer_t){.address = address, .count = count, .type = type};
}

static inline shim_buffer_t shim_bytes(const void *address, MPI_Count bytes)
{
    return shim_buffer(address, bytes, culvert_shim_services->byte);
}

/* Gives a failure of the shim's own to the communicator's error handler, and yields it. */
static inline int shim_raise(MPI_Comm comm, int code)
{
    if (code != MPI_SUCCESS) {
        REAL(Comm_call_errhandler)(comm, code);
    }
    return code;
}

/* Allocates zeros. It has printed the cause if it returns NULL. */
void *shim_allocate(const char *call, size_t bytes);

#endif
