#include "base/path.h"

const char *culvert_path_name(culvert_path_t path)
{
    static const char *const names[CULVERT_PATH_COUNT] = {
        [CULVERT_PATH_LOCAL] = "local",
        [CULVERT_PATH_EAGER] = "eager",
        [CULVERT_PATH_HOST] = "host",
        [CULVERT_PATH_IPC] = "ipc",
        [CULVERT_PATH_IPC_BOUNCE] = "ipc-bounce",
        [CULVERT_PATH_RDMA_DMABUF] = "rdma-dmabuf",
        [CULVERT_PATH_RDMA_PEERMEM] = "rdma-peermem",
        [CULVERT_PATH_RDMA_BOUNCE] = "rdma-bounce",
        [CULVERT_PATH_STAGED] = "staged",
    };
    return names[path];
}

const char *culvert_algorithm_name(culvert_algorithm_t algorithm)
{
    static const char *const names[CULVERT_ALGORITHM_COUNT] = {
        [CULVERT_ALGORITHM_EXECUTOR] = "executor", [CULVERT_ALGORITHM_DIRECT] = "direct",
        [CULVERT_ALGORITHM_TREE] = "tree",         [CULVERT_ALGORITHM_RING] = "ring",
        [CULVERT_ALGORITHM_OPEN_MPI] = "open-mpi", [CULVERT_ALGORITHM_SCRATCH] = "scratch",
    };
    return names[algorithm];
}

const char *culvert_reason_text(culvert_reason_t reason)
{
#define REASON_TEXT(name, text) (text),
    static const char *const texts[] = {CULVERT_REASONS(REASON_TEXT)};
    return texts[reason];
}
