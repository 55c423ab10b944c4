#include "wire/gpudirect.h"

#include "memory/chunks.h"
#include "wire/registrations.h"
#include "wire/ucx_setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define TRIAL_BYTES (UINT64_C(2) << 20)
#define MISSING(...) CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, __VA_ARGS__)

typedef struct {
    const culvert_gpudirects_t *all;
    culvert_gpudirect_t *gpudirect;
    const culvert_nic_t *first; /* of the chosen NICs */
    int port_count;
    culvert_ucx_claims_t claims; /* what UCX claims of all those NICs */
    culvert_chunks_t memory;
} trial_t;

static int attribute(const culvert_gpu_t *gpu, CUdevice_attribute name)
{
    int value = 0;
    return culvert_driver.cuDeviceGetAttribute(&value, name, gpu->device) == CUDA_SUCCESS ? value
                                                                                          : 0;
}

static bool kernel_has_dmabuf_verbs(const char *release)
{
    char *rest = NULL;
    const long major = strtol(release, &rest, 10);
    return major > 5 || (major == 5 && strtol(rest + (*rest == '.'), NULL, 10) >= 12);
}

/* Every driver that Culvert runs on has CUDA 11.7. */
static culvert_status_t check_dmabuf(const trial_t *trial)
{
    const culvert_gpu_t *gpu = trial->gpudirect->gpu;

    struct utsname system = {0};
    if (!attribute(gpu, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
        return MISSING("the GPU does not export dma-bufs. Install NVIDIA's open kernel module");
    }
    if (culvert_chunks_try_dmabuf(&trial->memory, gpu) != CULVERT_OK) {
        return MISSING("the GPU claims to export dma-bufs, but failed to (%s). See dmesg",
                       culvert_cause());
    }
    if (culvert_ucx_version() < 14 || !trial->claims.has_cuda) {
        return MISSING("this is UCX %s%s. Install UCX 1.14 or later, built with CUDA",
                       ucp_get_version_string(), trial->claims.has_cuda ? "" : " without CUDA");
    }
    if (trial->claims.dmabuf_is_off) {
        return MISSING("UCX_CUDA_COPY_DMABUF switches it off. Unset it");
    }
    /* Distributions add it to older kernels, so the version only explains a refusal. */
    if (!trial->claims.takes_dmabuf && uname(&system) == 0 &&
        !kernel_has_dmabuf_verbs(system.release)) {
        return MISSING("this is Linux %s. Install 5.12 or later", system.release);
    }
    return trial->claims.takes_dmabuf
               ? CULVERT_OK
               : MISSING("the driver of %s does not register dma-bufs. Update it and rdma-core",
                         trial->first->device);
}

static culvert_status_t check_peer_memory(const trial_t *trial)
{
    return trial->claims.takes_peer_memory
               ? CULVERT_OK
               : MISSING("UCX finds no peer-memory module. Try modprobe nvidia_peermem");
}

static culvert_status_t try_method(const trial_t *trial, culvert_path_t method)
{
    culvert_gpudirect_t *gpudirect = trial->gpudirect;
    const uint64_t paths = trial->all->parameters->paths;
    const bool dmabuf = method == CULVERT_PATH_RDMA_DMABUF;
    /* If the user allows neither direct path, rdma-bounce may use either kind of registration. */
    if (!culvert_paths_contain(paths, method) &&
        culvert_paths_contain(paths,
                              dmabuf ? CULVERT_PATH_RDMA_PEERMEM : CULVERT_PATH_RDMA_DMABUF)) {
        return MISSING("%s", culvert_reason_text(CULVERT_REASON_SWITCHED_OFF));
    }
    culvert_rdma_domain_t *rdma_domain = NULL;
    culvert_status_t status = dmabuf ? check_dmabuf(trial) : check_peer_memory(trial);
    if (status != CULVERT_OK ||
        (status = culvert_rdma_domain_open(gpudirect->ports, trial->port_count, dmabuf,
                                           trial->all->job_size, &rdma_domain)) != CULVERT_OK) {
        return status;
    }
    culvert_registered_t registered;
    if (culvert_rdma_domain_register(rdma_domain, trial->memory.address, trial->memory.bytes,
                                     &registered) != CULVERT_OK) {
        culvert_rdma_domain_close(rdma_domain);
        return CULVERT_FAIL(CULVERT_ERROR_WIRE,
                            "all seems present, but a trial registration on %s failed (%s). See "
                            "dmesg, and the size of BAR1 in nvidia-smi -q",
                            gpudirect->ports, culvert_cause());
    }
    culvert_rdma_domain_deregister(rdma_domain, &registered);
    gpudirect->rdma_domain = rdma_domain;
    gpudirect->method = method;
    return CULVERT_OK;
}

/* The GPU's context is current. */
static culvert_status_t try_both(trial_t *trial)
{
    culvert_gpudirect_t *gpudirect = trial->gpudirect;
    CUdeviceptr address = 0;
    /* Freeing memory from cuMemAlloc would wait for the application's kernels, so it is kept. */
    const culvert_status_t status = CULVERT_CUDA(cuMemAlloc, &address, TRIAL_BYTES);
    gpudirect->trial_memory = status == CULVERT_OK ? address : 0;
    trial->memory = (culvert_chunks_t){.address = address, .bytes = TRIAL_BYTES};
    for (int i = 0; status == CULVERT_OK && gpudirect->rdma_domain == NULL && i < 2; i++) {
        if (try_method(trial, i == 0 ? CULVERT_PATH_RDMA_DMABUF : CULVERT_PATH_RDMA_PEERMEM) !=
            CULVERT_OK) {
            snprintf(gpudirect->causes[i], sizeof gpudirect->causes[i], "%s", culvert_cause());
        }
    }
    return status;
}

static void take_nics(trial_t *trial, const culvert_nics_t *nics, uint64_t chosen)
{
    char *ports = trial->gpudirect->ports;
    trial->claims = (culvert_ucx_claims_t){
        .opens = true, .has_cuda = true, .takes_dmabuf = true, .takes_peer_memory = true};
    trial->first = &nics->nics[__builtin_ctzll(chosen)];
    for (; chosen != 0; chosen &= chosen - 1) {
        const culvert_nic_t *nic = &nics->nics[__builtin_ctzll(chosen)];
        const culvert_ucx_claims_t claims = culvert_ucx_claims(nic->device);
        const size_t used = strlen(ports);
        snprintf(ports + used, sizeof trial->gpudirect->ports - used, "%s%s", used > 0 ? "," : "",
                 nic->name);
        trial->port_count++;
        trial->claims.opens &= claims.opens;
        trial->claims.has_cuda &= claims.has_cuda;
        trial->claims.dmabuf_is_off = claims.dmabuf_is_off;
        trial->claims.takes_dmabuf &= claims.takes_dmabuf;
        trial->claims.takes_peer_memory &= claims.takes_peer_memory;
    }
}

culvert_status_t culvert_gpudirect_try(const culvert_buffer_t *memory, const culvert_nics_t *nics,
                                       int nic, culvert_path_t method)
{
    const culvert_parameters_t everything = {.paths = CULVERT_ALL_PATHS};
    const culvert_gpudirects_t all = {.parameters = &everything, .job_size = 1};
    culvert_gpudirect_t gpudirect = {.gpu = memory->gpu};
    trial_t trial = {.all = &all,
                     .gpudirect = &gpudirect,
                     .memory = {.address = memory->allocation, .bytes = memory->allocation_bytes}};
    take_nics(&trial, nics, UINT64_C(1) << nic);
    const culvert_status_t status = try_method(&trial, method);
    if (status == CULVERT_OK) {
        culvert_rdma_domain_close(gpudirect.rdma_domain);
    }
    return status;
}

/* If it returns a reason that both methods share, it has recorded the cause. */
static culvert_reason_t choose_nics(trial_t *trial, culvert_nics_t *nics)
{
    const culvert_parameters_t *parameters = trial->all->parameters;
    if ((parameters->paths & CULVERT_RDMA_PATHS) == 0) {
        culvert_record_cause("%s", culvert_reason_text(CULVERT_REASON_SWITCHED_OFF));
        return CULVERT_REASON_SWITCHED_OFF;
    }
    culvert_nics_find(nics, CULVERT_NIC_FOLDER, culvert_ucx_limits().devices);
    if (culvert_ucx_refuse_rdma(nics) != CULVERT_OK) {
        return CULVERT_REASON_NO_NIC;
    }
    const culvert_nic_choice_t choice = culvert_topology_choose(
        trial->all->topology, trial->gpudirect->gpu->bus_id, nics, (int)parameters->rdma_rails,
        (culvert_distance_t)parameters->rdma_distance);
    take_nics(trial, nics, choice.nics);
    if (choice.distance > parameters->rdma_distance) {
        culvert_record_cause("the nearest NIC, %s, is beyond pml_culvert_rdma_distance. Use a GPU "
                             "that is nearer to one, or raise that parameter",
                             trial->first->name);
        return CULVERT_REASON_FAR_NIC;
    }
    if (!trial->claims.opens) {
        culvert_record_cause(CULVERT_CANNOT_OPEN, trial->gpudirect->ports);
        return CULVERT_REASON_NO_NIC;
    }
    return CULVERT_REASON_NONE;
}

static void decide(const culvert_gpudirects_t *all, culvert_gpudirect_t *gpudirect)
{
    culvert_nics_t nics;
    trial_t trial = {.all = all, .gpudirect = gpudirect};
    gpudirect->refusal = choose_nics(&trial, &nics);
    bool tried = gpudirect->refusal == CULVERT_REASON_NONE &&
                 culvert_gpu_enter(gpudirect->gpu) == CULVERT_OK;
    if (tried) {
        tried = try_both(&trial) == CULVERT_OK;
        culvert_gpu_leave();
    }
    if (!tried) {
        snprintf(gpudirect->causes[0], sizeof gpudirect->causes[0], "%s", culvert_cause());
    }
    if (gpudirect->refusal == CULVERT_REASON_NONE && gpudirect->rdma_domain == NULL) {
        gpudirect->refusal = CULVERT_REASON_NO_GPUDIRECT;
    }
    gpudirect->needs_flush =
        attribute(gpudirect->gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
            CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES &&
        (attribute(gpudirect->gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
         CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
    char text[3 * CULVERT_CAUSE_BYTES];
    culvert_gpudirect_explain(gpudirect, text, sizeof text);
    culvert_log(all->log, CULVERT_LOG_FALLBACKS, "%s.", text);
}

void culvert_gpudirect_explain(const culvert_gpudirect_t *gpudirect, char *text, size_t capacity)
{
    const char(*causes)[CULVERT_CAUSE_BYTES] = gpudirect->causes;
    if (gpudirect->rdma_domain != NULL && gpudirect->method == CULVERT_PATH_RDMA_DMABUF) {
        snprintf(text, capacity, "GPUDirect RDMA uses %s, by dma-buf", gpudirect->ports);
    } else if (gpudirect->rdma_domain != NULL) {
        snprintf(text, capacity, "GPUDirect RDMA uses %s, by peer memory. Not by dma-buf: %s",
                 gpudirect->ports, causes[0]);
    } else if (causes[1][0] == '\0') {
        snprintf(text, capacity, "GPUDirect RDMA is not used: %s", causes[0]);
    } else {
        snprintf(text, capacity,
                 "GPUDirect RDMA is not used. Not by dma-buf: %s. Not by peer memory: %s",
                 causes[0], causes[1]);
    }
}

CULVERT_APART culvert_gpudirect_t *culvert_gpudirect_find(culvert_gpudirects_t *all,
                                                          const culvert_gpu_t *gpu)
{
    CULVERT_LIST_EACH(link, &all->all) {
        if (CULVERT_CONTAINER(link, culvert_gpudirect_t, link)->gpu == gpu) {
            return CULVERT_CONTAINER(link, culvert_gpudirect_t, link);
        }
    }
    culvert_gpudirect_t *gpudirect = calloc(1, sizeof *gpudirect);
    if (gpudirect != NULL) {
        gpudirect->gpu = gpu;
        gpudirect->owner = all;
        culvert_list_init(&gpudirect->idle);
        decide(all, gpudirect);
        culvert_list_append(&all->all, &gpudirect->link);
    }
    return gpudirect;
}

culvert_status_t culvert_gpudirect_flush(const culvert_gpudirect_t *gpudirect)
{
    culvert_status_t status = CULVERT_OK;
    if (gpudirect->needs_flush && (status = culvert_gpu_enter(gpudirect->gpu)) == CULVERT_OK) {
        status = CULVERT_CUDA(cuFlushGPUDirectRDMAWrites,
                              CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                              CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);
        culvert_gpu_leave();
    }
    return status;
}

CULVERT_APART unsigned culvert_gpudirects_progress(culvert_gpudirects_t *all)
{
    unsigned events = 0;
    CULVERT_LIST_EACH(link, &all->all) {
        culvert_gpudirect_t *gpudirect = CULVERT_CONTAINER(link, culvert_gpudirect_t, link);
        if (gpudirect->rdma_domain != NULL) {
            events += culvert_rdma_domain_progress(gpudirect->rdma_domain);
            culvert_registrations_sweep(gpudirect);
        }
    }
    return events;
}

void culvert_gpudirects_abandon(culvert_gpudirects_t *all, uint64_t peer)
{
    CULVERT_LIST_EACH(link, &all->all) {
        culvert_rdma_domain_t *rdma_domain =
            CULVERT_CONTAINER(link, culvert_gpudirect_t, link)->rdma_domain;
        if (rdma_domain != NULL) {
            culvert_rdma_domain_abandon(rdma_domain, peer);
        }
    }
}

void culvert_gpudirects_close(culvert_gpudirects_t *all)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&all->all)) != NULL;) {
        culvert_gpudirect_t *gpudirect = CULVERT_CONTAINER(link, culvert_gpudirect_t, link);
        if (gpudirect->rdma_domain != NULL) {
            culvert_registrations_close(gpudirect);
            culvert_rdma_domain_close(gpudirect->rdma_domain);
        }
        if (gpudirect->trial_memory != 0 && culvert_gpu_enter_if_alive(gpudirect->gpu)) {
            culvert_driver.cuMemFree(gpudirect->trial_memory);
            culvert_gpu_leave();
        }
        free(gpudirect);
    }
}
