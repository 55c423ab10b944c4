#include "common/waits.h"

#include "common/runtime.h"

static ompi_request_fns_t own;

/* If the progress thread has done a request's work, its wait then needs no turn of Open MPI's
 * progress loop, which takes some microseconds after a pause. */
static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
    culvert_core_collect(&culvert_ompi_runtime.core);
    return own.req_wait(request, status);
}

static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    culvert_core_collect(&culvert_ompi_runtime.core);
    return culvert_ompi_mended_wait_all(own.req_wait_all, count, requests, statuses);
}

void culvert_ompi_waits_open(void)
{
    own = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
}

void culvert_ompi_waits_close(void)
{
    ompi_request_functions.req_wait = own.req_wait;
    ompi_request_functions.req_wait_all = own.req_wait_all;
}
