/*
 * The accelerator component of Open MPI 5. Through it, Open MPI's own code recognises and copies
 * device memory: in packing, MPI_Sendrecv_replace and MPI-IO. It offers itself only to a job that
 * asks for the PML, and only if no accelerator of Open MPI's own will.
 */
#ifndef CULVERT_OMPI_ACCELERATOR_H
#define CULVERT_OMPI_ACCELERATOR_H

#include "common/version.h"

#if CULVERT_HAS_ACCELERATOR

#include "opal/mca/accelerator/accelerator.h"

extern opal_accelerator_base_module_t culvert_accelerator_module;

/* Once the PML runs. If this component was selected, and the collective one is there too,
 * MPIX_Query_cuda_support() becomes true. */
void culvert_accelerator_announce(void);

#else

static inline void culvert_accelerator_announce(void) {}

#endif

#endif
