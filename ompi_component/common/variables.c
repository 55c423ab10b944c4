/* Culvert's parameters as MCA variables, and its counters as MPI_T performance variables. */
#include "common/runtime.h"

#include "opal/mca/base/mca_base_pvar.h"

/* Open MPI owns these strings. Culvert parses them itself, to accept 64KiB and to name the valid
 * choices. */
static char *texts[CULVERT_PARAMETER_COUNT];

static int register_parameter(const mca_base_component_t *component, size_t index)
{
    const culvert_parameter_t *parameter = &culvert_parameter_table[index];
    char choices[128];
    char help[512];
    culvert_parameter_choices(parameter, choices, sizeof choices);
    snprintf(help, sizeof help, "%s (%s)", parameter->help, choices);
    texts[index] = (char *)parameter->default_value;
    return mca_base_component_var_register(component, parameter->name, help,
                                           MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_1,
                                           MCA_BASE_VAR_SCOPE_READONLY, &texts[index]);
}

static int read_counter(const mca_base_pvar_t *counter, void *value, void *object)
{
    (void)object;
    *(unsigned long long *)value =
        __atomic_load_n((unsigned long long *)counter->ctx, __ATOMIC_RELAXED);
    return OMPI_SUCCESS;
}

static void register_counter(const mca_base_component_t *component, const char *name,
                             const char *help, int class, unsigned long long *value)
{
    /* A job runs as well without a counter. */
    (void)mca_base_component_pvar_register(
        component, name, help, OPAL_INFO_LVL_4, class, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
        MCA_BASE_VAR_BIND_NO_OBJECT, MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS,
        read_counter, NULL, NULL, value);
}

typedef struct {
    char text[48];
} name_t;

static name_t counter_name(const char *stem, const char *ending)
{
    name_t name;
    snprintf(name.text, sizeof name.text, "%s_%s", stem, ending);
    for (char *dash = name.text; (dash = strchr(dash, '-')) != NULL;) {
        *dash = '_';
    }
    return name;
}

static void register_paths(const mca_base_component_t *component, culvert_traffic_t traffic)
{
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        culvert_totals_t *totals = &culvert_ompi_runtime.stats.tally.totals[traffic][path];
        register_counter(component, counter_name(culvert_path_name(path), "operations").text,
                         "Receives, device collectives or one-sided calls that took this path",
                         MCA_BASE_PVAR_CLASS_COUNTER, &totals->operations);
        register_counter(component, counter_name(culvert_path_name(path), "bytes").text,
                         "The bytes of the operations that took this path",
                         MCA_BASE_PVAR_CLASS_AGGREGATE, &totals->bytes);
    }
}

static void register_coll_counters(const mca_base_component_t *component)
{
    register_paths(component, CULVERT_TRAFFIC_COLLECTIVES);
    for (culvert_algorithm_t algorithm = 0; algorithm < CULVERT_ALGORITHM_COUNT; algorithm++) {
        register_counter(component, counter_name(culvert_algorithm_name(algorithm), "calls").text,
                         "Device collectives done by this algorithm", MCA_BASE_PVAR_CLASS_COUNTER,
                         &culvert_ompi_runtime.stats.collectives[algorithm]);
    }
    register_counter(component, "nccl_calls", "Collectives given to NCCL",
                     MCA_BASE_PVAR_CLASS_COUNTER, &culvert_ompi_runtime.coll.nccl.calls);
}

static void register_pml_counters(const mca_base_component_t *component)
{
    culvert_runtime_t *runtime = &culvert_ompi_runtime;
    register_paths(component, CULVERT_TRAFFIC_MESSAGES);
    register_counter(component, "control_messages",
                     "Replies, credits and all other headers sent that start no MPI message",
                     MCA_BASE_PVAR_CLASS_COUNTER, &runtime->peers.control_messages);
    register_counter(component, "launches", "Kernels launched, for messages and collectives",
                     MCA_BASE_PVAR_CLASS_COUNTER, &runtime->core.engine.launches);
    register_counter(component, "held_bytes_peak",
                     "The most eager data that has waited here for its receive",
                     MCA_BASE_PVAR_CLASS_LEVEL, &runtime->p2p.held_bytes_peak);
    register_counter(component, "mappings", "Other ranks' allocations that are mapped now",
                     MCA_BASE_PVAR_CLASS_LEVEL, &runtime->core.mappings.open_now);
    register_counter(component, "mappings_opened", "How often one was mapped",
                     MCA_BASE_PVAR_CLASS_COUNTER, &runtime->core.mappings.opened);
    register_counter(component, "owners_found", "Imported buffers whose owner has been found",
                     MCA_BASE_PVAR_CLASS_COUNTER, &runtime->core.owners.found);
    register_counter(component, "registrations", "Allocations that are registered with a NIC now",
                     MCA_BASE_PVAR_CLASS_LEVEL, &runtime->core.gpudirects.registered_now);
    register_counter(component, "registrations_made", "How often one was registered",
                     MCA_BASE_PVAR_CLASS_COUNTER, &runtime->core.gpudirects.registered);
}

int culvert_ompi_register(const mca_base_component_t *component)
{
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        if (strcmp(culvert_parameter_table[i].framework, component->mca_type_name) == 0) {
            const int index = register_parameter(component, i);
            if (index < 0) {
                return index;
            }
        }
    }
    if (strcmp(component->mca_type_name, "pml") == 0) {
        register_pml_counters(component);
    } else if (strcmp(component->mca_type_name, "osc") == 0) {
        register_paths(component, CULVERT_TRAFFIC_ONE_SIDED);
    } else {
        register_coll_counters(component);
    }
    return OMPI_SUCCESS;
}

culvert_status_t culvert_ompi_read_parameters(culvert_parameters_t *parameters)
{
    if (OPAL_PROC_MY_NAME.vpid == 0) {
        culvert_ompi_check_spelling();
    }
    culvert_status_t status = CULVERT_OK;
    for (size_t i = 0; status == CULVERT_OK && i < CULVERT_PARAMETER_COUNT; i++) {
        status = culvert_parameters_set(parameters, &culvert_parameter_table[i], texts[i]);
    }
    return status;
}
