/* Non-blocking and persistent collectives, as MPI requests. */
#include "coll/coll.h"

#include "common/handover.h"
#include "ompi/mca/coll/base/coll_base_util.h"

typedef struct {
    ompi_coll_base_nbc_request_t super; /* Open MPI keeps the call's types and op here */
    culvert_callback_t callback;
    culvert_status_t status;
    culvert_handover_t handover;
    coll_translation_t translation;
    culvert_operation_t operation;
} coll_request_t;

#define REQUESTS_AT_ONCE 4

static opal_free_list_t spare;

static void construct(coll_request_t *request)
{
    request->operation = (culvert_operation_t){0};
    culvert_hand_over(&request->handover);
}

static void destruct(coll_request_t *request)
{
    culvert_operation_free(&request->operation);
}

static OBJ_CLASS_INSTANCE(coll_request_t, ompi_coll_base_nbc_request_t, construct, destruct);

static bool is_open;

static coll_request_t *request_of(ompi_request_t *base)
{
    coll_request_t *request = CULVERT_CONTAINER(base, coll_request_t, super.super);
    culvert_take_over(&request->handover);
    return request;
}

/* Before 5.0, Open MPI calls the communicator's own error handler only for a PML's request. */
static void set_result(ompi_request_t *request, int result)
{
    request->req_status.MPI_ERROR = result;
    request->req_type = result == OMPI_SUCCESS ? OMPI_REQUEST_COLL : OMPI_REQUEST_PML;
}

static void complete(culvert_callback_t *callback)
{
    coll_request_t *request = CULVERT_CONTAINER(callback, coll_request_t, callback);
    set_result(&request->super.super, culvert_ompi_error(request->status));
    culvert_hand_over_completed(&request->handover, &request->super.super);
}

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    coll_request_t *request = CULVERT_CONTAINER(completion, coll_request_t, operation.completion);
    request->status = status;
    request->callback.call = complete;
    culvert_core_defer(&culvert_ompi_runtime.core, &request->callback);
}

int culvert_coll_open_requests(void)
{
    OBJ_CONSTRUCT(&spare, opal_free_list_t);
    is_open = true;
    return opal_free_list_init(&spare, sizeof(coll_request_t), opal_cache_line_size,
                               OBJ_CLASS(coll_request_t), 0, opal_cache_line_size, 0, -1,
                               REQUESTS_AT_ONCE, NULL, 0, NULL, NULL, NULL);
}

void culvert_coll_close_requests(void)
{
    if (is_open) {
        OBJ_DESTRUCT(&spare);
        is_open = false;
    }
}

static int start_one(coll_request_t *request)
{
    request->operation.completion.done = on_ended;
    culvert_ompi_lock();
    const culvert_status_t status = culvert_operation_start(&request->operation);
    if (status == CULVERT_OK) {
        request->super.super.req_state = OMPI_REQUEST_ACTIVE;
        request->super.super.req_complete = REQUEST_PENDING;
    }
    const bool has_others = culvert_ompi_runtime.coll.on_device > 1;
    culvert_ompi_unlock();
    /* The GPU can work on the first of many collectives while the rest are being started. */
    if (has_others) {
        culvert_ompi_progress();
    }
    return culvert_ompi_error(status);
}

static int start(size_t count, ompi_request_t **requests)
{
    /* MPI_Startall gives a returned error to no handler, so the request carries it to its wait. */
    for (size_t i = 0; i < count; i++) {
        coll_request_t *request = request_of(requests[i]);
        const int result = start_one(request);
        if (result != OMPI_SUCCESS) {
            requests[i]->req_state = OMPI_REQUEST_ACTIVE;
            set_result(requests[i], result);
        }
    }
    return OMPI_SUCCESS;
}

static void recycle(coll_request_t *request)
{
    culvert_coll_release(&request->translation);
    culvert_hand_over(&request->handover);
    opal_free_list_return(&spare, &request->super.super.super);
}

static void destroy(coll_request_t *request)
{
    ompi_communicator_t *comm = request->super.super.req_mpi_object.comm;
    culvert_ompi_lock();
    culvert_operation_close(&request->operation);
    culvert_ompi_unlock();
    OMPI_REQUEST_FINI(&request->super.super);
    recycle(request);
    OBJ_RELEASE(comm);
}

static int free_request(ompi_request_t **handle)
{
    coll_request_t *request = request_of(*handle);
    if (!REQUEST_COMPLETE(*handle)) {
        return MPI_ERR_REQUEST;
    }
    destroy(request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *request, int complete)
{
    (void)request, (void)complete;
    return MPI_ERR_REQUEST;
}

int culvert_coll_refuse_device_buffers(const coll_call_t *call)
{
    staging_t staging;
    return culvert_staging_is_needed(call, &staging)
               ? culvert_ompi_fail(
                     call->name,
                     CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                  "the parameter coll excludes culvert, which %s calls on device "
                                  "memory need. Take culvert out of that list",
                                  culvert_form_name(call->facts.form)))
               : OMPI_SUCCESS;
}

int culvert_coll_request(coll_module_t *module, const coll_call_t *call, ompi_request_t **handle)
{
    ompi_request_t *base = (ompi_request_t *)opal_free_list_get(&spare);
    if (base == NULL) {
        return MPI_ERR_NO_MEM;
    }
    coll_request_t *request = request_of(base);
    culvert_status_t status = culvert_coll_translate(call, &request->translation);
    if (status != CULVERT_OK) {
        recycle(request);
        return culvert_ompi_fail(call->name, status);
    }
    memset(&request->super.data, 0, sizeof request->super.data);
    OMPI_REQUEST_INIT(base, call->facts.form == CULVERT_FORM_PERSISTENT);
    base->req_complete_cb = NULL;
    base->req_type = OMPI_REQUEST_COLL;
    base->req_status = ompi_status_empty;
    base->req_mpi_object.comm = call->comm;
    base->req_start = start;
    base->req_free = free_request;
    base->req_cancel = cancel_request;
    OBJ_RETAIN(call->comm);
    culvert_ompi_lock();
    status = culvert_operation_open(&request->operation, &module->group,
                                    &request->translation.collective, &call->facts,
                                    culvert_group_approach(&module->group, &call->facts));
    culvert_ompi_unlock();
    const int result = status != CULVERT_OK || base->req_persistent ? culvert_ompi_error(status)
                                                                    : start_one(request);
    if (result != OMPI_SUCCESS) {
        destroy(request);
        return result;
    }
    *handle = base;
    return OMPI_SUCCESS;
}
