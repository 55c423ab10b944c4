/* The RDMA ports, how far each is from each GPU, and whether it registers that GPU's memory. */
#include "tools/info/survey.h"

#include "wire/ucx_setup.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define PORT_CURE "Change or unset that variable, if RDMA is wanted"

const char *distance_name(int distance)
{
    static const char *const names[] = {[CULVERT_DISTANCE_SWITCH] = "switch",
                                        [CULVERT_DISTANCE_BRIDGE] = "bridge",
                                        [CULVERT_DISTANCE_SOCKET] = "socket",
                                        [CULVERT_DISTANCE_ANY] = "any"};
    return distance >= 0 ? names[distance] : NULL;
}

static void find_gids(const culvert_nic_t *nic, nic_survey_t *port)
{
    for (int next = 0;
         port->gid_count < SURVEY_MOST_GIDS &&
         culvert_nic_find_gid(nic, CULVERT_NIC_FOLDER, next, &port->gids[port->gid_count]);) {
        culvert_gid_t *gid = &port->gids[port->gid_count++];
        struct in6_addr address;
        /* In the short form, which shows the IPv4 address in a GID that comes from one. */
        if (inet_pton(AF_INET6, gid->address, &address) == 1) {
            inet_ntop(AF_INET6, &address, gid->address, sizeof gid->address);
        }
        next = gid->index + 1;
    }
}

static bool contains(const culvert_nics_t *nics, const culvert_nic_t *nic)
{
    for (int i = 0; i < nics->count; i++) {
        if (strcmp(nics->nics[i].name, nic->name) == 0) {
            return true;
        }
    }
    return false;
}

static void try_port(const culvert_nic_t *nic, nic_survey_t *port)
{
    culvert_status_t status = culvert_ucx_refuse_rdma(&(culvert_nics_t){1, {*nic}});
    if (status == CULVERT_OK) {
        const culvert_ucx_claims_t claims = culvert_ucx_claims(nic->device);
        if (claims.opens) {
            port->dmabuf.claimed = answer_of(claims.takes_dmabuf);
            port->peer_memory.claimed = answer_of(claims.takes_peer_memory);
        } else {
            status = CULVERT_FAIL(CULVERT_ERROR_WIRE, CULVERT_CANNOT_OPEN, nic->name);
        }
    }
    finding_conclude(&port->usable, status, PORT_CURE);
}

static void try_registration(const survey_t *survey, const gpu_survey_t *gpu, int nic,
                             culvert_path_t method, finding_t *finding)
{
    culvert_status_t status = culvert_gpu_enter(gpu->memory.gpu);
    if (status == CULVERT_OK) {
        status = culvert_gpudirect_try(&gpu->memory, &survey->nics, nic, method);
        culvert_gpu_leave();
    }
    finding_conclude(finding, status, "Run again with UCX_LOG_LEVEL=diag, which says more");
    if (status == CULVERT_ERROR_UNSUPPORTED) {
        finding->works = ANSWER_UNKNOWN;
    }
}

/* Of the usable ones; NULL if there is none. */
static const gpu_survey_t *nearest_gpu(const survey_t *survey, int nic)
{
    const gpu_survey_t *nearest = NULL;
    for (const gpu_survey_t *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++) {
        /* Without its sign, an unknown distance is the longest. */
        if (gpu->usable.works == ANSWER_YES &&
            (nearest == NULL ||
             (unsigned)gpu->distances[nic] < (unsigned)nearest->distances[nic])) {
            nearest = gpu;
        }
    }
    return nearest;
}

static void measure_distances(survey_t *survey, gpu_survey_t *gpu)
{
    culvert_topology_t *topology = &survey->core.topology;
    for (int i = 0; i < survey->nics.count; i++) {
        culvert_distance_t distance = CULVERT_DISTANCE_ANY;
        gpu->distances[i] =
            culvert_topology_distance(topology, gpu->bus_id, &survey->nics.nics[i], &distance)
                ? (int)distance
                : -1;
    }
    gpu->chosen_nics = culvert_topology_choose(topology, gpu->bus_id, &survey->nics,
                                               (int)survey->parameters.rdma_rails,
                                               (culvert_distance_t)survey->parameters.rdma_distance)
                           .nics;
}

static void find_ports(survey_t *survey)
{
    culvert_nics_t allowed;
    culvert_nics_find(&allowed, CULVERT_NIC_FOLDER, culvert_ucx_limits().devices);
    culvert_nics_find(&survey->nics, CULVERT_NIC_FOLDER, NULL);
    bool any_works = false;
    for (int i = 0; i < survey->nics.count; i++) {
        culvert_nic_t *nic = &survey->nics.nics[i];
        nic_survey_t *port = &survey->ports[i];
        port->usable.claimed = answer_of(nic->problem[0] == '\0');
        if (nic->problem[0] == '\0' && !contains(&allowed, nic)) {
            snprintf(nic->problem, sizeof nic->problem, "UCX_NET_DEVICES leaves the port out");
        }
        find_gids(nic, port);
        try_port(nic, port);
        any_works |= port->usable.works == ANSWER_YES;
    }
    survey->rdma.works = answer_of(any_works);
    if (survey->nics.count == 0) {
        finding_explain(&survey->rdma,
                        "the node has no RDMA device, so data between nodes goes by TCP",
                        "If it has an InfiniBand or RoCE card, load its driver (such as mlx5_ib). "
                        "A container needs /dev/infiniband and the host's network");
    } else if (!any_works) {
        finding_explain(&survey->rdma,
                        "no RDMA port can be used, so data between nodes goes by TCP",
                        "Apply the cure of one of the ports");
    }
}

void survey_network(survey_t *survey)
{
    find_ports(survey);
    for (int i = 0; survey->nics.count > 0 && i < survey->gpu_count; i++) {
        measure_distances(survey, &survey->gpus[i]);
    }
    for (int i = 0; i < survey->nics.count; i++) {
        nic_survey_t *port = &survey->ports[i];
        const gpu_survey_t *gpu = nearest_gpu(survey, i);
        if (port->usable.works == ANSWER_YES && gpu != NULL) {
            try_registration(survey, gpu, i, CULVERT_PATH_RDMA_DMABUF, &port->dmabuf);
            try_registration(survey, gpu, i, CULVERT_PATH_RDMA_PEERMEM, &port->peer_memory);
        }
    }
}
