#include "peer/attach.h"

#include "memory/import.h"
#include "memory/trial.h"
#include "peer/header.h"

#include <stdlib.h>
#include <string.h>

#define WRONG_DATA "a trial copy between the two GPUs gave wrong data"

/* Reads the owner's words, writes their complements, and reads those. */
static culvert_status_t exchange_words(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                       uintptr_t address, bool *right)
{
    uint64_t words[CULVERT_TRIAL_WORDS];
    culvert_status_t status = CULVERT_OK;
    for (int pass = 0; status == CULVERT_OK && *right && pass < 2; pass++) {
        const uint64_t flipped = pass == 0 ? 0 : UINT64_MAX;
        status = culvert_engine_probe(engine, gpu, address, words, sizeof words, false);
        for (size_t i = 0; status == CULVERT_OK && i < CULVERT_TRIAL_WORDS; i++) {
            *right &= words[i] == (culvert_trial_word(i) ^ flipped);
            words[i] = ~words[i];
        }
        if (status == CULVERT_OK && *right && pass == 0) {
            status = culvert_engine_probe(engine, gpu, address, words, sizeof words, true);
        }
    }
    return status;
}

/* If no trial can be made, the driver's word has to do: it refuses a mapping that it knows to fail.
 */
static bool try_peer_access(culvert_core_t *core, uint64_t owner, const culvert_handle_t *handle,
                            culvert_gpu_t *gpu)
{
    const culvert_handle_t trial = {.id = handle->id | CULVERT_TRIAL_ORDER,
                                    .bytes = CULVERT_TRIAL_MEMORY_BYTES,
                                    .kind = CULVERT_HANDLE_CHUNKS,
                                    .fd_server = handle->fd_server};
    bool right = true;
    uintptr_t address = 0;
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK) {
        if ((status = culvert_import_open(&trial, gpu->device, &address)) == CULVERT_OK) {
            status = exchange_words(&core->engine, gpu, address, &right);
            culvert_import_close(&trial, address);
        }
        culvert_gpu_leave();
    }
    if (!right) {
        culvert_log(&core->log, CULVERT_LOG_ALWAYS,
                    "the GPU of process %u is not used directly: " WRONG_DATA
                    ". Staging. An administrator can switch off the IOMMU's translation, and ACS.",
                    culvert_name_rank(owner));
    } else if (status != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                    "access to the GPU of process %u cannot be tried (%s). Relying on the driver.",
                    culvert_name_rank(owner), culvert_cause());
    }
    return right;
}

static CULVERT_APART culvert_status_t check_peer_access(culvert_core_t *core, uint64_t owner,
                                                        const culvert_handle_t *handle,
                                                        const culvert_uuid_t *where,
                                                        culvert_gpu_t *gpu)
{
    size_t index = 0;
    while (index < gpu->trial_count && !culvert_uuid_equal(&gpu->trials[index].other, where)) {
        index++;
    }
    if (index == gpu->trial_count) {
        culvert_peer_trial_t *trials = realloc(gpu->trials, (index + 1) * sizeof *trials);
        if (trials == NULL) {
            return CULVERT_OUT_OF_MEMORY("a mapping");
        }
        gpu->trials = trials;
        trials[gpu->trial_count++] =
            (culvert_peer_trial_t){*where, try_peer_access(core, owner, handle, gpu)};
    }
    return gpu->trials[index].passed ? CULVERT_OK : CULVERT_FAIL(CULVERT_ERROR_CUDA, WRONG_DATA);
}

culvert_status_t culvert_attach(culvert_core_t *core, uint64_t owner,
                                const culvert_handle_t *handle, const culvert_uuid_t *where,
                                culvert_gpu_t *gpu, culvert_view_t *view, uint64_t bytes,
                                culvert_mapping_t **mapping)
{
    /* Fabric handles travel over NVLink only, which no IOMMU translates. */
    const culvert_status_t status =
        culvert_uuid_equal(where, &gpu->uuid) || handle->kind == CULVERT_HANDLE_FABRIC
            ? CULVERT_OK
            : check_peer_access(core, owner, handle, where, gpu);
    return status != CULVERT_OK ? status
                                : culvert_mappings_acquire(&core->mappings, owner, handle, gpu,
                                                           view, bytes, mapping);
}

culvert_status_t culvert_attach_remote(culvert_core_t *core, uint64_t owner, culvert_gpu_t *gpu,
                                       uint64_t bytes, culvert_attachment_t *attachment,
                                       culvert_mapping_t **mapping)
{
    const culvert_remote_t *remote = &attachment->remote;
    culvert_place_t *place = &attachment->place;
    place->space = culvert_uuid_equal(&remote->gpu, &gpu->uuid) ? CULVERT_SPACE_DEVICE
                                                                : CULVERT_SPACE_OTHER_GPU;
    const culvert_status_t status = culvert_remote_view(remote, &attachment->layout, &place->view);
    return status != CULVERT_OK ? status
                                : culvert_attach(core, owner, &remote->handle, &remote->gpu, gpu,
                                                 &place->view, bytes, mapping);
}
