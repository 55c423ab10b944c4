#include "osc/component.h"

#include "coll/assertion.h"
#include "ompi/mca/osc/base/base.h"
#include "osc/access.h"
#include "osc/staging.h"

#include <limits.h>

/* Only osc/monitoring is higher, and it passes a window on. */
#define PRIORITY (INT_MAX - 1)

/* What a rank has to say about a new window. */
enum {
    HAS_DEVICE_MEMORY = 1,
    MAY_ATTACH_DEVICE_MEMORY = 2,
    HAS_NO_OTHER_COMPONENT = 4,
    IS_EXCLUDED = 8,
    HAS_FAILED = 16
};

extern const ompi_osc_base_component_t culvert_ompi_osc_component;

static bool is_excluded;

int culvert_osc_enlist(void)
{
    mca_base_framework_t *framework = &ompi_osc_base_framework;
    mca_base_component_list_item_t *item = NULL;
    is_excluded = false;
    OPAL_LIST_FOREACH(item, &framework->framework_components, mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, "culvert") == 0) {
            return OMPI_SUCCESS;
        }
    }
    /* A list of components to include was probably written before Culvert was installed. */
    is_excluded =
        framework->framework_selection != NULL && framework->framework_selection[0] == '^';
    if ((item = OBJ_NEW(mca_base_component_list_item_t)) == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    item->cli_component = &culvert_ompi_osc_component.osc_version;
    opal_list_append(&framework->framework_components, &item->super);
    return culvert_ompi_register(item->cli_component);
}

/* The component that Open MPI would choose without Culvert's, or NULL. */
static const ompi_osc_base_component_t *next_best(const osc_creation_t *new)
{
    const ompi_osc_base_component_t *best = NULL;
    int highest = -1;
    mca_base_component_list_item_t *item = NULL;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        const ompi_osc_base_component_t *component = (const void *)item->cli_component;
        const int priority = component->osc_query(new->win, new->base, new->bytes, new->unit,
                                                  new->comm, new->info, new->flavor);
        if (priority > highest && priority < PRIORITY) {
            best = component;
            highest = priority;
        }
    }
    return best;
}

static int own_facts(const osc_creation_t *new)
{
    const culvert_runtime_t *runtime = &culvert_ompi_runtime;
    if (new->flavor == MPI_WIN_FLAVOR_DYNAMIC) {
        return culvert_peers_is_host_only(&runtime->peers, runtime->core.launcher.name) ||
                       culvert_ompi_asserts_host_memory(new->info) ||
                       culvert_coll_asserts_host_memory(new->comm)
                   ? 0
                   : MAY_ATTACH_DEVICE_MEMORY;
    }
    if (new->flavor != MPI_WIN_FLAVOR_CREATE) {
        return 0;
    }
    culvert_buffer_t buffer;
    culvert_status_t status =
        culvert_ompi_classify(culvert_view_of(*new->base), new->bytes, &buffer);
    if (status != CULVERT_OK || (status = culvert_buffer_trim(&buffer, new->bytes)) != CULVERT_OK) {
        culvert_ompi_fail("MPI_Win_create", status);
        return HAS_FAILED;
    }
    return buffer.gpu != NULL ? HAS_DEVICE_MEMORY : 0;
}

static int select_module(ompi_win_t *win, void **base, size_t bytes, int unit,
                         ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    const osc_creation_t new = {win, base, bytes, unit, comm, info, flavor};
    int facts = own_facts(&new) | (is_excluded ? IS_EXCLUDED : 0);
    const bool may_pass_on = facts == 0 || is_excluded;
    const ompi_osc_base_component_t *other = may_pass_on ? next_best(&new) : NULL;
    facts |= may_pass_on && other == NULL ? HAS_NO_OTHER_COMPONENT : 0;
    int result = comm->c_coll->coll_allreduce(MPI_IN_PLACE, &facts, 1, MPI_INT, MPI_BOR, comm,
                                              comm->c_coll->coll_allreduce_module);
    if (result != OMPI_SUCCESS || (facts & HAS_FAILED)) {
        return OMPI_ERROR;
    }
    if (facts != 0 && !(facts & IS_EXCLUDED) && flavor != MPI_WIN_FLAVOR_SHARED) {
        *model = MPI_WIN_UNIFIED;
        if ((result = culvert_osc_create(&new)) == OMPI_SUCCESS) {
            culvert_osc_take_calls(win->w_osc_module);
        }
        return result;
    }
    if (facts & HAS_DEVICE_MEMORY) {
        return culvert_ompi_fail(
            "MPI_Win_create",
            CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                         "the window has device memory, and the parameter osc excludes culvert"));
    }
    if (other == NULL || (facts & HAS_NO_OTHER_COMPONENT)) {
        return OMPI_ERR_NOT_SUPPORTED;
    }
    result = other->osc_select(win, base, bytes, unit, comm, info, flavor, model);
    if (result == OMPI_SUCCESS && (result = culvert_osc_add_staging(win)) == OMPI_SUCCESS) {
        culvert_osc_take_calls(win->w_osc_module);
    }
    return result;
}

static int query(ompi_win_t *win, void **base, size_t bytes, int unit, ompi_communicator_t *comm,
                 opal_info_t *info, int flavor)
{
    (void)win, (void)base, (void)bytes, (void)unit, (void)comm, (void)info, (void)flavor;
    return culvert_ompi_is_running() ? PRIORITY : -1;
}

static int initialise(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    culvert_ompi_runtime.rma.describe = culvert_osc_describe;
    return OMPI_SUCCESS;
}

static int finalise(void)
{
    return OMPI_SUCCESS;
}

static int register_parameters(void)
{
    return culvert_ompi_register(&culvert_ompi_osc_component.osc_version);
}

const ompi_osc_base_component_t culvert_ompi_osc_component = {
    .osc_version = CULVERT_MCA_VERSION(OMPI_OSC_BASE_VERSION_3_0_0, NULL),
    .osc_init = initialise,
    .osc_query = query,
    .osc_select = select_module,
    .osc_finalize = finalise};
