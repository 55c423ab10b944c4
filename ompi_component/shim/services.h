/*
 * What the shim needs and public MPI lacks. Culvert's library fills in the shim's pointer when Open
 * MPI loads it; until then, and under any other PML, no buffer counts as device memory. Any thread
 * may call these.
 */
#ifndef CULVERT_SHIM_SERVICES_H
#define CULVERT_SHIM_SERVICES_H

#include "base/list.h"

#include <mpi.h>

typedef struct {
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
    MPI_Count skipped; /* packed bytes, before those that a copy takes */
} shim_buffer_t;

/* The caller keeps it until `on_complete` is called, from within MPI's progress. */
typedef struct shim_watch {
    MPI_Request request;
    void (*on_complete)(struct shim_watch *watch);
    culvert_link_t link;
} shim_watch_t;

typedef struct {
    bool (*is_running)(void);
    bool (*serves_device_buffers)(void);
    /* False for arguments that are not valid, so that Open MPI reports those. */
    bool (*is_on_device)(const void *address, MPI_Count count, MPI_Datatype type);
    /* It returns an MPI error code, and has printed the cause. */
    int (*copy)(const char *call, shim_buffer_t target, shim_buffer_t source, MPI_Count bytes);
    void (*watch)(shim_watch_t *watch);
    void (*complain)(const char *call, const char *cause);
    /* Calls the error handler for a call that has no communicator, window or file. */
    void (*raise)(const char *call, int code);
    void (*report_abort)(void);

    /* The handle is an address in the MPI library, to which the shim is not linked. */
    MPI_Datatype byte;
} shim_services_t;

extern __attribute__((visibility("default"))) const shim_services_t *culvert_shim_services;

#endif
