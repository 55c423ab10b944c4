/* What Open MPI loads. The real collective component replaces it. */
#include "common/loader.h"

extern mca_coll_base_component_t mca_coll_culvert_component;

static int register_parameters(void)
{
    return culvert_ompi_load_or_withdraw(&mca_coll_culvert_component.collm_version,
                                         sizeof mca_coll_culvert_component);
}

mca_coll_base_component_t mca_coll_culvert_component = {
    .collm_version = CULVERT_MCA_VERSION(CULVERT_COLL_VERSION, NULL)};
