/*
 * Each collective's arguments as a coll_call_t. The macros give each shape of argument list once:
 * as parameters, and as arguments with the two buffers replaced.
 */
#ifndef CULVERT_OMPI_DESCRIBE_H
#define CULVERT_OMPI_DESCRIBE_H

#include "coll/call.h"

#define SEND_ONE const void *send, int send_count, ompi_datatype_t *send_type
#define SEND_EACH                                                                                  \
    const void *send, const int *send_counts, const int *send_places, ompi_datatype_t *send_type
#define RECEIVE_ONE void *receive, int count, ompi_datatype_t *type
#define RECEIVE_EACH void *receive, const int *counts, const int *places, ompi_datatype_t *type
#define TYPED_EACH(place_t)                                                                        \
    const void *send, const int *send_counts, const place_t *send_places,                          \
        ompi_datatype_t *const *send_types, void *receive, const int *counts,                      \
        const place_t *places, ompi_datatype_t *const *types

#define PLAIN_PARAMETERS SEND_ONE, RECEIVE_ONE
#define PLAIN_ARGUMENTS(from, to) from, send_count, send_type, to, count, type
#define ROOTED_PARAMETERS PLAIN_PARAMETERS, int root
#define ROOTED_ARGUMENTS(from, to) PLAIN_ARGUMENTS(from, to), root
#define ALLGATHERV_PARAMETERS SEND_ONE, RECEIVE_EACH
#define ALLGATHERV_ARGUMENTS(from, to) from, send_count, send_type, to, counts, places, type
#define GATHERV_PARAMETERS ALLGATHERV_PARAMETERS, int root
#define GATHERV_ARGUMENTS(from, to) ALLGATHERV_ARGUMENTS(from, to), root
#define SCATTERV_PARAMETERS SEND_EACH, RECEIVE_ONE, int root
#define SCATTERV_ARGUMENTS(from, to)                                                               \
    from, send_counts, send_places, send_type, to, count, type, root
#define ALLTOALLV_PARAMETERS SEND_EACH, RECEIVE_EACH
#define ALLTOALLV_ARGUMENTS(from, to)                                                              \
    from, send_counts, send_places, send_type, to, counts, places, type
#define ALLTOALLW_PARAMETERS TYPED_EACH(int)
#define ALLTOALLW_ARGUMENTS(from, to)                                                              \
    from, send_counts, send_places, send_types, to, counts, places, types
#define NEIGHBOR_W_PARAMETERS TYPED_EACH(MPI_Aint)
#define NEIGHBOR_W_ARGUMENTS ALLTOALLW_ARGUMENTS
#define BCAST_PARAMETERS RECEIVE_ONE, int root
#define BCAST_ARGUMENTS(from, to) to, count, type, root
#define REDUCTION_PARAMETERS const void *send, RECEIVE_ONE, ompi_op_t *op
#define REDUCTION_ARGUMENTS(from, to) from, to, count, type, op
#define REDUCE_PARAMETERS REDUCTION_PARAMETERS, int root
#define REDUCE_ARGUMENTS(from, to) REDUCTION_ARGUMENTS(from, to), root
#define REDUCE_EACH_PARAMETERS                                                                     \
    const void *send, void *receive, const int *counts, ompi_datatype_t *type, ompi_op_t *op
#define REDUCE_EACH_ARGUMENTS(from, to) from, to, counts, type, op

/* X(blocking slot, non-blocking slot, shape) */
#define CULVERT_COLLECTIVES(X)                                                                     \
    X(allgather, iallgather, PLAIN)                                                                \
    X(allgatherv, iallgatherv, ALLGATHERV)                                                         \
    X(allreduce, iallreduce, REDUCTION)                                                            \
    X(alltoall, ialltoall, PLAIN)                                                                  \
    X(alltoallv, ialltoallv, ALLTOALLV)                                                            \
    X(alltoallw, ialltoallw, ALLTOALLW)                                                            \
    X(bcast, ibcast, BCAST)                                                                        \
    X(exscan, iexscan, REDUCTION)                                                                  \
    X(gather, igather, ROOTED)                                                                     \
    X(gatherv, igatherv, GATHERV)                                                                  \
    X(reduce, ireduce, REDUCE)                                                                     \
    X(reduce_scatter, ireduce_scatter, REDUCE_EACH)                                                \
    X(reduce_scatter_block, ireduce_scatter_block, REDUCTION)                                      \
    X(scan, iscan, REDUCTION)                                                                      \
    X(scatter, iscatter, ROOTED)                                                                   \
    X(scatterv, iscatterv, SCATTERV)                                                               \
    X(neighbor_allgather, ineighbor_allgather, PLAIN)                                              \
    X(neighbor_allgatherv, ineighbor_allgatherv, ALLGATHERV)                                       \
    X(neighbor_alltoall, ineighbor_alltoall, PLAIN)                                                \
    X(neighbor_alltoallv, ineighbor_alltoallv, ALLTOALLV)                                          \
    X(neighbor_alltoallw, ineighbor_alltoallw, NEIGHBOR_W)

/* The call has its name, its form and its communicator, and is otherwise all zeros. */
#define CULVERT_DECLARE_DESCRIBE(name, nonblocking, shape)                                         \
    void culvert_describe_##name(coll_call_t *call, shape##_PARAMETERS);
CULVERT_COLLECTIVES(CULVERT_DECLARE_DESCRIBE)

void culvert_describe_reduce_local(coll_call_t *call, REDUCTION_PARAMETERS);

#endif
