#include "streams/call.h"

static void on_released(culvert_callback_t *callback)
{
    stream_call_t *call = CULVERT_CONTAINER(callback, stream_call_t, core.released);
    for (int side = 0; side < CULVERT_OPERANDS; side++) {
        if (call->types[side] != NULL) {
            culvert_ompi_release_type(call->types[side]);
        }
    }
    if (call->has_request) {
        OMPI_REQUEST_FINI(&call->request);
        OBJ_DESTRUCT(&call->request);
    }
    free(call);
}

stream_call_t *culvert_stream_call_begin(const char *name, culvert_enqueued_kind_t kind,
                                         MPI_Comm comm, int *code)
{
    stream_comm_t *owner = culvert_stream_comm_of(comm);
    stream_call_t *call = owner != NULL ? calloc(1, sizeof *call) : NULL;
    if (call == NULL) {
        *code = culvert_stream_raise(
            name, comm,
            owner == NULL ? MPI_ERR_COMM : culvert_ompi_error(CULVERT_OUT_OF_MEMORY("a call")));
        return NULL;
    }
    call->owner = owner;
    call->core.name = name;
    call->core.kind = kind;
    call->core.released.call = on_released;
    return call;
}

bool culvert_stream_call_check(stream_call_t *call, bool is_right, int code, const char *cause)
{
    if (call->code == MPI_SUCCESS && !is_right) {
        call->code = CULVERT_FAIL(code, "%s", cause);
    }
    return call->code == MPI_SUCCESS;
}

bool culvert_stream_call_check_elements(stream_call_t *call, int count, MPI_Datatype type)
{
    return culvert_stream_call_check(call, count >= 0, MPI_ERR_COUNT, "a count is negative") &&
           culvert_stream_call_check(
               call, type != NULL && type != MPI_DATATYPE_NULL && ompi_datatype_is_committed(type),
               MPI_ERR_TYPE, "a datatype is null, or is not committed");
}

void culvert_stream_call_set(stream_call_t *call, int side, const void *address, int blocks,
                             int count, MPI_Datatype type)
{
    culvert_stream_operand_t *operand = &call->core.operands[side];
    if (!culvert_stream_call_check_elements(call, count, type) ||
        !culvert_stream_call_check(call, address != MPI_IN_PLACE, MPI_ERR_BUFFER,
                                   "this buffer cannot be MPI_IN_PLACE") ||
        !culvert_stream_call_check(call,
                                   address != NULL || count == 0 || type->super.size == 0 ||
                                       type->super.true_lb != 0,
                                   MPI_ERR_BUFFER, "a buffer is NULL")) {
        return;
    }
    call->code = culvert_ompi_error(
        culvert_ompi_view(address, (size_t)blocks * count, type, &operand->view, &operand->bytes));
    call->types[side] = type;
    culvert_ompi_retain_type(type);
}

int culvert_stream_raise_earlier(const char *name, stream_comm_t *owner)
{
    return culvert_stream_raise(name, owner->comm,
                                culvert_ompi_error(culvert_enqueue_collect_failure(&owner->core)));
}

/* A collective with no data is nothing on every rank. */
static bool is_empty(const culvert_enqueued_t *call)
{
    return !culvert_enqueued_is_message(call) && call->operands[CULVERT_INPUT].bytes == 0 &&
           call->operands[CULVERT_OUTPUT].bytes == 0;
}

int culvert_stream_call_end(stream_call_t *call, MPI_Request *request)
{
    stream_comm_t *owner = call->owner;
    const char *name = call->core.name;
    int code = call->code;
    if (code != MPI_SUCCESS || is_empty(&call->core)) {
        on_released(&call->core.released);
    } else {
        code = culvert_ompi_error(culvert_enqueue(&owner->core, &call->core, request == NULL));
        if (code == MPI_SUCCESS && request != NULL) {
            *request = &call->request;
        }
    }
    return code != MPI_SUCCESS ? culvert_stream_raise(name, owner->comm, code)
                               : culvert_stream_raise_earlier(name, owner);
}
