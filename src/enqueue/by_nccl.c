#include "enqueue/by_nccl.h"

static culvert_nccl_call_t describe(const culvert_stream_comm_t *comm,
                                    const culvert_enqueued_t *call)
{
    return (culvert_nccl_call_t){.kind = culvert_enqueued_collective(call),
                                 .root = call->root,
                                 .bytes = culvert_enqueued_block_bytes(call, comm->group.size),
                                 .reduction =
                                     culvert_enqueued_reduces(call) ? &call->reduction : NULL};
}

bool culvert_enqueued_suits_nccl(const culvert_stream_comm_t *comm, const culvert_enqueued_t *call)
{
    if (comm->nccl == NULL || comm->nccl->handle == NULL || culvert_enqueued_is_message(call)) {
        return false;
    }
    const culvert_nccl_call_t described = describe(comm, call);
    return culvert_nccl_suits(&comm->group.coll->core->parameters, comm->group.size, &described);
}

bool culvert_nccl_needs_shadow(const culvert_enqueued_t *call, int side)
{
    const culvert_view_t view = call->operands[side].view;
    const bool in_place =
        call->operands[CULVERT_INPUT].view.base == call->operands[CULVERT_OUTPUT].view.base;
    return view.layout != NULL ||
           (culvert_enqueued_reduces(call) &&
            view.base % culvert_element_alignment(call->reduction.element) != 0) ||
           (in_place && side == CULVERT_OUTPUT && culvert_enqueued_scatters(call));
}

static void *address_of(const culvert_stream_operand_t *operand)
{
    return operand->bytes == 0    ? NULL
           : operand->is_shadowed ? operand->shadow
                                  : culvert_view_pointer(operand->view);
}

void culvert_emit_by_nccl(culvert_emitter_t *emitter, const culvert_stream_comm_t *comm,
                          const culvert_enqueued_t *call)
{
    culvert_nccl_call_t described = describe(comm, call);
    void *input = address_of(&call->operands[CULVERT_INPUT]);
    void *output = address_of(&call->operands[CULVERT_OUTPUT]);
    described.input = input != NULL ? input : output;
    described.output = output != NULL ? output : input;
    if (culvert_emitter_flush(emitter)) {
        emitter->status = culvert_nccl_launch(&comm->group.coll->nccl, comm->nccl, &described,
                                              emitter->stream->handle);
    }
}
