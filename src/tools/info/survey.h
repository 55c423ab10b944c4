/*
 * What culvert-info finds on one node. The library's own code makes the trials, on a core that
 * has no peers. A survey is taken once, and lasts until the program ends.
 */
#ifndef CULVERT_INFO_SURVEY_H
#define CULVERT_INFO_SURVEY_H

#include "core/core.h"
#include "route/route.h"
#include "tools/info/finding.h"
#include "tools/info/partner.h"

#include <mpi.h>
#include <stdio.h>

#define SURVEY_MOST_GIDS 32

/* X(enumerator, heading, key) */
#define CAPABILITIES(X)                                                                            \
    X(MPS, "MPS", "mps")                                                                           \
    X(IPC, "IPC", "ipc")                                                                           \
    X(VMM, "VMM", "vmm")                                                                           \
    X(FABRIC, "fabric", "fabric")                                                                  \
    X(DMABUF, "dma-buf", "dmabuf")                                                                 \
    X(PEERS, "other GPUs", "other_gpus")

typedef enum {
#define CAPABILITY_ENUMERATOR(enumerator, heading, key) CAPABILITY_##enumerator,
    CAPABILITIES(CAPABILITY_ENUMERATOR) CAPABILITY_COUNT
} capability_t;

/* X(enumerator, heading, key) */
#define SCENARIOS(X)                                                                               \
    X(DEVICE, "cudaMalloc", "device")                                                              \
    X(IMPORTED, "imported memory", "imported")                                                     \
    X(WITHOUT_IPC, "cudaMalloc, with IPC off", "device_without_ipc")

typedef enum {
#define SCENARIO_ENUMERATOR(enumerator, heading, key) SCENARIO_##enumerator,
    SCENARIOS(SCENARIO_ENUMERATOR) SCENARIO_COUNT
} scenario_t;

typedef enum {
    SAME_NODE,
    OTHER_NODE,
    PLACE_COUNT
} place_t;

typedef struct {
    char name[128];
    char uuid[48];
    char bus_id[24];
    size_t memory_bytes;
    finding_t usable;
    culvert_buffer_t memory; /* from cuMemAlloc, if it is usable; the rest is unset otherwise */
    finding_t capabilities[CAPABILITY_COUNT];
    culvert_reason_t ipc_refusal;
    culvert_reason_t bounce_refusal;
    int distances[CULVERT_MAX_NICS]; /* a culvert_distance_t, or -1 */
    uint64_t chosen_nics;
    finding_t gpudirect;
    culvert_route_t routes[SCENARIO_COUNT][PLACE_COUNT];
} gpu_survey_t;

typedef struct {
    int gid_count;
    culvert_gid_t gids[SURVEY_MOST_GIDS];
    finding_t usable;
    finding_t dmabuf;
    finding_t peer_memory;
} nic_survey_t;

typedef struct {
    char version[32];
    const char *library; /* NULL if it is not known */
    answer_t has_cuda;
    finding_t usable;
} package_t;

typedef struct {
    package_t open_mpi;
    package_t ucx;
    package_t driver;
    culvert_parameters_t parameters;
    const char *settings[CULVERT_PARAMETER_COUNT]; /* as typed; NULL for a default */
    partner_t partner;
    culvert_core_t core;
    int gpu_count;
    gpu_survey_t *gpus;
    finding_t rdma; /* whether any port can be used */
    culvert_nics_t nics;
    nic_survey_t ports[CULVERT_MAX_NICS];
    bool allows_gpudirect_without_ipc; /* pml_culvert_paths does, whatever the hardware */
} survey_t;

/* In this order. Only the first can fail, and then a parameter is bad. */
culvert_status_t survey_open_mpi(survey_t *survey);
void survey_ucx(survey_t *survey);
void survey_gpus(survey_t *survey);
void survey_network(survey_t *survey);
void survey_routes(survey_t *survey);

void survey_print_text(const survey_t *survey, FILE *stream);
void survey_print_json(const survey_t *survey, FILE *stream);

/* The file that defines a symbol, or NULL. */
const char *library_path(const void *symbol);
/* The words of pml_culvert_rdma_distance; NULL for -1. */
const char *distance_name(int distance);

static inline bool is_rdma(const culvert_route_t *route)
{
    return culvert_paths_contain(CULVERT_RDMA_PATHS, route->path);
}

#endif
