/* The Open MPI and UCX that a job would load, and the parameters that it would get. */
#include "tools/info/survey.h"

#include "wire/ucx.h"
#include "wire/ucx_setup.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define PATH_VARIABLE "OMPI_MCA_mca_base_component_path"

/* clang-tidy is not given the installation's folders. */
#ifndef COMPONENT_FOLDER
#define COMPONENT_FOLDER ""
#endif

const char *library_path(const void *symbol)
{
    Dl_info place;
    return symbol != NULL && dladdr(symbol, &place) != 0 ? place.dli_fname : NULL;
}

/* The caller frees it. NULL if Open MPI has no such variable. */
static void *read_variable(const char *name)
{
    int index = 0;
    int count = 0;
    MPI_T_cvar_handle handle;
    if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) != MPI_SUCCESS) {
        return NULL;
    }
    void *value = tool_allocate(count * sizeof(long));
    if (MPI_T_cvar_read(handle, value) != MPI_SUCCESS) {
        free(value);
        value = NULL;
    }
    MPI_T_cvar_handle_free(&handle);
    return value;
}

/* Open MPI reads its files of parameters as well as the environment, but only for components that
 * it has loaded. */
static culvert_status_t read_parameters(survey_t *survey, bool *loaded)
{
    culvert_status_t status = CULVERT_OK;
    for (size_t i = 0; status == CULVERT_OK && i < CULVERT_PARAMETER_COUNT; i++) {
        const culvert_parameter_t *parameter = &culvert_parameter_table[i];
        char variable[128];
        snprintf(variable, sizeof variable, "OMPI_MCA_%s_culvert_%s", parameter->framework,
                 parameter->name);
        const char *known = read_variable(variable + strlen("OMPI_MCA_"));
        const char *given = getenv(variable);
        const char *text = given != NULL ? given : known != NULL ? known : parameter->default_value;
        *loaded &= known != NULL;
        survey->settings[i] = strcmp(text, parameter->default_value) != 0 ? text : NULL;
        status = culvert_parameters_set(&survey->parameters, parameter, text);
    }
    return status;
}

/* With no list of the user's, only Culvert's components are loaded, which is quick. */
static void show_components(void)
{
    const char *listed = getenv(PATH_VARIABLE);
    char *folders = NULL;
    if (asprintf(&folders, "%s%s%s", listed != NULL ? listed : "", listed != NULL ? ":" : "",
                 COMPONENT_FOLDER) < 0 ||
        setenv(PATH_VARIABLE, folders, true) != 0) {
        tool_abort("out of host memory");
    }
    free(folders);
}

/* A component that does not fit this Open MPI registers no parameters. */
static culvert_status_t check_components(bool loaded)
{
    return loaded ? CULVERT_OK
                  : CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                 "the components, built for Open MPI %d.%d.%d, do not load from %s",
                                 CULVERT_OMPI_MAJOR, CULVERT_OMPI_MINOR, CULVERT_OMPI_RELEASE,
                                 COMPONENT_FOLDER);
}

culvert_status_t survey_open_mpi(survey_t *survey)
{
    package_t *open_mpi = &survey->open_mpi;
    char description[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    int provided = 0;
    if (MPI_Get_library_version(description, &length) != MPI_SUCCESS ||
        sscanf(description, "Open MPI v%31[^, ]", open_mpi->version) != 1) {
        snprintf(open_mpi->version, sizeof open_mpi->version, "unknown");
    }
    open_mpi->library = library_path(dlsym(RTLD_DEFAULT, "PMPI_Init"));
    show_components();
    bool loaded = MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS;
    bool *has_cuda = read_variable("opal_built_with_cuda_support");
    open_mpi->has_cuda = has_cuda != NULL ? answer_of(*has_cuda) : ANSWER_UNKNOWN;
    free(has_cuda);
    const culvert_status_t status = read_parameters(survey, &loaded);
    if (status == CULVERT_OK) {
        finding_conclude(&open_mpi->usable, check_components(loaded),
                         "Build and install Culvert again, with --with-ompi naming this Open MPI");
    }
    return status;
}

void survey_ucx(survey_t *survey)
{
    package_t *ucx = &survey->ucx;
    culvert_wire_t *wire = NULL;
    snprintf(ucx->version, sizeof ucx->version, "%s", ucp_get_version_string());
    ucx->library = library_path(dlsym(RTLD_DEFAULT, "ucp_get_version"));
    ucx->has_cuda = answer_of(culvert_ucx_claims(NULL).has_cuda);
    finding_conclude(&ucx->usable, culvert_ucx_create(1, 1, NULL, &wire),
                     "Check UCX_TLS and UCX_NET_DEVICES against what ucx_info -d lists");
    if (wire != NULL) {
        wire->ops->destroy(wire);
    }
    /* No peer maps anything, so nothing is revoked. */
    culvert_core_open(&survey->core, &survey->parameters, &(culvert_launcher_t){.job_size = 1},
                      NULL, NULL);
}
