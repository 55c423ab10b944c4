/* Enqueued collectives. */
#include "streams/call.h"

#include "common/halves.h"
#include "common/reduction.h"

static int size_of(const stream_call_t *call)
{
    return call->owner->core.group.size;
}

/* Returns whether this rank is the root. */
static bool set_root(stream_call_t *call, int root)
{
    call->core.root = root;
    culvert_stream_call_check(call, root >= 0 && root < size_of(call), MPI_ERR_ROOT,
                              "the communicator has no such root");
    return root == call->owner->core.group.rank;
}

int culvert_ompi_Bcast_enqueue(void *buffer, int count, MPI_Datatype datatype, int root,
                               MPI_Comm comm)
{
    int code = MPI_SUCCESS;
    stream_call_t *call =
        culvert_stream_call_begin("MPIX_Bcast_enqueue", CULVERT_ENQUEUED_BCAST, comm, &code);
    if (call == NULL) {
        return code;
    }
    culvert_stream_call_set(call, set_root(call, root) ? CULVERT_INPUT : CULVERT_OUTPUT, buffer, 1,
                            count, datatype);
    return culvert_stream_call_end(call, NULL);
}

static int exchange(const char *name, culvert_enqueued_kind_t kind, MPIX_BLOCKS)
{
    int code = MPI_SUCCESS;
    stream_call_t *call = culvert_stream_call_begin(name, kind, comm, &code);
    if (call == NULL) {
        return code;
    }
    culvert_stream_operand_t *input = &call->core.operands[CULVERT_INPUT];
    const culvert_stream_operand_t *output = &call->core.operands[CULVERT_OUTPUT];
    const int blocks = kind == CULVERT_ENQUEUED_ALLTOALL ? size_of(call) : 1;
    culvert_stream_call_set(call, CULVERT_OUTPUT, recvbuf, size_of(call), recvcount, recvtype);
    const uint64_t block = output->bytes / size_of(call);
    if (sendbuf == MPI_IN_PLACE) {
        const int first = kind == CULVERT_ENQUEUED_ALLTOALL ? 0 : call->owner->core.group.rank;
        input->view = culvert_view_at(output->view, first * block);
        input->bytes = blocks * block;
    } else {
        culvert_stream_call_set(call, CULVERT_INPUT, sendbuf, blocks, sendcount, sendtype);
    }
    culvert_stream_call_check(call, input->bytes == blocks * block, MPI_ERR_TRUNCATE,
                              "a block that is sent and one that is received differ in size");
    return culvert_stream_call_end(call, NULL);
}

int culvert_ompi_Allgather_enqueue(MPIX_BLOCKS)
{
    return exchange("MPIX_Allgather_enqueue", CULVERT_ENQUEUED_ALLGATHER, sendbuf, sendcount,
                    sendtype, recvbuf, recvcount, recvtype, comm);
}

int culvert_ompi_Alltoall_enqueue(MPIX_BLOCKS)
{
    return exchange("MPIX_Alltoall_enqueue", CULVERT_ENQUEUED_ALLTOALL, sendbuf, sendcount,
                    sendtype, recvbuf, recvcount, recvtype, comm);
}

static bool is_defined_on(MPI_Op op, MPI_Datatype type)
{
    char *message = NULL;
    const bool defined = op != MPI_REPLACE && op != MPI_NO_OP &&
                         (culvert_ompi_is_half(type) || ompi_op_is_valid(op, type, &message, ""));
    free(message);
    return defined;
}

static bool set_reduction(stream_call_t *call, int count, MPI_Datatype type, MPI_Op op)
{
    const bool has_op = op != NULL && op != MPI_OP_NULL;
    if (culvert_stream_call_check_elements(call, count, type) &&
        culvert_stream_call_check(call, has_op, MPI_ERR_OP, "the operation is null") && has_op &&
        culvert_stream_call_check(call, ompi_op_is_intrinsic(op), MPI_ERR_OP,
                                  "an operation of your own runs only on your thread, and so "
                                  "not on a stream") &&
        culvert_stream_call_check(call, is_defined_on(op, type), MPI_ERR_OP,
                                  "the operation is not defined on the datatype")) {
        call->core.count = (uint64_t)count;
        call->code = culvert_ompi_error(culvert_ompi_reduction(op, type, &call->core.reduction));
    }
    return call->code == MPI_SUCCESS;
}

/* The operand is all the bytes that the elements span. */
static void set_span(stream_call_t *call, int side, const void *address, int blocks,
                     MPI_Datatype type)
{
    const uint64_t count = blocks * call->core.count;
    culvert_stream_call_set(call, side, address, blocks, (int)call->core.count, type);
    call->core.operands[side].view = culvert_view_of(address);
    call->core.operands[side].bytes =
        count > 0 ? (uint64_t)culvert_reduction_reach(&call->core.reduction, count).high : 0;
}

static int reduce(const char *name, culvert_enqueued_kind_t kind, MPIX_REDUCTION(count), int root,
                  MPI_Comm comm)
{
    int code = MPI_SUCCESS;
    stream_call_t *call = culvert_stream_call_begin(name, kind, comm, &code);
    if (call == NULL) {
        return code;
    }
    const bool has_output = kind != CULVERT_ENQUEUED_REDUCE || set_root(call, root);
    if (set_reduction(call, count, datatype, op)) {
        set_span(call, CULVERT_INPUT, sendbuf == MPI_IN_PLACE && has_output ? recvbuf : sendbuf,
                 kind == CULVERT_ENQUEUED_REDUCE_SCATTER ? size_of(call) : 1, datatype);
        if (has_output) {
            set_span(call, CULVERT_OUTPUT, recvbuf, 1, datatype);
        }
    }
    return culvert_stream_call_end(call, NULL);
}

int culvert_ompi_Allreduce_enqueue(MPIX_REDUCTION(count), MPI_Comm comm)
{
    return reduce("MPIX_Allreduce_enqueue", CULVERT_ENQUEUED_ALLREDUCE, sendbuf, recvbuf, count,
                  datatype, op, 0, comm);
}

int culvert_ompi_Reduce_enqueue(MPIX_REDUCTION(count), int root, MPI_Comm comm)
{
    return reduce("MPIX_Reduce_enqueue", CULVERT_ENQUEUED_REDUCE, sendbuf, recvbuf, count, datatype,
                  op, root, comm);
}

int culvert_ompi_Reduce_scatter_block_enqueue(MPIX_REDUCTION(recvcount), MPI_Comm comm)
{
    return reduce("MPIX_Reduce_scatter_block_enqueue", CULVERT_ENQUEUED_REDUCE_SCATTER, sendbuf,
                  recvbuf, recvcount, datatype, op, 0, comm);
}
