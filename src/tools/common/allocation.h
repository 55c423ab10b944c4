/* Buffers of every kind of memory, as an application would make them. A failure ends the job. */
#ifndef CULVERT_TOOLS_ALLOCATION_H
#define CULVERT_TOOLS_ALLOCATION_H

#include "memory/fd_server.h"
#include "tools/common/cuda_api.h"

#include <mpi.h>
#include <stddef.h>

/* X(enumerator, name, description) */
#define MEMORY_KINDS(X)                                                                            \
    X(HOST, "host", "malloc")                                                                      \
    X(PINNED, "pinned", "cudaMallocHost")                                                          \
    X(DEVICE, "device", "cudaMalloc")                                                              \
    X(IMPORTED, "imported", "cudaIpcOpenMemHandle, from the next rank")                            \
    X(POOL, "pool", "cudaMallocAsync")                                                             \
    X(SHARED_POOL, "pool-fd", "a pool with POSIX descriptors")                                     \
    X(MANAGED, "managed", "cudaMallocManaged")                                                     \
    X(VMM, "vmm", "cuMemCreate with no handle type")                                               \
    X(VMM_FD, "vmm-fd", "cuMemCreate with POSIX descriptors")                                      \
    X(VMM_CHUNKS, "vmm-chunks", "the same, in several chunks")                                     \
    X(VMM_IMPORTED, "vmm-imported", "the same, from the next rank")                                \
    X(VMM_FABRIC, "vmm-fabric", "cuMemCreate with fabric handles")

typedef enum {
#define MEMORY_KIND_ENUMERATOR(enumerator, name, description) MEMORY_##enumerator,
    MEMORY_KINDS(MEMORY_KIND_ENUMERATOR) MEMORY_KIND_COUNT
} memory_kind_t;

typedef struct {
    memory_kind_t kind;
    char *data;
    size_t bytes;
    CUmemoryPool pool;
} allocation_t;

/* One that every rank of a communicator makes and frees together, each of its own kind. */
typedef struct {
    allocation_t own;
    allocation_t lent; /* what the previous rank imported, if anything */
    MPI_Comm comm;
} shared_allocation_t;

const char *memory_kind_name(memory_kind_t kind);
/* Whether the machine can make it. */
bool memory_kind_works(memory_kind_t kind);

/* Not for the two imported kinds. */
allocation_t allocation_create(memory_kind_t kind, size_t bytes);
/* The same, but a failure only records its cause, and may leave a part allocated. */
bool allocation_try(memory_kind_t kind, size_t bytes, allocation_t *allocation);
void allocation_free(allocation_t *allocation);
shared_allocation_t shared_allocation_create(memory_kind_t kind, size_t bytes, MPI_Comm comm);
void shared_allocation_free(shared_allocation_t *allocation);

/* The two ends of passing one descriptor. The fd server's owner is a pointer to it. */
culvert_pack_fd_message_t pack_descriptor;
int fetch_descriptor(uint64_t fd_server);

/* Backs part of a reservation with a new chunk. */
void allocation_map_chunk(char *address, size_t bytes, CUmemAllocationHandleType type);
/* Copies between any two kinds, and returns when it is done. */
void memory_copy(void *target, const void *source, size_t bytes, memory_kind_t kind);

#endif
