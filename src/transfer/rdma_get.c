#include "transfer/rdma_get.h"

#include <string.h>

static void read_next(culvert_fragment_t *fragment);

static culvert_reason_t refuse_link(culvert_core_t *core, const culvert_buffer_t *buffer,
                                    culvert_gpudirect_t **gpudirect)
{
    if (buffer->gpu == NULL || buffer->kind == CULVERT_MEMORY_MIXED) {
        return CULVERT_REASON_HOST_END;
    }
    if (buffer->bytes < CULVERT_SHORTEST_READ) {
        return CULVERT_REASON_TOO_SHORT;
    }
    *gpudirect = culvert_gpudirect_find(&core->gpudirects, buffer->gpu);
    return *gpudirect != NULL ? (*gpudirect)->refusal : CULVERT_REASON_NO_GPUDIRECT;
}

CULVERT_APART culvert_rdma_end_t culvert_rdma_prepare(culvert_core_t *core,
                                                      const culvert_buffer_t *buffer,
                                                      culvert_gpudirect_t **gpudirect,
                                                      culvert_registration_t **registration)
{
    culvert_rdma_end_t end = {.link_refusal = refuse_link(core, buffer, gpudirect)};
    if (end.link_refusal == CULVERT_REASON_NONE) {
        const uint64_t paths = core->parameters.paths;
        end.method = (*gpudirect)->method;
        end.refusal = culvert_paths_contain(paths, end.method)
                          ? culvert_registration_acquire(*gpudirect, buffer, registration)
                          : CULVERT_REASON_SWITCHED_OFF;
        if (end.refusal != CULVERT_REASON_NONE &&
            !culvert_paths_contain(paths, CULVERT_PATH_RDMA_BOUNCE)) {
            end.link_refusal = end.refusal;
        }
    }
    return end;
}

/* How much of `left` to read next, so as to leave no rest that is too short to read. */
static uint64_t cut(uint64_t left, uint64_t most)
{
    if (left <= most) {
        return left;
    }
    return left - most < CULVERT_SHORTEST_READ ? most - CULVERT_SHORTEST_READ : most;
}

culvert_status_t culvert_rdma_reserve(culvert_fragment_t *fragment, culvert_bounces_t *bounces,
                                      uint64_t left)
{
    const culvert_transfer_t *transfer = fragment->transfer;
    const uint64_t wanted = culvert_min(
        left, culvert_min(bounces->bytes / CULVERT_BOUNCES_IN_FLIGHT, CULVERT_LONGEST_READ));
    const culvert_status_t status =
        culvert_bounces_reserve(bounces, transfer->buffer.gpu, wanted, &fragment->region);
    if (status != CULVERT_OK) {
        return status;
    }
    fragment->region.buffer.bytes = cut(left, fragment->region.buffer.bytes);
    return culvert_registration_acquire(transfer->gpudirect, &fragment->region.buffer,
                                        &fragment->registration) == CULVERT_REASON_NONE
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_WIRE, "it cannot be registered");
}

static void end_read(culvert_fragment_t *fragment, culvert_status_t status)
{
    fragment->range = fragment->get.whole;
    fragment->get.done(fragment, status);
}

/* Only the first failure with a peer is logged. Later reads from it fail at once, and are staged.
 */
static void log_failure(const culvert_fragment_t *fragment)
{
    culvert_peer_t *peer = fragment->transfer->peer;
    if (!peer->warned_of_rdma && !peer->failed) {
        peer->warned_of_rdma = true;
        culvert_log(&peer->core->log, CULVERT_LOG_ALWAYS,
                    "RDMA on %s from process %u failed (%s). Staging. Check with ib_read_bw that "
                    "the two NICs reach each other, or name others in UCX_NET_DEVICES.",
                    fragment->transfer->gpudirect->ports, culvert_name_rank(peer->name),
                    culvert_cause());
    }
}

static uint64_t bytes_left(const culvert_fragment_t *fragment)
{
    return fragment->get.whole.offset + fragment->get.whole.bytes - fragment->range.offset;
}

static void on_landed(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_fragment_release_region(fragment);
    fragment->range.offset += fragment->range.bytes;
    if (status == CULVERT_OK && bytes_left(fragment) > 0) {
        read_next(fragment);
    } else {
        end_read(fragment, status);
    }
}

static void on_read(culvert_fragment_t *fragment, culvert_status_t status)
{
    if (status != CULVERT_OK) {
        log_failure(fragment);
    } else if ((status = culvert_gpudirect_flush(fragment->transfer->gpudirect)) == CULVERT_OK &&
               fragment->registration != NULL) {
        status = culvert_fragment_copy(fragment, culvert_place_in(&fragment->region.buffer, 0),
                                       on_landed);
    }
    if (status != CULVERT_PENDING) {
        on_landed(fragment, status);
    }
}

