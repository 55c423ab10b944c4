#include "transfer/select.h"

#include "peer/attach.h"
#include "peer/expose.h"
#include "peer/mailboxes.h"
#include "transfer/delegated_copy.h"
#include "transfer/eager_ipc.h"
#include "transfer/election.h"
#include "transfer/ipc.h"
#include "transfer/pipeline.h"
#include "transfer/pipeline_receive.h"
#include "transfer/rdma_get.h"

#include <string.h>

/* A larger copy takes longer than the context switch that delegating it saves. */
#define LARGEST_DELEGATED_COPY (UINT64_C(128) << 20)

/* Half of a smaller message takes less time to copy than to ask for. */
#define SMALLEST_SPLIT_COPY (UINT64_C(128) << 10)

/* The sender. */

static bool may_complete_early(const culvert_send_t *send)
{
    return !send->synchronous && !send->self_contained;
}

static bool fits_mailbox(const culvert_core_t *core, const culvert_send_t *send)
{
    return may_complete_early(send) &&
           send->buffer->bytes <= culvert_min(core->parameters.eager_limit, CULVERT_MAILBOX_BYTES);
}

/* Eager IPC is for buffers that last, since mapping one takes a long time. */
CULVERT_APART culvert_reason_t culvert_select_small_device_send(culvert_peer_t *peer,
                                                                const culvert_send_t *send)
{
    culvert_core_t *core = peer->core;
    const culvert_buffer_t *buffer = send->buffer;
    const culvert_preference_t needed = buffer->view.layout != NULL || send->beside_kernels
                                            ? CULVERT_PREFER_WITH_KERNELS
                                            : CULVERT_PREFER_ALL;
    culvert_eager_ipc_name_gpu(peer, buffer->gpu);
    const bool by_eager_ipc =
        peer->mailboxes_to != NULL && send->envelope.tag >= 0 && fits_mailbox(core, send) &&
        culvert_expose_is_cheap(core, buffer) &&
        culvert_exports_count_use(&core->exports, buffer) >= core->parameters.eager_uses &&
        culvert_eager_ipc_preference(peer) >= needed && culvert_mailboxes_find_free(peer) != NULL;
    return by_eager_ipc ? CULVERT_REASON_NOT_APPLICABLE : CULVERT_REASON_NONE;
}

culvert_send_plan_t culvert_select_send(const culvert_transfers_t *transfers, culvert_peer_t *peer,
                                        const culvert_send_t *send, culvert_reason_t eager_refusal)
{
    const culvert_parameters_t *parameters = &peer->core->parameters;
    const culvert_buffer_t *buffer = send->buffer;
    culvert_send_plan_t plan;
    /* Programs count on a small send not waiting for its receive. Without credit, its data waits at
     * the sender and not at the receiver. */
    plan.backlog = eager_refusal == CULVERT_REASON_NO_CREDIT && may_complete_early(send) &&
                   transfers->backlog_bytes + buffer->bytes <= parameters->send_backlog;
    /* A new buffer goes by the host if it is small, and is bounced if not. Both need the sender to
     * stay in MPI, so a non-blocking send is always mapped. */
    plan.first_use = eager_refusal == CULVERT_REASON_NOT_APPLICABLE && send->blocking &&
                     culvert_expose_is_premature(peer, buffer);
    plan.host_copy =
        plan.backlog || (plan.first_use && buffer->bytes <= parameters->first_use_limit) ||
        (eager_refusal == CULVERT_REASON_NONE && !culvert_buffer_is_plain_host(buffer));
    plan.eager_ipc = peer->same_node && eager_refusal != CULVERT_REASON_NONE &&
                     fits_mailbox(peer->core, send) &&
                     culvert_paths_contain(parameters->paths, CULVERT_PATH_EAGER);
    return plan;
}

/* The receiver. */

/* The executor to delegate the copy to, or NULL. */
static culvert_peer_t *choose_executor(const culvert_transfer_t *receive,
                                       const culvert_message_body_t *rts)
{
    const culvert_buffer_t *buffer = &receive->buffer;
    uint64_t name = 0;
    /* An executor that is the sender, and is blocking, can simply be asked to put. */
    if (!culvert_election_hear(receive, rts, &name) ||
        (name == receive->peer->name && (rts->flags & CULVERT_RTS_BLOCKING)) ||
        buffer->bytes > LARGEST_DELEGATED_COPY ||
        receive->remote.handle.kind == CULVERT_HANDLE_POOL ||
        !culvert_expose_is_cheap(receive->peer->core, buffer)) {
        return NULL;
    }
    culvert_peer_t *executor = culvert_peer_find(receive->peer->peers, name);
    return executor != NULL && culvert_delegated_copy_can_ask(executor) ? executor : NULL;
}

