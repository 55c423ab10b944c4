#include "p2p/context.h"

#include "cuda/host_function.h"
#include "p2p/account.h"
#include "p2p/delegated_copy.h"
#include "p2p/eager_ipc.h"
#include "p2p/message.h"
#include "p2p/note.h"

#include <stdlib.h>
#include <string.h>

static culvert_status_t dispatch(const culvert_arrival_t *arrival)
{
    culvert_peer_t *peer = arrival->peer;
    const culvert_header_t *header = &arrival->header;
    if (header->kind <= CULVERT_KIND_RTS) {
        return culvert_message_arrived(arrival);
    }
    switch (header->kind) {
    case CULVERT_KIND_TEAM_MESSAGE:
        return culvert_note_arrived(arrival);
    case CULVERT_KIND_CREDIT:
        return culvert_peer_credited(peer, header->count);
    case CULVERT_KIND_REVOKE:
        culvert_mappings_revoke(&peer->context->mappings, peer->name, header->count);
        return CULVERT_OK;
    case CULVERT_KIND_WARNING:
        return culvert_account_warning_arrived(peer->context, header->count);
    case CULVERT_KIND_CLOSE:
        peer->their_close = culvert_max(peer->their_close, header->count);
        return CULVERT_OK;
    case CULVERT_KIND_DELEGATED_COPY:
        return culvert_delegated_copy_arrived(arrival);
    default:
        return culvert_transfer_arrived(arrival);
    }
}

static CULVERT_HOT void on_arrival(void *owner, const void *header, size_t header_bytes,
                                   const culvert_payload_t *payload)
{
    culvert_context_t *context = owner;
    culvert_arrival_t arrival;
    uint64_t sender = 0;
    culvert_status_t status = culvert_header_decode(
        header, header_bytes, payload, context->launcher.name, &sender, &arrival.header);
    arrival.payload = *payload;
    arrival.peer = sender != UINT64_MAX ? culvert_peer_find(context, sender) : NULL;
    if (arrival.peer == NULL) {
        culvert_log(&context->log, CULVERT_LOG_ALWAYS, "a message was dropped: %s.",
                    culvert_cause());
        culvert_payload_drop(context, payload);
        return;
    }
    arrival.peer->received++;
    context->peers_need_attention |= arrival.peer->closing;
    if (status == CULVERT_OK && !arrival.peer->failed) {
        status = dispatch(&arrival);
    } else {
        culvert_payload_drop(context, payload);
    }
    if (status != CULVERT_OK) {
        culvert_peer_fail(arrival.peer);
    }
}

static void on_failure(void *peer)
{
    culvert_peer_fail(peer);
}

static void revoke_export(void *context, uint64_t holder, uint64_t id)
{
    culvert_peer_t *peer = culvert_peer_find(context, holder);
    if (peer != NULL) {
        culvert_peer_tell(peer, &(culvert_header_t){.kind = CULVERT_KIND_REVOKE, .count = id});
    }
}

/* Together they take pml_culvert_bounce_size. Between nodes, a sixteenth is left for the trial of
 * GPUDirect and for datatypes. */
static void init_bounces(culvert_context_t *context)
{
    const bool network = context->launcher.other_nodes;
    const uint64_t bytes = context->parameters.bounce_size;
    /* A region is at least an eighth of its buffer, and has to make two reads. */
    const uint64_t rdma_bytes = culvert_max(bytes / 8, 16 * CULVERT_SHORTEST_READ);
    culvert_bounces_init(&context->bounces, network ? bytes / 16 * 11 : bytes,
                         network ? CULVERT_BOUNCE_BETWEEN_NODES : CULVERT_BOUNCE_IN_NODE,
                         &context->gpus, &context->log);
    culvert_bounces_init(&context->departures, rdma_bytes, CULVERT_BOUNCE_FOR_RDMA, &context->gpus,
                         &context->log);
    culvert_bounces_init(&context->landings, rdma_bytes, CULVERT_BOUNCE_FOR_RDMA, &context->gpus,
                         &context->log);
}

