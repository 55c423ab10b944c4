#include "coll/nccl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_STARTED 16
#define NONE (-1)

void culvert_nccl_open(culvert_nccl_t *nccl, culvert_core_t *core)
{
    *nccl = (culvert_nccl_t){.core = core};
    culvert_list_init(&nccl->comms);
}

/* A failure is ignored, since no call is left to report it. */
static void end(culvert_nccl_comm_t *comm, int (*destroy)(culvert_nccl_handle_t))
{
    if ((comm->handle != NULL || comm->stream != NULL) && culvert_gpu_enter_if_alive(comm->gpu)) {
        if (comm->handle != NULL) {
            destroy(comm->handle);
        }
        if (comm->stream != NULL) {
            culvert_driver.cuStreamDestroy(comm->stream);
        }
        culvert_gpu_leave();
    }
    comm->handle = NULL;
    comm->stream = NULL;
}

void culvert_nccl_close(culvert_nccl_t *nccl)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&nccl->comms)) != NULL;) {
        culvert_nccl_comm_t *comm = CULVERT_CONTAINER(link, culvert_nccl_comm_t, link);
        end(comm, culvert_nccl_library.ncclCommDestroy);
        free(comm);
    }
}

void culvert_nccl_abandon(culvert_nccl_comm_t *comm)
{
    end(comm, culvert_nccl_library.ncclCommAbort);
}

static int type_of(const culvert_reduction_t *reduction)
{
    switch (reduction != NULL ? reduction->element : CULVERT_ELEMENT_UINT8) {
#define SAME_TYPE(name)                                                                            \
    case CULVERT_ELEMENT_##name:                                                                   \
        return CULVERT_NCCL_##name;
        SAME_TYPE(INT8)
        SAME_TYPE(UINT8)
        SAME_TYPE(INT32)
        SAME_TYPE(UINT32)
        SAME_TYPE(INT64)
        SAME_TYPE(UINT64)
        SAME_TYPE(FLOAT16)
        SAME_TYPE(BFLOAT16)
        SAME_TYPE(FLOAT32)
        SAME_TYPE(FLOAT64)
    default:
        return NONE;
    }
}

static int op_of(const culvert_reduction_t *reduction)
{
    static const int ops[] = {[CULVERT_OP_SUM] = CULVERT_NCCL_SUM,
                              [CULVERT_OP_PROD] = CULVERT_NCCL_PROD,
                              [CULVERT_OP_MIN] = CULVERT_NCCL_MIN,
                              [CULVERT_OP_MAX] = CULVERT_NCCL_MAX};
    return reduction->op < CULVERT_COUNT_OF(ops) ? ops[reduction->op] : NONE;
}

bool culvert_nccl_suits(const culvert_parameters_t *parameters, int ranks,
                        const culvert_nccl_call_t *call)
{
    const culvert_reduction_t *reduction = call->reduction;
    const bool has_blocks = call->kind == CULVERT_COLLECTIVE_EXCHANGE ||
                            call->kind == CULVERT_COLLECTIVE_ALLGATHER ||
                            call->kind == CULVERT_COLLECTIVE_REDUCE_SCATTER;
    return parameters->nccl && ranks > 1 &&
           call->bytes * (has_blocks ? ranks : 1) >= parameters->nccl_limit &&
           (reduction == NULL || (reduction->has_kernel && reduction->layout == NULL &&
                                  type_of(reduction) != NONE && op_of(reduction) != NONE));
}

void culvert_nccl_offer(culvert_nccl_t *nccl, const culvert_gpu_t *gpu, int rank,
                        culvert_nccl_offer_t *offer)
{
    culvert_core_lock(nccl->core);
    const bool has_room = nccl->started < MOST_STARTED;
    culvert_core_unlock(nccl->core);
    *offer = (culvert_nccl_offer_t){.is_threaded = nccl->core->launcher.threaded};
    culvert_status_t status =
        gpu == NULL ? CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, "it has no CUDA stream")
        : !has_room
            ? CULVERT_FAIL(CULVERT_BUSY, "it has %d NCCL communicators already", MOST_STARTED)
            : culvert_nccl_load();
    if (status == CULVERT_OK && rank == 0) {
        status = CULVERT_NCCL(ncclGetUniqueId, &offer->id);
    }
    if (status == CULVERT_OK && gpu != NULL) {
        offer->gpu = gpu->uuid;
    } else {
        snprintf(offer->refusal, sizeof offer->refusal, "%s", culvert_cause());
    }
}

static int compare_gpus(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(culvert_uuid_t));
}

static culvert_status_t check_offers(culvert_nccl_offer_t *offers, int size)
{
    for (int rank = 0; rank < size; rank++) {
        if (offers[rank].refusal[0] != '\0') {
            return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "on rank %d, %.*s", rank,
                                (int)sizeof offers->refusal, offers[rank].refusal);
        }
    }
    qsort(offers, size, sizeof *offers, compare_gpus);
    for (int i = 1; i < size; i++) {
        if (culvert_uuid_equal(&offers[i].gpu, &offers[i - 1].gpu)) {
            return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "two of its ranks share a GPU");
        }
    }
    return CULVERT_OK;
}

