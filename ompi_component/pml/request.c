/* The life of an MPI request. It is recycled when both the user and src/p2p have let go of it. */
#include "pml/pml.h"

#include "common/waits.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "opal/runtime/opal.h"

#define REQUESTS_AT_ONCE 64

static opal_free_list_t spare;

static pml_request_t *request_of(ompi_request_t *base)
{
    return CULVERT_CONTAINER(base, pml_request_t, super);
}

static int32_t add_references(pml_request_t *request, int32_t change)
{
    return opal_using_threads() ? __atomic_add_fetch(&request->references, change, __ATOMIC_ACQ_REL)
                                : (request->references += change);
}

static void release(pml_request_t *request)
{
    if (add_references(request, -1) > 0) {
        return;
    }
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;
    CULVERT_UNSEEN_BY_TSAN(culvert_ompi_release_type(request->type));
    OMPI_REQUEST_FINI(&request->super);
    culvert_hand_over(&request->handover);
    opal_free_list_return(&spare, &request->super.super);
    CULVERT_UNSEEN_BY_TSAN(OBJ_RELEASE(comm));
}

static CULVERT_HOT int free_request(ompi_request_t **handle)
{
    culvert_take_over(&request_of(*handle)->handover);
    release(request_of(*handle));
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* A send cannot be cancelled, as under ob1: it completes in the usual way. */
static int cancel_request(ompi_request_t *base, int complete)
{
    (void)complete;
    culvert_ompi_lock();
    culvert_cancel(&request_of(base)->core);
    culvert_ompi_unlock();
    return OMPI_SUCCESS;
}

static void construct(pml_request_t *request)
{
    request->super.req_type = OMPI_REQUEST_PML;
    request->super.req_start = culvert_pml_start;
    request->super.req_free = free_request;
    request->super.req_cancel = cancel_request;
    request->core.matcher = NULL;
    culvert_hand_over(&request->handover);
}

static OBJ_CLASS_INSTANCE(pml_request_t, ompi_request_t, construct, NULL);

int culvert_pml_requests_open(void)
{
    culvert_ompi_waits_open();
    OBJ_CONSTRUCT(&spare, opal_free_list_t);
    return opal_free_list_init(&spare, sizeof(pml_request_t), opal_cache_line_size,
                               OBJ_CLASS(pml_request_t), 0, opal_cache_line_size, 0, -1,
                               REQUESTS_AT_ONCE, NULL, 0, NULL, NULL, NULL);
}

void culvert_pml_requests_close(void)
{
    OBJ_DESTRUCT(&spare);
    culvert_ompi_waits_close();
}

pml_request_t *culvert_pml_request_create(ompi_communicator_t *comm, ompi_datatype_t *type,
                                          bool persistent)
{
    pml_request_t *request = (pml_request_t *)opal_free_list_get(&spare);
    if (request == NULL) {
        return NULL;
    }
    culvert_take_over(&request->handover);
    OMPI_REQUEST_INIT(&request->super, persistent);
    request->super.req_status = ompi_status_empty;
    request->super.req_mpi_object.comm = comm;
    request->references = 1;
    request->type = type;
    request->attached = NULL;
    OBJ_RETAIN(comm);
    culvert_ompi_retain_type(type);
    return request;
}

static CULVERT_HOT void complete(culvert_callback_t *callback)
{
    pml_request_t *request = CULVERT_CONTAINER(callback, pml_request_t, callback);
    const culvert_request_t *core = &request->core;
    if (request->attached != NULL) {
        mca_pml_base_bsend_request_free(request->attached);
    }
    culvert_pml_set_status(&request->super.req_status, &core->match, core->cancelled);
    request->super.req_status.MPI_ERROR =
        core->status == CULVERT_OK ? MPI_SUCCESS : culvert_ompi_error(core->status);
    culvert_hand_over_completed(&request->handover, &request->super);
    release(request);
}

static void on_complete(culvert_request_t *core)
{
    pml_request_t *request = CULVERT_CONTAINER(core, pml_request_t, core);
    request->callback.call = complete;
    culvert_core_defer(&culvert_ompi_runtime.core, &request->callback);
}

void culvert_pml_request_activate(pml_request_t *request)
{
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_complete = REQUEST_PENDING;
    request->core.on_complete = on_complete;
    add_references(request, 1);
}

int culvert_pml_start(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        if (requests[i] == NULL || requests[i]->req_type != OMPI_REQUEST_PML) {
            continue;
        }
        /* MPI_Startall gives a returned error to no handler. The request carries it to its wait. */
        pml_request_t *request = request_of(requests[i]);
        request->begin(request);
    }
    return OMPI_SUCCESS;
}

int culvert_pml_wait(const culvert_request_t *core, ompi_status_public_t *status)
{
    while (!culvert_request_is_complete(core)) {
        culvert_ompi_idle();
    }
    culvert_pml_set_status(status, &core->match, false);
    return core->status == CULVERT_OK ? MPI_SUCCESS : culvert_ompi_error(core->status);
}
