/* Decides whether the accelerator component takes part. */
#include "accelerator/accelerator.h"

#include "coll/selection.h"

#if CULVERT_HAS_ACCELERATOR

#include "cuda/driver.h"
#include "ompi/mca/coll/base/base.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/runtime/opal_params.h"

/* Open MPI selects an accelerator before it has read which PML is wanted. Under any other, it would
 * need the streams and events that this module does not give. */
static bool is_pml_wanted(void)
{
    const char *pml = getenv("OMPI_MCA_pml");
    return pml != NULL && strcmp(pml, "culvert") == 0;
}

static bool is_open(const mca_base_framework_t *framework, const char *name)
{
    const mca_base_component_list_item_t *item = NULL;
    OPAL_LIST_FOREACH(item, &framework->framework_components, mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, name) == 0) {
            return true;
        }
    }
    return false;
}

/* Two accelerators are fatal. Open MPI's for CUDA declines if opal_cuda_support is off, as
 * conda-forge sets it, and "null" gives way. */
static bool has_rival(void)
{
    mca_base_framework_t *framework = &opal_accelerator_base_framework;
    const size_t others = opal_list_get_size(&framework->framework_components) - 1;
    return others >
           (size_t)is_open(framework, "null") + (is_open(framework, "cuda") && !opal_cuda_support);
}

/* If the driver is too old, the PML will find that too, and say so. */
static opal_accelerator_base_module_t *initialise(void)
{
    return is_pml_wanted() && !has_rival() && culvert_driver_load() == CULVERT_OK &&
                   culvert_driver.loaded
               ? &culvert_accelerator_module
               : NULL;
}

/* Open MPI calls this without checking for NULL. */
static void finalise(opal_accelerator_base_module_t *module)
{
    (void)module;
}

/* The query goes by the name in Open MPI's copy of the component. The original keeps its own, by
 * which it is unloaded. */
void culvert_accelerator_announce(void)
{
    mca_base_component_t *selected = &opal_accelerator_base_selected_component.base_version;
    if (opal_accelerator.check_addr == culvert_accelerator_module.check_addr &&
        !culvert_coll_is_excluded) {
        snprintf(selected->mca_component_name, sizeof selected->mca_component_name, "cuda");
    }
}

static int register_parameters(void)
{
    return OPAL_SUCCESS;
}

const opal_accelerator_base_component_t culvert_ompi_accelerator_component = {
    .base_version = CULVERT_MCA_VERSION(OPAL_ACCELERATOR_BASE_VERSION_1_0_0, NULL),
    .accelerator_init = initialise,
    .accelerator_finalize = finalise};

#endif
