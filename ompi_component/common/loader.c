#include "common/loader.h"

#include "base/util.h"

#include <dlfcn.h>
#include <limits.h>

/* Relative to the folder of the components. */
#define LIBRARY "../libmca_common_culvert.so"

/* As UCX is loaded, it takes over SIGSEGV, SIGHUP and others, and the signal stack. Runtimes such
 * as Java's need theirs at every moment, so it is told not to, unless the user has set these. */
static void *open_leaving_signals(const char *path)
{
    static const char *const settings[][2] = {{"UCX_HANDLE_ERRORS", "none"},
                                              {"UCX_DEBUG_SIGNO", "0"}};
    bool added[CULVERT_COUNT_OF(settings)];
    for (size_t i = 0; i < CULVERT_COUNT_OF(settings); i++) {
        added[i] = getenv(settings[i][0]) == NULL && setenv(settings[i][0], settings[i][1], 0) == 0;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    for (size_t i = 0; i < CULVERT_COUNT_OF(settings); i++) {
        if (added[i]) {
            unsetenv(settings[i][0]);
        }
    }
    return library;
}

culvert_status_t culvert_ompi_load(mca_base_component_t *entry, size_t bytes)
{
    const culvert_status_t status = culvert_ompi_check_layouts();
    if (status != CULVERT_OK) {
        return status;
    }
    Dl_info own;
    const char *slash = dladdr(entry, &own) != 0 ? strrchr(own.dli_fname, '/') : NULL;
    if (slash == NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it cannot tell where it is installed");
    }
    char path[PATH_MAX];
    char symbol[64];
    snprintf(path, sizeof path, "%.*s/" LIBRARY, (int)(slash - own.dli_fname), own.dli_fname);
    snprintf(symbol, sizeof symbol, "culvert_ompi_%s_component", entry->mca_type_name);
    void *library = open_leaving_signals(path);
    const void *component = library != NULL ? dlsym(library, symbol) : NULL;
    if (component == NULL) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "%s", dlerror());
    }
    memcpy(entry, component, bytes);
    return CULVERT_OK;
}

int culvert_ompi_load_or_withdraw(mca_base_component_t *entry, size_t bytes)
{
    return culvert_ompi_load(entry, bytes) == CULVERT_OK ? entry->mca_register_component_params()
                                                         : OMPI_ERR_NOT_AVAILABLE;
}
