#include "peer/attach.h"

#include "memory/import.h"
#include "memory/trial.h"
#include "peer/owner_search.h"

#include <stdlib.h>
#include <string.h>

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

static culvert_peer_access_t try_peer_access(culvert_core_t *core, uint64_t owner,
                                             const culvert_handle_t *handle, culvert_gpu_t *gpu)
{
    const culvert_handle_t trial = {.id = handle->id | CULVERT_TRIAL_ORDER,
                                    .bytes = CULVERT_TRIAL_MEMORY_BYTES,
                                    .kind = CULVERT_HANDLE_CHUNKS,
                                    .fd_server = handle->fd_server};
    bool right = true;
    bool refused = false;
    uintptr_t address = 0;
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK) {
        status = culvert_import_open(&trial, gpu->device, &address);
        refused = status == CULVERT_ERROR_CUDA;
        if (status == CULVERT_OK) {
            status = exchange_words(&core->engine, gpu, address, &right);
            culvert_import_close(&trial, address);
        }
        culvert_gpu_leave();
    }
    if (!right) {
        culvert_log(&core->log, CULVERT_LOG_ALWAYS,
                    "the GPU of process %u is not used directly: a trial copy between the two GPUs "
                    "gave wrong data. Staging. An administrator can switch off the IOMMU's "
                    "translation, and ACS.",
                    culvert_name_rank(owner));
    } else if (status != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                    "access to the GPU of process %u cannot be tried (%s). Relying on the driver.",
                    culvert_name_rank(owner), culvert_cause());
    }
    return !right    ? CULVERT_PEER_ACCESS_REFUSED
           : refused ? CULVERT_PEER_ACCESS_DOUBTED
                     : CULVERT_PEER_ACCESS_GRANTED;
}

static culvert_peer_trial_t *trial_with(const culvert_gpu_t *gpu, const culvert_uuid_t *other)
{
    for (size_t i = 0; i < gpu->trial_count; i++) {
        if (culvert_uuid_equal(&gpu->trials[i].other, other)) {
            return &gpu->trials[i];
        }
    }
    return NULL;
}

bool culvert_attach_is_refused(const culvert_gpu_t *gpu, const culvert_uuid_t *where)
{
    const culvert_peer_trial_t *trial = gpu->refused_count > 0 ? trial_with(gpu, where) : NULL;
    return trial != NULL && trial->access == CULVERT_PEER_ACCESS_REFUSED;
}

/* NULL without memory. */
static CULVERT_APART culvert_peer_trial_t *add_trial(culvert_core_t *core, uint64_t owner,
                                                     const culvert_handle_t *handle,
                                                     const culvert_uuid_t *where,
                                                     culvert_gpu_t *gpu)
{
    culvert_peer_trial_t *trials = realloc(gpu->trials, (gpu->trial_count + 1) * sizeof *trials);
    if (trials == NULL) {
        return NULL;
    }
    gpu->trials = trials;
    culvert_peer_trial_t *trial = &trials[gpu->trial_count];
    *trial = (culvert_peer_trial_t){*where, try_peer_access(core, owner, handle, gpu)};
    gpu->trial_count++;
    gpu->refused_count += trial->access == CULVERT_PEER_ACCESS_REFUSED;
    return trial;
}

