/* Enqueued sends, receives and waits. */
#include "streams/call.h"

#include "pml/pml.h"

#define WRONG_WAIT "the request of an enqueued call needs MPIX_Wait_enqueue"

static int refuse_free(ompi_request_t **request)
{
    (void)request;
    culvert_ompi_fail("a wait or a free", CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, WRONG_WAIT));
    return MPI_ERR_REQUEST;
}

static int refuse_cancel(ompi_request_t *request, int complete)
{
    (void)request, (void)complete;
    return MPI_ERR_REQUEST;
}

/* To Open MPI's own calls, it is a request that has failed. */
static void make_request(stream_call_t *call)
{
    ompi_request_t *request = &call->request;
    OBJ_CONSTRUCT(request, ompi_request_t);
    call->has_request = true;
    request->req_type = OMPI_REQUEST_PML;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_complete = REQUEST_COMPLETED;
    request->req_persistent = false;
    request->req_status = ompi_status_empty;
    request->req_status.MPI_ERROR = MPI_ERR_REQUEST;
    request->req_mpi_object.comm = call->owner->comm;
    request->req_free = refuse_free;
    request->req_cancel = refuse_cancel;
}

static void write_status(const culvert_enqueued_t *core)
{
    culvert_pml_set_status(CULVERT_CONTAINER(core, stream_call_t, core)->status,
                           &core->request.match, false);
}

static void want_status(stream_call_t *call, MPI_Status *status)
{
    call->status = status;
    call->core.on_ended = status != MPI_STATUS_IGNORE && call->core.kind == CULVERT_ENQUEUED_RECEIVE
                              ? write_status
                              : NULL;
}

static void describe(stream_call_t *call, const void *address, int count, MPI_Datatype type,
                     int rank, int tag)
{
    MPI_Comm comm = call->owner->comm;
    culvert_request_t *request = &call->core.request;
    const bool sends = call->core.kind == CULVERT_ENQUEUED_SEND;
    call->core.no_peer = rank == MPI_PROC_NULL;
    if (!culvert_stream_call_check(call,
                                   call->core.no_peer || (!sends && rank == MPI_ANY_SOURCE) ||
                                       !ompi_comm_peer_invalid(comm, rank),
                                   MPI_ERR_RANK, "the communicator has no such rank") ||
        !culvert_stream_call_check(
            call, (tag >= 0 && tag <= mca_pml.pml_max_tag) || (!sends && tag == MPI_ANY_TAG),
            MPI_ERR_TAG, "the tag is out of range")) {
        return;
    }
    culvert_stream_call_set(call, sends ? CULVERT_INPUT : CULVERT_OUTPUT, address,
                            !call->core.no_peer, count, type);
    request->envelope =
        (culvert_envelope_t){culvert_ompi_id(comm), sends ? ompi_comm_rank(comm) : rank, tag};
    request->flags = culvert_ompi_request_flags(comm);
    request->peer = call->core.no_peer ? 0 : culvert_ompi_peer(comm, rank);
    request->match = (culvert_match_t){MPI_PROC_NULL, MPI_ANY_TAG, 0};
}

typedef struct {
    const char *name;
    culvert_enqueued_kind_t kind;
    bool waits;
    MPI_Status *status;
    MPI_Request *request;
} form_t;

static int enqueue(form_t form, const void *address, int count, MPI_Datatype type, int rank,
                   int tag, MPI_Comm comm)
{
    int code = MPI_SUCCESS;
    if (form.request != NULL) {
        *form.request = MPI_REQUEST_NULL;
    }
    stream_call_t *call = culvert_stream_call_begin(form.name, form.kind, comm, &code);
    if (call == NULL) {
        return code;
    }
    culvert_stream_call_check(call, form.waits || form.request != NULL, MPI_ERR_REQUEST,
                              "the place for the request is NULL");
    describe(call, address, count, type, rank, tag);
    want_status(call, form.status);
    if (!form.waits) {
        make_request(call);
    }
    return culvert_stream_call_end(call, form.request);
}

int culvert_ompi_Send_enqueue(MPIX_SEND)
{
    return enqueue((form_t){"MPIX_Send_enqueue", CULVERT_ENQUEUED_SEND, true, NULL, NULL}, buf,
                   count, datatype, dest, tag, comm);
}

int culvert_ompi_Recv_enqueue(MPIX_RECEIVE, MPI_Status *status)
{
    return enqueue((form_t){"MPIX_Recv_enqueue", CULVERT_ENQUEUED_RECEIVE, true, status, NULL}, buf,
                   count, datatype, source, tag, comm);
}

int culvert_ompi_Isend_enqueue(MPIX_SEND, MPI_Request *request)
{
    return enqueue((form_t){"MPIX_Isend_enqueue", CULVERT_ENQUEUED_SEND, false, NULL, request}, buf,
                   count, datatype, dest, tag, comm);
}

int culvert_ompi_Irecv_enqueue(MPIX_RECEIVE, MPI_Request *request)
{
    return enqueue((form_t){"MPIX_Irecv_enqueue", CULVERT_ENQUEUED_RECEIVE, false, NULL, request},
                   buf, count, datatype, source, tag, comm);
}

static int wait_for(const char *name, MPI_Request *request, MPI_Status *status)
{
    if (request != NULL && *request == MPI_REQUEST_NULL) {
        return PMPI_Wait(request, status);
    }
    if (request == NULL || *request == NULL || (*request)->req_free != refuse_free) {
        return culvert_stream_raise(
            name, MPI_COMM_SELF,
            CULVERT_FAIL(MPI_ERR_REQUEST, "the request is not that of an enqueued call"));
    }
    stream_call_t *call = CULVERT_CONTAINER(*request, stream_call_t, request);
    stream_comm_t *owner = call->owner;
    want_status(call, status);
    const culvert_status_t result = culvert_enqueue_wait(&owner->core, &call->core);
    if (result == CULVERT_ERROR_ARGUMENT) {
        return culvert_stream_raise(name, owner->comm, MPI_ERR_REQUEST);
    }
    *request = MPI_REQUEST_NULL;
    return result != CULVERT_OK
               ? culvert_stream_raise(name, owner->comm, culvert_ompi_error(result))
               : culvert_stream_raise_earlier(name, owner);
}

int culvert_ompi_Wait_enqueue(MPI_Request *request, MPI_Status *status)
{
    return wait_for("MPIX_Wait_enqueue", request, status);
}

/* It waits for all that it can, and returns the first error. */
int culvert_ompi_Waitall_enqueue(int count, MPI_Request array_of_requests[],
                                 MPI_Status *array_of_statuses)
{
    static const char name[] = "MPIX_Waitall_enqueue";
    if (count < 0 || (count > 0 && array_of_requests == NULL)) {
        return culvert_stream_raise(
            name, MPI_COMM_SELF,
            CULVERT_FAIL(MPI_ERR_ARG, "the count is negative, or the requests are NULL"));
    }
    int first = MPI_SUCCESS;
    for (int i = 0; i < count; i++) {
        const int code = wait_for(name, &array_of_requests[i],
                                  array_of_statuses != MPI_STATUSES_IGNORE ? &array_of_statuses[i]
                                                                           : MPI_STATUS_IGNORE);
        first = first != MPI_SUCCESS ? first : code;
    }
    return first;
}
