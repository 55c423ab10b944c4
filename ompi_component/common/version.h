/*
 * What differs between Open MPI 4.0, 4.1 and 5.0. The OMPI_ version macros are those of the
 * headers. With --with-ompi-source, these may be of a release near the installation's, which the
 * CULVERT_OMPI_ macros give.
 */
#ifndef CULVERT_OMPI_VERSION_H
#define CULVERT_OMPI_VERSION_H

#include "ompi_config.h"

#include "base/status.h"
#include "ompi/communicator/communicator.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/proc/proc.h"
#include "peer/header.h"

#define CULVERT_MCA_VERSION(framework_version, close)                                              \
    {                                                                                              \
        framework_version,                                                                         \
            .mca_component_name = "culvert", .mca_component_major_version = CULVERT_VERSION_MAJOR, \
            .mca_component_minor_version = CULVERT_VERSION_MINOR,                                  \
            .mca_component_release_version = CULVERT_VERSION_PATCH,                                \
            .mca_close_component = (close), .mca_register_component_params = register_parameters   \
    }

#if OMPI_MAJOR_VERSION >= 5

#include "ompi/runtime/ompi_rte.h"
#include "opal/mca/pmix/pmix-internal.h"

#define CULVERT_HAS_ACCELERATOR 1
#define CULVERT_PMIX_GLOBAL PMIX_GLOBAL
#define CULVERT_PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#define CULVERT_PML_FLAGS MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID
#define CULVERT_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
/* 5.0.10 added a function to a collective module, after all that Culvert fills in. */
#define CULVERT_COLL_MODULE_GROWTH (OMPI_RELEASE_VERSION < 10 ? sizeof(void *) : 0)
#define CULVERT_MAX_COMMUNICATOR_INDEX (CULVERT_MAX_COMM_ID / 2)

/* The members of a communicator that is made from a group alone, as a session's first is, do not
 * agree on its index. They share a serial number from the launcher, which gets the upper ids. */
static inline uint32_t culvert_ompi_id(const ompi_communicator_t *comm)
{
    return OMPI_COMM_IS_GLOBAL_INDEX(comm)
               ? comm->c_index
               : CULVERT_MAX_COMM_ID -
                     (uint32_t)(comm->c_contextid.cid_base & CULVERT_MAX_COMMUNICATOR_INDEX);
}

#else

#include "opal/mca/pmix/pmix.h"

#define CULVERT_HAS_ACCELERATOR 0
#define CULVERT_PMIX_GLOBAL OPAL_PMIX_GLOBAL
#define CULVERT_PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#define CULVERT_PML_FLAGS 0
#define CULVERT_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define CULVERT_COLL_MODULE_GROWTH 0
#define CULVERT_MAX_COMMUNICATOR_INDEX CULVERT_MAX_COMM_ID

static inline uint32_t culvert_ompi_id(const ompi_communicator_t *comm)
{
    return comm->c_contextid;
}

#endif

/* 4.1 added a last field, which Culvert does not use. */
#if CULVERT_OMPI_MAJOR == 4 && CULVERT_OMPI_MINOR == 0 && OMPI_MINOR_VERSION == 1
#define CULVERT_COMMUNICATOR_BYTES offsetof(ompi_communicator_t, c_nbc_tag)
#else
#define CULVERT_COMMUNICATOR_BYTES sizeof(ompi_communicator_t)
#endif

/* It fails if the job asks for a feature of Open MPI that Culvert lacks. */
culvert_status_t culvert_ompi_check_features(void);
/* It fails if the id of a new communicator could be that of another. */
culvert_status_t culvert_ompi_check_id(const ompi_communicator_t *comm);

/* The transports under Open MPI's one-sided calls. Since 5.0, the PML has to start them. */
culvert_status_t culvert_ompi_transports_open(bool threaded);
int culvert_ompi_transports_add(ompi_proc_t **processes, size_t count);
void culvert_ompi_transports_close(void);

/* Open MPI's MPI_Waitall mishandles a request that has failed. This calls it, and makes up for
 * that. */
int culvert_ompi_mended_wait_all(ompi_request_wait_all_fn_t own_wait_all, size_t count,
                                 ompi_request_t **requests, ompi_status_public_t *statuses);

/* Starts a barrier of the job in its launcher, and returns false if there is none. Another thread
 * makes the call. */
bool culvert_ompi_start_fence(void (*on_passed)(int result, void *argument), void *argument);

#endif
