#include "tools/tune/live.h"

#include "base/tuning.h"
#include "base/util.h"
#include "tools/common/cuda_api.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <mpi.h>

#define PATIENCE (10 * CULVERT_SECOND)

static __typeof__(culvert_ompi_get_parameter) *get;
static __typeof__(culvert_ompi_set_parameter) *set;

bool live_open(void)
{
    void *library = dlopen("libmca_common_culvert.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL) {
        return false;
    }
    get = dlsym(library, "culvert_ompi_get_parameter");
    set = dlsym(library, "culvert_ompi_set_parameter");
    return get != NULL && set != NULL && get("paths", &(uint64_t){0}) == CULVERT_OK;
}

uint64_t live_get(const char *name)
{
    uint64_t value = 0;
    if (get(name, &value) != CULVERT_OK) {
        tool_abort("the Culvert that was loaded has no parameter %s", name);
    }
    return value;
}

void live_set(const char *name, uint64_t value)
{
    MPI_Barrier(MPI_COMM_WORLD);
    const uint64_t deadline = culvert_now() + PATIENCE;
    culvert_status_t status = CULVERT_OK;
    while ((status = set(name, value)) == CULVERT_BUSY && culvert_now() < deadline) {
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &(int){0}, MPI_STATUS_IGNORE);
    }
    if (status != CULVERT_OK) {
        tool_abort("%s cannot be set to %" PRIu64 ": %s", name, value,
                   status == CULVERT_BUSY ? "a transfer does not end" : "Culvert refuses it");
    }
    MPI_Barrier(MPI_COMM_WORLD);
}
