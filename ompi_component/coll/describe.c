#include "coll/describe.h"

#include "common/halves.h"
#include "ompi/mca/topo/base/base.h"

static coll_operand_t elements(const void *address, int blocks, size_t count, ompi_datatype_t *type)
{
    return (coll_operand_t){
        .address = (void *)address, .blocks = blocks, .count = count, .type = type};
}

static coll_operand_t placed(const void *address, int blocks, const int *counts, const int *places,
                             ompi_datatype_t *type)
{
    return (coll_operand_t){.address = (void *)address,
                            .blocks = blocks,
                            .counts = counts,
                            .displacements = places,
                            .type = type};
}

static bool is_inter(const coll_call_t *call)
{
    return OMPI_COMM_IS_INTER(call->comm);
}

/* How many ranks this one exchanges with, and the number of the first. */
static int peers(const coll_call_t *call)
{
    return ompi_group_size(call->comm->c_remote_group);
}

static int first_peer(const coll_call_t *call)
{
    return is_inter(call) ? ompi_comm_size(call->comm) : 0;
}

/* Field by field, for the reason given at culvert_view_set. The call has started as zeros. */
static inline void set_operand(coll_operand_t *to, coll_operand_t from, int first)
{
    to->address = from.address;
    to->blocks = from.blocks;
    to->first_peer = first;
    to->count = from.count;
    to->counts = from.counts;
    to->displacements = from.displacements;
    to->type = from.type;
}

/* In place, the receive buffer holds the input too. */
static inline void set(coll_call_t *call, culvert_collective_kind_t kind, coll_operand_t send,
                       coll_operand_t receive)
{
    call->kind = kind;
    call->facts.has_team_round = true;
    set_operand(&call->send, send, first_peer(call));
    call->send.read = true;
    set_operand(&call->receive, receive, first_peer(call));
    call->receive.read = send.address == MPI_IN_PLACE;
    call->receive.written = true;
}

/* The same for a collective that only moves data, where a buffer in place has no blocks. */
static inline void set_moving(coll_call_t *call, culvert_collective_kind_t kind,
                              coll_operand_t send, coll_operand_t receive)
{
    send.blocks = send.address != MPI_IN_PLACE ? send.blocks : 0;
    receive.blocks = receive.address != MPI_IN_PLACE ? receive.blocks : 0;
    set(call, kind, send, receive);
}

/* For a call whose blocks all have one size. */
static void size_by_any_block(coll_call_t *call)
{
    const coll_operand_t *operand = call->receive.blocks > 0 ? &call->receive : &call->send;
    call->facts.sized = true;
    call->facts.bytes =
        operand->blocks > 0 && operand->count > 0 ? operand->count * operand->type->super.size : 0;
}

/* Drops the operands that this rank does not have: the one of the root, and the one of the ranks
 * that the root serves. */
static void set_root(coll_call_t *call, int root, coll_operand_t *of_root, coll_operand_t *of_all)
{
    call->root = root == MPI_ROOT ? ompi_comm_rank(call->comm) : first_peer(call) + root;
    of_all->first_peer = call->root;
    if (root == MPI_PROC_NULL || call->root != ompi_comm_rank(call->comm)) {
        of_root->blocks = 0;
    }
    if (root == MPI_ROOT || root == MPI_PROC_NULL) {
        of_all->blocks = 0;
    }
}

void culvert_describe_allgather(coll_call_t *call, PLAIN_PARAMETERS)
{
    set_moving(call, CULVERT_COLLECTIVE_ALLGATHER, elements(send, 1, send_count, send_type),
               elements(receive, peers(call), count, type));
    size_by_any_block(call);
    call->facts.all_to_all = true;
}

void culvert_describe_allgatherv(coll_call_t *call, ALLGATHERV_PARAMETERS)
{
    set_moving(call, CULVERT_COLLECTIVE_ALLGATHER, elements(send, 1, send_count, send_type),
               placed(receive, peers(call), counts, places, type));
    call->facts.sized = true;
    call->facts.all_to_all = true;
    for (int peer = 0; peer < peers(call); peer++) {
        call->facts.bytes = culvert_max(call->facts.bytes, counts[peer] * type->super.size);
        call->facts.all_to_all &= counts[peer] > 0;
    }
}