/* Of two ranks on one GPU, the one with the lower name copies, unless a third does. */
static bool sender_should_copy(const culvert_transfer_t *receive, const culvert_message_body_t *rts)
{
    const culvert_core_t *core = receive->peer->core;
    const culvert_gpu_t *gpu = receive->buffer.gpu;
    return (rts->flags & CULVERT_RTS_BLOCKING) && receive->receive.executor == NULL &&
           core->parameters.one_executor && receive->peer->name < core->launcher.name &&
           gpu != NULL && culvert_uuid_equal(&receive->remote.gpu, &gpu->uuid);
}

static void read_rdma_offer(culvert_transfer_t *receive, const culvert_arrival_t *rts)
{
    const culvert_message_body_t *body = &rts->header.message;
    void *rkey = body->flags & CULVERT_RTS_RKEY ? malloc(rts->payload.bytes) : NULL;
    if (rkey != NULL) {
        receive->receive.packed_rkey = (culvert_payload_t){
            memcpy(rkey, rts->payload.data, rts->payload.bytes), rts->payload.bytes, NULL};
    }
    receive->receive.facts.rdma_sender = (culvert_rdma_end_t){
        .link_refusal = body->flags & CULVERT_RTS_RDMA
                            ? CULVERT_REASON_NONE
                            : culvert_max(body->rdma_refusal, CULVERT_REASON_NOT_APPLICABLE),
        .refusal = body->rdma_refusal};
}

/* A buffer that cannot be exposed does not say which GPU it is on, and is taken to be on the last.
 */
static void heed_peer_access(culvert_transfer_t *receive)
{
    const culvert_uuid_t *where = &receive->peer->transfers.last_gpu;
    culvert_route_facts_t *facts = &receive->receive.facts;

    if (facts->sender.device && facts->receiver.device &&
        culvert_attach_is_refused(receive->buffer.gpu, where)) {
        facts->sender.refusal = CULVERT_REASON_NO_PEER_ACCESS;
        facts->receiver.refusal = CULVERT_REASON_NO_PEER_ACCESS;
        facts->bounce_refusal = CULVERT_REASON_NO_PEER_ACCESS;
    }
}

/* A bounce has a launch by each rank. Messages that are pending together share those, but a
 * blocking sender has only one. */
static culvert_reason_t refuse_bounce(const culvert_transfer_t *receive,
                                      const culvert_message_body_t *rts)
{
    culvert_peer_t *peer = receive->peer;
    const culvert_parameters_t *parameters = &peer->core->parameters;
    const culvert_buffer_t *buffer = &receive->buffer;
    if (!peer->same_node) {
        return (rts->flags & CULVERT_RTS_FABRIC) && !peer->unmappable ? CULVERT_REASON_NONE
                                                                      : CULVERT_REASON_OTHER_NODE;
    }
    if (!(rts->flags & CULVERT_RTS_BLOCKING) || rts->refusal == CULVERT_REASON_NONE ||
        buffer->gpu == NULL || buffer->view.layout != NULL ||
        !culvert_paths_contain(parameters->paths, CULVERT_PATH_STAGED) ||
        !culvert_eager_ipc_is_from(peer, buffer->gpu) || !culvert_pipeline_can_share(peer)) {
        return CULVERT_REASON_NONE;
    }
    if (buffer->gpu->sliced &&
        culvert_route_stages_in_turns(parameters->pipeline_size, buffer->bytes, false)) {
        return CULVERT_REASON_TAKING_TURNS;
    }
    return culvert_route_stages_small(parameters->eager_limit, buffer->bytes, 1)
               ? CULVERT_REASON_SMALL
               : CULVERT_REASON_NONE;
}

static void gather_facts(culvert_transfer_t *receive, const culvert_arrival_t *rts)
{
    const culvert_message_body_t *body = &rts->header.message;
    const culvert_peer_t *peer = receive->peer;
    memcpy(&receive->remote, rts->header.attachment, rts->header.attachment_bytes);
    receive->receive.had_mailbox = body->mailbox != 0;
    receive->receive.executor = choose_executor(receive, body);
    receive->receive.facts = (culvert_route_facts_t){
        .paths = peer->core->parameters.paths,
        .sender_copies = sender_should_copy(receive, body),
        .eager_refusal = body->eager_refusal,
        .bounce_refusal = refuse_bounce(receive, body),
        .sender = {body->flags & CULVERT_RTS_DEVICE,
                   peer->unmappable ? CULVERT_REASON_OTHER_NODE : body->refusal},
        .receiver = {receive->buffer.gpu != NULL, culvert_expose_refusal(peer, &receive->buffer)}};
    if (!peer->same_node) {
        read_rdma_offer(receive, rts);
    } else if (body->refusal == CULVERT_REASON_NONE) {
        receive->peer->transfers.last_gpu = receive->remote.gpu;
    }
}

