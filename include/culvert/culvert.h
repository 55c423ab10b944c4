/*
 * Asks Culvert which path a message would take. There is no library to link: the call finds the
 * Culvert that Open MPI has loaded, so the program also runs without it. With a glibc older than
 * 2.34, link with -ldl.
 */
#ifndef CULVERT_CULVERT_H
#define CULVERT_CULVERT_H

#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

typedef struct {
    char path[32];         /* as the report names it, such as "ipc" or "rdma-dmabuf" */
    char registration[32]; /* of the memory that a NIC would read: "dma-buf", "peer memory" or
                              "none" */
    char ports[256];       /* those NICs, such as "mlx5_0:1", or "" */
    int exports_dmabuf; /* whether the driver gives a dma-buf for this buffer, whatever the path */
    char why[2048];     /* a line for each better path, and one on GPUDirect if it was considered */
} culvert_answer_t;

typedef int culvert_query_function_t(const void *buffer, size_t bytes, int peer, MPI_Comm comm,
                                     culvert_answer_t *answer, size_t answer_bytes);

/*
 * For sending `bytes` from `buffer` to the rank `peer`. It is a local call, and so takes the peer's
 * buffer and node to be like this one's. It tries what a send would try, which the send then need
 * not. Any thread may call it, between MPI_Init and MPI_Finalize.
 *
 * Returns MPI_SUCCESS; MPI_ERR_UNSUPPORTED_OPERATION if the job does not run on Culvert; or another
 * error class, with the cause in `why`. It calls no error handler.
 */
static inline int culvert_query_path(const void *buffer, size_t bytes, int peer, MPI_Comm comm,
                                     culvert_answer_t *answer)
{
    void *library = dlopen("libmca_common_culvert.so", RTLD_LAZY | RTLD_NOLOAD);
    union {
        void *symbol;
        culvert_query_function_t *call;
    } query;
    int result = MPI_ERR_UNSUPPORTED_OPERATION;
    if (library != NULL) {
        query.symbol = dlsym(library, "culvert_ompi_query_path");
        result = query.symbol != NULL
                     ? query.call(buffer, bytes, peer, comm, answer, sizeof *answer)
                     : result;
        dlclose(library);
    }
    return result;
}

#endif
