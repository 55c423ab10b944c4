/*
 * A simulated CUDA driver: a libcuda.so.1 for machines with no GPU. It proves logic, not CUDA, and
 * says nothing of speed. docs/testing.md lists the variables that configure it.
 *
 * Device memory is a file in memory. Its device address faults on any access by the processor; the
 * driver and its kernels reach it through a second, hidden mapping. One lock guards all state.
 */
#ifndef CULVERT_SIM_H
#define CULVERT_SIM_H

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

#define SIM_MAX_DEVICES 16
#define SIM_GRANULARITY (UINT64_C(2) << 20)

struct CUctx_st {
    unsigned long long id;
    CUdevice device;
    bool alive;
    unsigned retains;
    unsigned flags;
    unsigned exclusive_waiters; /* while there are any, no work can be added */
    CUresult fault;             /* once a kernel has faulted, every call fails */
    CUstream streams;
    CUstream legacy_stream;
    uint64_t enqueued; /* on all its streams */
    uint64_t finished;
};

/* Physical memory. */
typedef struct {
    int file;
    uint64_t inode;
    char *alias;
    size_t bytes;
    int gpu; /* as the machine numbers them, whatever is visible */
    unsigned handle_types;
    unsigned references;
} sim_memory_t;

typedef enum {
    SIM_DEVICE,
    SIM_IMPORTED,
    SIM_POOL,
    SIM_MANAGED,
    SIM_VIRTUAL,
    SIM_PINNED,
    SIM_REGISTERED
} sim_kind_t;

/* A range of addresses that the driver knows. */
typedef struct {
    uintptr_t address;
    size_t bytes;
    char *alias;
    sim_kind_t kind;
    sim_memory_t *memory; /* NULL for memory that the processor may touch */
    CUcontext context;
    CUmemoryPool pool;
    CUdevice device;
    unsigned access; /* a bit for each device whose kernels reach it */
    unsigned opens;
    int owner; /* an import's process, and its address there */
    uintptr_t owner_address;
    unsigned long long id;
    bool synchronous;
} sim_region_t;

struct CUmemPoolHandle_st {
    CUdevice device;
    unsigned handle_types;
    bool exported;
};

/* What IPC and fabric handles hold. */
typedef struct {
    uint64_t magic;
    int64_t process;
    uint64_t inode;
    int64_t file;
    uintptr_t address; /* in the owner */
    size_t bytes;
} sim_ticket_t;

typedef struct {
    bool initialised;
    int device_count;
    int gpus[SIM_MAX_DEVICES]; /* by ordinal */
    bool fabric;
    int peer_access; /* 0: refused. 1: it works. 2: it is granted, and goes astray */
    int island;      /* so many GPUs in a row reach each other */
    uint64_t memory_bytes;
    bool one_queue; /* a context's streams share it, and so run in the order of their calls */
    unsigned delay; /* microseconds before an idle stream starts work */
} sim_settings_t;

extern sim_settings_t sim_settings;
extern pthread_mutex_t sim_lock;

/* Counts the call, and returns its injected failure, or its error in a host function or a capture.
 */
CUresult sim_intercept(const char *function);
void sim_faults_from_environment(void);

static inline void sim_unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&sim_lock);
}

#define SIM_TRY(call)                                                                              \
    do {                                                                                           \
        const CUresult failure = (call);                                                           \
        if (failure != CUDA_SUCCESS) {                                                             \
            return failure;                                                                        \
        }                                                                                          \
    } while (0)
#define SIM_REQUIRE(condition, error) SIM_TRY((condition) ? CUDA_SUCCESS : (error))

/* Takes the lock until the scope ends. */
#define SIM_LOCKED                                                                                 \
    __attribute__((cleanup(sim_unlock), unused)) const int locked = pthread_mutex_lock(&sim_lock)
/* How every entry point begins; the second is for those that need a current context. */
#define SIM_CALL                                                                                   \
    SIM_LOCKED;                                                                                    \
    SIM_TRY(sim_intercept(__func__))
#define SIM_CALL_IN(context)                                                                       \
    SIM_CALL;                                                                                      \
    CUcontext context = NULL;                                                                      \
    SIM_TRY(sim_current(&(context)))

CUresult sim_current(CUcontext *context);
CUresult sim_check_device(CUdevice device);

/* Whether the device can map memory of that GPU. */
bool sim_reaches(CUdevice device, int gpu);

