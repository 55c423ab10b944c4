/* What one process sends another so that it can map a buffer. These structures cross the wire. */
#ifndef CULVERT_MEMORY_HANDLE_H
#define CULVERT_MEMORY_HANDLE_H

#include "base/run.h"
#include "cuda/gpu.h"

typedef enum {
    CULVERT_HANDLE_LEGACY, /* `opaque` is a CUipcMemHandle */
    CULVERT_HANDLE_FABRIC, /* a CUmemFabricHandle, the one kind that works between nodes */
    CULVERT_HANDLE_CHUNKS, /* the owner's fd server hands out each chunk of a virtual range */
    CULVERT_HANDLE_POOL    /* it hands out the pool, and `opaque` is a CUmemPoolPtrExportData */
} culvert_handle_kind_t;

typedef struct {
    uint64_t id;      /* its owner never reuses it */
    uint64_t address; /* in the owner */
    uint64_t bytes;
    uint64_t kind;
    uint64_t fd_server;
    uint8_t opaque[64];
} culvert_handle_t;

/* Whose export a handle is, if the process that exposes the buffer has only imported it. Otherwise
 * it is all zeros. */
typedef struct {
    uint64_t name;  /* plus 1 */
    uint64_t shift; /* from an address in the importer to that in the owner */
    culvert_uuid_t gpu;
} culvert_owner_t;

/* A buffer inside an export. */
typedef struct {
    culvert_handle_t handle;
    culvert_uuid_t gpu; /* that the exposing process uses it on */
    uint64_t base;      /* in that process */
    uint64_t position;  /* packed bytes to skip */
    int64_t extent;
    culvert_run_t run; /* of length 0 if the buffer is contiguous */
    culvert_owner_t owner;
} culvert_remote_t;

/* The GPU that the memory lies on. */
static inline const culvert_uuid_t *culvert_remote_home(const culvert_remote_t *remote)
{
    return remote->owner.name != 0 ? &remote->owner.gpu : &remote->gpu;
}

/* Of a contiguous buffer that is its process's own, the rest is zeros. */
#define CULVERT_CONTIGUOUS_REMOTE_BYTES offsetof(culvert_remote_t, extent)

/* How much of it has to be sent. */
static inline size_t culvert_remote_bytes(const culvert_remote_t *remote)
{
    return remote->run.length == 0 && remote->owner.name == 0 ? CULVERT_CONTIGUOUS_REMOTE_BYTES
                                                              : sizeof *remote;
}

#endif