void culvert_describe_gather(coll_call_t *call, ROOTED_PARAMETERS)
{
    set_moving(call, CULVERT_COLLECTIVE_EXCHANGE, elements(send, 1, send_count, send_type),
               elements(receive, peers(call), count, type));
    set_root(call, root, &call->receive, &call->send);
    size_by_any_block(call);
}

void culvert_describe_gatherv(coll_call_t *call, GATHERV_PARAMETERS)
{
    set_moving(call, CULVERT_COLLECTIVE_EXCHANGE, elements(send, 1, send_count, send_type),
               placed(receive, peers(call), counts, places, type));
    set_root(call, root, &call->receive, &call->send);
}

void culvert_describe_scatter(coll_call_t *call, ROOTED_PARAMETERS)
{
    set_moving(call, CULVERT_COLLECTIVE_EXCHANGE,
               elements(send, peers(call), send_count, send_type),
               elements(receive, 1, count, type));
    set_root(call, root, &call->send, &call->receive);
    size_by_any_block(call);
}

void culvert_describe_scatterv(coll_call_t *call, SCATTERV_PARAMETERS)
{
    set_moving(call, CULVERT_COLLECTIVE_EXCHANGE,
               placed(send, peers(call), send_counts, send_places, send_type),
               elements(receive, 1, count, type));
    set_root(call, root, &call->send, &call->receive);
}

void culvert_describe_bcast(coll_call_t *call, BCAST_PARAMETERS)
{
    set(call, CULVERT_COLLECTIVE_BCAST, (coll_operand_t){0},
        elements(receive, 1, root != MPI_PROC_NULL ? count : 0, type));
    set_root(call, root, &call->send, &call->send);
    call->receive.read = call->root == ompi_comm_rank(call->comm);
    call->receive.written = !call->receive.read;
    size_by_any_block(call);
}

static void set_alltoall(coll_call_t *call, coll_operand_t send, coll_operand_t receive)
{
    const bool in_place = send.address == MPI_IN_PLACE;
    set_moving(call, in_place ? CULVERT_COLLECTIVE_SWAP : CULVERT_COLLECTIVE_EXCHANGE, send,
               receive);
    call->facts.has_team_round = !in_place;
}

void culvert_describe_alltoall(coll_call_t *call, PLAIN_PARAMETERS)
{
    set_alltoall(call, elements(send, peers(call), send_count, send_type),
                 elements(receive, peers(call), count, type));
    size_by_any_block(call);
    call->facts.all_to_all = true;
}

void culvert_describe_alltoallv(coll_call_t *call, ALLTOALLV_PARAMETERS)
{
    set_alltoall(call, placed(send, peers(call), send_counts, send_places, send_type),
                 placed(receive, peers(call), counts, places, type));
}

void culvert_describe_alltoallw(coll_call_t *call, ALLTOALLW_PARAMETERS)
{
    culvert_describe_alltoallv(call, send, send_counts, send_places, NULL, receive, counts, places,
                               NULL);
    call->send.types = send_types;
    call->receive.types = types;
}

static void set_reduction(coll_call_t *call, culvert_collective_kind_t kind, REDUCTION_PARAMETERS)
{
    set(call, kind, elements(send, 1, count, type), elements(receive, 1, count, type));
    call->op = op;
    call->facts.reduces = true;
    call->facts.reduces_halves = culvert_ompi_is_half(type) && ompi_op_is_intrinsic(op);
    size_by_any_block(call);
}

void culvert_describe_allreduce(coll_call_t *call, REDUCTION_PARAMETERS)
{
    set_reduction(call, CULVERT_COLLECTIVE_ALLREDUCE, REDUCTION_ARGUMENTS(send, receive));
    call->facts.all_to_all = true;
}