/* Two processors copy host data for a GPU about twice as fast as the receiver fetches it alone. A
 * lone message is fetched all the same, unless its sender is sure to be in MPI. */
static bool sender_should_stage(const culvert_transfer_t *receive,
                                const culvert_message_body_t *rts)
{
    culvert_peer_t *peer = receive->peer;
    return receive->buffer.gpu != NULL &&
           ((rts->flags & CULVERT_RTS_BLOCKING) ||
            (!culvert_transfer_is_alone(receive) && peer->core->parameters.progress_thread)) &&
           culvert_pipeline_can_share(peer);
}

/* A blocking sender has nothing else to do. Any other may be computing, and is left alone. */
static bool sender_should_write(const culvert_transfer_t *receive, const culvert_arrival_t *rts)
{
    const culvert_peer_t *peer = receive->peer;
    return rts->payload.rndv != NULL && (rts->header.message.flags & CULVERT_RTS_BLOCKING) &&
           peer->same_node && peer->peers->wire->ops->put != NULL &&
           culvert_buffer_is_plain_host(&receive->buffer) &&
           receive->buffer.bytes >= SMALLEST_SPLIT_COPY;
}

void culvert_select_read_rts(culvert_transfer_t *receive, const culvert_arrival_t *rts)
{
    const culvert_buffer_t *buffer = &receive->buffer;
    const culvert_payload_t *payload = &rts->payload;
    gather_facts(receive, rts);
    receive->receive.sender_writes = sender_should_write(receive, rts);
    /* The wire can only fetch a payload whole, into one piece of host memory. */
    const bool takes_payload =
        payload->rndv != NULL && buffer->bytes > 0 && payload->bytes == buffer->bytes &&
        (culvert_buffer_is_plain_host(buffer) ||
         buffer->bytes <= receive->peer->core->parameters.pipeline_size) &&
        !receive->receive.sender_writes && !sender_should_stage(receive, &rts->header.message);
    if (takes_payload || buffer->bytes == 0) {
        receive->route = culvert_route(&receive->receive.facts);
    }
    if (takes_payload) {
        culvert_pipeline_take_whole(receive, payload);
        return;
    }
    culvert_payload_drop(receive->peer->peers, payload);
    if (buffer->bytes == 0) {
        culvert_transfer_land(receive, 0);
    }
}

/* Two facts are costly to learn, and so are learnt only when the route depends on them. */
static culvert_route_t route(culvert_transfer_t *receive)
{
    culvert_route_facts_t *facts = &receive->receive.facts;
    heed_peer_access(receive);
    culvert_route_t route = culvert_route(facts);
    if (route.push && culvert_expose_is_premature(receive->peer, &receive->buffer)) {
        facts->receiver.refusal = CULVERT_REASON_FIRST_USE;
        route = culvert_route(facts);
    }
    if (route.path > CULVERT_PATH_IPC_BOUNCE && !receive->peer->same_node && !facts->by_network) {
        facts->by_network = true;
        if (facts->rdma_sender.link_refusal == CULVERT_REASON_NONE) {
            facts->rdma_receiver = culvert_rdma_prepare(
                receive->peer->core, &receive->buffer, &receive->gpudirect, &receive->registration);
        }
        route = culvert_route(facts);
    }
    return route;
}

static const culvert_protocol_t *protocol_for(const culvert_transfer_t *receive)
{
    switch (receive->route.path) {
    case CULVERT_PATH_IPC:
        return receive->route.push                 ? &culvert_ipc_put
               : receive->receive.executor != NULL ? &culvert_delegated_copy
                                                   : &culvert_ipc_get;
    case CULVERT_PATH_RDMA_DMABUF:
    case CULVERT_PATH_RDMA_PEERMEM:
        return &culvert_rdma_get;
    case CULVERT_PATH_RDMA_BOUNCE:
        /* With an rkey for the send buffer, only the receiver has to bounce. */
        return receive->receive.packed_rkey.data != NULL ? &culvert_rdma_get : &culvert_pipeline;
    default:
        return &culvert_pipeline;
    }
}

void culvert_select_protocol(culvert_transfer_t *receive)
{
    receive->route = route(receive);
    if (receive->receive.had_mailbox && receive->route.path != CULVERT_PATH_IPC) {
        culvert_eager_ipc_note_unmapped(receive->peer);
    }
    const culvert_protocol_t *protocol = protocol_for(receive);
    culvert_transfer_run(receive, protocol);
    protocol->start(receive);
}
