/* The calls of <culvert/mpix.h> that libculvert_mpix passes on. MPIX_NAME is culvert_ompi_NAME in
 * Culvert's library. */
#ifndef CULVERT_MPIX_STREAM_CALLS_H
#define CULVERT_MPIX_STREAM_CALLS_H

#define MPIX_SEND                                                                                  \
    const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm
#define MPIX_RECEIVE void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm
#define MPIX_REDUCTION(count)                                                                      \
    const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op
#define MPIX_BLOCKS                                                                                \
    const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf, int recvcount,       \
        MPI_Datatype recvtype, MPI_Comm comm

/* X(name, the communicator whose handler gets an error, parameters, arguments) */
// clang-format off
#define CULVERT_STREAM_CALLS(X)                                                                    \
    X(Stream_create, MPI_COMM_SELF, (MPI_Info info, MPIX_Stream *stream), (info, stream))          \
    X(Stream_free, MPI_COMM_SELF, (MPIX_Stream *stream), (stream))                                 \
    X(Stream_comm_create, comm, (MPI_Comm comm, MPIX_Stream stream, MPI_Comm *newcomm),            \
      (comm, stream, newcomm))                                                                     \
    X(Send_enqueue, comm, (MPIX_SEND), (buf, count, datatype, dest, tag, comm))                    \
    X(Recv_enqueue, comm, (MPIX_RECEIVE, MPI_Status *status),                                      \
      (buf, count, datatype, source, tag, comm, status))                                           \
    X(Isend_enqueue, comm, (MPIX_SEND, MPI_Request *request),                                      \
      (buf, count, datatype, dest, tag, comm, request))                                            \
    X(Irecv_enqueue, comm, (MPIX_RECEIVE, MPI_Request *request),                                   \
      (buf, count, datatype, source, tag, comm, request))                                          \
    X(Wait_enqueue, MPI_COMM_SELF, (MPI_Request *request, MPI_Status *status), (request, status))  \
    X(Waitall_enqueue, MPI_COMM_SELF,                                                              \
      (int count, MPI_Request array_of_requests[], MPI_Status *array_of_statuses),                 \
      (count, array_of_requests, array_of_statuses))                                               \
    X(Allreduce_enqueue, comm, (MPIX_REDUCTION(count), MPI_Comm comm),                             \
      (sendbuf, recvbuf, count, datatype, op, comm))                                               \
    X(Reduce_enqueue, comm, (MPIX_REDUCTION(count), int root, MPI_Comm comm),                      \
      (sendbuf, recvbuf, count, datatype, op, root, comm))                                         \
    X(Reduce_scatter_block_enqueue, comm, (MPIX_REDUCTION(recvcount), MPI_Comm comm),              \
      (sendbuf, recvbuf, recvcount, datatype, op, comm))                                           \
    X(Bcast_enqueue, comm,                                                                         \
      (void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm),                   \
      (buffer, count, datatype, root, comm))                                                       \
    X(Allgather_enqueue, comm, (MPIX_BLOCKS),                                                      \
      (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm))                          \
    X(Alltoall_enqueue, comm, (MPIX_BLOCKS),                                                       \
      (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm))
// clang-format on

#endif