culvert_status_t culvert_context_open(culvert_context_t *context,
                                      const culvert_parameters_t *parameters,
                                      const culvert_launcher_t *launcher, culvert_wire_t *wire)
{
    memset(context, 0, sizeof *context);
    context->job_peers = calloc(launcher->job_size, sizeof(culvert_peer_t *));
    if (context->job_peers == NULL) {
        wire->ops->destroy(wire);
        return CULVERT_OUT_OF_MEMORY("the table of peers");
    }
    context->launcher = *launcher;
    context->parameters = *parameters;
    context->wire = wire;
    wire->ops->listen(wire, &(culvert_wire_handlers_t){on_arrival, on_failure, context});
    pthread_mutex_init(&context->lock, NULL);
    culvert_link_t *const lists[] = {
        &context->finished,          &context->peers,       &context->disconnected,
        &context->channels,          &context->starved,     &context->notes,
        &context->responders,        &context->fetches,     &context->timed,
        &context->all_decisions,     &context->asked.parts, &context->running.attended,
        &context->running.unattended};
    for (size_t i = 0; i < CULVERT_COUNT_OF(lists); i++) {
        culvert_list_init(lists[i]);
    }
    culvert_log_init(&context->log, culvert_name_rank(launcher->name),
                     (unsigned)parameters->verbose);
    context->log.speaks_for_node = launcher->first_on_node;
    context->tracer = culvert_tracer_find();
    culvert_host_ranges_init();
    culvert_gpus_init(&context->gpus);
    context->gpus.sync_memops = parameters->sync_memops;
    culvert_exports_init(&context->exports, launcher->threaded, revoke_export, context);
    culvert_mappings_init(&context->mappings, &context->parameters, &context->log);
    init_bounces(context);
    context->gpudirects = (culvert_gpudirects_t){
        .parameters = &context->parameters, .log = &context->log, .topology = &context->topology};
    culvert_list_init(&context->gpudirects.all);
    culvert_staging_pool_init(&context->staging_pool, &context->parameters,
                              launcher->other_nodes ? &context->topology : NULL);
    culvert_engine_init(&context->engine, &context->parameters, &context->log);
    return CULVERT_OK;
}

void culvert_context_prepare_gpu(culvert_context_t *context)
{
    CUcontext current = NULL;
    culvert_gpu_t *gpu = NULL;
    if (culvert_driver.loaded && culvert_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS &&
        current != NULL && culvert_gpus_find(&context->gpus, current, &gpu) == CULVERT_OK) {
        culvert_engine_prepare(&context->engine, gpu);
    }
}

void culvert_context_close(culvert_context_t *context)
{
    /* First stop all that could still touch a transfer's memory. */
    culvert_channels_close(context);
    culvert_closer_stop(&context->mappings.closer);
    culvert_engine_close(&context->engine);
    culvert_delegated_copies_close(context);
    context->wire->ops->destroy(context->wire);
    context->wire = NULL;
    culvert_peers_close(context);
    culvert_table_clear(&context->transfers);
    culvert_free_list_clear(&context->spare_transfers);
    culvert_free_list_clear(&context->spare_parts);
    culvert_notes_close(context);
    culvert_account_close(context);
    culvert_mappings_close(&context->mappings);
    culvert_exports_close(&context->exports);
    culvert_gpudirects_close(&context->gpudirects);
    culvert_bounces_close(&context->bounces);
    culvert_bounces_close(&context->departures);
    culvert_bounces_close(&context->landings);
    culvert_topology_close(&context->topology);
    culvert_staging_pool_close(&context->staging_pool);
    culvert_gpus_close(&context->gpus);
    culvert_proxy_stop();
    pthread_mutex_destroy(&context->lock);
}

