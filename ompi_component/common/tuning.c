/* Lets culvert-tune try several values of a parameter in one job. */
#include "common/runtime.h"

#include "base/tuning.h"

#include <inttypes.h>

/* Each operation reads these anew. Others size something for good, or are told to peers. */
static const char *const changeable[] = {
    "eager_limit",  "first_use_limit",     "pipeline_size", "pipeline_depth",
    "one_executor", "copy_engine_uploads", "staging_limit", "tree_limit",
    "segment_size", "peer_kernel_limit",   "nccl"};

static culvert_status_t find(const char *name, const culvert_parameter_t **parameter)
{
    if (!culvert_ompi_is_running()) {
        return CULVERT_ERROR_UNSUPPORTED;
    }
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        if (strcmp(culvert_parameter_table[i].name, name) == 0) {
            *parameter = &culvert_parameter_table[i];
            return CULVERT_OK;
        }
    }
    return CULVERT_ERROR_ARGUMENT;
}

static bool is_changeable(const char *name)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(changeable); i++) {
        if (strcmp(changeable[i], name) == 0) {
            return true;
        }
    }
    return false;
}

culvert_status_t culvert_ompi_get_parameter(const char *name, uint64_t *value)
{
    const culvert_parameter_t *parameter = NULL;
    const culvert_status_t status = find(name, &parameter);
    if (status == CULVERT_OK) {
        memcpy(value, (char *)&culvert_ompi_runtime.core.parameters + parameter->offset,
               sizeof *value);
    }
    return status;
}

static culvert_status_t adopt(culvert_runtime_t *runtime, const culvert_parameters_t *parameters)
{
    if (runtime->transfers.by_id.keys > 0) {
        return CULVERT_BUSY;
    }
    /* Staging blocks all have this size, so the old ones have to go. */
    if (parameters->pipeline_size != runtime->core.parameters.pipeline_size) {
        culvert_staging_pool_trim(&runtime->core.staging_pool);
        if (runtime->core.staging_pool.bytes > 0) {
            return CULVERT_BUSY;
        }
    }
    runtime->core.parameters = *parameters;
    return CULVERT_OK;
}

culvert_status_t culvert_ompi_set_parameter(const char *name, uint64_t value)
{
    const culvert_parameter_t *parameter = NULL;
    culvert_status_t status = is_changeable(name) ? find(name, &parameter) : CULVERT_ERROR_ARGUMENT;
    if (status != CULVERT_OK) {
        return status;
    }
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    culvert_runtime_t *runtime = &culvert_ompi_runtime;
    culvert_ompi_lock();
    culvert_parameters_t parameters = runtime->core.parameters;
    status = culvert_parameters_set(&parameters, parameter, text);
    if (status == CULVERT_OK) {
        status = adopt(runtime, &parameters);
    }
    culvert_ompi_unlock();
    return status;
}
