#include "transfer/ipc.h"

#include "peer/attach.h"
#include "peer/expose.h"

#include <string.h>

/* Another process's pool memory has to be given back before the application runs again. */
static culvert_status_t copy_and_unmap(culvert_fragment_t *fragment, culvert_view_t view)
{
    const culvert_transfer_t *transfer = fragment->transfer;
    culvert_core_t *core = transfer->peer->core;
    const culvert_buffer_t other = {
        .view = view, .kind = CULVERT_MEMORY_POOL, .gpu = transfer->buffer.gpu};
    culvert_buffer_t own = transfer->buffer;
    own.view = culvert_view_at(own.view, fragment->range.offset);
    const culvert_status_t status =
        culvert_engine_copy_now(&core->engine, transfer->is_send ? &other : &own,
                                transfer->is_send ? &own : &other, fragment->range.bytes);
    culvert_mappings_release(&core->mappings, fragment->mapping);
    fragment->mapping = NULL;
    return status;
}

culvert_status_t culvert_ipc_copy(culvert_fragment_t *fragment, const void *remote,
                                  culvert_fragment_done_t *done)
{
    culvert_peer_t *peer = fragment->transfer->peer;
    culvert_attachment_t other;
    memcpy(&other.remote, remote, sizeof other.remote);
    peer->transfers.last_gpu = other.remote.gpu;
    culvert_status_t status =
        culvert_attach_remote(peer->peers, peer->name, fragment->transfer->buffer.gpu,
                              fragment->range.bytes, &other, &fragment->mapping);
    /* If the driver cannot map another node's memory, that node is outside this IMEX domain. */
    peer->unmappable |= status == CULVERT_ERROR_CUDA && !peer->same_node;
    if (status == CULVERT_OK) {
        status = other.remote.handle.kind == CULVERT_HANDLE_POOL
                     ? copy_and_unmap(fragment, other.place.view)
                     : culvert_fragment_copy(fragment, other.place, done);
    }
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_log(&peer->core->log, CULVERT_LOG_FALLBACKS,
                    "a buffer of process %u cannot be mapped (%s). Trying the next path.",
                    culvert_name_rank(peer->name), culvert_cause());
    }
    return status;
}

static void copy_remote(culvert_fragment_t *fragment)
{
    const culvert_status_t status =
        culvert_ipc_copy(fragment, &fragment->transfer->remote, fragment->done);
    if (status != CULVERT_PENDING) {
        fragment->done(fragment, status);
    }
}

static void resume(culvert_callback_t *callback)
{
    culvert_fragment_t *fragment = CULVERT_CONTAINER(callback, culvert_fragment_t, resume);
    culvert_transfer_t *transfer = fragment->transfer;
    fragment->waiting = false;
    copy_remote(fragment);
    culvert_transfer_settle(transfer);
}

/* Calls `done` once, now or later. It finishes the transfer if there is no memory even to try. */
static void copy_whole(culvert_transfer_t *transfer, uint64_t bytes, culvert_fragment_done_t *done)
{
    culvert_fragment_t *fragment = culvert_fragment_create(transfer, (culvert_range_t){0, bytes});
    if (fragment == NULL) {
        transfer->last_header = transfer->is_send ? CULVERT_KIND_ABORT : CULVERT_KIND_FIN;
        culvert_transfer_finish(transfer, CULVERT_ERROR_NO_MEMORY);
        return;
    }
    fragment->done = done;
    if (culvert_attach_is_allowed_here(&transfer->remote.handle)) {
        copy_remote(fragment);
        return;
    }
    fragment->waiting = true;
    fragment->resume.call = resume;
    culvert_core_leave_to_application(transfer->peer->core, &fragment->resume);
}

static void on_got(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    culvert_fragment_free(fragment);
    if (status == CULVERT_OK) {
        culvert_transfer_land(receive, receive->buffer.bytes);
    } else {
        receive->receive.facts.sender.refusal = CULVERT_REASON_MAPPING_FAILED;
        culvert_transfer_refuse(receive);
    }
}

static void start_get(culvert_transfer_t *receive)
{
    copy_whole(receive, receive->buffer.bytes, on_got);
}

const culvert_protocol_t culvert_ipc_get = {.start = start_get};

static void refuse_put(culvert_transfer_t *receive, culvert_reason_t reason)
{
    receive->receive.facts.receiver.refusal = reason;
    culvert_transfer_refuse(receive);
}

static void start_put(culvert_transfer_t *receive)
{
    culvert_remote_t remote;
    const culvert_reason_t refusal =
        culvert_expose_to(receive->peer, receive->peer->name, &receive->buffer, &remote);
    if (refusal != CULVERT_REASON_NONE) {
        refuse_put(receive, refusal);
        return;
    }
    culvert_header_t header =
        culvert_transfer_header(receive, CULVERT_KIND_RTR_PUT, culvert_transfer_whole(receive));
    header.attachment = &remote;
    header.attachment_bytes = sizeof remote;
    culvert_peer_tell(receive->peer, &header);
}

static void on_put(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *send = fragment->transfer;
    culvert_fragment_free(fragment);
    if (status == CULVERT_OK) {
        send->last_header = CULVERT_KIND_PUT_DONE;
        send->route = (culvert_route_t){.path = CULVERT_PATH_IPC};
        culvert_transfer_finish(send, CULVERT_OK);
        return;
    }
    culvert_header_t header =
        culvert_transfer_header(send, CULVERT_KIND_PUT_DONE, (culvert_range_t){0});
    header.transfer.reason = CULVERT_REASON_MAPPING_FAILED;
    culvert_peer_tell(send->peer, &header);
    culvert_transfer_refuse(send);
}

static culvert_status_t put_arrived(culvert_transfer_t *transfer, const culvert_arrival_t *arrival)
{
    const culvert_header_t *header = &arrival->header;
    if (header->kind == CULVERT_KIND_RTR_PUT) {
        if (transfer->buffer.gpu == NULL) {
            return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it asked for a put of host memory");
        }
        memcpy(&transfer->remote, header->attachment, sizeof transfer->remote);
        copy_whole(transfer, header->transfer.bytes, on_put);
    } else if (header->transfer.reason != CULVERT_REASON_NONE) {
        refuse_put(transfer, header->transfer.reason);
    } else {
        transfer->last_header = CULVERT_NO_HEADER;
        culvert_transfer_land(transfer, transfer->buffer.bytes);
    }
    return CULVERT_OK;
}

const culvert_protocol_t culvert_ipc_put = {.start = start_put, .arrived = put_arrived};
