#include "transfer/rndv.h"

#include "peer/expose.h"
#include "transfer/eager_ipc.h"
#include "transfer/election.h"
#include "transfer/ipc.h"
#include "transfer/pipeline.h"
#include "transfer/rdma_get.h"

#include <stdio.h>

/* The protocol that each header belongs to. */
static const culvert_protocol_t *const protocol_of[CULVERT_KIND_COUNT] = {
    [CULVERT_KIND_RTR_PUT] = &culvert_ipc_put,       [CULVERT_KIND_PUT_DONE] = &culvert_ipc_put,
    [CULVERT_KIND_RTR_PIPELINE] = &culvert_pipeline, [CULVERT_KIND_DATA] = &culvert_pipeline,
    [CULVERT_KIND_BOUNCE] = &culvert_pipeline,       [CULVERT_KIND_RELEASE] = &culvert_pipeline,
    [CULVERT_KIND_SHARED] = &culvert_pipeline,       [CULVERT_KIND_WRITTEN] = &culvert_pipeline};

void culvert_transfers_open(culvert_transfers_t *transfers, culvert_peers_t *peers)
{
    *transfers = (culvert_transfers_t){
        .core = peers->core, .peers = peers, .select = culvert_select_protocol};
    culvert_list_init(&transfers->eager_ipc.sends);
    culvert_list_init(&transfers->pipeline.starved);
    culvert_list_init(&transfers->rdma_get.starved);
    culvert_list_init(&transfers->delegated_copy.asked);
    culvert_list_init(&transfers->delegated_copy.attended);
    culvert_list_init(&transfers->delegated_copy.unattended);
}

void culvert_transfers_close(culvert_transfers_t *transfers)
{
    CULVERT_LIST_EACH(each_peer, &transfers->peers->all) {
        CULVERT_LIST_EACH(link,
                          &CULVERT_CONTAINER(each_peer, culvert_peer_t, link)->transfers.all) {
            culvert_transfer_destroy(CULVERT_CONTAINER(link, culvert_transfer_t, link));
        }
    }
    culvert_table_clear(&transfers->by_id);
    culvert_free_list_clear(&transfers->free_transfers);
    culvert_free_list_clear(&transfers->free_fragments);
}

void culvert_transfers_abandon(culvert_peer_t *peer, culvert_status_t status)
{
    char cause[CULVERT_CAUSE_BYTES];
    snprintf(cause, sizeof cause, "%s", culvert_cause());
    CULVERT_LIST_EACH(link, &peer->transfers.all) {
        culvert_transfer_t *transfer = CULVERT_CONTAINER(link, culvert_transfer_t, link);
        culvert_transfer_finish(transfer, CULVERT_FAIL(status, "%s", cause));
        culvert_transfer_settle(transfer);
    }
}

static void offer_rdma(culvert_transfer_t *send, culvert_message_body_t *rts,
                       culvert_remote_t *remote)
{
    const culvert_rdma_end_t end = culvert_rdma_prepare(send->peer->core, &send->buffer,
                                                        &send->gpudirect, &send->registration);
    rts->flags |= end.link_refusal == CULVERT_REASON_NONE ? CULVERT_RTS_RDMA : 0;
    rts->rdma_refusal = end.link_refusal != CULVERT_REASON_NONE ? end.link_refusal : end.refusal;
    if (send->registration != NULL) {
        if (rts->refusal != CULVERT_REASON_NONE) {
            *remote =
                (culvert_remote_t){.base = (uintptr_t)culvert_view_pointer(send->buffer.view)};
        }
        rts->flags |= CULVERT_RTS_RKEY;
    }
}

