/* The paths of a large message, from the router itself, given what the trials found. The other end
 * is taken to be like this one. */
#include "tools/info/survey.h"

#include "peer/expose.h"
#include "transfer/rdma_get.h"

#define IPC_PATHS (UINT64_C(1) << CULVERT_PATH_IPC | UINT64_C(1) << CULVERT_PATH_IPC_BOUNCE)

static culvert_route_facts_t large_message(uint64_t paths, culvert_reason_t refusal,
                                           culvert_reason_t bounce_refusal)
{
    return (culvert_route_facts_t){.paths = paths,
                                   .eager_refusal = culvert_route_eager(paths, true, false, true),
                                   .sender = {true, refusal},
                                   .receiver = {true, refusal},
                                   .bounce_refusal = bounce_refusal};
}

static culvert_route_t over_the_network(culvert_route_facts_t facts, culvert_rdma_end_t end)
{
    facts.by_network = true;
    facts.rdma_sender = end;
    facts.rdma_receiver = end;
    return culvert_route(&facts);
}

static culvert_route_t within_the_node(const gpu_survey_t *gpu, const culvert_buffer_t *buffer,
                                       uint64_t paths)
{
    const culvert_reason_t refusal = culvert_buffer_refusal(buffer);
    const culvert_route_facts_t facts = large_message(
        paths, refusal != CULVERT_REASON_NONE ? refusal : gpu->ipc_refusal, gpu->bounce_refusal);
    return culvert_route(&facts);
}

static culvert_route_t between_nodes(survey_t *survey, const gpu_survey_t *gpu,
                                     const culvert_buffer_t *buffer, uint64_t paths)
{
    static const culvert_peer_t far_away = {.same_node = false};
    const bool fabric = gpu->capabilities[CAPABILITY_FABRIC].works == ANSWER_YES;
    culvert_gpudirect_t *gpudirect = NULL;
    culvert_registration_t *registration = NULL;
    const culvert_rdma_end_t end =
        culvert_rdma_prepare(&survey->core, buffer, &gpudirect, &registration);
    culvert_registration_release(&registration);
    return over_the_network(large_message(paths, culvert_expose_refusal(&far_away, buffer),
                                          fabric ? CULVERT_REASON_NONE : CULVERT_REASON_OTHER_NODE),
                            end);
}

static void conclude_gpudirect(survey_t *survey, gpu_survey_t *gpu)
{
    const culvert_gpudirect_t *gpudirect =
        culvert_gpudirect_find(&survey->core.gpudirects, gpu->memory.gpu);
    if (gpudirect == NULL) {
        tool_abort("out of host memory");
    }
    finding_t *finding = &gpu->gpudirect;
    const culvert_route_t *route = &gpu->routes[SCENARIO_WITHOUT_IPC][OTHER_NODE];
    finding->works = answer_of(is_rdma(route));
    if (finding->works == ANSWER_YES) {
        return;
    }
    if (!survey->allows_gpudirect_without_ipc ||
        (gpudirect->rdma_domain != NULL &&
         route->refused[gpudirect->method] == CULVERT_REASON_SWITCHED_OFF)) {
        finding_explain(finding, culvert_reason_text(CULVERT_REASON_SWITCHED_OFF),
                        "Allow rdma-dmabuf, rdma-peermem and rdma-bounce there");
    } else if (survey->rdma.works != ANSWER_YES && gpudirect->refusal == CULVERT_REASON_NO_NIC) {
        finding_explain(finding, survey->rdma.cause, survey->rdma.cure);
    } else if (gpudirect->rdma_domain == NULL && gpudirect->causes[1][0] == '\0') {
        finding_explain(finding, gpudirect->causes[0], "See what is said of the ports");
    } else {
        finding_explain(finding, "its NICs register its memory in no way that is allowed",
                        "Apply the cure for their dma-buf or peer memory, and check "
                        "pml_culvert_paths");
    }
}

static void route_gpu(survey_t *survey, gpu_survey_t *gpu)
{
    for (scenario_t scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        const uint64_t paths =
            survey->parameters.paths & ~(scenario == SCENARIO_WITHOUT_IPC ? IPC_PATHS : 0);
        /* Until its owner is known, its kind rules out exporting and registering imported memory.
         */
        culvert_buffer_t buffer = gpu->memory;
        buffer.kind = scenario == SCENARIO_IMPORTED ? CULVERT_MEMORY_IMPORTED : buffer.kind;
        gpu->routes[scenario][SAME_NODE] = within_the_node(gpu, &buffer, paths);
        gpu->routes[scenario][OTHER_NODE] = between_nodes(survey, gpu, &buffer, paths);
    }
    conclude_gpudirect(survey, gpu);
}

void survey_routes(survey_t *survey)
{
    const culvert_route_facts_t facts =
        large_message(survey->parameters.paths & ~IPC_PATHS, CULVERT_REASON_OTHER_NODE,
                      CULVERT_REASON_OTHER_NODE);
    for (culvert_path_t method = CULVERT_PATH_RDMA_DMABUF; method <= CULVERT_PATH_RDMA_PEERMEM;
         method++) {
        const culvert_route_t route =
            over_the_network(facts, (culvert_rdma_end_t){.method = method});
        survey->allows_gpudirect_without_ipc |= is_rdma(&route);
    }
    for (int i = 0; i < survey->gpu_count; i++) {
        if (survey->gpus[i].usable.works == ANSWER_YES) {
            route_gpu(survey, &survey->gpus[i]);
        }
    }
}
