/* What Open MPI loads. The real accelerator component replaces it. */
#include "common/loader.h"

#if CULVERT_HAS_ACCELERATOR

#include "opal/mca/accelerator/accelerator.h"

extern opal_accelerator_base_component_t mca_accelerator_culvert_component;

static int register_parameters(void)
{
    return culvert_ompi_load_or_withdraw(&mca_accelerator_culvert_component.base_version,
                                         sizeof mca_accelerator_culvert_component);
}

opal_accelerator_base_component_t mca_accelerator_culvert_component = {
    .base_version = CULVERT_MCA_VERSION(OPAL_ACCELERATOR_BASE_VERSION_1_0_0, NULL)};

#endif
