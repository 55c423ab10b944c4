/* Non-blocking and persistent collectives. Open MPI's progress loop advances them. */
#include "coll/coll.h"

#include "common/handover.h"
#include "ompi/mca/coll/base/coll_base_util.h"

typedef struct {
    ompi_coll_base_nbc_request_t super; /* Open MPI keeps the call's types and op here */
    culvert_link_t link;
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

/* A thread takes all requests out of the list to advance them, since that may call back into MPI.
 */
static struct {
    pthread_mutex_t lock;
    culvert_link_t requests;
    bool any;
    bool registered;
    bool open;
    unsigned completions; /* whoever makes progress sees what these wrote, as in a handover */
} active = {.lock = PTHREAD_MUTEX_INITIALIZER, .requests = {&active.requests, &active.requests}};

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

/* Returns whether it has ended. It is then the caller's again, perhaps on another thread. */
static bool advance(coll_request_t *request)
{
    const culvert_status_t status = culvert_operation_advance(&request->operation);
    if (status == CULVERT_PENDING) {
        return false;
    }
    culvert_list_remove(&request->link);
    set_result(&request->super.super, culvert_ompi_error(status));
    if (opal_using_threads()) {
        __atomic_fetch_add(&active.completions, 1, __ATOMIC_ACQ_REL);
    }
    culvert_hand_over_completed(&request->handover, &request->super.super);
    return true;
}

static int progress(void);

/* Moves requests between the list and the caller's own. */
static void move(culvert_link_t *to, culvert_link_t *from)
{
    if (opal_using_threads()) {
        pthread_mutex_lock(&active.lock);
    }
    culvert_list_splice(to, from);
    __atomic_store_n(&active.any, !culvert_list_is_empty(&active.requests), __ATOMIC_RELAXED);
    if (!active.registered) {
        active.registered = opal_progress_register(progress) == OPAL_SUCCESS;
    }
    if (opal_using_threads()) {
        pthread_mutex_unlock(&active.lock);
    }
}

static int progress(void)
{
    (void)__atomic_load_n(&active.completions, __ATOMIC_ACQUIRE);
    if (!__atomic_load_n(&active.any, __ATOMIC_RELAXED)) {
        return 0;
    }
    culvert_link_t taken;
    culvert_list_init(&taken);
    move(&taken, &active.requests);
    int ended = 0;
    CULVERT_LIST_EACH(link, &taken) {
        ended += advance(CULVERT_CONTAINER(link, coll_request_t, link));
    }
    move(&active.requests, &taken);
    return ended;
}

int culvert_coll_open_requests(void)
{
    OBJ_CONSTRUCT(&spare, opal_free_list_t);
    active.open = true;
    return opal_free_list_init(&spare, sizeof(coll_request_t), opal_cache_line_size,
                               OBJ_CLASS(coll_request_t), 0, opal_cache_line_size, 0, -1,
                               REQUESTS_AT_ONCE, NULL, 0, NULL, NULL, NULL);
}

void culvert_coll_close_requests(void)
{
    if (active.open) {
        OBJ_DESTRUCT(&spare);
        active.open = false;
    }
    if (active.registered) {
        opal_progress_unregister(progress);
        active.registered = false;
    }
}

static int start_one(coll_request_t *request)
{
    const culvert_status_t status = culvert_operation_start(&request->operation);
    if (status != CULVERT_OK) {
        return culvert_ompi_error(status);
    }
    request->super.super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.super.req_complete = REQUEST_PENDING;
    culvert_link_t started;
    culvert_list_init(&started);
    culvert_list_append(&started, &request->link);
    if (!advance(request)) {
        move(&active.requests, &started);
    }
    return OMPI_SUCCESS;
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
    culvert_operation_close(&request->operation);
    OMPI_REQUEST_FINI(&request->super.super);
    recycle(request);
    OBJ_RELEASE(comm);
}

static int free_request(ompi_request_t **handle)
{
    if (!REQUEST_COMPLETE(*handle)) {
        return MPI_ERR_REQUEST;
    }
    destroy(request_of(*handle));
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
    status = culvert_operation_open(&request->operation, &module->group,
                                    &request->translation.collective, &call->facts,
                                    culvert_group_approach(&module->group, &call->facts));
    const int result = status != CULVERT_OK || base->req_persistent ? culvert_ompi_error(status)
                                                                    : start_one(request);
    if (result != OMPI_SUCCESS) {
        destroy(request);
        return result;
    }
    *handle = base;
    return OMPI_SUCCESS;
}
