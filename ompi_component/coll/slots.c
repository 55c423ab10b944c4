/* Every collective's three slots. */
#include "coll/coll.h"
#include "coll/describe.h"

#define DESCRIBE(collective, shape, in_form)                                                       \
    coll_call_t call = {                                                                           \
        .name = "the collective " #collective, .facts.form = (in_form), .comm = comm};             \
    culvert_describe_##collective(&call, shape##_ARGUMENTS(send, receive))

#define PREVIOUS(slot, ...)                                                                        \
    module->previous.coll_##slot(__VA_ARGS__, module->previous.coll_##slot##_module)

#define REQUEST(name, slot, shape, form, ...)                                                      \
    coll_module_t *module = culvert_coll_module(base);                                             \
    DESCRIBE(name, shape, form);                                                                   \
    if (!culvert_coll_is_excluded || call.facts.reduces_halves) {                                  \
        return culvert_coll_request(module, &call, request);                                       \
    }                                                                                              \
    const int result = culvert_coll_refuse_device_buffers(&call);                                  \
    return result != OMPI_SUCCESS ? result                                                         \
                                  : PREVIOUS(slot, shape##_ARGUMENTS(send, receive), __VA_ARGS__)

#define DEFINE_FORMS(name, nonblocking, shape)                                                     \
    static int slot_##name(shape##_PARAMETERS, ompi_communicator_t *comm,                          \
                           mca_coll_base_module_t *base)                                           \
    {                                                                                              \
        coll_module_t *module = culvert_coll_module(base);                                         \
        if (module->in_previous) {                                                                 \
            return PREVIOUS(name, shape##_ARGUMENTS(send, receive), comm);                         \
        }                                                                                          \
        coll_blocking_t blocking;                                                                  \
        DESCRIBE(name, shape, CULVERT_FORM_BLOCKING);                                              \
        if (!culvert_coll_begin(module, &call, &blocking)) {                                       \
            return blocking.result;                                                                \
        }                                                                                          \
        module->in_previous = true;                                                                \
        const int result =                                                                         \
            PREVIOUS(name, shape##_ARGUMENTS(call.send.address, call.receive.address), comm);      \
        module->in_previous = false;                                                               \
        return culvert_coll_end(module, &blocking, result);                                        \
    }                                                                                              \
    static int slot_##nonblocking(shape##_PARAMETERS, ompi_communicator_t *comm,                   \
                                  ompi_request_t **request, mca_coll_base_module_t *base)          \
    {                                                                                              \
        REQUEST(name, nonblocking, shape, CULVERT_FORM_NON_BLOCKING, comm, request);               \
    }                                                                                              \
    static int slot_##name##_init(shape##_PARAMETERS, ompi_communicator_t *comm,                   \
                                  struct ompi_info_t *info, ompi_request_t **request,              \
                                  mca_coll_base_module_t *base)                                    \
    {                                                                                              \
        REQUEST(name, name##_init, shape, CULVERT_FORM_PERSISTENT, comm, info, request);           \
    }

CULVERT_COLLECTIVES(DEFINE_FORMS)

static int slot_reduce_local(REDUCTION_PARAMETERS, mca_coll_base_module_t *base)
{
    coll_module_t *module = culvert_coll_module(base);
    ompi_communicator_t *comm = module->comm;
    staging_t staging;
    DESCRIBE(reduce_local, REDUCTION, CULVERT_FORM_BLOCKING);
    return call.facts.reduces_halves || culvert_staging_is_needed(&call, &staging)
               ? culvert_coll_reduce_local(module, &call)
               : module->previous.coll_reduce_local(REDUCTION_ARGUMENTS(send, receive),
                                                    module->previous.coll_reduce_local_module);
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
    module->super.coll_##slot = present->coll_##slot != NULL ? slot_##slot : NULL;                 \
    module->previous.coll_##slot = present->coll_##slot;                                           \
    module->previous.coll_##slot##_module = present->coll_##slot##_module;                         \
    retain(present->coll_##slot##_module);
#define TAKE_SLOTS(name, nonblocking, shape) EACH_FORM(TAKE_SLOT, name, nonblocking)
#define RELEASE_SLOT(slot) release(module->previous.coll_##slot##_module);
#define RELEASE_SLOTS(name, nonblocking, shape) EACH_FORM(RELEASE_SLOT, name, nonblocking)

void culvert_coll_take_slots(coll_module_t *module, const mca_coll_base_comm_coll_t *present)
{
    CULVERT_COLLECTIVES(TAKE_SLOTS)
    TAKE_SLOT(reduce_local)
}

void culvert_coll_release_slots(coll_module_t *module)
{
    CULVERT_COLLECTIVES(RELEASE_SLOTS)
    RELEASE_SLOT(reduce_local)
}
