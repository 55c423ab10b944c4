#include "runtime/progress.h"

#include "cuda/host_function.h"
#include "runtime/connections.h"
#include "transfer/delegated_copy.h"
#include "transfer/eager_ipc.h"
#include "transfer/pipeline.h"
#include "transfer/rdma_get.h"

/* Each list is tested here, so that a host program pays for none of these calls. */
static inline unsigned move_data(culvert_runtime_t *runtime)
{
    culvert_transfers_t *transfers = &runtime->transfers;
    culvert_engine_t *engine = &runtime->core.engine;
    culvert_wire_t *wire = runtime->peers.wire;
    unsigned events = wire->ops->progress(wire);
    if (!culvert_list_is_empty(&transfers->eager_ipc.sends)) {
        events += culvert_eager_ipc_progress(transfers);
    }
    if (!culvert_list_is_empty(&transfers->delegated_copy.asked)) {
        events += culvert_delegated_copies_progress(transfers);
    }
    if (engine->jobs > 0) {
        events += culvert_engine_progress(
            engine, runtime->p2p.device_requests + runtime->coll.on_device > engine->jobs ||
                        transfers->delegated_copy.for_others > 0);
    }
    return events;
}

static inline void keep_house(culvert_runtime_t *runtime)
{
    culvert_core_t *core = &runtime->core;
    if (runtime->peers.need_attention) {
        culvert_connections_attend(runtime);
    }
    if (!culvert_list_is_empty(&runtime->peers.disconnected)) {
        culvert_peers_release_ended(&runtime->peers);
    }
    if (!culvert_list_is_empty(&core->exports.all)) {
        culvert_exports_sweep(&core->exports);
    }
    /* Memory may be freed after the last MPI call. */
    if (!culvert_list_is_empty(&core->exports.all) || core->mappings.entries > 0 ||
        !culvert_list_is_empty(&core->gpudirects.all)) {
        culvert_progress_thread_need(&core->progress_thread);
    }
    if (core->mappings.closer.count > 0) {
        culvert_closer_progress(&core->mappings.closer);
    }
}

static inline unsigned poll_the_rest(culvert_runtime_t *runtime)
{
    culvert_transfers_t *transfers = &runtime->transfers;
    unsigned events = 0;
    if (!culvert_list_is_empty(&runtime->core.gpudirects.all)) {
        events += culvert_gpudirects_progress(&runtime->core.gpudirects);
        culvert_rdma_get_progress(transfers);
    }
    if (!culvert_list_is_empty(&transfers->pipeline.starved)) {
        events += culvert_pipeline_progress(transfers);
    }
    keep_house(runtime);
    return events;
}

static unsigned poll_here(culvert_runtime_t *runtime)
{
    culvert_transfers_t *transfers = &runtime->transfers;
    unsigned events = 0;
    for (culvert_link_t *link;
         (link = culvert_list_pop(&runtime->core.left_to_application)) != NULL; events++) {
        culvert_callback_t *callback = CULVERT_CONTAINER(link, culvert_callback_t, link);
        callback->call(callback);
    }
    do {
        events += move_data(runtime);
    } while (!culvert_list_is_empty(&transfers->delegated_copy.attended) &&
             culvert_delegated_copies_need_attending(transfers));
    return events + poll_the_rest(runtime);
}

typedef struct {
    culvert_runtime_t *runtime;
    unsigned events;
} poll_t;

static CULVERT_APART culvert_status_t poll_on_proxy(void *argument)
{
    poll_t *poll = argument;
    poll->events = poll_here(poll->runtime);
    return CULVERT_OK;
}

CULVERT_HOT CULVERT_APART unsigned culvert_progress_poll(culvert_core_t *core)
{
    poll_t poll = {CULVERT_CONTAINER(core, culvert_runtime_t, core), 0};
    return !culvert_list_is_empty(&core->gpus.all) && culvert_in_host_function() &&
                   culvert_call_by_proxy(poll_on_proxy, &poll) == CULVERT_OK
               ? poll.events
               : poll_here(poll.runtime);
}

static inline unsigned start_enqueued(culvert_runtime_t *runtime)
{
    culvert_handover_queue_t *queue = &runtime->stream_comms.queue;
    return culvert_handover_queue_has_work(queue) ? culvert_handover_queue_progress(queue) : 0;
}

unsigned culvert_progress(culvert_runtime_t *runtime)
{
    if (!culvert_core_try_lock(&runtime->core)) {
        return 0;
    }
    culvert_progress_thread_note_poll(&runtime->core.progress_thread);
    unsigned events = start_enqueued(runtime);
    events += culvert_progress_poll(&runtime->core);
    if (culvert_coll_has_work(&runtime->coll)) {
        events += culvert_coll_progress(&runtime->coll);
    }
    if (culvert_rma_has_work(&runtime->rma)) {
        events += culvert_rma_progress(&runtime->rma);
    }
    culvert_core_unlock(&runtime->core);
    return events;
}

static bool has_pending_work(const culvert_runtime_t *runtime)
{
    const culvert_wire_t *wire = runtime->peers.wire;
    return runtime->p2p.requests > 0 || runtime->coll.running > 0 ||
           runtime->transfers.by_id.keys > 0 || wire->ops->pending(wire) > 0 ||
           runtime->core.engine.jobs > 0 || runtime->core.mappings.closer.count > 0;
}

culvert_pass_t culvert_progress_in_background(culvert_progress_thread_t *thread)
{
    culvert_runtime_t *runtime = CULVERT_CONTAINER(thread, culvert_runtime_t, core.progress_thread);
    unsigned events = start_enqueued(runtime);
    events += move_data(runtime);
    events += poll_the_rest(runtime);
    events += culvert_coll_progress(&runtime->coll);
    if (culvert_rma_has_work(&runtime->rma)) {
        events += culvert_rma_progress(&runtime->rma);
    }
    if (events == 0) {
        culvert_engine_flush(&runtime->core.engine);
    }
    return (culvert_pass_t){events, has_pending_work(runtime)};
}
