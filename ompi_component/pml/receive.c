/* Receives, probes, and receives of probed messages. */
#include "pml/pml.h"

#include "ompi/message/message.h"

static inline int describe(culvert_request_t *core, void *address, size_t count,
                           ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm)
{
    core->envelope.source = rank;
    core->envelope.tag = tag;
    core->peer = culvert_ompi_peer(comm, rank);
    const culvert_status_t status = culvert_pml_describe(core, address, count, type, comm);
    return status == CULVERT_OK ? OMPI_SUCCESS : culvert_ompi_fail("a receive", status);
}

static int begin_receive(pml_request_t *request)
{
    culvert_pml_request_activate(request);
    return culvert_pml_post(culvert_receive, &request->core);
}

CULVERT_HOT int culvert_pml_recv(void *address, size_t count, ompi_datatype_t *type, int rank,
                                 int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    culvert_request_t core;
    int result = describe(&core, address, count, type, rank, tag, comm);
    if (result != OMPI_SUCCESS) {
        return result;
    }
    /* Another thread may free either meanwhile. */
    OBJ_RETAIN(comm);
    culvert_ompi_retain_type(type);
    culvert_pml_post(culvert_receive, &core);
    result = culvert_pml_wait(&core, status);
    culvert_ompi_release_type(type);
    OBJ_RELEASE(comm);
    return result;
}

static inline int create(void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                         ompi_communicator_t *comm, bool persistent, ompi_request_t **handle)
{
    pml_request_t *request = culvert_pml_request_create(comm, type, persistent);
    if (request == NULL) {
        return MPI_ERR_NO_MEM;
    }
    *handle = &request->super;
    request->begin = begin_receive;
    const int result = describe(&request->core, address, count, type, rank, tag, comm);
    if (result != OMPI_SUCCESS) {
        ompi_request_free(handle);
    }
    return result;
}

CULVERT_HOT int culvert_pml_irecv(void *address, size_t count, ompi_datatype_t *type, int rank,
                                  int tag, ompi_communicator_t *comm, ompi_request_t **request)
{
    int result = create(address, count, type, rank, tag, comm, false, request);
    if (result == OMPI_SUCCESS &&
        (result = begin_receive(CULVERT_CONTAINER(*request, pml_request_t, super))) !=
            OMPI_SUCCESS) {
        ompi_request_free(request);
    }
    return result;
}

int culvert_pml_irecv_init(void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                           ompi_communicator_t *comm, ompi_request_t **request)
{
    return create(address, count, type, rank, tag, comm, true, request);
}

/* With `matched` it looks twice, round one turn of progress; without, until a message comes. */
static int probe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                 ompi_message_t *message, ompi_status_public_t *status)
{
    const culvert_envelope_t envelope = {culvert_ompi_id(comm), rank, tag};
    const uint64_t peer = culvert_ompi_peer(comm, rank);
    culvert_match_t match;
    culvert_message_t *claimed = NULL;
    culvert_status_t found = CULVERT_PENDING;
    for (bool again = false;; again = true) {
        culvert_ompi_lock();
        found = culvert_probe(&culvert_ompi_runtime.p2p, envelope, peer, &match,
                              message != NULL ? &claimed : NULL);
        culvert_ompi_unlock();
        if (found != CULVERT_PENDING || (matched != NULL && again)) {
            break;
        }
        opal_progress();
    }
    if (matched != NULL) {
        *matched = found == CULVERT_OK;
    }
    if (found != CULVERT_OK) {
        return found == CULVERT_PENDING ? OMPI_SUCCESS : culvert_ompi_error(found);
    }
    culvert_pml_set_status(status, &match, false);
    if (message != NULL) {
        OBJ_RETAIN(comm);
        message->comm = comm;
        message->req_ptr = claimed;
        message->peer = match.source;
        message->count = match.bytes;
    }
    return OMPI_SUCCESS;
}

int culvert_pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return probe(rank, tag, comm, NULL, NULL, status);
}

int culvert_pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                       ompi_status_public_t *status)
{
    return probe(rank, tag, comm, matched, NULL, status);
}

int culvert_pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                        ompi_message_t **message, ompi_status_public_t *status)
{
    ompi_message_t *handle = ompi_message_alloc();
    *message = MPI_MESSAGE_NULL;
    if (handle == NULL) {
        return MPI_ERR_NO_MEM;
    }
    const int result = probe(rank, tag, comm, matched, handle, status);
    if (result == OMPI_SUCCESS && (matched == NULL || *matched)) {
        *message = handle;
    } else {
        ompi_message_return(handle);
    }
    return result;
}

int culvert_pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                       ompi_status_public_t *status)
{
    return culvert_pml_improbe(rank, tag, comm, NULL, message, status);
}

int culvert_pml_imrecv(void *address, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                       ompi_request_t **handle)
{
    ompi_communicator_t *comm = (*message)->comm;
    const int result =
        create(address, count, type, (*message)->peer, MPI_ANY_TAG, comm, false, handle);
    if (result != OMPI_SUCCESS) {
        return result;
    }
    pml_request_t *request = CULVERT_CONTAINER(*handle, pml_request_t, super);
    culvert_pml_request_activate(request);
    culvert_ompi_lock();
    culvert_receive_claimed(&culvert_ompi_runtime.p2p, &request->core, (*message)->req_ptr);
    culvert_ompi_unlock();
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    OBJ_RELEASE(comm);
    return OMPI_SUCCESS;
}

int culvert_pml_mrecv(void *address, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                      ompi_status_public_t *status)
{
    ompi_request_t *request = NULL;
    int result = culvert_pml_imrecv(address, count, type, message, &request);
    if (result == OMPI_SUCCESS && (result = ompi_request_wait(&request, status)) != OMPI_SUCCESS) {
        ompi_request_free(&request);
    }
    return result;
}
