/* The PML as Open MPI loads it: start, stop, processes and communicators. */
#include "pml/pml.h"

#include "accelerator/accelerator.h"
#include "coll/selection.h"
#include "ompi/mca/pml/base/base.h"
#include "osc/component.h"
#include "runtime/connections.h"

#include <limits.h>

/* It is considered only when the user names it. */
#define PRIORITY 100

extern const mca_pml_base_component_t culvert_ompi_pml_component;

static bool knows_other_jobs;

static bool is_other_job(uint64_t name)
{
    return culvert_name_job(name) != culvert_name_job(culvert_ompi_runtime.core.launcher.name);
}

static int add_processes(ompi_proc_t **processes, size_t count)
{
    /* Open MPI 5.0 gives a count of 0 for the processes of a job that it connects to. */
    bool other_job = count == 0;
    for (size_t i = 0; i < count; i++) {
        other_job |= is_other_job(culvert_ompi_name(processes[i]->super.proc_name));
    }
    if (other_job) {
        __atomic_store_n(&knows_other_jobs, true, __ATOMIC_RELAXED);
    }
    int result = mca_pml_base_pml_check_selected("culvert", processes, count);
    if (result == OMPI_SUCCESS) {
        result = culvert_ompi_transports_add(processes, count);
    }
    /* No sooner, or those transports would prepare to move device memory. */
    culvert_accelerator_announce();
    return result;
}

static int delete_processes(ompi_proc_t **processes, size_t count)
{
    (void)processes, (void)count;
    return OMPI_SUCCESS;
}

static int enable(bool on)
{
    return on ? culvert_ompi_datatypes_open() : OMPI_SUCCESS;
}

/* c_pml_comm marks a communicator that holds connections to another job. */
static int add_communicator(ompi_communicator_t *comm)
{
    comm->c_pml_comm = NULL;
    if (comm == MPI_COMM_SELF) {
        return culvert_ompi_await_finalize();
    }
    const culvert_status_t status = culvert_ompi_check_id(comm);
    if (status != CULVERT_OK) {
        return culvert_ompi_fail("making a communicator", status);
    }
    const bool possible = __atomic_load_n(&knows_other_jobs, __ATOMIC_RELAXED);
    for (int rank = 0; possible && rank < ompi_group_size(comm->c_remote_group); rank++) {
        const uint64_t name = culvert_ompi_peer(comm, rank);
        if (is_other_job(name)) {
            culvert_ompi_lock();
            const culvert_status_t held = culvert_connection_hold(&culvert_ompi_runtime, name);
            culvert_ompi_unlock();
            if (held != CULVERT_OK) {
                return OMPI_ERR_OUT_OF_RESOURCE;
            }
            comm->c_pml_comm = (void *)&knows_other_jobs;
        }
    }
    return OMPI_SUCCESS;
}

static int delete_communicator(ompi_communicator_t *comm)
{
    /* Open MPI destroys a communicator that the program leaked only after the PML has stopped. */
    if (!culvert_ompi_is_running()) {
        return OMPI_SUCCESS;
    }
    culvert_ompi_lock();
    culvert_p2p_forget_comm(&culvert_ompi_runtime.p2p, culvert_ompi_id(comm));
    for (int rank = 0; comm->c_pml_comm != NULL && rank < ompi_group_size(comm->c_remote_group);
         rank++) {
        const uint64_t name = culvert_ompi_peer(comm, rank);
        if (is_other_job(name)) {
            culvert_connection_release(&culvert_ompi_runtime, name);
        }
    }
    culvert_ompi_unlock();
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose)
{
    (void)comm, (void)verbose;
    return OMPI_ERR_NOT_IMPLEMENTED;
}

static mca_pml_base_module_t *initialise(int *priority, bool progress_threads, bool mpi_threads)
{
    static mca_pml_base_module_t module = {.pml_add_procs = add_processes,
                                           .pml_del_procs = delete_processes,
                                           .pml_enable = enable,
                                           .pml_progress = culvert_ompi_progress,
                                           .pml_add_comm = add_communicator,
                                           .pml_del_comm = delete_communicator,
                                           .pml_irecv_init = culvert_pml_irecv_init,
                                           .pml_irecv = culvert_pml_irecv,
                                           .pml_recv = culvert_pml_recv,
                                           .pml_isend_init = culvert_pml_isend_init,
                                           .pml_isend = culvert_pml_isend,
                                           .pml_send = culvert_pml_send,
                                           .pml_iprobe = culvert_pml_iprobe,
                                           .pml_probe = culvert_pml_probe,
                                           .pml_start = culvert_pml_start,
                                           .pml_improbe = culvert_pml_improbe,
                                           .pml_mprobe = culvert_pml_mprobe,
                                           .pml_imrecv = culvert_pml_imrecv,
                                           .pml_mrecv = culvert_pml_mrecv,
                                           .pml_dump = dump,
                                           .pml_max_contextid = CULVERT_MAX_COMMUNICATOR_INDEX,
                                           .pml_max_tag = INT_MAX,
                                           .pml_flags = CULVERT_PML_FLAGS};
    if (culvert_coll_take_first_place() != OMPI_SUCCESS || culvert_osc_enlist() != OMPI_SUCCESS ||
        culvert_ompi_start(progress_threads || mpi_threads) != OMPI_SUCCESS) {
        return NULL;
    }
    if (culvert_pml_requests_open() != OMPI_SUCCESS) {
        culvert_runtime_close(&culvert_ompi_runtime);
        return NULL;
    }
    *priority = PRIORITY;
    return &module;
}

static int finalise(void)
{
    if (culvert_ompi_is_running()) {
        culvert_ompi_stop();
        opal_progress_unregister(culvert_ompi_progress);
        culvert_pml_requests_close();
    }
    return OMPI_SUCCESS;
}

static int register_parameters(void)
{
    return culvert_ompi_register(&culvert_ompi_pml_component.pmlm_version);
}

const mca_pml_base_component_t culvert_ompi_pml_component = {
    .pmlm_version = CULVERT_MCA_VERSION(CULVERT_PML_VERSION, NULL),
    .pmlm_init = initialise,
    .pmlm_finalize = finalise};
