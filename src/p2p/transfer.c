#include "p2p/transfer.h"

#include "p2p/eager_ipc.h"

#include <stdio.h>
#include <stdlib.h>

culvert_transfer_t *culvert_transfer_create(culvert_peer_t *peer, culvert_request_t *request)
{
    culvert_transfer_t *transfer =
        culvert_free_list_get(&peer->context->spare_transfers, sizeof *transfer);
    if (transfer == NULL) {
        culvert_record_cause("out of host memory for a transfer");
        return NULL;
    }
    *transfer = (culvert_transfer_t){
        .peer = peer, .request = request, .buffer = request->buffer, .is_send = request->is_send};
    culvert_list_init(&transfer->parts);
    culvert_list_init(&transfer->timed);
    if (transfer->is_send) {
        culvert_list_init(&transfer->out.starved);
    }
    culvert_context_t *context = peer->context;
    culvert_table_append(&context->transfers, &transfer->entry, ++context->last_transfer_id);
    culvert_list_append(&peer->transfers, &transfer->link);
    return transfer;
}

culvert_transfer_t *culvert_transfer_find(const culvert_context_t *context, uint64_t id)
{
    culvert_entry_t *entry = culvert_table_first(&context->transfers, id);
    return entry != NULL ? CULVERT_CONTAINER(entry, culvert_transfer_t, entry) : NULL;
}

void culvert_transfer_finish(culvert_transfer_t *transfer, culvert_status_t status)
{
    if (transfer->finished) {
        return;
    }
    transfer->finished = true;
    culvert_list_remove(&transfer->timed);
    if (transfer->is_send) {
        culvert_list_remove(&transfer->out.starved);
    }
    if (status != CULVERT_OK && transfer->request != NULL) {
        culvert_request_fail(transfer->request, status);
    }
}

void culvert_transfer_destroy(culvert_transfer_t *transfer)
{
    culvert_context_t *context = transfer->peer->context;
    if (transfer->is_send) {
        context->counters.backlog_bytes -= transfer->request == NULL ? transfer->buffer.bytes : 0;
        free(transfer->out.copy);
    } else {
        free((void *)transfer->in.packed_rkey.data);
    }
    if (transfer->mailbox != NULL) {
        culvert_eager_ipc_end(transfer);
    }
    if (transfer->registration != NULL) {
        culvert_registration_release(&transfer->registration);
    }
    culvert_table_remove(&context->transfers, &transfer->entry);
    culvert_list_remove(&transfer->link);
    culvert_free_list_put(&context->spare_transfers, transfer);
}

void culvert_transfer_settle(culvert_transfer_t *transfer)
{
    if (!transfer->finished) {
        return;
    }
    /* A sender hears FIN only after its receiver has stopped reading bounced parts. */
    CULVERT_LIST_EACH(link, &transfer->parts) {
        culvert_part_t *part = CULVERT_CONTAINER(link, culvert_part_t, link);
        if (part->waiting) {
            culvert_part_free(part);
        }
    }
    if (transfer->part_count > 0) {
        return;
    }
    culvert_header_t last =
        culvert_transfer_header(transfer, transfer->last_kind, (culvert_range_t){0});
    if (!transfer->is_send) {
        transfer->request->path = transfer->in.route.path;
        transfer->request->ipc_refusal = transfer->in.route.refused[CULVERT_PATH_IPC];
        last.transfer.path = transfer->request->path;
        last.transfer.reason = transfer->request->ipc_refusal;
    }
    if (transfer->request != NULL && transfer->owes_header) {
        culvert_request_complete_telling(transfer->request, transfer->peer, &last);
    } else if (transfer->request != NULL) {
        culvert_request_complete(transfer->request, CULVERT_OK);
    } else if (transfer->owes_header) {
        culvert_peer_tell(transfer->peer, &last);
    }
    culvert_transfer_destroy(transfer);
}

culvert_header_t culvert_transfer_header(const culvert_transfer_t *transfer, culvert_kind_t kind,
                                         culvert_range_t range)
{
    return (culvert_header_t){.kind = kind,
                              .transfer = {.to = transfer->their_id,
                                           .from = transfer->entry.key,
                                           .offset = range.offset,
                                           .bytes = range.bytes}};
}

CULVERT_APART culvert_status_t culvert_transfer_arrived(const culvert_arrival_t *arrival)
{
    culvert_context_t *context = arrival->peer->context;
    const culvert_header_t *header = &arrival->header;
    culvert_transfer_t *transfer = culvert_transfer_find(context, header->transfer.to);
    /* FIN may overtake what was sent before it, and ids are never reused. */
    if (transfer == NULL || transfer->finished) {
        culvert_payload_drop(context, &arrival->payload);
        return CULVERT_OK;
    }
    if (transfer->peer != arrival->peer ||
        transfer->is_send != (header->kind <= CULVERT_KIND_FIN)) {
        culvert_payload_drop(context, &arrival->payload);
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it named a transfer that is not its own");
    }
    const culvert_status_t status = transfer->is_send ? culvert_outgoing_arrived(transfer, header)
                                                      : culvert_incoming_arrived(transfer, arrival);
    culvert_transfer_settle(transfer);
    return status;
}

void culvert_transfers_abandon(culvert_peer_t *peer, culvert_status_t status)
{
    char cause[CULVERT_CAUSE_BYTES];
    snprintf(cause, sizeof cause, "%s", culvert_cause());
    CULVERT_LIST_EACH(link, &peer->transfers) {
        culvert_transfer_t *transfer = CULVERT_CONTAINER(link, culvert_transfer_t, link);
        culvert_transfer_finish(transfer, CULVERT_FAIL(status, "%s", cause));
        culvert_transfer_settle(transfer);
    }
}

void culvert_transfers_discard(culvert_peer_t *peer)
{
    CULVERT_LIST_EACH(link, &peer->transfers) {
        culvert_transfer_t *transfer = CULVERT_CONTAINER(link, culvert_transfer_t, link);
        CULVERT_LIST_EACH(each, &transfer->parts) {
            culvert_part_t *part = CULVERT_CONTAINER(each, culvert_part_t, link);
            part->rndv = NULL;
            culvert_part_free(part);
        }
        culvert_transfer_destroy(transfer);
    }
}

CULVERT_APART culvert_status_t culvert_pack_copy(culvert_context_t *context,
                                                 const culvert_buffer_t *buffer, void **copy)
{
    void *memory = malloc(culvert_max(buffer->bytes, 1));
    if (memory == NULL) {
        return CULVERT_OUT_OF_MEMORY("a copy of a message");
    }
    const culvert_buffer_t target = culvert_host_buffer(memory, buffer->bytes);
    const culvert_status_t status =
        culvert_engine_copy_now(&context->engine, &target, buffer, buffer->bytes);
    if (status != CULVERT_OK) {
        free(memory);
        return status;
    }
    *copy = memory;
    return CULVERT_OK;
}