/* Puts in the RTS each way in which the receiver could reach a device buffer. */
static void offer_device_buffer(culvert_transfer_t *send, culvert_send_plan_t plan,
                                culvert_header_t *header, culvert_remote_t *remote)
{
    culvert_peer_t *peer = send->peer;
    culvert_gpu_t *gpu = send->buffer.gpu;
    culvert_message_body_t *rts = &header->message;
    rts->flags |= CULVERT_RTS_DEVICE;
    culvert_eager_ipc_name_gpu(peer, gpu);
    remote->run.length = 0;
    remote->owner.name = 0;
    if (!plan.first_use) {
        const uint64_t executor = culvert_election_propose(send, rts);
        rts->refusal = culvert_paths_contain(peer->core->parameters.paths, CULVERT_PATH_IPC)
                           ? culvert_expose_to(peer, executor, &send->buffer, remote)
                           : CULVERT_REASON_SWITCHED_OFF;
    }
    if (!peer->same_node) {
        rts->flags |= culvert_fabric_works(&gpu->fabric, gpu->device) ? CULVERT_RTS_FABRIC : 0;
        offer_rdma(send, rts, remote);
    }
    if (plan.eager_ipc) {
        culvert_eager_ipc_start(send, rts->flags & CULVERT_RTS_BLOCKING, rts);
    }
    if (rts->refusal == CULVERT_REASON_NONE || send->registration != NULL) {
        header->attachment = remote;
        header->attachment_bytes = culvert_remote_bytes(remote);
    }
}

static culvert_status_t send_rts(culvert_transfer_t *transfer, const culvert_send_t *send,
                                 culvert_send_plan_t plan, culvert_reason_t eager_refusal)
{
    const culvert_buffer_t *buffer = &transfer->buffer;
    culvert_peer_t *peer = transfer->peer;
    culvert_header_t header = {
        .kind = CULVERT_KIND_RTS,
        .comm_id = send->envelope.comm_id,
        .message = {.source = send->envelope.source,
                    .tag = send->envelope.tag,
                    .sequence = (uint32_t)peer->next_sequence++,
                    .flags = send->blocking ? CULVERT_RTS_BLOCKING : 0,
                    .eager_refusal = eager_refusal,
                    .refusal = plan.first_use ? CULVERT_REASON_FIRST_USE : CULVERT_REASON_HOST_END,
                    .rdma_refusal = CULVERT_REASON_HOST_END,
                    .id = transfer->entry.key,
                    .bytes = buffer->bytes}};
    culvert_remote_t remote;
    if (buffer->gpu != NULL && buffer->kind != CULVERT_MEMORY_MIXED) {
        offer_device_buffer(transfer, plan, &header, &remote);
    }
    /* A rendezvous payload lets the receiver fetch host data alone. It takes room there, so a
     * message without credit has none. */
    const bool has_data = eager_refusal == CULVERT_REASON_NONE;
    const bool by_rndv = eager_refusal == CULVERT_REASON_NOT_APPLICABLE &&
                         culvert_buffer_is_plain_host(buffer) && peer->supports_rndv;
    peer->spent += has_data ? culvert_eager_cost(buffer->bytes) : 0;
    culvert_payload_t payload = {culvert_view_pointer(buffer->view),
                                 has_data || by_rndv ? buffer->bytes : 0, NULL};
    if (transfer->registration != NULL) {
        const culvert_registered_t *registered = &transfer->registration->registered;
        payload = (culvert_payload_t){registered->packed_rkey, registered->packed_rkey_bytes, NULL};
    }
    return culvert_transfer_send(transfer, &header, payload, by_rndv);
}

