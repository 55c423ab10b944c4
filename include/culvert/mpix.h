/*
 * Culvert's extensions of MPI. `pkg-config --cflags --libs culvert-mpix` gives the flags, and with
 * those a plain <mpi.h> includes this file too.
 */
#ifndef CULVERT_MPIX_H
#define CULVERT_MPIX_H

#include <mpi.h>
/* It comes first, so that a later include cannot undo what follows. */
#include <mpi-ext.h>

#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1

#ifdef __cplusplus
extern "C" {
#endif

extern struct ompi_predefined_datatype_t ompi_mpi_short_float;
extern struct ompi_predefined_datatype_t culvert_mpix_bfloat16;

/*
 * Calls in a CUDA stream's order, by MPICH's names. Each _enqueue call returns at once, runs after
 * the stream's earlier work and before its later work, and can be captured in a graph. In a job
 * that does not run on Culvert, all but the first give MPI_ERR_UNSUPPORTED_OPERATION.
 *
 *   MPI_Info_set(info, "type", "cudaStream_t");
 *   MPIX_Info_set_hex(info, "value", &cuda_stream, sizeof cuda_stream);
 *   MPIX_Stream_create(info, &stream);
 *   MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);
 */
typedef struct culvert_mpix_stream *MPIX_Stream;
#define MPIX_STREAM_NULL ((MPIX_Stream)0)

int MPIX_Info_set_hex(MPI_Info info, const char *key, const void *value, int value_size);
int MPIX_Stream_create(MPI_Info info, MPIX_Stream *stream);
int MPIX_Stream_free(MPIX_Stream *stream);
int MPIX_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm *newcomm);

/* A status is written when the stream gets there, and must exist until then. */
int MPIX_Send_enqueue(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
                      MPI_Comm comm);
int MPIX_Recv_enqueue(void *buf, int count, MPI_Datatype datatype, int source, int tag,
                      MPI_Comm comm, MPI_Status *status);
int MPIX_Isend_enqueue(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
                       MPI_Comm comm, MPI_Request *request);
int MPIX_Irecv_enqueue(void *buf, int count, MPI_Datatype datatype, int source, int tag,
                       MPI_Comm comm, MPI_Request *request);
int MPIX_Wait_enqueue(MPI_Request *request, MPI_Status *status);
int MPIX_Waitall_enqueue(int count, MPI_Request array_of_requests[], MPI_Status *array_of_statuses);

int MPIX_Allreduce_enqueue(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
                           MPI_Op op, MPI_Comm comm);
int MPIX_Reduce_enqueue(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
                        MPI_Op op, int root, MPI_Comm comm);
int MPIX_Reduce_scatter_block_enqueue(const void *sendbuf, void *recvbuf, int recvcount,
                                      MPI_Datatype datatype, MPI_Op op, MPI_Comm comm);
int MPIX_Bcast_enqueue(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm);
int MPIX_Allgather_enqueue(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                           int recvcount, MPI_Datatype recvtype, MPI_Comm comm);
int MPIX_Alltoall_enqueue(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                          int recvcount, MPI_Datatype recvtype, MPI_Comm comm);

#ifdef __cplusplus
}
#endif

/* For MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX. In a job that does not run on Culvert, a call with
 * one of these gives MPI_ERR_TYPE, unless it is the float16 of Open MPI 5. */
#undef MPIX_C_FLOAT16
#define MPIX_C_FLOAT16 OMPI_PREDEFINED_GLOBAL(MPI_Datatype, ompi_mpi_short_float)
#define MPIX_BFLOAT16 OMPI_PREDEFINED_GLOBAL(MPI_Datatype, culvert_mpix_bfloat16)
#define MPIX_C_BF16 MPIX_BFLOAT16

#endif
