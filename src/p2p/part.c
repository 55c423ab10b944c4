/* The asynchronous steps of a transfer, and the memory that they hold. */
#include "p2p/attach.h"
#include "p2p/transfer.h"

#include <string.h>

culvert_part_t *culvert_part_create(culvert_transfer_t *transfer, culvert_range_t range)
{
    culvert_part_t *part =
        culvert_free_list_get(&transfer->peer->context->spare_parts, sizeof *part);
    if (part == NULL) {
        culvert_record_cause("out of host memory for a part of a message");
        return NULL;
    }
    *part = (culvert_part_t){.transfer = transfer, .range = range};
    culvert_list_init(&part->region.link);
    culvert_list_init(&part->queue);
    culvert_list_append(&transfer->parts, &part->link);
    transfer->part_count++;
    return part;
}

void culvert_part_release_region(culvert_part_t *part)
{
    if (!culvert_list_is_empty(&part->region.link)) {
        culvert_registration_release(&part->registration);
        culvert_region_release(&part->region);
        part->transfer->peer->context->last_bounce_release = culvert_now();
    }
}

void culvert_part_free(culvert_part_t *part)
{
    culvert_context_t *context = part->transfer->peer->context;
    if (part->rndv != NULL) {
        context->wire->ops->decline(context->wire, part->rndv);
    }
    if (part->piece != NULL) {
        culvert_staging_pool_release(&context->staging_pool, part->piece);
    }
    if (part->mapping != NULL) {
        culvert_mappings_release(&context->mappings, part->mapping);
    }
    culvert_part_release_region(part);
    culvert_rkey_destroy(&part->fetch.rkey);
    culvert_list_remove(&part->queue);
    part->transfer->part_count--;
    culvert_list_remove(&part->link);
    culvert_free_list_put(&context->spare_parts, part);
}

static void on_done(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_part_t *part = CULVERT_CONTAINER(completion, culvert_part_t, job.completion);
    culvert_transfer_t *transfer = part->transfer;
    if (transfer->finished) {
        culvert_part_free(part);
    } else {
        part->done(part, status);
    }
    culvert_transfer_settle(transfer);
}

culvert_completion_t *culvert_part_then(culvert_part_t *part, culvert_part_done_t *done)
{
    part->done = done;
    part->job.completion.done = on_done;
    return &part->job.completion;
}

culvert_status_t culvert_part_copy(culvert_part_t *part, culvert_place_t other,
                                   culvert_part_done_t *done)
{
    const culvert_transfer_t *transfer = part->transfer;
    const culvert_place_t own = culvert_place_in(&transfer->buffer, part->range.offset);
    const culvert_place_t target = transfer->is_send ? other : own;
    const culvert_place_t source = transfer->is_send ? own : other;
    if (transfer->buffer.gpu == NULL) {
        culvert_view_copy(target.view, source.view, part->range.bytes);
        return CULVERT_OK;
    }
    culvert_part_then(part, done);
    const culvert_status_t status =
        culvert_engine_copy(&transfer->peer->context->engine, transfer->buffer.gpu, target, source,
                            part->range.bytes, &part->job);
    return status == CULVERT_OK ? CULVERT_PENDING : status;
}

culvert_status_t culvert_part_copy_piece(culvert_part_t *part, culvert_part_done_t *done)
{
    const culvert_place_t piece = {culvert_view_of(part->piece->data),
                                   part->piece->gpu != NULL ? CULVERT_SPACE_PINNED
                                                            : CULVERT_SPACE_PAGEABLE};
    return culvert_part_copy(part, piece, done);
}

static culvert_status_t copy_and_unmap(culvert_part_t *part, culvert_view_t view)
{
    const culvert_transfer_t *transfer = part->transfer;
    culvert_context_t *context = transfer->peer->context;
    const culvert_buffer_t other = {
        .view = view, .kind = CULVERT_MEMORY_POOL, .gpu = transfer->buffer.gpu};
    culvert_buffer_t own = transfer->buffer;
    own.view = culvert_view_at(own.view, part->range.offset);
    const culvert_status_t status =
        culvert_engine_copy_now(&context->engine, transfer->is_send ? &other : &own,
                                transfer->is_send ? &own : &other, part->range.bytes);
    culvert_mappings_release(&context->mappings, part->mapping);
    part->mapping = NULL;
    return status;
}

culvert_status_t culvert_part_copy_remote(culvert_part_t *part, const void *unaligned,
                                          culvert_part_done_t *done)
{
    culvert_peer_t *peer = part->transfer->peer;
    culvert_gpu_t *gpu = part->transfer->buffer.gpu;
    culvert_remote_t remote;
    memcpy(&remote, unaligned, sizeof remote);
    const bool same_gpu = culvert_uuid_equal(&remote.gpu, &gpu->uuid);
    culvert_place_t other = {.space = same_gpu ? CULVERT_SPACE_DEVICE : CULVERT_SPACE_OTHER_GPU};
    culvert_layout_t layout;
    culvert_status_t status = culvert_remote_view(&remote, &layout, &other.view);
    if (status == CULVERT_OK) {
        status = culvert_attach(peer->context, peer->name, &remote.handle, &remote.gpu, gpu,
                                &other.view, part->range.bytes, &part->mapping);
        /* Another node that cannot be mapped is outside this IMEX domain. */
        peer->unmappable |= status == CULVERT_ERROR_CUDA && !peer->same_node;
    }
    if (status == CULVERT_OK) {
        status = remote.handle.kind == CULVERT_HANDLE_POOL ? copy_and_unmap(part, other.view)
                                                           : culvert_part_copy(part, other, done);
    }
    if (status != CULVERT_OK && status != CULVERT_PENDING) {
        culvert_log(&peer->context->log, CULVERT_LOG_FALLBACKS,
                    "a buffer of process %u cannot be mapped (%s). Trying the next path.",
                    culvert_name_rank(peer->name), culvert_cause());
    }
    return status;
}