CULVERT_APART culvert_status_t culvert_rndv_send(culvert_transfers_t *transfers,
                                                 culvert_peer_t *peer, const culvert_send_t *send,
                                                 culvert_reason_t eager_refusal,
                                                 culvert_outcome_t *outcome)
{
    culvert_transfer_t *transfer =
        culvert_transfer_create(transfers, peer, send->buffer, true, outcome);
    if (transfer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    transfer->awaits_last_header = send->self_contained;
    const culvert_send_plan_t plan = culvert_select_send(transfers, peer, send, eager_refusal);
    culvert_status_t status = CULVERT_OK;
    if (plan.host_copy && (status = culvert_core_pack(peer->core, send->buffer,
                                                      &transfer->send.copy)) == CULVERT_OK) {
        transfer->buffer = culvert_host_buffer(transfer->send.copy, send->buffer->bytes);
    }
    if (status != CULVERT_OK ||
        (status = send_rts(transfer, send, plan, eager_refusal)) != CULVERT_OK) {
        culvert_transfer_destroy(transfer);
        return status;
    }
    if (plan.backlog) {
        transfer->outcome = NULL;
        transfers->backlog_bytes += transfer->buffer.bytes;
        culvert_progress_thread_hand_work(&peer->core->progress_thread);
    }
    return plan.backlog ? CULVERT_OK : CULVERT_PENDING;
}

CULVERT_APART culvert_status_t culvert_rndv_receive(culvert_transfers_t *transfers,
                                                    const culvert_arrival_t *rts,
                                                    const culvert_buffer_t *buffer,
                                                    bool self_contained, culvert_outcome_t *outcome)
{
    const culvert_status_t status = culvert_peer_reach(rts->peer);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_transfer_t *transfer =
        culvert_transfer_create(transfers, rts->peer, buffer, false, outcome);
    if (transfer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    transfer->their_id = rts->header.message.id;
    transfer->awaits_last_header = self_contained;
    culvert_select_read_rts(transfer, rts);
    culvert_transfer_settle(transfer);
    return CULVERT_OK;
}

/* An RTR starts the protocol that the receiver has chosen. False if it makes no sense. */
static bool accept_rtr(culvert_transfer_t *send, const culvert_header_t *rtr)
{
    if (send->protocol == &culvert_eager_ipc) {
        culvert_transfer_refuse(send);
    }
    if (send->state != CULVERT_TRANSFER_ANNOUNCED || rtr->transfer.bytes == 0 ||
        rtr->transfer.bytes > send->buffer.bytes) {
        return false;
    }
    send->their_id = rtr->transfer.from;
    culvert_transfer_run(send, protocol_of[rtr->kind]);
    return true;
}

static culvert_status_t handle(culvert_transfer_t *transfer, const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    if (header->kind == CULVERT_KIND_FIN) {
        transfer->route = (culvert_route_t){.path = header->transfer.path,
                                            .refused[CULVERT_PATH_IPC] = header->transfer.reason};
        culvert_transfer_finish(transfer, CULVERT_OK);
        return CULVERT_OK;
    }
    if (header->kind == CULVERT_KIND_ABORT) {
        transfer->last_header = CULVERT_NO_HEADER;
        culvert_transfer_finish(
            transfer, CULVERT_FAIL(CULVERT_ERROR_PEER, "the sender failed, and has said why"));
        return CULVERT_OK;
    }
    const bool is_rtr =
        header->kind == CULVERT_KIND_RTR_PUT || header->kind == CULVERT_KIND_RTR_PIPELINE;
    if (is_rtr ? !accept_rtr(transfer, header) : transfer->protocol != protocol_of[header->kind]) {
        culvert_payload_drop(transfer->peer->peers, &arrival->payload);
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL,
                            "it sent a header that its transfer cannot use");
    }
    return protocol_of[header->kind]->arrived(transfer, arrival);
}

CULVERT_APART culvert_status_t culvert_rndv_arrived(culvert_transfers_t *transfers,
                                                    const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    culvert_transfer_t *transfer = culvert_transfer_find(transfers, header->transfer.to);
    /* FIN may overtake what was sent before it. Ids are never reused, so the rest can be dropped.
     */
    if (transfer == NULL || culvert_transfer_is_finished(transfer)) {
        culvert_payload_drop(transfers->peers, &arrival->payload);
        return CULVERT_OK;
    }
    if (transfer->peer != arrival->peer ||
        transfer->is_send != (header->kind <= CULVERT_KIND_FIN)) {
        culvert_payload_drop(transfers->peers, &arrival->payload);
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it named a transfer that is not its own");
    }
    const culvert_status_t status = handle(transfer, arrival);
    culvert_transfer_settle(transfer);
    return status;
}
