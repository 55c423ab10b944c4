/* Every collective in its three forms, as the previous module's with host shadows round it. */
#include "coll/coll.h"
#include "coll/operands.h"

#define DESCRIBE(name, shape)                                                                      \
    const mca_coll_base_comm_coll_t *previous = &culvert_coll_module(base)->previous;              \
    staging_t staging;                                                                             \
    staging.call = "the collective " #name;                                                        \
    staging.reason = CULVERT_REASON_HOST_ALGORITHM;                                                \
    culvert_operands_##name(&staging, shape##_ARGUMENTS(send, receive), comm)

#define CALL_PREVIOUS(slot, shape, ...)                                                            \
    previous->coll_##slot(shape##_ARGUMENTS(staging.send.address, staging.receive.address),        \
                          __VA_ARGS__, previous->coll_##slot##_module)

#define DEFINE_FORMS(name, nonblocking, shape)                                                     \
    static int staged_##name(shape##_PARAMETERS, ompi_communicator_t *comm,                        \
                             mca_coll_base_module_t *base)                                         \
    {                                                                                              \
        DESCRIBE(name, shape);                                                                     \
        const int result = culvert_staging_begin(&staging);                                        \
        return result != OMPI_SUCCESS                                                              \
                   ? result                                                                        \
                   : culvert_staging_end(&staging, CALL_PREVIOUS(name, shape, comm));              \
    }                                                                                              \
    static int staged_##nonblocking(shape##_PARAMETERS, ompi_communicator_t *comm,                 \
                                    ompi_request_t **request, mca_coll_base_module_t *base)        \
    {                                                                                              \
        DESCRIBE(name, shape);                                                                     \
        int result = culvert_staging_begin(&staging);                                              \
        if (result == OMPI_SUCCESS) {                                                              \
            result = CALL_PREVIOUS(nonblocking, shape, comm, request);                             \
        }                                                                                          \
        return culvert_staging_wrap(&staging, result, comm, request);                              \
    }                                                                                              \
    static int staged_##name##_init(shape##_PARAMETERS, ompi_communicator_t *comm,                 \
                                    struct ompi_info_t *info, ompi_request_t **request,            \
                                    mca_coll_base_module_t *base)                                  \
    {                                                                                              \
        DESCRIBE(name, shape);                                                                     \
        int result = culvert_staging_open(&staging);                                               \
        if (result == OMPI_SUCCESS) {                                                              \
            result = CALL_PREVIOUS(name##_init, shape, comm, info, request);                       \
        }                                                                                          \
        return culvert_staging_wrap(&staging, result, comm, request);                              \
    }

CULVERT_STAGED_COLLECTIVES(DEFINE_FORMS)

static int staged_reduce_local(REDUCTION_PARAMETERS, mca_coll_base_module_t *base)
{
    const mca_coll_base_comm_coll_t *previous = &culvert_coll_module(base)->previous;
    staging_t staging = {.call = "MPI_Reduce_local", .reason = CULVERT_REASON_HOST_ALGORITHM};
    culvert_operands_reduce_local(&staging, send, receive, count, type);
    const int result = culvert_staging_begin(&staging);
    return result != OMPI_SUCCESS
               ? result
               : culvert_staging_end(
                     &staging, previous->coll_reduce_local(staging.send.address,
                                                           staging.receive.address, count, type, op,
                                                           previous->coll_reduce_local_module));
}

int culvert_coll_staged_allreduce(REDUCTION_PARAMETERS, ompi_communicator_t *comm,
                                  coll_module_t *module, culvert_reason_t reason)
{
    const mca_coll_base_comm_coll_t *previous = &module->previous;
    staging_t staging = {.call = "MPI_Allreduce", .reason = reason};
    culvert_operands_allreduce(&staging, REDUCTION_ARGUMENTS(send, receive), comm);
    const int result = culvert_staging_begin(&staging);
    return result != OMPI_SUCCESS
               ? result
               : culvert_staging_end(&staging, CALL_PREVIOUS(allreduce, REDUCTION, comm));
}

/* Open MPI's own takes the displacements for elements on a communicator of one rank, and would
 * write outside a shadow. */
static int alltoallw_alone(ALLTOALLW_PARAMETERS, ompi_communicator_t *comm,
                           mca_coll_base_module_t *base)
{
    return staged_alltoall(send == MPI_IN_PLACE ? send : (const char *)send + send_places[0],
                           send == MPI_IN_PLACE ? 0 : send_counts[0],
                           send == MPI_IN_PLACE ? types[0] : send_types[0],
                           (char *)receive + places[0], counts[0], types[0], comm, base);
}

static void retain(mca_coll_base_module_t *module)
{
    if (module != NULL) {
        OBJ_RETAIN(module);
    }
}

static void release(mca_coll_base_module_t *module)
{
    if (module != NULL) {
        OBJ_RELEASE(module);
    }
}

#define EACH_FORM(action, name, nonblocking) action(name) action(nonblocking) action(name##_init)
#define TAKE_SLOT(slot)                                                                            \
    module->super.coll_##slot = present->coll_##slot != NULL ? staged_##slot : NULL;               \
    retain(present->coll_##slot##_module);
#define TAKE_SLOTS(name, nonblocking, shape) EACH_FORM(TAKE_SLOT, name, nonblocking)
#define RELEASE_SLOT(slot) release(module->previous.coll_##slot##_module);
#define RELEASE_SLOTS(name, nonblocking, shape) EACH_FORM(RELEASE_SLOT, name, nonblocking)

void culvert_coll_take_slots(coll_module_t *module, const mca_coll_base_comm_coll_t *present)
{
    module->previous = *present;
    CULVERT_STAGED_COLLECTIVES(TAKE_SLOTS)
    TAKE_SLOT(reduce_local)
    if (module->team.size == 1) {
        module->super.coll_alltoallw = alltoallw_alone;
    }
    if (present->coll_allreduce != NULL) {
        module->super.coll_allreduce = culvert_coll_allreduce;
    }
}

void culvert_coll_release_slots(coll_module_t *module)
{
    CULVERT_STAGED_COLLECTIVES(RELEASE_SLOTS)
    RELEASE_SLOT(reduce_local)
}
