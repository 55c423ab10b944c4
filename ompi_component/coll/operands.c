#include "coll/operands.h"

#include "ompi/mca/topo/base/base.h"

/* The signatures are uniform, and not every collective's operands depend on all of it. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static staging_operand_t elements(const void *address, size_t count, ompi_datatype_t *type)
{
    return (staging_operand_t){
        .address = (void *)address, .blocks = 1, .count = count, .type = type};
}

static staging_operand_t blocks(const void *address, int count, const int *counts,
                                const int *places, ompi_datatype_t *type)
{
    return (staging_operand_t){.address = (void *)address,
                               .blocks = count,
                               .counts = counts,
                               .displacements = places,
                               .type = type};
}

/* In place, the receive buffer holds the input too. */
static void set(staging_t *staging, staging_operand_t send, staging_operand_t receive)
{
    staging->send = send;
    staging->send.read = true;
    staging->receive = receive;
    staging->receive.read = send.address == MPI_IN_PLACE;
    staging->receive.written = true;
}

/* How many ranks this one exchanges with. */
static int peers(ompi_communicator_t *comm)
{
    return ompi_group_size(comm->c_remote_group);
}

static bool is_root(int root, ompi_communicator_t *comm)
{
    return root == (OMPI_COMM_IS_INTER(comm) ? MPI_ROOT : ompi_comm_rank(comm));
}

/* Drops the operands that this rank does not have: the one of the root, and the one of the ranks
 * that the root serves. */
static void keep_own(staging_operand_t *of_root, staging_operand_t *of_all, int root,
                     ompi_communicator_t *comm)
{
    if (!is_root(root, comm)) {
        of_root->blocks = 0;
    }
    if (root == MPI_ROOT || root == MPI_PROC_NULL) {
        of_all->blocks = 0;
    }
}

void culvert_operands_allgather(staging_t *staging, PLAIN_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, elements(send, send_count, send_type),
        elements(receive, (size_t)count * peers(comm), type));
}

void culvert_operands_allgatherv(staging_t *staging, ALLGATHERV_PARAMETERS,
                                 ompi_communicator_t *comm)
{
    set(staging, elements(send, send_count, send_type),
        blocks(receive, peers(comm), counts, places, type));
}

void culvert_operands_gather(staging_t *staging, ROOTED_PARAMETERS, ompi_communicator_t *comm)
{
    culvert_operands_allgather(staging, PLAIN_ARGUMENTS(send, receive), comm);
    keep_own(&staging->receive, &staging->send, root, comm);
}

void culvert_operands_gatherv(staging_t *staging, GATHERV_PARAMETERS, ompi_communicator_t *comm)
{
    culvert_operands_allgatherv(staging, ALLGATHERV_ARGUMENTS(send, receive), comm);
    keep_own(&staging->receive, &staging->send, root, comm);
}

void culvert_operands_scatter(staging_t *staging, ROOTED_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, elements(send, (size_t)send_count * peers(comm), send_type),
        elements(receive, count, type));
    keep_own(&staging->send, &staging->receive, root, comm);
}

void culvert_operands_scatterv(staging_t *staging, SCATTERV_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, blocks(send, peers(comm), send_counts, send_places, send_type),
        elements(receive, count, type));
    keep_own(&staging->send, &staging->receive, root, comm);
}

void culvert_operands_bcast(staging_t *staging, BCAST_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, (staging_operand_t){0},
        elements(receive, root != MPI_PROC_NULL ? count : 0, type));
    staging->receive.read = is_root(root, comm);
    staging->receive.written = !is_root(root, comm);
}

void culvert_operands_alltoall(staging_t *staging, PLAIN_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, elements(send, (size_t)send_count * peers(comm), send_type),
        elements(receive, (size_t)count * peers(comm), type));
}

void culvert_operands_alltoallv(staging_t *staging, ALLTOALLV_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, blocks(send, peers(comm), send_counts, send_places, send_type),
        blocks(receive, peers(comm), counts, places, type));
}

void culvert_operands_alltoallw(staging_t *staging, ALLTOALLW_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, blocks(send, peers(comm), send_counts, send_places, NULL),
        blocks(receive, peers(comm), counts, places, NULL));
    staging->send.types = send_types;
    staging->receive.types = types;
}

