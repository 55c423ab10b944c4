/*
 * A GPU as this process uses it: one of the application's CUDA contexts. The application may
 * destroy a context at any time between MPI calls, and the driver may give its handle to a new
 * one, so a context is known by its id. The objects live until the list is closed. The caller
 * holds the lock.
 */
#ifndef CULVERT_CUDA_GPU_H
#define CULVERT_CUDA_GPU_H

#include "base/list.h"
#include "cuda/driver.h"
#include "cuda/fabric.h"

typedef struct {
    uint8_t bytes[16];
} culvert_uuid_t;

static inline bool culvert_uuid_equal(const culvert_uuid_t *a, const culvert_uuid_t *b)
{
    return __builtin_memcmp(a, b, sizeof *a) == 0;
}

static inline uint64_t culvert_uuid_digest(const culvert_uuid_t *uuid)
{
    uint64_t halves[2];
    __builtin_memcpy(halves, uuid, sizeof halves);
    return halves[0] * UINT64_C(0x9e3779b97f4a7c15) + halves[1];
}

/* What is known of access to another GPU's memory. */
typedef enum {
    CULVERT_PEER_ACCESS_GRANTED, /* or no trial could be made, and the driver's word has to do */
    CULVERT_PEER_ACCESS_DOUBTED, /* the driver refused the trial; the next mapping decides */
    CULVERT_PEER_ACCESS_REFUSED
} culvert_peer_access_t;

typedef struct {
    culvert_uuid_t other;
    culvert_peer_access_t access;
} culvert_peer_trial_t;

/* A recently used allocation of the context. */
typedef struct {
    uintptr_t start;
    uint64_t bytes; /* 0: none */
    uint64_t id;
    bool imported;
} culvert_sighting_t;

typedef struct {
    culvert_link_t link;
    CUcontext context;
    unsigned long long context_id;
    CUdevice device;
    culvert_uuid_t uuid;
    char bus_id[24];     /* empty if the driver does not tell */
    bool retained;       /* Culvert holds a reference to this primary context */
    bool sliced;         /* without MPS, processes take turns on it */
    bool is_shared;      /* another rank is known to use it */
    bool shares_managed; /* the processor may touch managed memory while kernels run */
    culvert_fabric_t fabric;
    culvert_sighting_t sightings[4];
    unsigned sighting_count; /* ever made; the oldest is replaced */
    uint64_t bounce_id;      /* the buffer id of Culvert's own virtual memory there */
    culvert_peer_trial_t *trials;
    size_t trial_count;
    size_t refused_count;

    /* For sync_memops.h. */
    CUevent default_stream_mark;
    bool mark_is_overdue;
    uint64_t next_flag_attempt;
    /* For idle.h. */
    CUmodule empty_module;
} culvert_gpu_t;

typedef struct {
    culvert_link_t all;
    int visible;      /* how many the process sees, once it has used one */
    bool sync_memops; /* pml_culvert_sync_memops */
} culvert_gpus_t;

void culvert_gpus_init(culvert_gpus_t *gpus);
void culvert_gpus_close(culvert_gpus_t *gpus);
culvert_status_t culvert_gpus_find(culvert_gpus_t *gpus, CUcontext context, culvert_gpu_t **found);
/* For pool and virtual memory, which have a device but no context. `virtual` is the address of the
 * latter, or 0. */
culvert_status_t culvert_gpus_find_device(culvert_gpus_t *gpus, int ordinal, uintptr_t virtual,
                                          culvert_gpu_t **gpu);

bool culvert_gpu_is_alive(const culvert_gpu_t *gpu);
/* Makes the context current, and relaxes the thread's capture mode, until culvert_gpu_leave
 * restores the application's. */
culvert_status_t culvert_gpu_enter(const culvert_gpu_t *gpu);
void culvert_gpu_leave(void);
/* The same for cleaning up: false if the context is gone, and with it all that it owned. */
bool culvert_gpu_enter_if_alive(const culvert_gpu_t *gpu);

#endif