#define SIM_HOST SIM_MAX_DEVICES
/* The GPU that holds a region, or SIM_HOST. It may be NULL, for pageable memory. */
int sim_traffic_end(const sim_region_t *region);
/* For CULVERT_SIM_TRAFFIC. It needs no lock. */
void sim_traffic_add(int from, int to, uint64_t bytes);

CUresult sim_memory_create(size_t bytes, CUdevice device, sim_memory_t **memory);
/* Takes over `file`. */
CUresult sim_memory_adopt(int file, sim_memory_t **memory);
sim_ticket_t sim_memory_ticket(const sim_memory_t *memory);
CUresult sim_memory_redeem(const sim_ticket_t *ticket, sim_memory_t **memory);
void sim_memory_release(sim_memory_t *memory);
uint64_t sim_memory_used(void);

/* Addresses that fault, aligned to the granularity. 0 if there are none. */
uintptr_t sim_addresses_reserve(size_t bytes);
void sim_addresses_free(uintptr_t address, size_t bytes);
bool sim_reservation_find(uintptr_t address, uintptr_t *start, size_t *bytes);

CUresult sim_region_add(sim_region_t region);
/* Valid until the next region is added or removed. */
sim_region_t *sim_region_find(uintptr_t address);
/* An import that overlaps the ticket's addresses in its owner. */
sim_region_t *sim_region_of_import(const sim_ticket_t *ticket, CUcontext context);
sim_region_t *sim_region_in_pool(uint64_t inode);
/* For each access by the GPU. Managed memory then moves there, all of it at once. */
void sim_region_touch(const sim_region_t *region);
void sim_region_remove(sim_region_t *region);
void sim_regions_remove_all(CUcontext context);
/* Gives `memory` addresses of its own, and takes over the reference. */
CUresult sim_region_map(sim_region_t region, CUdeviceptr *address);
/* With CULVERT_SIM_PEER_ACCESS=2, a region of another GPU gets pages that nobody else sees. */
void sim_region_grant(sim_region_t *region, CUdevice device);
/* As on a real GPU, this first waits for all work in the context, except for pool memory. `kinds`
 * is a bit mask. */
CUresult sim_free(CUcontext context, uintptr_t address, unsigned kinds);

/* Runs later on the stream's thread, without the lock, and again at each launch if it is captured.
 * `data` is freed after that. The caller waits while the stream's queue is full. */
typedef CUresult sim_work_t(CUcontext context, void *data);
CUresult sim_stream_enqueue(CUstream stream, sim_work_t *work, void *data);
/* These drop the lock while they wait. */
CUresult sim_stream_drain(CUstream stream);
CUresult sim_context_drain(CUcontext context);
/* As the calls that free or load do: other threads' launches wait meanwhile. */
CUresult sim_context_drain_exclusively(CUcontext context);
void sim_streams_destroy(CUcontext context);
/* Turns the name of a default stream into the stream. */
CUresult sim_stream_resolve(CUstream *stream);
bool sim_stream_is_blocking(CUstream stream);
bool sim_in_host_function(void);

/* These three invalidate the captures that a call conflicts with, and return its error: for a call
 * that the capture modes forbid, for one that takes in a whole context, and for one on the legacy
 * stream. */
CUresult sim_capture_check_unsafe_call(void);
CUresult sim_capture_check_context(CUcontext context);
CUresult sim_capture_check_legacy(CUcontext context);
/* The graph that the stream is capturing, or NULL. */
CUgraph sim_capture_graph(CUstream stream);

CUresult sim_graph_create(CUgraph *graph);
/* It takes over `data`, as sim_stream_enqueue does. */
CUresult sim_graph_add(CUgraph graph, sim_work_t *work, void *data);
/* This may drop the lock. */
void sim_graph_release(CUgraph graph);
/* Calls a function of the application's as the driver's own threads do. The lock is not held. */
void sim_call_back(CUhostFn function, void *argument);

#pragma GCC visibility pop

/* For tests, by dlsym. The first makes a function fail `count` times after `skip` calls. */
void culvert_sim_fail(const char *function, unsigned skip, unsigned count, CUresult error);
unsigned long culvert_sim_calls(const char *function);
/* The bytes that this process has moved so far. An end is a GPU's number, or -1 for the host. */
uint64_t culvert_sim_traffic(int from, int to);
/* Where the processor may reach device memory that a NIC could register, or NULL. */
void *culvert_sim_alias(uintptr_t address, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
