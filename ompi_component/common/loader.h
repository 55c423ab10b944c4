/*
 * Open MPI does not check that a component was built for it. In another version, the component
 * fails to load for want of some symbol, or corrupts memory. So each mca_*_culvert.so is only an
 * entry.c and this loader, which bind to nothing that differs. The components themselves are in
 * libmca_common_culvert.so.
 */
#ifndef CULVERT_OMPI_LOADER_H
#define CULVERT_OMPI_LOADER_H

#include "common/version.h"

/* If this Open MPI is one that Culvert was built for, it replaces an entry's component, of `bytes`,
 * with the real one. */
culvert_status_t culvert_ompi_load(mca_base_component_t *entry, size_t bytes);
/* The same for a component that leaves it to the PML to explain a failure. It registers the real
 * one's parameters. */
int culvert_ompi_load_or_withdraw(mca_base_component_t *entry, size_t bytes);
/* Whether this Open MPI's structures are laid out as those that Culvert was built with. */
culvert_status_t culvert_ompi_check_layouts(void);

#endif
