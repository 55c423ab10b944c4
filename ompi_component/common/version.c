#include "common/version.h"

#include "common/handover.h"

#include "ompi/runtime/params.h"

#if OMPI_MAJOR_VERSION >= 5

#include "ompi/mca/bml/base/base.h"

culvert_status_t culvert_ompi_check_features(void)
{
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                            "it has no fault tolerance, which this job asks for. Leave out "
                            "--with-ft and mpi_ft_enable, or use --mca pml ob1");
    }
#endif
    return CULVERT_OK;
}

/* Serial numbers count up or down by one, and ids keep only their low bits. */
culvert_status_t culvert_ompi_check_id(const ompi_communicator_t *comm)
{
    static uint64_t first;
    const uint64_t serial = comm->c_contextid.cid_base;
    uint64_t earlier = 0;
    if (OMPI_COMM_IS_GLOBAL_INDEX(comm) ||
        __atomic_compare_exchange_n(&first, &earlier, serial, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED) ||
        llabs((long long)(serial - earlier)) <= CULVERT_MAX_COMMUNICATOR_INDEX / 2) {
        return CULVERT_OK;
    }
    return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                        "this job has made four million communicators from groups, and has no more "
                        "ids for them. MPI_Comm_dup and MPI_Comm_split have no such limit");
}

culvert_status_t culvert_ompi_transports_open(bool threaded)
{
    const int result = mca_bml_base_init(false, threaded);
    return result == OMPI_SUCCESS
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_WIRE,
                              "Open MPI's own transports (BTLs) did not start (error %d)", result);
}

int culvert_ompi_transports_add(ompi_proc_t **processes, size_t count)
{
    opal_bitmap_t reached;
    OBJ_CONSTRUCT(&reached, opal_bitmap_t);
    int result = count > 0 ? opal_bitmap_init(&reached, (int)count) : OMPI_SUCCESS;
    if (result == OMPI_SUCCESS) {
        result = mca_bml.bml_add_procs(count, processes, &reached);
    }
    OBJ_DESTRUCT(&reached);
    /* Only a window would need them, and then Open MPI says so. */
    return result == OMPI_ERR_UNREACH ? OMPI_SUCCESS : result;
}

/* Not sooner, when Open MPI deletes the processes: its progress loop, in which Culvert waits for
 * the other ranks, would then poll shared memory that is gone. */
void culvert_ompi_transports_close(void)
{
    size_t count = 0;
    ompi_proc_t **processes = ompi_proc_get_allocated(&count);
    if (processes != NULL) {
        mca_bml.bml_del_procs(count, processes);
    }
    free(processes);
    mca_bml.bml_finalize();
}

/* With MPI_STATUSES_IGNORE, late releases of 5.0 return success although a request has failed. */
int culvert_ompi_mended_wait_all(ompi_request_wait_all_fn_t own_wait_all, size_t count,
                                 ompi_request_t **requests, ompi_status_public_t *statuses)
{
    for (size_t i = 0; i < count; i++) {
        if (requests[i]->req_persistent && requests[i]->req_state == OMPI_REQUEST_INACTIVE) {
            requests[i]->req_status.MPI_ERROR = MPI_SUCCESS;
        }
    }
    int result = own_wait_all(count, requests, statuses);
    for (size_t i = 0; result == MPI_SUCCESS && i < count; i++) {
        result = requests[i]->req_status.MPI_ERROR == MPI_SUCCESS ? result : MPI_ERR_IN_STATUS;
    }
    return result;
}

bool culvert_ompi_start_fence(void (*on_passed)(int result, void *argument), void *argument)
{
    return !opal_process_info.is_singleton &&
           PMIx_Fence_nb(NULL, 0, NULL, 0, on_passed, argument) == PMIX_SUCCESS;
}

#else

culvert_status_t culvert_ompi_check_features(void)
{
    return CULVERT_OK;
}

culvert_status_t culvert_ompi_check_id(const ompi_communicator_t *comm)
{
    (void)comm;
    return CULVERT_OK;
}

culvert_status_t culvert_ompi_transports_open(bool threaded)
{
    (void)threaded;
    return CULVERT_OK;
}

int culvert_ompi_transports_add(ompi_proc_t **processes, size_t count)
{
    (void)processes, (void)count;
    return OMPI_SUCCESS;
}

void culvert_ompi_transports_close(void) {}

static bool has_failed(const ompi_request_t *request)
{
    return request->req_state != OMPI_REQUEST_INACTIVE && REQUEST_COMPLETE(request) &&
           request->req_status.MPI_ERROR != MPI_SUCCESS;
}

/* With threads, Open MPI 4 hangs if a request has failed before the wait begins. */
int culvert_ompi_mended_wait_all(ompi_request_wait_all_fn_t own_wait_all, size_t count,
                                 ompi_request_t **requests, ompi_status_public_t *statuses)
{
    bool failed = false;
    for (size_t i = 0; opal_using_threads() && !failed && i < count; i++) {
        CULVERT_UNSEEN_BY_TSAN(failed = has_failed(requests[i]));
    }
    if (!failed) {
        return own_wait_all(count, requests, statuses);
    }
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t status = ompi_status_empty;
        const int result = REQUEST_COMPLETE(requests[i]) ? ompi_request_wait(&requests[i], &status)
                                                         : MPI_ERR_PENDING;
        if (statuses != MPI_STATUSES_IGNORE) {
            statuses[i] = status;
            statuses[i].MPI_ERROR = result;
        }
    }
    return MPI_ERR_IN_STATUS;
}

bool culvert_ompi_start_fence(void (*on_passed)(int result, void *argument), void *argument)
{
    return opal_pmix.fence_nb != NULL &&
           opal_pmix.fence_nb(NULL, 0, on_passed, argument) == OPAL_SUCCESS;
}

#endif
