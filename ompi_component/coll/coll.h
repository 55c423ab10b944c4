/*
 * The collective component. It takes every slot that touches a buffer, and keeps the module that
 * was there before: that one does the work on host memory.
 */
#ifndef CULVERT_OMPI_COLL_H
#define CULVERT_OMPI_COLL_H

#include "coll/team.h"
#include "common/runtime.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/op/op.h"

typedef struct {
    mca_coll_base_module_t super;
    mca_coll_base_comm_coll_t previous;
    culvert_reason_t refusal; /* why the communicator has no team */
    culvert_team_t team;
    uint64_t names[CULVERT_TEAM_MAX];
} coll_module_t;

static inline coll_module_t *culvert_coll_module(mca_coll_base_module_t *base)
{
    return CULVERT_CONTAINER(base, coll_module_t, super);
}

/* Fills each slot that the communicator has filled, and retains what was there. */
void culvert_coll_take_slots(coll_module_t *module, const mca_coll_base_comm_coll_t *present);
void culvert_coll_release_slots(coll_module_t *module);

int culvert_coll_allreduce(const void *send, void *receive, int count, ompi_datatype_t *type,
                           ompi_op_t *op, ompi_communicator_t *comm, mca_coll_base_module_t *base);
/* The previous module's allreduce, on host copies where need be. With a reason, it is counted. */
int culvert_coll_staged_allreduce(const void *send, void *receive, int count, ompi_datatype_t *type,
                                  ompi_op_t *op, ompi_communicator_t *comm, coll_module_t *module,
                                  culvert_reason_t reason);

#endif
