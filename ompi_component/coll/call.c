#include "coll/call.h"

#include "common/reduction.h"
#include "ompi/mca/topo/base/base.h"

static MPI_Aint extent_of(const ompi_datatype_t *type)
{
    return type->super.ub - type->super.lb;
}

culvert_status_t culvert_operand_block(const coll_operand_t *operand, int index,
                                       culvert_block_t *block, ompi_datatype_t **type)
{
    const size_t count = operand->counts != NULL ? (size_t)operand->counts[index] : operand->count;
    *block = (culvert_block_t){.peer = operand->first_peer + index};
    *type = NULL;
    if (count == 0) {
        return CULVERT_OK;
    }
    *type = operand->types != NULL ? operand->types[index] : operand->type;
    MPI_Aint offset = 0;
    if (operand->wide_displacements != NULL) {
        offset = operand->wide_displacements[index];
    } else if (operand->displacements != NULL) {
        offset = operand->displacements[index] * (operand->types != NULL ? 1 : extent_of(*type));
    } else if (!operand->repeats) {
        offset = (MPI_Aint)(index * count) * extent_of(*type);
    }
    return culvert_ompi_view((const void *)((uintptr_t)operand->address + (uintptr_t)offset), count,
                             *type, &block->view, &block->bytes);
}

/* The rank at one of a topology's places. MPI has checked that there is a topology. */
static int neighbor(ompi_communicator_t *comm, int index, bool sends)
{
    if (OMPI_COMM_IS_DIST_GRAPH(comm)) {
        return sends ? comm->c_topo->mtc.dist_graph->out[index]
                     : comm->c_topo->mtc.dist_graph->in[index];
    }
    if (OMPI_COMM_IS_GRAPH(comm)) {
        const mca_topo_base_comm_graph_2_2_0_t *graph = comm->c_topo->mtc.graph;
        return graph->edges[(comm->c_my_rank > 0 ? graph->index[comm->c_my_rank - 1] : 0) + index];
    }
    int sides[] = {MPI_PROC_NULL, MPI_PROC_NULL};
    mca_topo_base_cart_shift(comm, index / 2, 1, &sides[0], &sides[1]);
    return sides[index % 2];
}

/* The common case, in a fraction of the time: displacements, and a type that needs no reference. */
static bool add_plain_blocks(const coll_operand_t *operand, coll_translation_t *translation)
{
    const ompi_datatype_t *type = operand->type;
    if (operand->blocks == 0 || operand->counts == NULL || operand->types != NULL ||
        !ompi_datatype_is_predefined(type) || (MPI_Aint)type->super.size != extent_of(type)) {
        return false;
    }
    const size_t size = type->super.size;
    for (int i = 0; i < operand->blocks; i++) {
        culvert_block_t *block = &translation->blocks[translation->count + i];
        culvert_view_set(&block->view,
                         (uintptr_t)operand->address + operand->displacements[i] * size, NULL, 0);
        block->bytes = operand->counts[i] * size;
        block->peer = operand->first_peer + i;
        translation->types[translation->count + i] = NULL;
    }
    translation->count += operand->blocks;
    return true;
}

static culvert_status_t add_blocks(const coll_call_t *call, const coll_operand_t *operand,
                                   coll_translation_t *translation, int *added)
{
    const bool sends = operand == &call->send;
    const bool neighbors = call->kind == CULVERT_COLLECTIVE_NEIGHBORS;
    if (!neighbors && add_plain_blocks(operand, translation)) {
        *added = operand->blocks;
        return CULVERT_OK;
    }
    for (int i = 0; i < operand->blocks; i++) {
        /* On a grid, what is sent upwards arrives from below, even if both are the same rank. */
        const int index = neighbors && sends && OMPI_COMM_IS_CART(call->comm) ? i ^ 1 : i;
        const int peer = neighbors ? neighbor(call->comm, index, sends) : operand->first_peer + i;
        if (peer == MPI_PROC_NULL) {
            continue;
        }
        culvert_block_t *block = &translation->blocks[translation->count];
        ompi_datatype_t **type = &translation->types[translation->count];
        const culvert_status_t status = culvert_operand_block(operand, index, block, type);
        if (status != CULVERT_OK) {
            return status;
        }
        if (*type != NULL) {
            culvert_ompi_retain_type(*type);
        }
        block->peer = peer;
        translation->count++;
        ++*added;
    }
    return CULVERT_OK;
}

