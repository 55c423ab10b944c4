/* MPI_Abort, so that a job that ends by it still gives a report. */
#include "shim/shim.h"

INTERCEPT(Abort, (MPI_Comm comm, int code), (comm, code))
{
    if (culvert_shim_services != NULL) {
        culvert_shim_services->report_abort();
    }
    return REAL(Abort)(comm, code);
}
