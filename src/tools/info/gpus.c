/* The driver, and what each GPU claims and does. */
#include "tools/info/survey.h"

#include "memory/chunks.h"
#include "memory/import.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRIAL_BYTES (UINT64_C(2) << 20)
#define EXCLUSIVE_CURE                                                                             \
    "The GPU is in exclusive compute mode. Start MPS, or have an administrator run nvidia-smi -c " \
    "DEFAULT"

typedef struct {
    survey_t *survey;
    gpu_survey_t *gpu;
    int ordinal;
    CUdevice device;
} subject_t;

static int attribute(const subject_t *subject, CUdevice_attribute name)
{
    int value = 0;
    return CULVERT_CUDA(cuDeviceGetAttribute, &value, name, subject->device) == CULVERT_OK ? value
                                                                                           : -1;
}

static answer_t claim(const subject_t *subject, CUdevice_attribute name)
{
    const int value = attribute(subject, name);
    return value < 0 ? ANSWER_UNKNOWN : answer_of(value != 0);
}

/* Nothing else is to blame on a GPU that admits only one process. */
static const char *unless_exclusive(const subject_t *subject, const char *cure)
{
    return attribute(subject, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) ==
                       CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
                   claim(subject, CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != ANSWER_YES
               ? EXCLUSIVE_CURE
               : cure;
}

static culvert_status_t classify(const subject_t *subject, CUdeviceptr address,
                                 culvert_buffer_t *buffer)
{
    return culvert_buffer_classify(&subject->survey->core.gpus, (culvert_view_t){.base = address},
                                   TRIAL_BYTES, buffer);
}

static culvert_status_t share(const subject_t *subject, const culvert_buffer_t *buffer, int ordinal)
{
    return partner_share(&subject->survey->partner, &subject->survey->core.exports, buffer,
                         ordinal);
}

static culvert_status_t share_virtual(const subject_t *subject, CUmemAllocationHandleType type)
{
    CUdeviceptr address = 0;
    uint64_t mapped = 0;
    culvert_buffer_t buffer;
    culvert_status_t status =
        culvert_virtual_allocate(subject->device, TRIAL_BYTES, type, &address, &mapped);
    if (status != CULVERT_OK) {
        return status;
    }
    if ((status = classify(subject, address, &buffer)) == CULVERT_OK) {
        status = share(subject, &buffer, subject->ordinal);
    }
    const culvert_status_t freed = culvert_virtual_free(address, mapped, mapped);
    return status != CULVERT_OK ? status : freed;
}

/* The daemon's pipe makes the claim, and the driver says whether this process is its client. */
static void try_mps(const subject_t *subject, finding_t *finding)
{
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char pipe[PATH_MAX];
    snprintf(pipe, sizeof pipe, "%s/control", folder != NULL ? folder : "/tmp/nvidia-mps");
    finding->claimed = answer_of(access(pipe, F_OK) == 0);
    finding->works = claim(subject, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
    if (finding->works == ANSWER_UNKNOWN) {
        finding_explain(finding, "the driver does not tell whether MPS is in use",
                        "Look for nvidia-cuda-mps-server in nvidia-smi while a job runs");
    } else if (finding->works == ANSWER_NO && finding->claimed == ANSWER_YES) {
        finding_explain(finding, "the MPS daemon has a pipe, but does not serve this process",
                        "Read control.log in CUDA_MPS_LOG_DIRECTORY, and start it again");
    } else if (finding->works == ANSWER_NO) {
        finding_explain(finding, "without MPS, ranks that share a GPU take turns on it",
                        "If any do, run nvidia-cuda-mps-control -d before the job");
    }
}

static void try_ipc(const subject_t *subject, finding_t *finding)
{
    gpu_survey_t *gpu = subject->gpu;
    finding->claimed = answer_of(culvert_buffer_refusal(&gpu->memory) == CULVERT_REASON_NONE);
    const char *cure = unless_exclusive(
        subject, "Give the ranks one PID namespace and one /dev/shm (docker --pid=host "
                 "--ipc=host). WSL and some virtual GPUs have no IPC");
    const bool works =
        finding_conclude(finding, share(subject, &gpu->memory, subject->ordinal), cure);
    gpu->ipc_refusal = works ? CULVERT_REASON_NONE : CULVERT_REASON_MAPPING_FAILED;
}

static void try_vmm(const subject_t *subject, finding_t *finding)
{
    finding->claimed =
        claim(subject, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    const char *cure = unless_exclusive(
        subject, "Use a driver that shares cuMemCreate memory by POSIX descriptors; a virtual GPU "
                 "needs unified memory switched on. Check ulimit -n too");
    finding_conclude(finding, share_virtual(subject, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                     cure);
}

static culvert_reason_t try_bounce(const subject_t *subject)
{
    culvert_region_t region;
    if (culvert_bounces_reserve(&subject->survey->core.ipc_bounce, subject->gpu->memory.gpu,
                                TRIAL_BYTES, &region) != CULVERT_OK) {
        return CULVERT_REASON_NO_BOUNCE_BUFFER;
    }
    const culvert_status_t status = share(subject, &region.buffer, subject->ordinal);
    culvert_region_release(&region);
    return status == CULVERT_OK ? CULVERT_REASON_NONE : CULVERT_REASON_MAPPING_FAILED;
}

static void try_fabric(const subject_t *subject, finding_t *finding)
{
    culvert_fabric_t *fabric = &subject->gpu->memory.gpu->fabric;
    finding->claimed = claim(subject, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
    const culvert_status_t status =
        culvert_fabric_works(fabric, subject->device)
            ? share_virtual(subject, CU_MEM_HANDLE_TYPE_FABRIC)
            : CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "no fabric handles (%s)", fabric->cause);
    finding_conclude(finding, status,
                     finding->claimed == ANSWER_YES
                         ? "Only NVLink between nodes needs them. There, have an administrator run "
                           "nvidia-imex and give you a file in /dev/nvidia-caps-imex-channels"
                         : "Only NVLink between nodes needs them, and that takes a GPU of the "
                           "Hopper generation or later, with driver 550");
}

static void try_dmabuf(const subject_t *subject, finding_t *finding)
{
    const culvert_buffer_t *memory = &subject->gpu->memory;
    const culvert_chunks_t chunks = {.address = memory->allocation, .bytes = TRIAL_BYTES};
    finding->claimed = claim(subject, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
    finding_conclude(finding, culvert_chunks_try_dmabuf(&chunks, memory->gpu),
                     "Install NVIDIA's open kernel module, on a data-centre or workstation GPU. "
                     "GPUDirect RDMA can also do without, by nvidia_peermem");
}

/* Whether a process on each other GPU can map this one's memory. */
static void try_peers(const subject_t *subject, finding_t *finding)
{
    culvert_status_t status = CULVERT_OK;
    bool claimed = true;
    for (int other = 0; other < subject->survey->gpu_count; other++) {
        CUdevice device = 0;
        int reaches = 0;
        if (other == subject->ordinal) {
            continue;
        }
        claimed &= culvert_driver.cuDeviceGet(&device, other) == CUDA_SUCCESS &&
                   CUDA_FUNCTION(cuDeviceCanAccessPeer)(&reaches, device, subject->device) ==
                       CUDA_SUCCESS &&
                   reaches;
        if (status == CULVERT_OK &&
            (status = share(subject, &subject->gpu->memory, other)) != CULVERT_OK) {
            culvert_record_cause("GPU %d cannot map its memory (%s)", other, culvert_cause());
        }
    }
    finding->claimed = answer_of(claimed);
    finding_conclude(finding, status,
                     "Data between those GPUs is staged. Choose GPUs that nvidia-smi topo -p2p r "
                     "marks OK, or switch off ACS and the IOMMU's translation");
}

static culvert_status_t identify(subject_t *subject)
{
    gpu_survey_t *gpu = subject->gpu;
    CUuuid uuid;
    culvert_status_t status = CULVERT_CUDA(cuDeviceGet, &subject->device, subject->ordinal);
    const CUdevice device = subject->device;
    if (status != CULVERT_OK ||
        (status = TRY_CUDA(cuDeviceGetName, gpu->name, sizeof gpu->name, device)) != CULVERT_OK ||
        (status = TRY_CUDA(cuDeviceTotalMem, &gpu->memory_bytes, device)) != CULVERT_OK ||
        (status = CULVERT_CUDA(cuDeviceGetUuid, &uuid, device)) != CULVERT_OK) {
        return status;
    }
    char *end = stpcpy(gpu->uuid, "GPU");
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        end += sprintf(end, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                       (unsigned char)uuid.bytes[i]);
    }
    if (CULVERT_CUDA(cuDeviceGetPCIBusId, gpu->bus_id, sizeof gpu->bus_id, device) != CULVERT_OK) {
        gpu->bus_id[0] = '\0';
    }
    return CULVERT_OK;
}

static void survey_gpu(subject_t *subject)
{
    gpu_survey_t *gpu = subject->gpu;
    finding_t *findings = gpu->capabilities;
    CUcontext context = NULL;
    CUdeviceptr address = 0;
    culvert_status_t status = identify(subject);
    const char *cure =
        unless_exclusive(subject, "See in nvidia-smi whether the GPU is full or faulty");
    if (status == CULVERT_OK &&
        (status = use_gpu(subject->ordinal, &subject->device, &context)) == CULVERT_OK &&
        (status = CULVERT_CUDA(cuMemAlloc, &address, TRIAL_BYTES)) == CULVERT_OK &&
        (status = classify(subject, address, &gpu->memory)) == CULVERT_OK &&
        gpu->memory.gpu == NULL) {
        status = CULVERT_FAIL(CULVERT_ERROR_CUDA, "the driver does not know its own memory");
    }
    if (!finding_conclude(&gpu->usable, status, cure)) {
        return;
    }
    try_mps(subject, &findings[CAPABILITY_MPS]);
    try_ipc(subject, &findings[CAPABILITY_IPC]);
    try_vmm(subject, &findings[CAPABILITY_VMM]);
    /* Before the fabric's trial, which a job on one node does not make, and which changes it. */
    gpu->bounce_refusal = try_bounce(subject);
    try_fabric(subject, &findings[CAPABILITY_FABRIC]);
    try_dmabuf(subject, &findings[CAPABILITY_DMABUF]);
    if (subject->survey->gpu_count > 1) {
        try_peers(subject, &findings[CAPABILITY_PEERS]);
    }
}

static culvert_status_t start_driver(survey_t *survey)
{
    int version = 0;
    culvert_status_t status = culvert_driver_load();
    if (status != CULVERT_OK) {
        return status;
    }
    if (!culvert_driver.loaded) {
        return CULVERT_FAIL(
            CULVERT_ERROR_UNSUPPORTED,
            "libcuda.so.1 cannot be loaded, so only host buffers will work. Install "
            "NVIDIA's driver, or start the container with --gpus all");
    }
    survey->driver.library = library_path(culvert_driver.cuDeviceGet);
    if ((status = TRY_CUDA(cuDriverGetVersion, &version)) != CULVERT_OK) {
        return status;
    }
    snprintf(survey->driver.version, sizeof survey->driver.version, "%d.%d", version / 1000,
             version % 1000 / 10);
    status = TRY_CUDA(cuInit, 0);
    return status != CULVERT_OK ? status : CULVERT_CUDA(cuDeviceGetCount, &survey->gpu_count);
}

void survey_gpus(survey_t *survey)
{
    finding_conclude(&survey->driver.usable, start_driver(survey),
                     "Check that nvidia-smi lists a GPU, that the job was given one, and that "
                     "CUDA_VISIBLE_DEVICES does not hide it");
    survey->gpus = tool_allocate(survey->gpu_count * sizeof *survey->gpus);
    for (int i = 0; i < survey->gpu_count; i++) {
        survey_gpu(&(subject_t){.survey = survey, .gpu = &survey->gpus[i], .ordinal = i});
    }
}