culvert_status_t culvert_context_peer_address(const culvert_context_t *context, void **peer_address,
                                              size_t *bytes)
{
    const culvert_peer_address_t own = {
        .version = CULVERT_PROTOCOL_VERSION,
        .report = (uint32_t)context->parameters.report |
                  (context->parameters.report_file != 0 ? CULVERT_REPORT_WANTED : 0),
        .node = context->launcher.node,
        .eager_credit = context->parameters.eager_credit};
    *bytes = sizeof own + context->wire->address_bytes;
    *peer_address = malloc(*bytes);
    if (*peer_address == NULL) {
        return CULVERT_OUT_OF_MEMORY("this process's address");
    }
    memcpy(*peer_address, &own, sizeof own);
    memcpy((char *)*peer_address + sizeof own, context->wire->address,
           context->wire->address_bytes);
    return CULVERT_OK;
}

static inline unsigned move_data(culvert_context_t *context)
{
    unsigned events = context->wire->ops->progress(context->wire);
    if (!culvert_list_is_empty(&context->timed)) {
        events += culvert_eager_ipc_progress(context);
    }
    if (!culvert_list_is_empty(&context->asked.parts)) {
        events += culvert_delegated_copies_watch(context);
    }
    if (context->engine.jobs > 0) {
        events += culvert_engine_progress(&context->engine,
                                          context->device_requests > context->engine.jobs ||
                                              context->running.for_others > 0);
    }
    return events;
}

static unsigned poll_all(culvert_context_t *context)
{
    unsigned events = 0;
    do {
        events += move_data(context);
    } while (!culvert_list_is_empty(&context->running.attended) &&
             culvert_delegated_copies_need_attending(context));
    if (!culvert_list_is_empty(&context->gpudirects.all)) {
        events += culvert_gpudirects_progress(&context->gpudirects);
        culvert_fetches_feed(context);
    }
    if (!culvert_list_is_empty(&context->starved)) {
        culvert_outgoing_feed_starved(context);
    }
    if (context->peers_need_attention) {
        culvert_peers_attend(context);
    }
    if (!culvert_list_is_empty(&context->disconnected)) {
        culvert_peers_release_ended(context);
    }
    if (!culvert_list_is_empty(&context->exports.all)) {
        culvert_exports_sweep(&context->exports);
    }
    if (context->mappings.closer.count > 0) {
        culvert_closer_progress(&context->mappings.closer);
    }
    return events;
}

typedef struct {
    culvert_context_t *context;
    unsigned events;
} poll_t;

static CULVERT_APART culvert_status_t poll_for_host_function(void *argument)
{
    poll_t *poll = argument;
    poll->events = poll_all(poll->context);
    return CULVERT_OK;
}

CULVERT_HOT CULVERT_APART unsigned culvert_context_poll(culvert_context_t *context)
{
    poll_t poll = {context, 0};
    return !culvert_list_is_empty(&context->gpus.all) && culvert_in_host_function() &&
                   culvert_call_by_proxy(poll_for_host_function, &poll) == CULVERT_OK
               ? poll.events
               : poll_all(context);
}

unsigned culvert_context_progress(culvert_context_t *context)
{
    if (context->launcher.threaded && pthread_mutex_trylock(&context->lock) != 0) {
        return 0;
    }
    const unsigned events = culvert_context_poll(context);
    culvert_context_unlock(context);
    return events;
}

void culvert_context_run_callbacks(culvert_context_t *context)
{
    /* Each callback may start or free requests, so the list is taken afresh every time. */
    for (bool more = true; more;) {
        culvert_link_t *link = culvert_list_pop(&context->finished);
        more = !culvert_list_is_empty(&context->finished);
        if (context->launcher.threaded) {
            pthread_mutex_unlock(&context->lock);
        }
        if (link != NULL) {
            culvert_request_t *request = CULVERT_CONTAINER(link, culvert_request_t, link);
            request->on_complete(request);
        }
        if (more) {
            culvert_context_lock(context);
        }
    }
}
