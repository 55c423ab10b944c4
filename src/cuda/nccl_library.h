/*
 * NCCL's entry points, loaded with dlopen. Its header is not needed to build: the few types here
 * have not changed within NCCL 2. A copy that the application has loaded already is the one that is
 * used.
 */
#ifndef CULVERT_CUDA_NCCL_LIBRARY_H
#define CULVERT_CUDA_NCCL_LIBRARY_H

#include "base/status.h"

#include <cuda.h>

typedef struct culvert_nccl_handle *culvert_nccl_handle_t;

typedef struct {
    char opaque[128];
} culvert_nccl_id_t;

typedef enum {
    CULVERT_NCCL_INT8 = 0,
    CULVERT_NCCL_UINT8 = 1,
    CULVERT_NCCL_INT32 = 2,
    CULVERT_NCCL_UINT32 = 3,
    CULVERT_NCCL_INT64 = 4,
    CULVERT_NCCL_UINT64 = 5,
    CULVERT_NCCL_FLOAT16 = 6,
    CULVERT_NCCL_FLOAT32 = 7,
    CULVERT_NCCL_FLOAT64 = 8,
    CULVERT_NCCL_BFLOAT16 = 9
} culvert_nccl_type_t;

typedef enum {
    CULVERT_NCCL_SUM = 0,
    CULVERT_NCCL_PROD = 1,
    CULVERT_NCCL_MAX = 2,
    CULVERT_NCCL_MIN = 3
} culvert_nccl_op_t;

#define CULVERT_NCCL_DATA const void *input, void *output, size_t count, culvert_nccl_type_t type
#define CULVERT_NCCL_WHERE culvert_nccl_handle_t handle, CUstream stream

/* X(name, parameters). Each returns 0 or an error. */
#define CULVERT_NCCL_FUNCTIONS(X)                                                                  \
    X(ncclGetUniqueId, (culvert_nccl_id_t * id))                                                   \
    X(ncclCommInitRank,                                                                            \
      (culvert_nccl_handle_t * handle, int size, culvert_nccl_id_t id, int rank))                  \
    X(ncclCommDestroy, (culvert_nccl_handle_t handle))                                             \
    X(ncclCommAbort, (culvert_nccl_handle_t handle))                                               \
    X(ncclCommGetAsyncError, (culvert_nccl_handle_t handle, int *error))                           \
    X(ncclGroupStart, (void))                                                                      \
    X(ncclGroupEnd, (void))                                                                        \
    X(ncclAllReduce, (CULVERT_NCCL_DATA, culvert_nccl_op_t op, CULVERT_NCCL_WHERE))                \
    X(ncclReduce, (CULVERT_NCCL_DATA, culvert_nccl_op_t op, int root, CULVERT_NCCL_WHERE))         \
    X(ncclReduceScatter, (CULVERT_NCCL_DATA, culvert_nccl_op_t op, CULVERT_NCCL_WHERE))            \
    X(ncclBroadcast, (CULVERT_NCCL_DATA, int root, CULVERT_NCCL_WHERE))                            \
    X(ncclAllGather, (CULVERT_NCCL_DATA, CULVERT_NCCL_WHERE))                                      \
    X(ncclSend,                                                                                    \
      (const void *input, size_t count, culvert_nccl_type_t type, int peer, CULVERT_NCCL_WHERE))   \
    X(ncclRecv,                                                                                    \
      (void *output, size_t count, culvert_nccl_type_t type, int peer, CULVERT_NCCL_WHERE))

#define CULVERT_NCCL_DECLARE(name, parameters) typedef int culvert_##name##_t parameters;
CULVERT_NCCL_FUNCTIONS(CULVERT_NCCL_DECLARE)

typedef struct {
#define CULVERT_NCCL_FIELD(name, parameters) culvert_##name##_t *name;
    CULVERT_NCCL_FUNCTIONS(CULVERT_NCCL_FIELD)
    const char *(*ncclGetErrorString)(int error);
} culvert_nccl_library_t;

extern culvert_nccl_library_t culvert_nccl_library;

/* Any thread may call it, any number of times. */
culvert_status_t culvert_nccl_load(void);
culvert_status_t culvert_nccl_check(int result, const char *function);

#define CULVERT_NCCL(function, ...)                                                                \
    culvert_nccl_check(culvert_nccl_library.function(__VA_ARGS__), #function)

#endif
