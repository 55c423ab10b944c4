/* The sending end of a rendezvous: it announces the message, and does as its receiver asks. */
#include "p2p/delegated_copy.h"
#include "p2p/eager_ipc.h"

static void on_announced(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    culvert_part_free(part);
    if (status != CULVERT_OK) {
        culvert_peer_fail(transfer->peer);
    } else if (transfer->out.streaming) {
        culvert_stream_advance(transfer);
    }
}

/* From here on the transfer moves a host copy of the data. */
static culvert_status_t use_copy(culvert_transfer_t *transfer)
{
    const culvert_status_t status =
        culvert_pack_copy(transfer->peer->context, &transfer->buffer, &transfer->out.copy);
    if (status == CULVERT_OK) {
        transfer->buffer = culvert_host_buffer(transfer->out.copy, transfer->buffer.bytes);
    }
    return status;
}

/* Programs count on a small send not waiting for its receive. When it cannot be eager, its data
 * waits here in place of at the receiver. */
static bool joins_backlog(const culvert_request_t *request, culvert_reason_t eager_refusal)
{
    const culvert_context_t *context = request->context;
    return eager_refusal == CULVERT_REASON_NO_CREDIT && request->flags == 0 &&
           context->counters.backlog_bytes + request->bytes <= context->parameters.send_backlog;
}

static void describe_for_rdma(culvert_transfer_t *transfer, culvert_header_t *header,
                              culvert_remote_t *remote)
{
    culvert_message_body_t *body = &header->message;
    const culvert_rdma_end_t end = culvert_rdma_survey(
        transfer->peer->context, &transfer->buffer, &transfer->gpudirect, &transfer->registration);
    body->flags |= end.link_refusal == CULVERT_REASON_NONE ? CULVERT_RTS_RDMA : 0;
    body->rdma_refusal = end.link_refusal != CULVERT_REASON_NONE ? end.link_refusal : end.refusal;
    if (transfer->registration != NULL) {
        if (body->refusal != CULVERT_REASON_NONE) {
            *remote =
                (culvert_remote_t){.base = (uintptr_t)culvert_view_pointer(transfer->buffer.view)};
        }
        body->flags |= CULVERT_RTS_RKEY;
    }
}

static void describe_device_buffer(culvert_transfer_t *transfer, culvert_header_t *header,
                                   culvert_remote_t *remote)
{
    culvert_peer_t *peer = transfer->peer;
    culvert_gpu_t *gpu = transfer->buffer.gpu;
    culvert_message_body_t *body = &header->message;
    body->flags |= CULVERT_RTS_DEVICE;
    remote->run.length = 0;
    if (body->refusal != CULVERT_REASON_FIRST_USE) {
        const uint64_t executor = culvert_delegated_copy_name_executor(transfer, body);
        body->refusal = culvert_paths_contain(peer->context->parameters.paths, CULVERT_PATH_IPC)
                            ? culvert_share_through(peer, executor, &transfer->buffer, remote)
                            : CULVERT_REASON_SWITCHED_OFF;
    }
    if (!peer->same_node) {
        body->flags |= culvert_fabric_works(&gpu->fabric, gpu->device) ? CULVERT_RTS_FABRIC : 0;
        describe_for_rdma(transfer, header, remote);
    }
    if (peer->same_node && body->eager_refusal != CULVERT_REASON_NONE) {
        culvert_eager_ipc_offer(transfer, body);
    }
    if (body->refusal == CULVERT_REASON_NONE || transfer->registration != NULL) {
        header->attachment = remote;
        header->attachment_bytes = culvert_remote_bytes(remote);
    }
}

