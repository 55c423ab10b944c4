/* The survey for programs. docs/info.md lists the keys, and none may change its meaning. */
#include "tools/info/survey.h"

#include "base/json.h"

static const char *or_null(const char *text)
{
    return text[0] != '\0' ? text : NULL;
}

static void write_answer(culvert_json_t *json, const char *key, answer_t answer)
{
    if (answer == ANSWER_UNKNOWN) {
        culvert_json_string(json, key, NULL);
    } else {
        culvert_json_boolean(json, key, answer == ANSWER_YES);
    }
}

static void write_finding(culvert_json_t *json, const char *key, const finding_t *finding)
{
    culvert_json_object(json, key);
    write_answer(json, "claimed", finding->claimed);
    write_answer(json, "works", finding->works);
    culvert_json_string(json, "cause", or_null(finding->cause));
    culvert_json_string(json, "cure", or_null(finding->cure));
    culvert_json_end(json);
}

static void write_package(culvert_json_t *json, const char *key, const package_t *package)
{
    culvert_json_object(json, key);
    culvert_json_string(json, "version", or_null(package->version));
    culvert_json_string(json, "library", package->library);
    write_answer(json, "with_cuda", package->has_cuda);
    write_finding(json, "usable", &package->usable);
    culvert_json_end(json);
}

static void write_parameters(culvert_json_t *json, const survey_t *survey)
{
    culvert_json_object(json, "parameters");
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        const culvert_parameter_t *parameter = &culvert_parameter_table[i];
        char name[128];
        snprintf(name, sizeof name, "%s_culvert_%s", parameter->framework, parameter->name);
        culvert_json_string(json, name,
                            survey->settings[i] != NULL ? survey->settings[i]
                                                        : parameter->default_value);
    }
    culvert_json_end(json);
}

static void write_route(culvert_json_t *json, const char *key, const culvert_route_t *route)
{
    culvert_json_object(json, key);
    culvert_json_string(json, "path", culvert_path_name(route->path));
    culvert_json_object(json, "not_by");
    for (culvert_path_t path = 0; path < route->path; path++) {
        if (route->refused[path] > CULVERT_REASON_NOT_APPLICABLE) {
            culvert_json_string(json, culvert_path_name(path),
                                culvert_reason_text(route->refused[path]));
        }
    }
    culvert_json_end(json);
    culvert_json_end(json);
}

static void write_routes(culvert_json_t *json, const gpu_survey_t *gpu)
{
#define SCENARIO_KEY(enumerator, heading, key) key,
    static const char *const keys[] = {SCENARIOS(SCENARIO_KEY)};
    if (gpu->usable.works != ANSWER_YES) {
        culvert_json_string(json, "paths", NULL);
        return;
    }
    culvert_json_object(json, "paths");
    for (scenario_t scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        culvert_json_object(json, keys[scenario]);
        write_route(json, "same_node", &gpu->routes[scenario][SAME_NODE]);
        write_route(json, "other_node", &gpu->routes[scenario][OTHER_NODE]);
        culvert_json_end(json);
    }
    culvert_json_end(json);
}

static void write_gpu(culvert_json_t *json, const survey_t *survey, int ordinal)
{
#define CAPABILITY_KEY(enumerator, heading, key) key,
    static const char *const keys[] = {CAPABILITIES(CAPABILITY_KEY)};
    const gpu_survey_t *gpu = &survey->gpus[ordinal];
    culvert_json_object(json, NULL);
    culvert_json_number(json, "ordinal", ordinal);
    culvert_json_string(json, "name", or_null(gpu->name));
    culvert_json_string(json, "uuid", or_null(gpu->uuid));
    culvert_json_string(json, "bus_id", or_null(gpu->bus_id));
    culvert_json_number(json, "memory_bytes", gpu->memory_bytes);
    write_finding(json, "usable", &gpu->usable);
    for (capability_t capability = 0; capability < CAPABILITY_COUNT; capability++) {
        write_finding(json, keys[capability], &gpu->capabilities[capability]);
    }
    write_finding(json, "gpudirect_rdma", &gpu->gpudirect);
    culvert_json_array(json, "ports");
    for (int i = 0; i < survey->nics.count; i++) {
        culvert_json_object(json, NULL);
        culvert_json_string(json, "name", survey->nics.nics[i].name);
        culvert_json_string(json, "distance", distance_name(gpu->distances[i]));
        culvert_json_boolean(json, "chosen", gpu->chosen_nics >> i & 1);
        culvert_json_end(json);
    }
    culvert_json_end(json);
    write_routes(json, gpu);
    culvert_json_end(json);
}

static void write_port(culvert_json_t *json, const culvert_nic_t *nic, const nic_survey_t *port)
{
    culvert_json_object(json, NULL);
    culvert_json_string(json, "name", nic->name);
    culvert_json_string(json, "link_layer", or_null(nic->link_layer));
    culvert_json_string(json, "state", or_null(nic->state));
    culvert_json_array(json, "gids");
    for (const culvert_gid_t *gid = port->gids; gid < port->gids + port->gid_count; gid++) {
        culvert_json_object(json, NULL);
        culvert_json_number(json, "index", gid->index);
        culvert_json_string(json, "type", or_null(gid->type));
        culvert_json_string(json, "address", gid->address);
        culvert_json_end(json);
    }
    culvert_json_end(json);
    write_finding(json, "usable", &port->usable);
    write_finding(json, "dmabuf", &port->dmabuf);
    write_finding(json, "peer_memory", &port->peer_memory);
    culvert_json_end(json);
}

void survey_print_json(const survey_t *survey, FILE *stream)
{
    culvert_json_t json = {.stream = stream};
    culvert_json_object(&json, NULL);
    culvert_json_number(&json, "format", INFO_FORMAT);
    culvert_json_string(&json, "culvert", PACKAGE_VERSION);
    culvert_json_string(&json, "node", survey->core.log.node);
    write_package(&json, "open_mpi", &survey->open_mpi);
    write_package(&json, "ucx", &survey->ucx);
    write_package(&json, "cuda_driver", &survey->driver);
    write_parameters(&json, survey);
    culvert_json_boolean(&json, "paths_allow_gpudirect_rdma", survey->allows_gpudirect_without_ipc);
    write_finding(&json, "rdma", &survey->rdma);
    culvert_json_array(&json, "gpus");
    for (int i = 0; i < survey->gpu_count; i++) {
        write_gpu(&json, survey, i);
    }
    culvert_json_end(&json);
    culvert_json_array(&json, "ports");
    for (int i = 0; i < survey->nics.count; i++) {
        write_port(&json, &survey->nics.nics[i], &survey->ports[i]);
    }
    culvert_json_end(&json);
    culvert_json_end(&json);
}