static culvert_status_t start_read(culvert_fragment_t *fragment,
                                   const culvert_registration_t *registration,
                                   culvert_view_t target)
{
    const culvert_gpudirect_t *gpudirect = fragment->transfer->gpudirect;
    culvert_status_t status = culvert_gpu_enter(gpudirect->gpu);
    if (status == CULVERT_OK) {
        status = culvert_rdma_domain_get(
            gpudirect->rdma_domain, &fragment->rkey,
            fragment->get.source + fragment->range.offset - fragment->get.whole.offset,
            &registration->registered, (uintptr_t)culvert_view_pointer(target),
            fragment->range.bytes, culvert_fragment_then(fragment, on_read));
        culvert_gpu_leave();
    }
    return status;
}

static void read_next(culvert_fragment_t *fragment)
{
    const culvert_transfer_t *receive = fragment->transfer;
    culvert_status_t status = CULVERT_OK;
    if (receive->registration != NULL) {
        fragment->range.bytes = cut(bytes_left(fragment), CULVERT_LONGEST_READ);
        status = start_read(fragment, receive->registration,
                            culvert_view_at(receive->buffer.view, fragment->range.offset));
    } else if ((status = culvert_rdma_reserve(fragment, &receive->peer->core->rdma_recv_bounce,
                                              bytes_left(fragment))) == CULVERT_OK) {
        fragment->range.bytes = fragment->region.buffer.bytes;
        status = start_read(fragment, fragment->registration, fragment->region.buffer.view);
    }
    fragment->waiting = status == CULVERT_BUSY;
    if (status == CULVERT_BUSY) {
        culvert_list_append(&receive->transfers->rdma_get.starved, &fragment->queue);
    } else if (status != CULVERT_PENDING) {
        end_read(fragment, status);
    }
}

void culvert_rdma_read(culvert_fragment_t *fragment, const culvert_payload_t *packed_rkey,
                       const void *remote, culvert_fragment_done_t *done)
{
    const culvert_transfer_t *receive = fragment->transfer;
    culvert_remote_t source;
    memcpy(&source, remote, sizeof source);
    fragment->get.whole = fragment->range;
    fragment->get.source = source.base + source.position;
    fragment->get.done = done;
    const culvert_status_t status = culvert_rdma_domain_unpack_rkey(
        receive->gpudirect->rdma_domain, receive->peer->name, packed_rkey->data, packed_rkey->bytes,
        fragment->get.source, fragment->range.bytes, &fragment->rkey);
    if (status == CULVERT_OK) {
        read_next(fragment);
    } else {
        log_failure(fragment);
        end_read(fragment, status);
    }
}

CULVERT_APART void culvert_rdma_get_progress(culvert_transfers_t *transfers)
{
    culvert_link_t starved;
    culvert_list_init(&starved);
    culvert_list_splice(&starved, &transfers->rdma_get.starved);
    for (culvert_link_t *link; (link = culvert_list_pop(&starved)) != NULL;) {
        culvert_fragment_t *fragment = CULVERT_CONTAINER(link, culvert_fragment_t, queue);
        culvert_transfer_t *receive = fragment->transfer;
        read_next(fragment);
        culvert_transfer_settle(receive);
    }
}

static void refuse(culvert_transfer_t *receive)
{
    receive->receive.facts.rdma_receiver.link_refusal = CULVERT_REASON_RDMA_FAILED;
    culvert_transfer_refuse(receive);
}

static void on_whole_read(culvert_fragment_t *fragment, culvert_status_t status)
{
    culvert_transfer_t *receive = fragment->transfer;
    culvert_fragment_free(fragment);
    if (status == CULVERT_OK) {
        culvert_transfer_land(receive, receive->buffer.bytes);
    } else {
        refuse(receive);
    }
}

static void start(culvert_transfer_t *receive)
{
    /* There may have been no memory to keep the rkey. */
    culvert_fragment_t *fragment =
        receive->receive.packed_rkey.data != NULL
            ? culvert_fragment_create(receive, culvert_transfer_whole(receive))
            : NULL;
    if (fragment != NULL) {
        culvert_rdma_read(fragment, &receive->receive.packed_rkey, &receive->remote, on_whole_read);
    } else {
        refuse(receive);
    }
}

const culvert_protocol_t culvert_rdma_get = {.start = start};