void culvert_describe_scan(coll_call_t *call, REDUCTION_PARAMETERS)
{
    set_reduction(call, CULVERT_COLLECTIVE_SCAN, REDUCTION_ARGUMENTS(send, receive));
}

void culvert_describe_exscan(coll_call_t *call, REDUCTION_PARAMETERS)
{
    set_reduction(call, CULVERT_COLLECTIVE_EXSCAN, REDUCTION_ARGUMENTS(send, receive));
    call->receive.written = ompi_comm_rank(call->comm) > 0;
    call->receive.blocks = call->receive.written || call->receive.read;
}

void culvert_describe_reduce(coll_call_t *call, REDUCE_PARAMETERS)
{
    /* A rank that has no part in it may give anything. */
    if (root == MPI_PROC_NULL) {
        call->kind = CULVERT_COLLECTIVE_EXCHANGE;
        return;
    }
    set_reduction(call, CULVERT_COLLECTIVE_REDUCE, REDUCTION_ARGUMENTS(send, receive));
    set_root(call, root, &call->receive, &call->send);
}

void culvert_describe_reduce_scatter_block(coll_call_t *call, REDUCTION_PARAMETERS)
{
    set_reduction(call, CULVERT_COLLECTIVE_REDUCE_SCATTER, REDUCTION_ARGUMENTS(send, receive));
    call->send.count *= ompi_comm_size(call->comm);
    call->facts.all_to_all = true;
}

void culvert_describe_reduce_scatter(coll_call_t *call, REDUCE_EACH_PARAMETERS)
{
    set_reduction(call, CULVERT_COLLECTIVE_REDUCE_SCATTER, send, receive,
                  counts[ompi_comm_rank(call->comm)], type, op);
    call->shares = counts;
    call->send.count = 0;
    call->facts.all_to_all = true;
    for (int rank = 0; rank < ompi_comm_size(call->comm); rank++) {
        call->send.count += counts[rank];
        call->facts.bytes = culvert_max(call->facts.bytes, counts[rank] * type->super.size);
        call->facts.all_to_all &= counts[rank] > 0;
    }
}

void culvert_describe_reduce_local(coll_call_t *call, REDUCTION_PARAMETERS)
{
    set_reduction(call, CULVERT_COLLECTIVE_REDUCE_LOCAL, REDUCTION_ARGUMENTS(send, receive));
}

static void set_neighbors(coll_call_t *call, coll_operand_t send, coll_operand_t receive)
{
    /* It fails only without a topology, which MPI has checked. */
    mca_topo_base_neighbor_count(call->comm, &receive.blocks, &send.blocks);
    set(call, CULVERT_COLLECTIVE_NEIGHBORS, send, receive);
    call->facts.has_team_round = false;
}

void culvert_describe_neighbor_alltoall(coll_call_t *call, PLAIN_PARAMETERS)
{
    set_neighbors(call, elements(send, 0, send_count, send_type),
                  elements(receive, 0, count, type));
}

void culvert_describe_neighbor_allgather(coll_call_t *call, PLAIN_PARAMETERS)
{
    culvert_describe_neighbor_alltoall(call, PLAIN_ARGUMENTS(send, receive));
    call->send.repeats = true;
}

void culvert_describe_neighbor_allgatherv(coll_call_t *call, ALLGATHERV_PARAMETERS)
{
    set_neighbors(call, elements(send, 0, send_count, send_type),
                  placed(receive, 0, counts, places, type));
    call->send.repeats = true;
}

void culvert_describe_neighbor_alltoallv(coll_call_t *call, ALLTOALLV_PARAMETERS)
{
    set_neighbors(call, placed(send, 0, send_counts, send_places, send_type),
                  placed(receive, 0, counts, places, type));
}

void culvert_describe_neighbor_alltoallw(coll_call_t *call, NEIGHBOR_W_PARAMETERS)
{
    culvert_describe_neighbor_alltoallv(call, send, send_counts, NULL, NULL, receive, counts, NULL,
                                        NULL);
    call->send.types = send_types;
    call->send.wide_displacements = send_places;
    call->receive.types = types;
    call->receive.wide_displacements = places;
}
