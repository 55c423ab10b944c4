/* What Open MPI loads. The real one-sided component replaces it. */
#include "common/loader.h"

#include "ompi/mca/osc/osc.h"

extern ompi_osc_base_component_t mca_osc_culvert_component;

static int register_parameters(void)
{
    return culvert_ompi_load_or_withdraw(&mca_osc_culvert_component.osc_version,
                                         sizeof mca_osc_culvert_component);
}

ompi_osc_base_component_t mca_osc_culvert_component = {
    .osc_version = CULVERT_MCA_VERSION(OMPI_OSC_BASE_VERSION_3_0_0, NULL)};