static culvert_status_t map_export(culvert_core_t *core, uint64_t owner,
                                   const culvert_handle_t *handle, const culvert_uuid_t *where,
                                   culvert_gpu_t *gpu, culvert_view_t *view, uint64_t bytes,
                                   culvert_mapping_t **mapping)
{
    /* Fabric handles travel over NVLink only, which no IOMMU translates. */
    if (culvert_uuid_equal(where, &gpu->uuid) || handle->kind == CULVERT_HANDLE_FABRIC) {
        return culvert_mappings_acquire(&core->mappings, owner, handle, gpu, view, bytes, mapping);
    }
    culvert_peer_trial_t *trial = trial_with(gpu, where);
    if (trial == NULL && (trial = add_trial(core, owner, handle, where, gpu)) == NULL) {
        return CULVERT_OUT_OF_MEMORY("a mapping");
    }
    if (trial->access == CULVERT_PEER_ACCESS_REFUSED) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "the two GPUs have no peer access");
    }
    const culvert_status_t status =
        culvert_mappings_acquire(&core->mappings, owner, handle, gpu, view, bytes, mapping);
    /* One refusal may be the buffer's fault. Together with that of the trial, it is the pair's. */
    if (trial->access == CULVERT_PEER_ACCESS_DOUBTED && status == CULVERT_OK) {
        trial->access = CULVERT_PEER_ACCESS_GRANTED;
    } else if (trial->access == CULVERT_PEER_ACCESS_DOUBTED && status == CULVERT_ERROR_CUDA) {
        trial->access = CULVERT_PEER_ACCESS_REFUSED;
        gpu->refused_count++;
    }
    return status;
}

static culvert_status_t check_own_export(const culvert_core_t *core, const culvert_handle_t *handle,
                                         const culvert_gpu_t *gpu, culvert_view_t view,
                                         uint64_t bytes)
{
    const culvert_export_t *export =
        culvert_exports_look_up(&core->exports, handle->address, handle->id);
    if (export == NULL || culvert_export_gpu(export) != gpu) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "it is this rank's own memory, and %s",
                            export == NULL ? "has been freed" : "belongs to another context");
    }
    return culvert_handle_check(culvert_export_handle(export), view, bytes);
}

/* The owner has not offered its export to this rank, and so has to hear of a new mapping. */
static CULVERT_APART culvert_status_t attach_through_owner(culvert_peers_t *peers,
                                                           const culvert_remote_t *remote,
                                                           culvert_gpu_t *gpu, culvert_view_t *view,
                                                           uint64_t bytes,
                                                           culvert_mapping_t **mapping)
{
    culvert_core_t *core = peers->core;
    const culvert_handle_t *handle = &remote->handle;
    const uint64_t owner = remote->owner.name - 1;
    const unsigned long long opened = core->mappings.opened;
    view->base += remote->owner.shift;
    if (owner == core->launcher.name) {
        *mapping = NULL;
        return check_own_export(core, handle, gpu, *view, bytes);
    }
    const culvert_status_t status =
        map_export(core, owner, handle, &remote->owner.gpu, gpu, view, bytes, mapping);
    if (core->mappings.opened != opened && !culvert_owner_hold(peers, owner, handle)) {
        culvert_mappings_revoke(&core->mappings, owner, handle->id);
    }
    return status;
}

culvert_status_t culvert_attach(culvert_peers_t *peers, uint64_t name,
                                const culvert_remote_t *remote, culvert_gpu_t *gpu,
                                culvert_view_t *view, uint64_t bytes, culvert_mapping_t **mapping)
{
    return remote->owner.name != 0 ? attach_through_owner(peers, remote, gpu, view, bytes, mapping)
                                   : map_export(peers->core, name, &remote->handle, &remote->gpu,
                                                gpu, view, bytes, mapping);
}

culvert_status_t culvert_attach_remote(culvert_peers_t *peers, uint64_t name, culvert_gpu_t *gpu,
                                       uint64_t bytes, culvert_attachment_t *attachment,
                                       culvert_mapping_t **mapping)
{
    const culvert_remote_t *remote = &attachment->remote;
    culvert_place_t *place = &attachment->place;
    place->space = culvert_uuid_equal(culvert_remote_home(remote), &gpu->uuid)
                       ? CULVERT_SPACE_DEVICE
                       : CULVERT_SPACE_OTHER_GPU;
    const culvert_status_t status = culvert_remote_view(remote, &attachment->layout, &place->view);
    return status != CULVERT_OK
               ? status
               : culvert_attach(peers, name, remote, gpu, &place->view, bytes, mapping);
}
