/*
 * NCCL as a provider of large collectives. Destroying one of its communicators waits for the other
 * ranks and for the GPU, so all are kept until MPI_Finalize, and their number is bounded. Its calls
 * may block, so unless a function says otherwise, the caller does not hold the lock.
 */
#ifndef CULVERT_COLL_NCCL_H
#define CULVERT_COLL_NCCL_H

#include "coll/collective.h"
#include "core/core.h"
#include "cuda/nccl_library.h"

/* The state of the provider. The lock guards it. */
typedef struct {
    culvert_core_t *core;
    culvert_link_t comms; /* in the order of their making, which all their ranks share */
    unsigned started;
    bool has_explained;
    unsigned long long calls;
} culvert_nccl_t;

typedef struct {
    culvert_link_t link;
    culvert_nccl_handle_t handle; /* NULL if NCCL could not be started, or has failed since */
    const culvert_gpu_t *gpu;
    CUstream stream; /* for blocking calls */
    bool is_shared;  /* by the blocking calls of all communicators with these members */
    int rank;
    int size;
    uint64_t names[];
} culvert_nccl_comm_t;

/* Both buffers are contiguous, and they overlap only as NCCL allows. */
typedef struct {
    culvert_collective_kind_t kind; /* EXCHANGE is an alltoall */
    int root;
    uint64_t bytes; /* of one rank's block */
    const void *input;
    void *output;
    const culvert_reduction_t *reduction; /* NULL if the call only moves data */
} culvert_nccl_call_t;

/* What each rank tells all others before they start NCCL. */
typedef struct {
    culvert_uuid_t gpu; /* first, since offers are sorted by it */
    char refusal[120];  /* empty if it is ready */
    uint64_t is_threaded;
    culvert_nccl_id_t id; /* from rank 0 */
} culvert_nccl_offer_t;

void culvert_nccl_open(culvert_nccl_t *nccl, culvert_core_t *core);
/* Every rank calls it at the same point of MPI_Finalize. */
void culvert_nccl_close(culvert_nccl_t *nccl);

/* By the size, and the type and operation. Every rank finds the same. */
bool culvert_nccl_suits(const culvert_parameters_t *parameters, int ranks,
                        const culvert_nccl_call_t *call);

/* `gpu` is NULL for a rank that has none. */
void culvert_nccl_offer(culvert_nccl_t *nccl, const culvert_gpu_t *gpu, int rank,
                        culvert_nccl_offer_t *offer);
/* The caller has set the communicator's GPU, rank and size. If the offers rule NCCL out, all ranks
 * fail alike. Otherwise this waits for them. It reorders the offers. */
culvert_status_t culvert_nccl_start(culvert_nccl_comm_t *comm, culvert_nccl_offer_t *offers);
/* After a failure on this rank or another. */
void culvert_nccl_abandon(culvert_nccl_comm_t *comm);

/* Puts the call on a stream, whose context is current. */
culvert_status_t culvert_nccl_launch(culvert_nccl_t *nccl, const culvert_nccl_comm_t *comm,
                                     const culvert_nccl_call_t *call, CUstream stream);
/* Returns when the call has ended. */
culvert_status_t culvert_nccl_run(culvert_nccl_t *nccl, culvert_nccl_comm_t *comm,
                                  const culvert_nccl_call_t *call);

#endif
