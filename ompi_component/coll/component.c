/* The collective component as Open MPI loads it. It is active whenever the PML is. */
#include "coll/coll.h"

#include "coll/assertion.h"

extern const mca_coll_base_component_t culvert_ompi_coll_component;

static void construct(coll_module_t *module)
{
    memset((char *)module + sizeof module->super, 0, sizeof *module - sizeof module->super);
}

static void destruct(coll_module_t *module)
{
    culvert_coll_release_slots(module);
    culvert_operation_free(&module->operation);
    culvert_group_close(&module->group);
}

static OBJ_CLASS_INSTANCE(coll_module_t, mca_coll_base_module_t, construct, destruct);

static uint64_t name_of(const culvert_group_t *group, int peer)
{
    const ompi_communicator_t *comm = CULVERT_CONTAINER(group, coll_module_t, group)->comm;
    return peer < group->size ? culvert_ompi_member(comm->c_local_group, peer)
                              : culvert_ompi_member(comm->c_remote_group, peer - group->size);
}

/* Every rank must find the same, and Open MPI does not always know where another job's are. */
static bool is_on_one_node(ompi_group_t *ranks)
{
    bool together = !ompi_group_have_remote_peers(ranks);
    for (int rank = 1; together && rank < ompi_group_size(ranks); rank++) {
        together = culvert_name_job(culvert_ompi_member(ranks, rank)) ==
                   culvert_name_job(culvert_ompi_member(ranks, 0));
    }
    return together;
}

culvert_group_t culvert_coll_group_of(ompi_communicator_t *comm)
{
    return (culvert_group_t){.coll = &culvert_ompi_runtime.coll,
                             .id = culvert_ompi_id(comm),
                             .rank = ompi_comm_rank(comm),
                             .size = ompi_comm_size(comm),
                             .remote_size = ompi_comm_remote_size(comm),
                             .one_node = is_on_one_node(comm->c_local_group),
                             .request_flags = culvert_ompi_request_flags(comm)};
}

static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    coll_module_t *module = culvert_coll_module(base);
    module->comm = comm;
    module->group = culvert_coll_group_of(comm);
    module->group.name_of = name_of;
    culvert_ompi_lock();
    culvert_group_open(&module->group);
    culvert_ompi_unlock();
    culvert_coll_watch_assertion(comm);
    culvert_coll_take_slots(module, comm->c_coll);
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *query_communicator(ompi_communicator_t *comm, int *priority)
{
    (void)comm;
    coll_module_t *module = culvert_ompi_is_running() ? OBJ_NEW(coll_module_t) : NULL;
    if (module == NULL) {
        return NULL;
    }
    module->super.coll_module_enable = enable;
    *priority = CULVERT_COLL_HIGHEST_PRIORITY;
    return &module->super;
}

static int query(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    return culvert_coll_open_requests();
}

static int close_component(void)
{
    culvert_coll_close_requests();
    return OMPI_SUCCESS;
}

static int register_parameters(void)
{
    return culvert_ompi_register(&culvert_ompi_coll_component.collm_version);
}

const mca_coll_base_component_t culvert_ompi_coll_component = {
    .collm_version = CULVERT_MCA_VERSION(CULVERT_COLL_VERSION, close_component),
    .collm_init_query = query,
    .collm_comm_query = query_communicator};
