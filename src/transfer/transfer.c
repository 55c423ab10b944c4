#include "transfer/transfer.h"

#include "base/assert.h"

#include <string.h>

static void on_header_sent(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_transfer_t *transfer = CULVERT_CONTAINER(completion, culvert_transfer_t, header_sent);
    transfer->header_is_pending = false;
    if (status != CULVERT_OK && !culvert_transfer_is_finished(transfer)) {
        culvert_peer_fail(transfer->peer);
    }
    culvert_transfer_settle(transfer);
}

culvert_transfer_t *culvert_transfer_create(culvert_transfers_t *transfers, culvert_peer_t *peer,
                                            const culvert_buffer_t *buffer, bool is_send,
                                            culvert_outcome_t *outcome)
{
    culvert_transfer_t *transfer =
        culvert_free_list_get(&transfers->free_transfers, sizeof *transfer);
    if (transfer == NULL) {
        culvert_record_cause("out of host memory for a transfer");
        return NULL;
    }
    memset(transfer, 0, sizeof *transfer);
    transfer->transfers = transfers;
    transfer->peer = peer;
    transfer->outcome = outcome;
    transfer->buffer = *buffer;
    transfer->is_send = is_send;
    transfer->last_header = is_send ? CULVERT_NO_HEADER : CULVERT_KIND_FIN;
    transfer->header_sent.done = on_header_sent;
    culvert_list_init(&transfer->fragments);
    if (is_send) {
        culvert_list_init(&transfer->send.waiting);
    }
    culvert_table_append(&transfers->by_id, &transfer->entry, ++transfers->last_id);
    culvert_list_append(&peer->transfers.all, &transfer->link);
    return transfer;
}

culvert_transfer_t *culvert_transfer_find(const culvert_transfers_t *transfers, uint64_t id)
{
    culvert_entry_t *entry = culvert_table_first(&transfers->by_id, id);
    return entry != NULL ? CULVERT_CONTAINER(entry, culvert_transfer_t, entry) : NULL;
}

static bool may_change(const culvert_transfer_t *transfer, culvert_transfer_state_t to)
{
    const culvert_transfer_state_t from = transfer->state;
    switch (to) {
    case CULVERT_TRANSFER_ANNOUNCED:
        return from == CULVERT_TRANSFER_MOVING && transfer->fragment_count == 0;
    case CULVERT_TRANSFER_MOVING:
        return from == CULVERT_TRANSFER_ANNOUNCED;
    case CULVERT_TRANSFER_DRAINING:
        return from == CULVERT_TRANSFER_ANNOUNCED || from == CULVERT_TRANSFER_MOVING;
    default:
        return from == CULVERT_TRANSFER_DRAINING && transfer->fragment_count == 0 &&
               !transfer->header_is_pending;
    }
}

static void leave_protocol(culvert_transfer_t *transfer)
{
    if (transfer->protocol != NULL && transfer->protocol->release != NULL) {
        transfer->protocol->release(transfer);
    }
    transfer->protocol = NULL;
}

static void change_state(culvert_transfer_t *transfer, culvert_transfer_state_t to)
{
    CULVERT_ASSERT(may_change(transfer, to));
    leave_protocol(transfer);
    transfer->state = to;
}

void culvert_transfer_run(culvert_transfer_t *transfer, const culvert_protocol_t *protocol)
{
    change_state(transfer, CULVERT_TRANSFER_MOVING);
    transfer->protocol = protocol;
}

void culvert_transfer_refuse(culvert_transfer_t *transfer)
{
    change_state(transfer, CULVERT_TRANSFER_ANNOUNCED);
}

void culvert_transfer_finish(culvert_transfer_t *transfer, culvert_status_t status)
{
    if (!culvert_transfer_is_finished(transfer)) {
        transfer->status = status;
        transfer->cause = status != CULVERT_OK ? strdup(culvert_cause()) : NULL;
        change_state(transfer, CULVERT_TRANSFER_DRAINING);
    }
}

