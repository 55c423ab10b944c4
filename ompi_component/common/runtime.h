/*
 * The process's one Culvert runtime, which the PML and the collective component share. The PML
 * starts and stops it.
 */
#ifndef CULVERT_OMPI_RUNTIME_H
#define CULVERT_OMPI_RUNTIME_H

#include "common/version.h"
#include "runtime/runtime.h"

extern culvert_runtime_t culvert_ompi_runtime;

static inline void culvert_ompi_lock(void)
{
    culvert_core_lock(&culvert_ompi_runtime.core);
}

/* It also completes the requests that have ended. */
static inline void culvert_ompi_unlock(void)
{
    culvert_core_unlock(&culvert_ompi_runtime.core);
}

/* From the PML's init. On failure it has told the user why. */
int culvert_ompi_start(bool threaded);
/* When MPI_COMM_SELF exists, which it never does in a program that has only sessions. */
int culvert_ompi_await_finalize(void);
void culvert_ompi_stop(void);
bool culvert_ompi_is_running(void);
int culvert_ompi_progress(void);
/* One turn of a wait. */
void culvert_ompi_idle(void);

/* Registers the parameters and counters of one framework's component. */
int culvert_ompi_register(const mca_base_component_t *component);
culvert_status_t culvert_ompi_read_parameters(culvert_parameters_t *parameters);
/* Warns of each setting that is meant for Culvert, and names no parameter. */
void culvert_ompi_check_spelling(void);
/* Passes Open MPI's munmap events to UCX. It must be opened before UCX is. */
void culvert_ompi_unmap_events_open(void);
void culvert_ompi_unmap_events_close(void);
/* Called by every rank as MPI_Finalize begins. */
void culvert_ompi_report(void);
/* Called by a rank as its MPI_Abort begins. */
void culvert_ompi_report_abort(void);

/* These two take the lock themselves. */
culvert_status_t culvert_ompi_copy(culvert_view_t target, culvert_view_t source, uint64_t bytes);
culvert_status_t culvert_ompi_classify(culvert_view_t view, uint64_t bytes,
                                       culvert_buffer_t *buffer);

int culvert_ompi_error(culvert_status_t status);
/* For a failure that no lower layer has logged. */
int culvert_ompi_fail(const char *call, culvert_status_t status);

static inline uint64_t culvert_ompi_name(opal_process_name_t name)
{
    return (uint64_t)name.jobid << 32 | name.vpid;
}

static inline uint64_t culvert_ompi_member(ompi_group_t *group, int rank)
{
#if OMPI_GROUP_SPARSE
    return culvert_ompi_name(ompi_group_get_proc_name(group, rank));
#else
    /* The same, without a call. */
    ompi_proc_t *process = group->grp_proc_pointers[rank];
    return culvert_ompi_name(ompi_proc_is_sentinel(process)
                                 ? ompi_proc_sentinel_to_name((uintptr_t)process)
                                 : process->super.proc_name);
#endif
}

static inline uint64_t culvert_ompi_peer(const ompi_communicator_t *comm, int rank)
{
    return rank == MPI_ANY_SOURCE ? CULVERT_ANY_PEER
                                  : culvert_ompi_member(comm->c_remote_group, rank);
}

/* MPI_Comm_disconnect waits for the other side without making progress. */
static inline unsigned culvert_ompi_request_flags(const ompi_communicator_t *comm)
{
    return OMPI_COMM_IS_DYNAMIC(comm) || comm->c_pml_comm != NULL ? CULVERT_REQUEST_SELF_CONTAINED
                                                                  : 0;
}

#endif
