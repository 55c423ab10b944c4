/* The request of a staged collective that is non-blocking or persistent. It polls the host
 * algorithm's request, and copies the result to the device before it completes. */
#include "coll/staging.h"

#include "ompi/mca/coll/base/coll_base_util.h"

typedef struct {
    ompi_coll_base_nbc_request_t super; /* Open MPI keeps the call's types and op here */
    culvert_link_t link;
    ompi_request_t *inner;
    staging_t staging;
} staged_request_t;

static OBJ_CLASS_INSTANCE(staged_request_t, ompi_coll_base_nbc_request_t, NULL, NULL);

static struct {
    pthread_mutex_t lock;
    culvert_link_t requests;
    unsigned count;
    bool registered;
} active = {PTHREAD_MUTEX_INITIALIZER, {&active.requests, &active.requests}, 0, false};

static staged_request_t *request_of(ompi_request_t *base)
{
    return CULVERT_CONTAINER(base, staged_request_t, super.super);
}

static staged_request_t *take_finished(void)
{
    staged_request_t *finished = NULL;
    pthread_mutex_lock(&active.lock);
    CULVERT_LIST_EACH(link, &active.requests) {
        staged_request_t *request = CULVERT_CONTAINER(link, staged_request_t, link);
        if (REQUEST_COMPLETE(request->inner)) {
            culvert_list_remove(link);
            __atomic_store_n(&active.count, active.count - 1, __ATOMIC_RELAXED);
            finished = request;
            break;
        }
    }
    pthread_mutex_unlock(&active.lock);
    return finished;
}

static int progress(void)
{
    int events = 0;
    for (staged_request_t *request; __atomic_load_n(&active.count, __ATOMIC_RELAXED) > 0 &&
                                    (request = take_finished()) != NULL;
         events++) {
        int result = ompi_request_wait(&request->inner, MPI_STATUS_IGNORE);
        if (result == OMPI_SUCCESS) {
            result = culvert_staging_copy_out(&request->staging);
        }
        request->super.super.req_status.MPI_ERROR = result;
        ompi_request_complete(&request->super.super, true);
    }
    return events;
}

static void activate(staged_request_t *request)
{
    request->super.super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.super.req_complete = REQUEST_PENDING;
    pthread_mutex_lock(&active.lock);
    if (!active.registered) {
        active.registered = opal_progress_register(progress) == OPAL_SUCCESS;
    }
    culvert_list_append(&active.requests, &request->link);
    __atomic_store_n(&active.count, active.count + 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&active.lock);
}

void culvert_staging_stop(void)
{
    if (active.registered) {
        opal_progress_unregister(progress);
        active.registered = false;
    }
}

static int start(size_t count, ompi_request_t **requests)
{
    int result = OMPI_SUCCESS;
    for (size_t i = 0; result == OMPI_SUCCESS && i < count; i++) {
        staged_request_t *request = request_of(requests[i]);
        result = culvert_staging_copy_in(&request->staging);
        /* A collective with nothing to send has a request that cannot be started. */
        if (result == OMPI_SUCCESS && request->inner->req_type != OMPI_REQUEST_NOOP) {
            result = request->inner->req_start(1, &request->inner);
        }
        if (result == OMPI_SUCCESS) {
            activate(request);
        }
    }
    return result;
}

static int free_request(ompi_request_t **handle)
{
    staged_request_t *request = request_of(*handle);
    if (!REQUEST_COMPLETE(*handle)) {
        return MPI_ERR_REQUEST;
    }
    if (request->inner != MPI_REQUEST_NULL) {
        ompi_request_free(&request->inner);
    }
    culvert_staging_close(&request->staging);
    OMPI_REQUEST_FINI(*handle);
    OBJ_RELEASE(request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *request, int complete)
{
    (void)request, (void)complete;
    return MPI_ERR_REQUEST;
}

int culvert_staging_wrap(staging_t *staging, int result, ompi_communicator_t *comm,
                         ompi_request_t **handle)
{
    if (result != OMPI_SUCCESS || !culvert_staging_is_needed(staging)) {
        culvert_staging_close(staging);
        return result;
    }
    staged_request_t *request = OBJ_NEW(staged_request_t);
    if (request == NULL) {
        /* The host algorithm may be using the shadows, so they stay. */
        return MPI_ERR_NO_MEM;
    }
    ompi_request_t *base = &request->super.super;
    const bool persistent = (*handle)->req_persistent;
    request->inner = *handle;
    request->staging = *staging;
    OMPI_REQUEST_INIT(base, persistent);
    base->req_type = OMPI_REQUEST_COLL;
    base->req_status = ompi_status_empty;
    base->req_mpi_object.comm = comm;
    base->req_start = start;
    base->req_free = free_request;
    base->req_cancel = cancel_request;
    if (!persistent) {
        activate(request);
    }
    *handle = base;
    return OMPI_SUCCESS;
}