culvert_status_t culvert_nccl_start(culvert_nccl_comm_t *comm, culvert_nccl_offer_t *offers)
{
    const culvert_nccl_id_t id = offers[0].id;
    for (int rank = 0; rank < comm->size; rank++) {
        comm->is_shared &= !offers[rank].is_threaded;
    }
    culvert_status_t status = check_offers(offers, comm->size);
    if (status != CULVERT_OK || (status = culvert_gpu_enter(comm->gpu)) != CULVERT_OK) {
        return status;
    }
    culvert_nccl_handle_t handle = NULL;
    if ((status = CULVERT_NCCL(ncclCommInitRank, &handle, comm->size, id, comm->rank)) ==
        CULVERT_OK) {
        comm->handle = handle;
        status = CULVERT_CUDA(cuStreamCreateWithPriority, &comm->stream, CU_STREAM_NON_BLOCKING, 0);
    }
    culvert_gpu_leave();
    return status;
}

static culvert_status_t exchange(const culvert_nccl_comm_t *comm, const culvert_nccl_call_t *call,
                                 CUstream stream)
{
    culvert_status_t status =
        culvert_nccl_check(culvert_nccl_library.ncclGroupStart(), "ncclGroupStart");
    if (status != CULVERT_OK) {
        return status;
    }
    for (int peer = 0; status == CULVERT_OK && peer < comm->size; peer++) {
        status = CULVERT_NCCL(ncclSend, (const char *)call->input + peer * call->bytes, call->bytes,
                              CULVERT_NCCL_UINT8, peer, comm->handle, stream);
        if (status == CULVERT_OK) {
            status = CULVERT_NCCL(ncclRecv, (char *)call->output + peer * call->bytes, call->bytes,
                                  CULVERT_NCCL_UINT8, peer, comm->handle, stream);
        }
    }
    const int ended = culvert_nccl_library.ncclGroupEnd();
    return status != CULVERT_OK ? status : culvert_nccl_check(ended, "ncclGroupEnd");
}

culvert_status_t culvert_nccl_launch(culvert_nccl_t *nccl, const culvert_nccl_comm_t *comm,
                                     const culvert_nccl_call_t *call, CUstream stream)
{
    const culvert_reduction_t *reduction = call->reduction;
    const size_t count =
        reduction != NULL ? call->bytes / culvert_element_bytes(reduction->element) : call->bytes;
    const culvert_nccl_type_t type = type_of(reduction);
    const culvert_nccl_op_t op = reduction != NULL ? op_of(reduction) : CULVERT_NCCL_SUM;
    __atomic_fetch_add(&nccl->calls, 1, __ATOMIC_RELAXED);
    switch (call->kind) {
    case CULVERT_COLLECTIVE_ALLREDUCE:
        return CULVERT_NCCL(ncclAllReduce, call->input, call->output, count, type, op, comm->handle,
                            stream);
    case CULVERT_COLLECTIVE_REDUCE:
        return CULVERT_NCCL(ncclReduce, call->input, call->output, count, type, op, call->root,
                            comm->handle, stream);
    case CULVERT_COLLECTIVE_REDUCE_SCATTER:
        return CULVERT_NCCL(ncclReduceScatter, call->input, call->output, count, type, op,
                            comm->handle, stream);
    case CULVERT_COLLECTIVE_BCAST:
        return CULVERT_NCCL(ncclBroadcast, call->input, call->output, count, type, call->root,
                            comm->handle, stream);
    case CULVERT_COLLECTIVE_ALLGATHER:
        return CULVERT_NCCL(ncclAllGather, call->input, call->output, count, type, comm->handle,
                            stream);
    default:
        return exchange(comm, call, stream);
    }
}

/* After a failure in the network, NCCL's kernel would wait for ever. */
static culvert_status_t poll(const culvert_nccl_comm_t *comm)
{
    int error = 0;
    const CUresult result = culvert_driver.cuStreamQuery(comm->stream);
    culvert_status_t status = CULVERT_NCCL(ncclCommGetAsyncError, comm->handle, &error);
    if (status != CULVERT_OK || (status = culvert_nccl_check(error, "NCCL")) != CULVERT_OK) {
        return status;
    }
    return result == CUDA_ERROR_NOT_READY ? CULVERT_PENDING
                                          : culvert_driver_check(result, "cuStreamQuery");
}

culvert_status_t culvert_nccl_run(culvert_nccl_t *nccl, culvert_nccl_comm_t *comm,
                                  const culvert_nccl_call_t *call)
{
    culvert_status_t status = culvert_gpu_enter(comm->gpu);
    if (status != CULVERT_OK) {
        return status;
    }
    if ((status = culvert_nccl_launch(nccl, comm, call, comm->stream)) == CULVERT_OK) {
        while ((status = poll(comm)) == CULVERT_PENDING) {
            nccl->core->launcher.idle();
        }
    }
    culvert_gpu_leave();
    if (status != CULVERT_OK) {
        culvert_nccl_abandon(comm);
    }
    return status;
}