static culvert_status_t announce(culvert_transfer_t *transfer, culvert_reason_t eager_refusal,
                                 bool first_use)
{
    const culvert_request_t *request = transfer->request;
    const culvert_buffer_t *buffer = &transfer->buffer;
    culvert_peer_t *peer = transfer->peer;
    culvert_part_t *part = culvert_part_create(transfer, (culvert_range_t){0, buffer->bytes});
    if (part == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    culvert_header_t header = {
        .kind = CULVERT_KIND_RTS,
        .comm_id = request->envelope.comm_id,
        .message = {.source = request->envelope.source,
                    .tag = request->envelope.tag,
                    .sequence = (uint32_t)peer->next_sequence++,
                    .flags = request->on_complete == NULL ? CULVERT_RTS_WAITING : 0,
                    .eager_refusal = eager_refusal,
                    .refusal = first_use ? CULVERT_REASON_FIRST_USE : CULVERT_REASON_HOST_END,
                    .rdma_refusal = CULVERT_REASON_HOST_END,
                    .id = transfer->entry.key,
                    .bytes = buffer->bytes}};
    culvert_remote_t remote;
    if (buffer->gpu != NULL && buffer->kind != CULVERT_MEMORY_MIXED) {
        describe_device_buffer(transfer, &header, &remote);
    }
    /* An offer lets the receiver fetch host data alone. It takes room there, so a message that
     * has no credit makes none. */
    const bool inline_data = eager_refusal == CULVERT_REASON_NONE;
    const bool offer = eager_refusal == CULVERT_REASON_NOT_APPLICABLE &&
                       culvert_buffer_is_plain_host(buffer) && peer->supports_rndv;
    peer->spent += inline_data ? culvert_eager_cost(buffer->bytes) : 0;
    culvert_payload_t payload = {culvert_view_pointer(buffer->view),
                                 inline_data || offer ? buffer->bytes : 0, NULL};
    if (transfer->registration != NULL) {
        payload = (culvert_payload_t){transfer->registration->registered.packed_rkey,
                                      transfer->registration->registered.packed_rkey_bytes, NULL};
    }
    const culvert_status_t status = culvert_peer_send(peer, &header, payload.data, payload.bytes,
                                                      offer, culvert_part_then(part, on_announced));
    if (status != CULVERT_PENDING) {
        culvert_part_free(part);
    }
    return status == CULVERT_PENDING ? CULVERT_OK : status;
}

CULVERT_APART culvert_status_t culvert_outgoing_start(culvert_peer_t *peer,
                                                      culvert_request_t *request,
                                                      culvert_reason_t eager_refusal)
{
    culvert_transfer_t *transfer = culvert_transfer_create(peer, request);
    if (transfer == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    const bool backlog = joins_backlog(request, eager_refusal);
    /* A new buffer goes by the host if it is small, and is bounced if not. Both need the sender to
     * stay in MPI, so a non-blocking send is always mapped. */
    const bool small = request->bytes <= peer->context->parameters.first_use_limit;
    const bool first_use = eager_refusal == CULVERT_REASON_NOT_APPLICABLE &&
                           request->on_complete == NULL &&
                           culvert_share_is_premature(peer, &request->buffer);
    culvert_status_t status = CULVERT_OK;
    if (backlog || (first_use && small) ||
        (eager_refusal == CULVERT_REASON_NONE && !culvert_buffer_is_plain_host(&request->buffer))) {
        status = use_copy(transfer);
    }
    if (status != CULVERT_OK ||
        (status = announce(transfer, eager_refusal, first_use)) != CULVERT_OK) {
        culvert_transfer_destroy(transfer);
        return status;
    }
    if (backlog) {
        transfer->request = NULL;
        peer->context->counters.backlog_bytes += request->bytes;
    }
    return backlog ? CULVERT_OK : CULVERT_PENDING;
}

static void note_path(const culvert_transfer_t *transfer, culvert_path_t path,
                      culvert_reason_t ipc_refusal)
{
    if (transfer->request != NULL) {
        transfer->request->path = path;
        transfer->request->ipc_refusal = ipc_refusal;
    }
}

static void on_pushed(culvert_part_t *part, culvert_status_t status)
{
    culvert_transfer_t *transfer = part->transfer;
    culvert_part_free(part);
    if (status == CULVERT_OK) {
        transfer->owes_header = true;
        transfer->last_kind = CULVERT_KIND_PUT_DONE;
        note_path(transfer, CULVERT_PATH_IPC, CULVERT_REASON_NONE);
        culvert_transfer_finish(transfer, CULVERT_OK);
        return;
    }
    culvert_header_t refusal =
        culvert_transfer_header(transfer, CULVERT_KIND_PUT_DONE, (culvert_range_t){0});
    refusal.transfer.reason = CULVERT_REASON_MAPPING_FAILED;
    culvert_peer_tell(transfer->peer, &refusal);
}

static culvert_status_t push(culvert_transfer_t *transfer, const culvert_header_t *header)
{
    culvert_part_t *part =
        culvert_part_create(transfer, (culvert_range_t){0, header->transfer.bytes});
    if (part == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    const culvert_status_t status = culvert_part_copy_remote(part, header->attachment, on_pushed);
    if (status != CULVERT_PENDING) {
        on_pushed(part, status);
    }
    return CULVERT_OK;
}

culvert_status_t culvert_outgoing_arrived(culvert_transfer_t *transfer,
                                          const culvert_header_t *header)
{
    const culvert_transfer_body_t *body = &header->transfer;
    culvert_list_remove(&transfer->timed);
    if (header->kind == CULVERT_KIND_FIN) {
        note_path(transfer, body->path, body->reason);
        culvert_transfer_finish(transfer, CULVERT_OK);
        return CULVERT_OK;
    }
    if (header->kind == CULVERT_KIND_RELEASE) {
        return culvert_stream_released(transfer, body);
    }
    const bool by_rdma =
        header->kind == CULVERT_KIND_RTR_PIPELINE && body->path == CULVERT_PATH_RDMA_BOUNCE;
    const bool on_gpu =
        header->kind == CULVERT_KIND_RTR_PUT || body->path == CULVERT_PATH_IPC_BOUNCE || by_rdma;
    if (by_rdma && (transfer->gpudirect == NULL || transfer->gpudirect->rdma_domain == NULL ||
                    body->bytes < CULVERT_SHORTEST_READ)) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for RDMA that was not offered");
    }
    if (body->bytes == 0 || body->bytes > transfer->buffer.bytes || transfer->out.streaming ||
        (on_gpu && transfer->buffer.gpu == NULL) ||
        (header->kind == CULVERT_KIND_RTR_PIPELINE && body->offset == 0)) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for data that was not announced");
    }
    transfer->their_id = body->from;
    if (header->kind == CULVERT_KIND_RTR_PUT) {
        return push(transfer, header);
    }
    transfer->out.streaming = true;
    transfer->out.bouncing = on_gpu;
    transfer->out.by_rdma = by_rdma;
    transfer->out.piece_bytes =
        culvert_min(body->offset, transfer->peer->context->parameters.pipeline_size);
    transfer->out.unsent[transfer->out.unsent_count++] = (culvert_range_t){0, body->bytes};
    culvert_stream_advance(transfer);
    return CULVERT_OK;
}
