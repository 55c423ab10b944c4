/* The names that users see: the paths that data takes, and the reasons for refusing one. */
#ifndef CULVERT_BASE_PATH_H
#define CULVERT_BASE_PATH_H

#include <stdbool.h>
#include <stdint.h>

/* In order of preference. */
typedef enum {
    CULVERT_PATH_LOCAL,
    CULVERT_PATH_EAGER,
    CULVERT_PATH_HOST,
    CULVERT_PATH_IPC,
    CULVERT_PATH_IPC_BOUNCE,
    CULVERT_PATH_RDMA_DMABUF,
    CULVERT_PATH_RDMA_PEERMEM,
    CULVERT_PATH_RDMA_BOUNCE,
    CULVERT_PATH_STAGED,
    CULVERT_PATH_COUNT
} culvert_path_t;

#define CULVERT_ALL_PATHS ((UINT64_C(1) << CULVERT_PATH_COUNT) - 1)

#define CULVERT_RDMA_PATHS (UINT64_C(7) << CULVERT_PATH_RDMA_DMABUF)

#define CULVERT_REASONS(X)                                                                         \
    X(NONE, "")                                                                                    \
    X(NOT_APPLICABLE, "")                                                                          \
    X(SWITCHED_OFF, "switched off by pml_culvert_paths")                                           \
    X(NO_CREDIT, "the receiver held pml_culvert_eager_credit of unmatched messages")               \
    X(OTHER_NODE, "the ranks are on different nodes, with no fabric handle that both can use")     \
    X(HOST_END, "one of the buffers is in host memory")                                            \
    X(IMPORTED, "memory opened from another process cannot be exported again")                     \
    X(OWNER_UNKNOWN,                                                                               \
      "memory opened from another process needs its owner, which was not known yet")               \
    X(OWNER_NOT_FOUND, "memory opened from another process needs its owner, which was not found "  \
                       "among the ranks")                                                          \
    X(OWNER_FREED, "memory opened from another process has been freed by its owner")               \
    X(POOL, "memory from a pool with no handle type, or an imported one, cannot be exported")      \
    X(VIRTUAL, "cuMemCreate memory with no handle type, or imported, cannot be exported")          \
    X(MANAGED, "managed memory cannot be exported")                                                \
    X(IRREGULAR, "the datatype is not a regular stride")                                           \
    X(SEVERAL_ALLOCATIONS, "the buffer is not inside one allocation")                              \
    X(FIRST_USE, "mapping a buffer that is seen only once costs more than it saves")               \
    X(EXPORT_FAILED, "the driver failed to export a buffer")                                       \
    X(MAPPING_FAILED, "the driver failed to map or copy the other rank's buffer")                  \
    X(NO_PEER_ACCESS, "the two GPUs cannot map each other's memory. Slurm's --gpus-per-task "      \
                      "does that, unless --gres-flags=allow-task-sharing is given too")            \
    X(NO_BOUNCE_BUFFER, "no bounce buffer could be allocated")                                     \
    X(BOUNCE_BUSY, "the bounce buffer had no room")                                                \
    X(SMALL, "for so little data, the host is quicker than a bounce")                              \
    X(NO_KERNEL, "no kernel exists for this operation and datatype")                               \
    X(KERNEL_FAILED, "the driver failed to load or launch the kernel")                             \
    X(GPU_BUSY, "the GPU was too busy for the kernels to be loaded")                               \
    X(MISALIGNED, "a buffer is not aligned to its element")                                        \
    X(TWO_GPUS, "the send and receive buffers of a rank are in different contexts")                \
    X(TOO_SHORT, "UCX would copy so little with the processor")                                    \
    X(NO_NIC, "one of the nodes has no RDMA port that can be used")                                \
    X(FAR_NIC, "a GPU's nearest NIC is beyond pml_culvert_rdma_distance")                          \
    X(NO_GPUDIRECT, "one of the nodes registers GPU memory in neither way")                        \
    X(NO_DMABUF, "the receiver's node does not register GPU memory by dma-buf")                    \
    X(NOT_CONTIGUOUS, "the datatype has gaps")                                                     \
    X(REGISTRATION_FAILED, "a buffer could not be registered")                                     \
    X(RDMA_FAILED, "reading from the other node failed")                                           \
    X(HOST_ALGORITHM, "its blocks are within coll_culvert_staging_limit")                          \
    X(COLL_EXCLUDED, "the parameter coll excludes culvert")                                        \
    X(POOL_WITHHELD, "a rank that is outside MPI cannot map pool memory")                          \
    X(HOST_WINDOW, "the window is one of Open MPI's own, in host memory")                          \
    X(ENQUEUED_MESSAGE, "a message on a stream is matched by the host")                            \
    X(ENQUEUED_APART, "the ranks of a stream's communicator are not one team")                     \
    X(TAKING_TURNS, "without MPS, the host is quicker than a context switch for each rank")

typedef enum {
#define CULVERT_REASON_ENUMERATOR(name, text) CULVERT_REASON_##name,
    CULVERT_REASONS(CULVERT_REASON_ENUMERATOR) CULVERT_REASON_COUNT
} culvert_reason_t;

/* How a collective was done. */
typedef enum {
    CULVERT_ALGORITHM_EXECUTOR, /* by one launch on each GPU */
    CULVERT_ALGORITHM_DIRECT,   /* by messages straight between the ranks */
    CULVERT_ALGORITHM_TREE,     /* between teams, in a logarithm of rounds */
    CULVERT_ALGORITHM_RING,     /* between teams, by pipelines that send the least */
    CULVERT_ALGORITHM_OPEN_MPI, /* by Open MPI's own, on host copies */
    CULVERT_ALGORITHM_SCRATCH,  /* through scratch that the team shares */
    CULVERT_ALGORITHM_COUNT
} culvert_algorithm_t;

const char *culvert_algorithm_name(culvert_algorithm_t algorithm);
const char *culvert_path_name(culvert_path_t path);
const char *culvert_reason_text(culvert_reason_t reason);

static inline bool culvert_paths_contain(uint64_t paths, culvert_path_t path)
{
    return (paths >> path) & 1;
}

#endif
