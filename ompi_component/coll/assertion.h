/* MPI 4.1's info key mpi_assert_memory_alloc_kinds. Each rank asserts it for itself alone. */
#ifndef CULVERT_OMPI_COLL_ASSERTION_H
#define CULVERT_OMPI_COLL_ASSERTION_H

#include "common/version.h"

/* Without this, Open MPI 5 drops the key from the communicator's info. */
void culvert_coll_watch_assertion(ompi_communicator_t *comm);
bool culvert_coll_asserts_host_memory(ompi_communicator_t *comm);
bool culvert_ompi_asserts_host_memory(opal_info_t *info);

#endif