static culvert_status_t translate_blocks(const coll_call_t *call, coll_translation_t *translation)
{
    culvert_collective_t *collective = &translation->collective;
    const size_t most = (size_t)call->send.blocks + call->receive.blocks;
    if (most > CULVERT_FEW_BLOCKS) {
        culvert_block_t *blocks = malloc(most * (sizeof *blocks + sizeof(ompi_datatype_t *)));
        if (blocks == NULL) {
            return CULVERT_OUT_OF_MEMORY("a collective");
        }
        translation->blocks = blocks;
        translation->types = (ompi_datatype_t **)(blocks + most);
    }
    const culvert_status_t status =
        add_blocks(call, &call->send, translation, &collective->send_count);
    collective->sends = translation->blocks;
    collective->receives = translation->blocks + collective->send_count;
    return status != CULVERT_OK
               ? status
               : add_blocks(call, &call->receive, translation, &collective->receive_count);
}

static void set_elements(culvert_block_t *block, const culvert_reduction_t *reduction,
                         const coll_operand_t *operand, const void *address)
{
    culvert_view_set(&block->view, (uintptr_t)address + culvert_ompi_reduction_shift(reduction),
                     reduction->layout, 0);
    block->bytes = operand->blocks * operand->count * reduction->size;
    block->peer = 0;
}

/* Open MPI's Fortran bindings may free the array when the call returns. */
static culvert_status_t keep_shares(const coll_call_t *call, coll_translation_t *translation)
{
    const size_t bytes = ompi_comm_size(call->comm) * sizeof *call->shares;
    if ((translation->shares = malloc(bytes)) == NULL) {
        return CULVERT_OUT_OF_MEMORY("a collective");
    }
    translation->collective.shares = memcpy(translation->shares, call->shares, bytes);
    return CULVERT_OK;
}

static culvert_status_t translate_reduction(const coll_call_t *call,
                                            coll_translation_t *translation)
{
    culvert_collective_t *collective = &translation->collective;
    culvert_reduction_t *reduction = &collective->reduction;
    ompi_datatype_t *type = call->receive.type;
    translation->op = call->op;
    translation->type = type;
    OBJ_RETAIN(call->op);
    culvert_ompi_retain_type(type);
    culvert_status_t status = culvert_ompi_reduction(call->op, type, reduction);
    collective->in_place = call->send.address == MPI_IN_PLACE;
    set_elements(&translation->blocks[0], reduction, &call->send,
                 collective->in_place ? call->receive.address : call->send.address);
    set_elements(&translation->blocks[1], reduction, &call->receive, call->receive.address);
    collective->sends = &translation->blocks[0];
    collective->receives = &translation->blocks[1];
    collective->send_count = 1;
    if (status == CULVERT_OK && call->shares != NULL && call->facts.form != CULVERT_FORM_BLOCKING) {
        status = keep_shares(call, translation);
    }
    collective->receive_count = 1;
    return status;
}

CULVERT_HOT culvert_status_t culvert_coll_translate(const coll_call_t *call,
                                                    coll_translation_t *translation)
{
    translation->collective = (culvert_collective_t){
        .name = call->name,
        .kind = call->kind,
        .root = call->root,
        .uniform = call->kind == CULVERT_COLLECTIVE_EXCHANGE && call->facts.all_to_all,
        .several_variables = call->receive.types != NULL,
        .shares = call->shares};
    translation->op = NULL;
    translation->shares = NULL;
    translation->count = 0;
    translation->blocks = translation->few_blocks;
    translation->types = translation->few_types;
    return culvert_collective_reduces(&translation->collective)
               ? translate_reduction(call, translation)
               : translate_blocks(call, translation);
}

void culvert_coll_release(coll_translation_t *translation)
{
    for (int i = 0; i < translation->count; i++) {
        if (translation->types[i] != NULL) {
            culvert_ompi_release_type(translation->types[i]);
        }
    }
    if (translation->blocks != translation->few_blocks) {
        free(translation->blocks);
    }
    if (translation->op != NULL) {
        free(translation->shares);
        OBJ_RELEASE(translation->op);
        culvert_ompi_release_type(translation->type);
    }
}
