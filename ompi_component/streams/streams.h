/* MPIX streams and their communicators, turned into those of src/enqueue. */
#ifndef CULVERT_OMPI_STREAMS_H
#define CULVERT_OMPI_STREAMS_H

#include "common/runtime.h"
#include "enqueue/enqueue.h"
#include "mpix/stream_calls.h"

/* As <culvert/mpix.h> has it. That header needs mpi-ext.h, which Open MPI's source lacks. */
typedef struct culvert_mpix_stream *MPIX_Stream;

#define CULVERT_DECLARE_STREAM_CALL(name, comm, parameters, arguments)                             \
    int culvert_ompi_##name parameters;
CULVERT_STREAM_CALLS(CULVERT_DECLARE_STREAM_CALL)

typedef struct {
    culvert_stream_comm_t core;
    MPI_Comm comm;   /* the application's, for messages; this holds a reference */
    MPI_Comm hidden; /* whose id the collectives have, so that ordinary ones may run beside them */
} stream_comm_t;

/* NULL, with a cause, unless this rank may enqueue calls on it. */
stream_comm_t *culvert_stream_comm_of(MPI_Comm comm);

/* Unless the code is MPI_SUCCESS, tells the recorded cause and calls the handler. Returns the code.
 */
int culvert_stream_raise(const char *call, MPI_Comm comm, int code);

#endif