void culvert_transfer_land(culvert_transfer_t *receive, uint64_t bytes)
{
    CULVERT_ASSERT(!receive->is_send && bytes <= receive->buffer.bytes - receive->receive.landed);
    receive->receive.landed += bytes;
    if (receive->receive.landed == receive->buffer.bytes) {
        culvert_transfer_finish(receive, CULVERT_OK);
    }
}

void culvert_transfer_destroy(culvert_transfer_t *transfer)
{
    culvert_transfers_t *transfers = transfer->transfers;
    leave_protocol(transfer);
    CULVERT_LIST_EACH(link, &transfer->fragments) {
        culvert_fragment_t *fragment = CULVERT_CONTAINER(link, culvert_fragment_t, link);
        /* A transfer has fragments left only if the wire is gone. */
        fragment->rndv = NULL;
        culvert_fragment_free(fragment);
    }
    if (transfer->is_send) {
        transfers->backlog_bytes -= transfer->outcome == NULL ? transfer->buffer.bytes : 0;
        free(transfer->send.copy);
    } else {
        free((void *)transfer->receive.packed_rkey.data);
    }
    if (transfer->registration != NULL) {
        culvert_registration_release(&transfer->registration);
    }
    free(transfer->cause);
    culvert_table_remove(&transfers->by_id, &transfer->entry);
    culvert_list_remove(&transfer->link);
    culvert_free_list_put(&transfers->free_transfers, transfer);
}

culvert_header_t culvert_transfer_header(const culvert_transfer_t *transfer,
                                         culvert_header_kind_t kind, culvert_range_t range)
{
    return (culvert_header_t){.kind = kind,
                              .transfer = {.to = transfer->their_id,
                                           .from = transfer->entry.key,
                                           .offset = range.offset,
                                           .bytes = range.bytes}};
}

culvert_status_t culvert_transfer_send(culvert_transfer_t *transfer, const culvert_header_t *header,
                                       culvert_payload_t payload, bool by_rndv)
{
    CULVERT_ASSERT(!transfer->header_is_pending);
    const culvert_status_t status = culvert_peer_send(
        transfer->peer, header, payload.data, payload.bytes, by_rndv, &transfer->header_sent);
    transfer->header_is_pending = status == CULVERT_PENDING;
    return status == CULVERT_PENDING ? CULVERT_OK : status;
}

/* If this fails, the data has moved all the same. */
static void send_last_header(culvert_transfer_t *transfer)
{
    culvert_header_t header =
        culvert_transfer_header(transfer, transfer->last_header, (culvert_range_t){0});
    if (!transfer->is_send) {
        header.transfer.path = transfer->route.path;
        header.transfer.reason = transfer->route.refused[CULVERT_PATH_IPC];
    }
    transfer->last_header = CULVERT_NO_HEADER;
    if (transfer->awaits_last_header) {
        culvert_transfer_send(transfer, &header, (culvert_payload_t){0}, false);
    } else {
        culvert_peer_tell(transfer->peer, &header);
    }
}

/* A receiver sends FIN only when it has no fragment left, so its sender may then reuse the bounce
 * buffer. */
static bool drain(culvert_transfer_t *transfer)
{
    CULVERT_LIST_EACH(link, &transfer->fragments) {
        culvert_fragment_t *fragment = CULVERT_CONTAINER(link, culvert_fragment_t, link);
        if (fragment->waiting) {
            culvert_fragment_free(fragment);
        }
    }
    if (transfer->fragment_count > 0 || transfer->header_is_pending) {
        return false;
    }
    if (transfer->last_header != CULVERT_NO_HEADER) {
        send_last_header(transfer);
    }
    return !transfer->header_is_pending;
}

