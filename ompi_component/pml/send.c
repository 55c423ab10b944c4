/* Sends, in all four modes. A ready send is a standard one. */
#include "pml/pml.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

static inline culvert_status_t describe(culvert_request_t *core, const void *address, size_t count,
                                        ompi_datatype_t *type, int rank, int tag,
                                        mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    const culvert_status_t status = culvert_pml_describe(core, address, count, type, comm);
    core->flags |= mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? CULVERT_REQUEST_SYNCHRONOUS : 0;
    core->envelope.source = comm->c_my_rank;
    core->envelope.tag = tag;
    core->peer = culvert_ompi_peer(comm, rank);
    return status;
}

static CULVERT_HOT bool send_at_once(const void *address, size_t count, const ompi_datatype_t *type,
                                     int rank, int tag, mca_pml_base_send_mode_t mode,
                                     ompi_communicator_t *comm)
{
    if (mode != MCA_PML_BASE_SEND_STANDARD ||
        !(type->super.flags & OPAL_DATATYPE_FLAG_PREDEFINED)) {
        return false;
    }
    const culvert_envelope_t envelope = {culvert_ompi_id(comm), comm->c_my_rank, tag};
    culvert_ompi_lock();
    const bool sent = culvert_send_at_once(&culvert_ompi_runtime.p2p, culvert_ompi_peer(comm, rank),
                                           &envelope, address, count * type->super.size);
    culvert_ompi_unlock();
    return sent;
}

static CULVERT_HOT int begin_send(pml_request_t *request)
{
    culvert_pml_request_activate(request);
    return culvert_pml_post(culvert_send, &request->core);
}

/* Packs the data into the attached buffer, and sends that with a request that nobody waits for. */
static int send_buffered(const culvert_request_t *core, ompi_communicator_t *comm)
{
    void *attached = NULL;
    if (core->bytes > 0 && (attached = mca_pml_base_bsend_request_alloc_buf(core->bytes)) == NULL) {
        /* Finished sends give their space back in progress. */
        opal_progress();
        if ((attached = mca_pml_base_bsend_request_alloc_buf(core->bytes)) == NULL) {
            return MPI_ERR_BUFFER;
        }
    }
    culvert_status_t status = culvert_ompi_copy(culvert_view_of(attached), core->view, core->bytes);
    pml_request_t *request = NULL;
    if (status == CULVERT_OK &&
        (request = culvert_pml_request_create(comm, MPI_BYTE, false)) == NULL) {
        status = CULVERT_OUT_OF_MEMORY("a request");
    }
    if (status != CULVERT_OK) {
        if (attached != NULL) {
            mca_pml_base_bsend_request_free(attached);
        }
        return culvert_ompi_fail("a buffered send", status);
    }
    request->attached = attached;
    request->core.view = culvert_view_of(attached);
    request->core.bytes = core->bytes;
    request->core.envelope = core->envelope;
    request->core.flags = core->flags;
    request->core.peer = core->peer;
    const int result = begin_send(request);
    ompi_request_t *handle = &request->super;
    ompi_request_free(&handle);
    return result;
}

static int begin_buffered(pml_request_t *request)
{
    const int result = send_buffered(&request->core, request->super.req_mpi_object.comm);
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_status.MPI_ERROR = result;
    culvert_hand_over_completed(&request->handover, &request->super);
    return result;
}

int culvert_pml_send(const void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    if (send_at_once(address, count, type, rank, tag, mode, comm)) {
        return OMPI_SUCCESS;
    }
    culvert_request_t core;
    const culvert_status_t status = describe(&core, address, count, type, rank, tag, mode, comm);
    if (status != CULVERT_OK) {
        return culvert_ompi_fail("a send", status);
    }
    if (mode == MCA_PML_BASE_SEND_BUFFERED) {
        return send_buffered(&core, comm);
    }
    /* Another thread may free the type meanwhile. */
    culvert_ompi_retain_type(type);
    culvert_pml_post(culvert_send, &core);
    const int result = culvert_pml_wait(&core, MPI_STATUS_IGNORE);
    culvert_ompi_release_type(type);
    return result;
}

static inline int create(const void *address, size_t count, ompi_datatype_t *type, int rank,
                         int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                         bool persistent, ompi_request_t **handle)
{
    pml_request_t *request = culvert_pml_request_create(comm, type, persistent);
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    *handle = &request->super;
    request->begin = mode == MCA_PML_BASE_SEND_BUFFERED ? begin_buffered : begin_send;
    const culvert_status_t status =
        describe(&request->core, address, count, type, rank, tag, mode, comm);
    int result = status == CULVERT_OK ? OMPI_SUCCESS : culvert_ompi_fail("a send", status);
    if (result == OMPI_SUCCESS && !persistent) {
        result = request->begin(request);
    }
    if (result != OMPI_SUCCESS) {
        ompi_request_free(handle);
    }
    return result;
}

int culvert_pml_isend(const void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **request)
{
    /* That request is shared, and Open MPI's own callers write their callback into it. */
    if (!opal_using_threads() && send_at_once(address, count, type, rank, tag, mode, comm)) {
        *request = &ompi_request_empty;
        return OMPI_SUCCESS;
    }
    return create(address, count, type, rank, tag, mode, comm, false, request);
}

int culvert_pml_isend_init(const void *address, size_t count, ompi_datatype_t *type, int rank,
                           int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                           ompi_request_t **request)
{
    return create(address, count, type, rank, tag, mode, comm, true, request);
}
