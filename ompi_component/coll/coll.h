/*
 * The collective component. It takes every slot that touches a buffer, and keeps the module that
 * was there before: that one does the blocking collectives of programs with host buffers.
 */
#ifndef CULVERT_OMPI_COLL_H
#define CULVERT_OMPI_COLL_H

#include "coll/operation.h"
#include "coll/selection.h"
#include "coll/staging.h"
#include "ompi/mca/coll/coll.h"

typedef struct {
    mca_coll_base_module_t super;
    void *room; /* for CULVERT_COLL_MODULE_GROWTH */
    mca_coll_base_comm_coll_t previous;
    ompi_communicator_t *comm;
    culvert_group_t group;
    culvert_operation_t operation; /* of the blocking call */
    /* A blocking call is in the previous module, which may build it from other collectives. Those
     * have host buffers, and go straight to that module too. */
    bool in_previous;
    culvert_nccl_comm_t *nccl;
    bool is_asking_about_nccl; /* by collectives, which are not for NCCL themselves */
    bool nccl_did_not_start;
} coll_module_t;

static inline coll_module_t *culvert_coll_module(mca_coll_base_module_t *base)
{
    return CULVERT_CONTAINER(base, coll_module_t, super);
}

/* All that its opening needs, except `name_of`. */
culvert_group_t culvert_coll_group_of(ompi_communicator_t *comm);

/* Fills each slot that the communicator has filled, and retains what was there. */
void culvert_coll_take_slots(coll_module_t *module, const mca_coll_base_comm_coll_t *present);
void culvert_coll_release_slots(coll_module_t *module);

/* What a blocking call keeps while the previous module runs. */
typedef struct {
    int result;
    bool opted_out;
    culvert_responder_t responder;
    staging_t staging;
} coll_blocking_t;

/* Either does all of the call and sets the result, or returns true. Then the caller runs the
 * previous module's function on the addresses that are now in the call, and gives its result to the
 * second. */
bool culvert_coll_begin(coll_module_t *module, coll_call_t *call, coll_blocking_t *blocking);
int culvert_coll_end(coll_module_t *module, coll_blocking_t *blocking, int result);

/* MPI_Reduce_local on device memory or 16-bit floats. */
int culvert_coll_reduce_local(coll_module_t *module, const coll_call_t *call);

/* For non-blocking and persistent calls, where the user has excluded the component. It returns an
 * MPI error, and has logged the cause, if the call has a device buffer. */
int culvert_coll_refuse_device_buffers(const coll_call_t *call);

/* For non-blocking and persistent calls. */
int culvert_coll_request(coll_module_t *module, const coll_call_t *call, ompi_request_t **request);
int culvert_coll_open_requests(void);
/* Before the component is unloaded, whether or not they were opened. */
void culvert_coll_close_requests(void);

#endif