void culvert_transfer_settle(culvert_transfer_t *transfer)
{
    while (transfer->state == CULVERT_TRANSFER_ANNOUNCED && !transfer->is_send) {
        transfer->transfers->select(transfer);
    }
    if (transfer->state != CULVERT_TRANSFER_DRAINING || !drain(transfer)) {
        return;
    }
    change_state(transfer, CULVERT_TRANSFER_DONE);
    culvert_outcome_t *outcome = transfer->outcome;
    if (outcome != NULL) {
        if (transfer->cause != NULL) {
            culvert_record_cause("%s", transfer->cause);
        }
        outcome->route = transfer->route;
        outcome->completion.done(&outcome->completion, transfer->status);
    }
    culvert_transfer_destroy(transfer);
}

culvert_fragment_t *culvert_fragment_create(culvert_transfer_t *transfer, culvert_range_t range)
{
    CULVERT_ASSERT(transfer->state == CULVERT_TRANSFER_MOVING);
    culvert_fragment_t *fragment =
        culvert_free_list_get(&transfer->transfers->free_fragments, sizeof *fragment);
    if (fragment == NULL) {
        culvert_record_cause("out of host memory for a fragment of a message");
        return NULL;
    }
    *fragment = (culvert_fragment_t){.transfer = transfer, .range = range};
    culvert_list_init(&fragment->region.link);
    culvert_list_init(&fragment->queue);
    culvert_list_append(&transfer->fragments, &fragment->link);
    transfer->fragment_count++;
    return fragment;
}

void culvert_fragment_release_region(culvert_fragment_t *fragment)
{
    if (!culvert_list_is_empty(&fragment->region.link)) {
        culvert_registration_release(&fragment->registration);
        culvert_region_release(&fragment->region);
        fragment->transfer->peer->core->last_bounce_release = culvert_now();
    }
}

void culvert_fragment_free(culvert_fragment_t *fragment)
{
    culvert_transfers_t *transfers = fragment->transfer->transfers;
    culvert_payload_drop(transfers->peers, &(culvert_payload_t){.rndv = fragment->rndv});
    if (fragment->staging != NULL) {
        culvert_staging_pool_release(&transfers->core->staging_pool, fragment->staging);
    }
    fragment->transfer->peer->transfers.shared_bytes -= fragment->shared_bytes;
    fragment->transfer->peer->transfers.lent_bytes -= fragment->lent_bytes;
    culvert_mappings_release(&transfers->core->mappings, fragment->mapping);
    culvert_fragment_release_region(fragment);
    culvert_rkey_destroy(&fragment->rkey);
    culvert_list_remove(&fragment->queue);
    fragment->transfer->fragment_count--;
    culvert_list_remove(&fragment->link);
    culvert_free_list_put(&transfers->free_fragments, fragment);
}

static void on_fragment_done(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_fragment_t *fragment =
        CULVERT_CONTAINER(completion, culvert_fragment_t, job.completion);
    culvert_transfer_t *transfer = fragment->transfer;
    if (culvert_transfer_is_finished(transfer)) {
        culvert_fragment_free(fragment);
    } else {
        fragment->done(fragment, status);
    }
    culvert_transfer_settle(transfer);
}

culvert_completion_t *culvert_fragment_then(culvert_fragment_t *fragment,
                                            culvert_fragment_done_t *done)
{
    fragment->done = done;
    fragment->job.completion.done = on_fragment_done;
    return &fragment->job.completion;
}

culvert_status_t culvert_fragment_copy(culvert_fragment_t *fragment, culvert_place_t other,
                                       culvert_fragment_done_t *done)
{
    const culvert_transfer_t *transfer = fragment->transfer;
    const culvert_place_t own = culvert_place_in(&transfer->buffer, fragment->range.offset);
    const culvert_place_t target = transfer->is_send ? other : own;
    const culvert_place_t source = transfer->is_send ? own : other;
    if (transfer->buffer.gpu == NULL) {
        culvert_view_copy(target.view, source.view, fragment->range.bytes);
        return CULVERT_OK;
    }
    culvert_fragment_then(fragment, done);
    const culvert_status_t status =
        culvert_engine_copy(&transfer->peer->core->engine, transfer->buffer.gpu, target, source,
                            fragment->range.bytes, &fragment->job);
    return status == CULVERT_OK ? CULVERT_PENDING : status;
}
