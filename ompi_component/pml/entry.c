/* What Open MPI loads. Unless the real PML replaces it, it says why when it is asked to start. */
#include "common/loader.h"
#include "common/refusal.h"

extern mca_pml_base_component_t mca_pml_culvert_component;

static int register_parameters(void)
{
    mca_base_component_t *entry = &mca_pml_culvert_component.pmlm_version;
    return culvert_ompi_load(entry, sizeof mca_pml_culvert_component) == CULVERT_OK
               ? entry->mca_register_component_params()
               : OMPI_SUCCESS;
}

static mca_pml_base_module_t *refuse(int *priority, bool progress_threads, bool mpi_threads)
{
    (void)priority, (void)progress_threads, (void)mpi_threads;
    culvert_ompi_explain_refusal(culvert_cause());
    return NULL;
}

mca_pml_base_component_t mca_pml_culvert_component = {
    .pmlm_version = CULVERT_MCA_VERSION(CULVERT_PML_VERSION, NULL), .pmlm_init = refuse};