void culvert_operands_allreduce(staging_t *staging, REDUCTION_PARAMETERS, ompi_communicator_t *comm)
{
    set(staging, elements(send, count, type), elements(receive, count, type));
}

void culvert_operands_scan(staging_t *staging, REDUCTION_PARAMETERS, ompi_communicator_t *comm)
{
    culvert_operands_allreduce(staging, REDUCTION_ARGUMENTS(send, receive), comm);
}

void culvert_operands_exscan(staging_t *staging, REDUCTION_PARAMETERS, ompi_communicator_t *comm)
{
    culvert_operands_allreduce(staging, REDUCTION_ARGUMENTS(send, receive), comm);
    staging->receive.written = ompi_comm_rank(comm) > 0;
}

void culvert_operands_reduce(staging_t *staging, REDUCE_PARAMETERS, ompi_communicator_t *comm)
{
    culvert_operands_allreduce(staging, REDUCTION_ARGUMENTS(send, receive), comm);
    keep_own(&staging->receive, &staging->send, root, comm);
}

static void set_scattered(staging_t *staging, const void *send, void *receive, size_t total,
                          size_t own, ompi_datatype_t *type)
{
    set(staging, elements(send, total, type),
        elements(receive, send == MPI_IN_PLACE ? total : own, type));
}

void culvert_operands_reduce_scatter(staging_t *staging, REDUCE_EACH_PARAMETERS,
                                     ompi_communicator_t *comm)
{
    size_t total = 0;
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        total += counts[rank];
    }
    set_scattered(staging, send, receive, total, counts[ompi_comm_rank(comm)], type);
}

void culvert_operands_reduce_scatter_block(staging_t *staging, REDUCTION_PARAMETERS,
                                           ompi_communicator_t *comm)
{
    set_scattered(staging, send, receive, (size_t)count * ompi_comm_size(comm), count, type);
}

void culvert_operands_reduce_local(staging_t *staging, const void *send, RECEIVE_ONE)
{
    set(staging, elements(send, count, type), elements(receive, count, type));
    staging->receive.read = true;
}

typedef struct {
    int in;
    int out;
} degrees_t;

static degrees_t degrees(ompi_communicator_t *comm)
{
    degrees_t found = {0};
    /* It fails only without a topology, which MPI has checked. */
    mca_topo_base_neighbor_count(comm, &found.in, &found.out);
    return found;
}

/* The block of a neighbour that is MPI_PROC_NULL keeps its contents. */
static void set_neighbors(staging_t *staging, staging_operand_t send, staging_operand_t receive)
{
    set(staging, send, receive);
    staging->receive.read = true;
}

void culvert_operands_neighbor_allgather(staging_t *staging, PLAIN_PARAMETERS,
                                         ompi_communicator_t *comm)
{
    set_neighbors(staging, elements(send, send_count, send_type),
                  elements(receive, (size_t)count * degrees(comm).in, type));
}

void culvert_operands_neighbor_allgatherv(staging_t *staging, ALLGATHERV_PARAMETERS,
                                          ompi_communicator_t *comm)
{
    set_neighbors(staging, elements(send, send_count, send_type),
                  blocks(receive, degrees(comm).in, counts, places, type));
}

void culvert_operands_neighbor_alltoall(staging_t *staging, PLAIN_PARAMETERS,
                                        ompi_communicator_t *comm)
{
    const degrees_t degree = degrees(comm);
    set_neighbors(staging, elements(send, (size_t)send_count * degree.out, send_type),
                  elements(receive, (size_t)count * degree.in, type));
}

void culvert_operands_neighbor_alltoallv(staging_t *staging, ALLTOALLV_PARAMETERS,
                                         ompi_communicator_t *comm)
{
    const degrees_t degree = degrees(comm);
    set_neighbors(staging, blocks(send, degree.out, send_counts, send_places, send_type),
                  blocks(receive, degree.in, counts, places, type));
}

void culvert_operands_neighbor_alltoallw(staging_t *staging, NEIGHBOR_W_PARAMETERS,
                                         ompi_communicator_t *comm)
{
    culvert_operands_neighbor_alltoallv(staging, send, send_counts, NULL, NULL, receive, counts,
                                        NULL, NULL, comm);
    staging->send.types = send_types;
    staging->send.wide_displacements = send_places;
    staging->receive.types = types;
    staging->receive.wide_displacements = places;
}

/* NOLINTEND(misc-unused-parameters) */
