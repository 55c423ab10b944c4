#include "core/core.h"

#include "cuda/host_function.h"
#include "memory/residency.h"

#include <stdlib.h>
#include <string.h>

/* Together they take pml_culvert_bounce_size. Between nodes, a sixteenth is left for the trial of
 * GPUDirect and for datatypes. */
static void init_bounces(culvert_core_t *core)
{
    const bool network = core->launcher.other_nodes;
    const uint64_t bytes = core->parameters.bounce_size;
    /* A region is at least an eighth of its buffer, and has to make two reads. */
    const uint64_t rdma_bytes = culvert_max(bytes / 8, 16 * CULVERT_SHORTEST_READ);
    culvert_bounces_init(&core->ipc_bounce, network ? bytes / 16 * 11 : bytes,
                         network ? CULVERT_BOUNCE_BETWEEN_NODES : CULVERT_BOUNCE_IN_NODE,
                         &core->gpus, &core->log);
    culvert_bounces_init(&core->rdma_send_bounce, rdma_bytes, CULVERT_BOUNCE_FOR_RDMA, &core->gpus,
                         &core->log);
    culvert_bounces_init(&core->rdma_recv_bounce, rdma_bytes, CULVERT_BOUNCE_FOR_RDMA, &core->gpus,
                         &core->log);
}

void culvert_core_open(culvert_core_t *core, const culvert_parameters_t *parameters,
                       const culvert_launcher_t *launcher, culvert_revoke_t *revoke, void *owner)
{
    memset(core, 0, sizeof *core);
    core->launcher = *launcher;
    core->parameters = *parameters;
    culvert_lock_init(&core->lock, launcher->threaded, parameters->progress_thread);
    core->progress_thread = (culvert_progress_thread_t){
        .lock = &core->lock, .log = &core->log, .may_start = parameters->progress_thread};
    culvert_list_init(&core->left_to_application);
    culvert_list_init(&core->due_callbacks);
    /* A name's lower half is the process's rank. */
    culvert_log_init(&core->log, (uint32_t)launcher->name, (unsigned)parameters->verbose);
    core->log.speaks_for_node = launcher->first_on_node;
    core->tracer = culvert_tracer_find();
    culvert_host_ranges_init();
    culvert_gpus_init(&core->gpus);
    core->gpus.sync_memops = parameters->sync_memops;
    culvert_exports_init(&core->exports, launcher->threaded, revoke, owner);
    culvert_mappings_init(&core->mappings, &core->parameters, &core->log);
    culvert_owners_init(&core->owners);
    init_bounces(core);
    core->gpudirects = (culvert_gpudirects_t){.job_size = core->launcher.job_size,
                                              .parameters = &core->parameters,
                                              .log = &core->log,
                                              .topology = &core->topology};
    culvert_list_init(&core->gpudirects.all);
    culvert_staging_pool_init(&core->staging_pool, &core->parameters,
                              launcher->other_nodes ? &core->topology : NULL);
    culvert_engine_init(&core->engine, &core->parameters, &core->log);
}

void culvert_core_stop_gpu_work(culvert_core_t *core)
{
    culvert_closer_stop(&core->mappings.closer);
    culvert_engine_close(&core->engine);
}

void culvert_core_close(culvert_core_t *core)
{
    culvert_core_stop_gpu_work(core);
    culvert_mappings_close(&core->mappings);
    culvert_owners_close(&core->owners);
    culvert_exports_close(&core->exports);
    culvert_gpudirects_close(&core->gpudirects);
    culvert_bounces_close(&core->ipc_bounce);
    culvert_bounces_close(&core->rdma_send_bounce);
    culvert_bounces_close(&core->rdma_recv_bounce);
    culvert_topology_close(&core->topology);
    culvert_staging_pool_close(&core->staging_pool);
    culvert_gpus_close(&core->gpus);
    culvert_proxy_stop();
    culvert_lock_destroy(&core->lock);
}

void culvert_core_prepare_gpu(culvert_core_t *core)
{
    CUcontext current = NULL;
    culvert_gpu_t *gpu = NULL;
    if (culvert_driver.loaded && culvert_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS &&
        current != NULL && culvert_gpus_find(&core->gpus, current, &gpu) == CULVERT_OK) {
        culvert_engine_prepare(&core->engine, gpu, false);
    }
}

culvert_status_t culvert_core_classify(culvert_core_t *core, culvert_view_t view, uint64_t bytes,
                                       culvert_buffer_t *buffer)
{
    const culvert_status_t status = culvert_buffer_classify(&core->gpus, view, bytes, buffer);
    return status != CULVERT_OK ? status : culvert_buffer_trim(buffer, bytes);
}

culvert_status_t culvert_core_copy(culvert_core_t *core, culvert_view_t target,
                                   culvert_view_t source, uint64_t bytes)
{
    culvert_buffer_t to;
    culvert_buffer_t from;
    culvert_status_t status = culvert_core_classify(core, target, bytes, &to);
    if (status == CULVERT_OK) {
        status = culvert_core_classify(core, source, bytes, &from);
    }
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_buffer_follow_pages(&to);
    culvert_buffer_follow_pages(&from);
    return culvert_engine_copy_now(&core->engine, &to, &from, bytes);
}

CULVERT_APART culvert_status_t culvert_core_pack(culvert_core_t *core,
                                                 const culvert_buffer_t *buffer, void **copy)
{
    void *memory = malloc(culvert_max(buffer->bytes, 1));
    if (memory == NULL) {
        return CULVERT_OUT_OF_MEMORY("a copy of a message");
    }
    const culvert_buffer_t target = culvert_host_buffer(memory, buffer->bytes);
    const culvert_status_t status =
        culvert_engine_copy_now(&core->engine, &target, buffer, buffer->bytes);
    if (status != CULVERT_OK) {
        free(memory);
        return status;
    }
    *copy = memory;
    return CULVERT_OK;
}

void culvert_core_unlock_and_call_back(culvert_core_t *core)
{
    /* Each callback may start or free requests, so the list is read afresh every time. */
    for (bool more = true; more;) {
        culvert_link_t *link = culvert_list_pop(&core->due_callbacks);
        more = !culvert_list_is_empty(&core->due_callbacks);
        culvert_lock_release(&core->lock);
        if (link != NULL) {
            culvert_callback_t *callback = CULVERT_CONTAINER(link, culvert_callback_t, link);
            callback->call(callback);
        }
        if (more) {
            culvert_core_lock(core);
        }
    }
}
