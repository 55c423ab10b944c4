/* An enqueued call, with the references that keep its datatypes. */
#ifndef CULVERT_OMPI_STREAM_CALL_H
#define CULVERT_OMPI_STREAM_CALL_H

#include "common/datatype.h"
#include "ompi/request/request.h"
#include "streams/streams.h"

typedef struct {
    culvert_enqueued_t core;
    stream_comm_t *owner;
    int code; /* of the first argument that was wrong, whose cause is recorded */
    ompi_datatype_t *types[CULVERT_OPERANDS];
    MPI_Status *status;
    bool has_request;
    ompi_request_t request;
} stream_call_t;

/* NULL if it has raised an error, which is then in `code`. */
stream_call_t *culvert_stream_call_begin(const char *name, culvert_enqueued_kind_t kind,
                                         MPI_Comm comm, int *code);
/* Yields `is_right`, and false too if an earlier argument was wrong. */
bool culvert_stream_call_check(stream_call_t *call, bool is_right, int code, const char *cause);
bool culvert_stream_call_check_elements(stream_call_t *call, int count, MPI_Datatype type);
/* `blocks` times `count` elements. */
void culvert_stream_call_set(stream_call_t *call, int side, const void *address, int blocks,
                             int count, MPI_Datatype type);
/* Enqueues it, or with wrong arguments frees it. It raises and returns any error, or else that of
 * an earlier call. `request` is NULL unless the wait comes later. */
int culvert_stream_call_end(stream_call_t *call, MPI_Request *request);
/* Raises and returns the failure of a call that has run, once. */
int culvert_stream_raise_earlier(const char *name, stream_comm_t *owner);

#endif
