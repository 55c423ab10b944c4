/* The PML: Open MPI's point-to-point calls, turned into requests of src/p2p. */
#ifndef CULVERT_OMPI_PML_H
#define CULVERT_OMPI_PML_H

#include "common/datatype.h"
#include "common/handover.h"
#include "common/runtime.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"

typedef struct pml_request {
    ompi_request_t super;
    /* An error that it returns is also the request's result. */
    int (*begin)(struct pml_request *request);
    culvert_handover_t handover;
    int32_t references; /* the user's, and one while the core request is active */
    ompi_datatype_t *type;
    void *attached; /* a buffered send's space in the user's attached buffer */
    culvert_callback_t callback;
    culvert_request_t core;
} pml_request_t;

int culvert_pml_requests_open(void);
void culvert_pml_requests_close(void);
/* The caller fills in `core`. NULL without memory. */
pml_request_t *culvert_pml_request_create(ompi_communicator_t *comm, ompi_datatype_t *type,
                                          bool persistent);
/* Makes it active. It completes when its core request does. */
void culvert_pml_request_activate(pml_request_t *request);
int culvert_pml_start(size_t count, ompi_request_t **requests);
/* Waits for a core request of a blocking call, and returns its MPI error. */
int culvert_pml_wait(const culvert_request_t *core, ompi_status_public_t *status);

static inline culvert_status_t culvert_pml_describe(culvert_request_t *core, const void *address,
                                                    size_t count, ompi_datatype_t *type,
                                                    ompi_communicator_t *comm)
{
    core->flags = culvert_ompi_request_flags(comm);
    core->envelope.comm_id = culvert_ompi_id(comm);
    core->host_reason = CULVERT_REASON_HOST_END;
    core->on_complete = NULL;
    return culvert_ompi_view(address, count, type, &core->view, &core->bytes);
}

/* Starts a core request, and returns an MPI error. */
static inline int culvert_pml_post(culvert_status_t (*post)(culvert_p2p_t *, culvert_request_t *),
                                   culvert_request_t *core)
{
    culvert_ompi_lock();
    const culvert_status_t status = post(&culvert_ompi_runtime.p2p, core);
    culvert_ompi_unlock();
    return status == CULVERT_OK ? MPI_SUCCESS : culvert_ompi_error(status);
}

int culvert_pml_send(const void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int culvert_pml_isend(const void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                      ompi_request_t **request);
int culvert_pml_isend_init(const void *address, size_t count, ompi_datatype_t *type, int rank,
                           int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                           ompi_request_t **request);

int culvert_pml_recv(void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                     ompi_communicator_t *comm, ompi_status_public_t *status);
int culvert_pml_irecv(void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                      ompi_communicator_t *comm, ompi_request_t **request);
int culvert_pml_irecv_init(void *address, size_t count, ompi_datatype_t *type, int rank, int tag,
                           ompi_communicator_t *comm, ompi_request_t **request);

int culvert_pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int culvert_pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                       ompi_status_public_t *status);
int culvert_pml_mprobe(int rank, int tag, ompi_communicator_t *comm,
                       struct ompi_message_t **message, ompi_status_public_t *status);
int culvert_pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *matched,
                        struct ompi_message_t **message, ompi_status_public_t *status);
int culvert_pml_mrecv(void *address, size_t count, ompi_datatype_t *type,
                      struct ompi_message_t **message, ompi_status_public_t *status);
int culvert_pml_imrecv(void *address, size_t count, ompi_datatype_t *type,
                       struct ompi_message_t **message, ompi_request_t **request);

static inline void culvert_pml_set_status(ompi_status_public_t *status,
                                          const culvert_match_t *match, bool cancelled)
{
    if (status != MPI_STATUS_IGNORE) {
        status->MPI_SOURCE = match->source;
        status->MPI_TAG = match->tag;
        status->_ucount = match->bytes;
        status->_cancelled = cancelled;
    }
}

#endif
