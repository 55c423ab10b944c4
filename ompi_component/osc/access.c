#include "osc/access.h"

#include "common/halves.h"
#include "common/handover.h"
#include "common/kernels.h"
#include "common/reduction.h"
#include "ompi/datatype/ompi_datatype_internal.h"
#include "rma/epoch.h"

#include <inttypes.h>

/* In an operator, a 16-bit float is this plus its element, and any other type is its id. */
#define FIRST_HALF 1000

/* What an access keeps until it ends: its derived types, and the user's request if it has one. */
typedef struct {
    ompi_request_t super;
    culvert_handover_t handover;
    culvert_completion_t completion;
    culvert_callback_t callback;
    ompi_datatype_t *types[OSC_BUFFERS + 1];
    int references; /* the access's, and the user's */
} osc_request_t;

static OBJ_CLASS_INSTANCE(osc_request_t, ompi_request_t, NULL, NULL);

static void release(osc_request_t *request)
{
    if (__atomic_sub_fetch(&request->references, 1, __ATOMIC_ACQ_REL) == 0) {
        OMPI_REQUEST_FINI(&request->super);
        CULVERT_UNSEEN_BY_TSAN(OBJ_RELEASE(request));
    }
}

static int free_request(ompi_request_t **handle)
{
    osc_request_t *request = CULVERT_CONTAINER(*handle, osc_request_t, super);
    culvert_take_over(&request->handover);
    release(request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static void complete(culvert_callback_t *callback)
{
    osc_request_t *request = CULVERT_CONTAINER(callback, osc_request_t, callback);
    for (size_t i = 0; i < CULVERT_COUNT_OF(request->types); i++) {
        CULVERT_UNSEEN_BY_TSAN(culvert_ompi_release_type(request->types[i]));
    }
    culvert_hand_over_completed(&request->handover, &request->super);
    release(request);
}

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    osc_request_t *request = CULVERT_CONTAINER(completion, osc_request_t, completion);
    request->super.req_status.MPI_ERROR = culvert_ompi_error(status);
    culvert_core_defer(&culvert_ompi_runtime.core, &request->callback);
}

static osc_request_t *create_request(ompi_win_t *win, const osc_call_t *call)
{
    osc_request_t *request = OBJ_NEW(osc_request_t);
    if (request == NULL) {
        return NULL;
    }
    OMPI_REQUEST_INIT(&request->super, false);
    request->super.req_type = OMPI_REQUEST_WIN;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_status = ompi_status_empty;
    request->super.req_mpi_object.win = win;
    request->super.req_free = free_request;
    request->completion.done = on_ended;
    request->callback.call = complete;
    request->references = 1 + (call->request != NULL);
    for (int i = 0; i <= OSC_BUFFERS; i++) {
        request->types[i] =
            i < OSC_BUFFERS && culvert_osc_uses(call, i) ? call->buffers[i].type : call->type;
        culvert_ompi_retain_type(request->types[i]);
    }
    return request;
}

/* Open MPI's arithmetic goes by a type's id, so the basic type with that id stands for it. */
static ompi_datatype_t *basic_type(int id)
{
    const ompi_datatype_t *type =
        id >= 0 && id < OMPI_DATATYPE_MPI_MAX_PREDEFINED ? ompi_datatype_basicDatatypes[id] : NULL;
    return type != NULL && type->id == id && type->super.size > 0 ? (ompi_datatype_t *)type : NULL;
}

culvert_status_t culvert_osc_describe(culvert_operator_t named, culvert_reduction_t *reduction)
{
    if (named.type == FIRST_HALF + CULVERT_ELEMENT_FLOAT16 ||
        named.type == FIRST_HALF + CULVERT_ELEMENT_BFLOAT16) {
        return culvert_ompi_half_reduction(named.op, named.type - FIRST_HALF, reduction);
    }
    ompi_datatype_t *type = basic_type(named.type);
    return type != NULL && named.op < CULVERT_OP_COUNT
               ? culvert_ompi_reduction(culvert_ompi_ops[named.op], type, reduction)
               : CULVERT_FAIL(CULVERT_ERROR_PROTOCOL,
                              "the target does not know the operation or the type");
}

/* Open MPI does not check the operation of MPI_Fetch_and_op. */
static bool name_operator(const osc_call_t *call, culvert_operator_t *named)
{
    const ompi_datatype_t *element = culvert_osc_element(call->type);
    named->op = culvert_ompi_find_op(call->op);
    if (element != NULL && culvert_ompi_is_half(element)) {
        named->type = FIRST_HALF + culvert_ompi_find_half(element);
        return named->op <= CULVERT_OP_MAX;
    }
    if (named->op == CULVERT_OP_COUNT || element == NULL || basic_type(element->id) == NULL) {
        return false;
    }
    named->type = (uint16_t)element->id;
    const int index = ompi_op_ddt_map[element->id];
    return index >= 0 && call->op->o_func.intrinsic.fns[index] != NULL;
}

/* As in a message, what is read must fit what it is written to. */
static culvert_status_t translate(const osc_call_t *call, culvert_access_t *access)
{
    culvert_view_t *views[] = {&access->operand, &access->compare, &access->result};
    uint64_t bytes[OSC_BUFFERS] = {0};
    uint64_t target_bytes = 0;
    culvert_status_t status =
        culvert_ompi_view(NULL, (size_t)call->count, call->type, &access->target, &target_bytes);
    for (int i = 0; status == CULVERT_OK && i < OSC_BUFFERS; i++) {
        const osc_buffer_t *buffer = &call->buffers[i];
        if (culvert_osc_uses(call, i)) {
            status = culvert_ompi_view(buffer->address, (size_t)buffer->count, buffer->type,
                                       views[i], &bytes[i]);
        }
    }
    const bool updates = access->update != CULVERT_UPDATE_NONE;
    access->bytes = updates ? bytes[OSC_OPERAND] : target_bytes;
    if (status == CULVERT_OK &&
        (access->bytes > target_bytes || (access->fetches && access->bytes > bytes[OSC_RESULT]))) {
        return CULVERT_FAIL(CULVERT_ERROR_TRUNCATED, "%" PRIu64 " bytes do not fit the %s buffer",
                            access->bytes, access->bytes > target_bytes ? "target" : "result");
    }
    return status;
}

static culvert_status_t start(ompi_win_t *win, const osc_call_t *call, culvert_access_t *access)
{
    culvert_window_t *window = culvert_osc_window(win);
    osc_request_t *request = NULL;
    if (call->request != NULL || access->target.layout != NULL || access->operand.layout != NULL ||
        access->result.layout != NULL) {
        if ((request = create_request(win, call)) == NULL) {
            return CULVERT_OUT_OF_MEMORY("a request");
        }
        access->completion = &request->completion;
    }
    culvert_ompi_lock();
    culvert_status_t status = culvert_epoch_admit(window, call->rank);
    if (status == CULVERT_OK && access->bytes > 0) {
        status = culvert_origin_access(window, access);
    }
    culvert_ompi_unlock();
    if (request != NULL && call->request != NULL) {
        *call->request = &request->super;
        if (status != CULVERT_OK && status != CULVERT_PENDING) {
            *call->request = MPI_REQUEST_NULL;
            request->references--;
        }
    }
    if (request != NULL && status != CULVERT_PENDING) {
        complete(&request->callback);
    }
    return status == CULVERT_PENDING ? CULVERT_OK : status;
}

int culvert_osc_access(ompi_win_t *win, const osc_call_t *call)
{
    culvert_access_t access = {.name = call->name,
                               .rank = call->rank,
                               .displacement = call->displacement,
                               .update = call->kind == OSC_COMPARE_AND_SWAP
                                             ? CULVERT_UPDATE_REPLACE_IF_EQUAL
                                         : call->op == MPI_NO_OP   ? CULVERT_UPDATE_NONE
                                         : call->op == MPI_REPLACE ? CULVERT_UPDATE_REPLACE
                                                                   : CULVERT_UPDATE_REDUCE,
                               .atomic = call->kind >= OSC_ACCUMULATE,
                               .fetches = culvert_osc_uses(call, OSC_RESULT),
                               .has_request = call->request != NULL};
    if (ompi_win_peer_invalid(win, call->rank)) {
        return MPI_ERR_RANK;
    }
    culvert_status_t status = translate(call, &access);
    if (status == CULVERT_OK && access.bytes > 0 && access.update == CULVERT_UPDATE_REDUCE &&
        !name_operator(call, &access.named)) {
        status = CULVERT_FAIL(CULVERT_ERROR_OPERATION,
                              "the operation is not a predefined one for this datatype");
    }
    return culvert_ompi_fail(call->name, status == CULVERT_OK ? start(win, call, &access) : status);
}
