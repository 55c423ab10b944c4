/* The collective component as Open MPI loads it. It is active whenever the PML is. */
#include "coll/coll.h"
#include "coll/staging.h"

extern const mca_coll_base_component_2_0_0_t mca_coll_culvert_component;

static void construct(coll_module_t *module)
{
    memset((char *)module + sizeof module->super, 0, sizeof *module - sizeof module->super);
}

static OBJ_CLASS_INSTANCE(coll_module_t, mca_coll_base_module_t, construct,
                          culvert_coll_release_slots);

static void form_team(coll_module_t *module, ompi_communicator_t *comm)
{
    const int size = ompi_comm_size(comm);
    if (OMPI_COMM_IS_INTER(comm) || size > CULVERT_TEAM_MAX) {
        module->refusal = CULVERT_REASON_COMMUNICATOR;
        return;
    }
    if (ompi_group_have_remote_peers(comm->c_local_group)) {
        module->refusal = CULVERT_REASON_SEVERAL_NODES;
        return;
    }
    for (int rank = 0; rank < size; rank++) {
        module->names[rank] = culvert_ompi_peer(comm, rank);
        /* Open MPI does not always know where another job's processes are. */
        if (culvert_name_job(module->names[rank]) != culvert_name_job(module->names[0])) {
            module->refusal = CULVERT_REASON_COMMUNICATOR;
        }
    }
    module->team = (culvert_team_t){.context = &culvert_ompi_context,
                                    .id = comm->c_contextid,
                                    .rank = ompi_comm_rank(comm),
                                    .size = size,
                                    .names = module->names};
}

static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    coll_module_t *module = culvert_coll_module(base);
    form_team(module, comm);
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
    *priority = (int)culvert_ompi_context.parameters.priority;
    return &module->super;
}

static int query(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

static int close_component(void)
{
    culvert_staging_stop();
    return OMPI_SUCCESS;
}

static int register_parameters(void)
{
    return culvert_ompi_register(&mca_coll_culvert_component.collm_version);
}

const mca_coll_base_component_2_0_0_t mca_coll_culvert_component = {
    .collm_version = CULVERT_MCA_VERSION(MCA_COLL_BASE_VERSION_2_0_0, close_component),
    .collm_init_query = query,
    .collm_comm_query = query_communicator};
