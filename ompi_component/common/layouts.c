/* Open MPI's structures change between releases and with its configure options, and it does not
 * check a component against them. A mismatch would corrupt memory. */
#include "common/loader.h"

#include "base/util.h"
#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/message/message.h"
#include "ompi/win/win.h"

#include <dlfcn.h>

#define ADVICE "Build Culvert again, with --with-ompi naming this installation"

static culvert_status_t check_version(void)
{
    char running[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    char built[32];
    int length = 0;
    snprintf(built, sizeof built, "Open MPI v%d.%d.", CULVERT_OMPI_MAJOR, CULVERT_OMPI_MINOR);
    if (PMPI_Get_library_version(running, &length) == MPI_SUCCESS &&
        strncmp(running, built, strlen(built)) == 0) {
        return CULVERT_OK;
    }
    return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                        "it was built for %s%d, but this is %.*s. " ADVICE, built,
                        CULVERT_OMPI_RELEASE, (int)strcspn(running, ","), running);
}

culvert_status_t culvert_ompi_check_layouts(void)
{
#define NAMES(type) #type, #type "_class"
#define CLASS(type) NAMES(type), sizeof(type), 0
    static const struct {
        const char *type;
        const char *symbol;
        size_t bytes;
        size_t growth; /* by this many bytes, the class may grow without harm */
    } classes[] = {
        {NAMES(ompi_communicator_t), CULVERT_COMMUNICATOR_BYTES, 0},
        {CLASS(ompi_datatype_t)},
        {CLASS(ompi_group_t)},
        {CLASS(ompi_message_t)},
        {CLASS(ompi_request_t)},
        {CLASS(ompi_win_t)},
        {CLASS(opal_proc_t)},
        {CLASS(opal_free_list_t)},
        {NAMES(mca_coll_base_module_t), sizeof(mca_coll_base_module_t), CULVERT_COLL_MODULE_GROWTH},
        {CLASS(ompi_coll_base_nbc_request_t)}};
    const culvert_status_t status = check_version();
    for (size_t i = 0; status == CULVERT_OK && i < CULVERT_COUNT_OF(classes); i++) {
        /* A build that hides the symbol still has the others checked. */
        const opal_class_t *class = dlsym(RTLD_DEFAULT, classes[i].symbol);
        if (class != NULL && class->cls_sizeof != classes[i].bytes &&
            class->cls_sizeof != classes[i].bytes + classes[i].growth) {
            return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                "it was built for an Open MPI whose %s has %zu bytes, but here it "
                                "has %zu. " ADVICE,
                                classes[i].type, classes[i].bytes, class->cls_sizeof);
        }
    }
    return status;
}
