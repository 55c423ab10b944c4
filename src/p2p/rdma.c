/* What one end of a transfer between nodes can do by RDMA. */
#include "p2p/transfer.h"

static culvert_reason_t refuse_link(culvert_context_t *context, const culvert_buffer_t *buffer,
                                    culvert_gpudirect_t **gpudirect)
{
    if (buffer->gpu == NULL || buffer->kind == CULVERT_MEMORY_MIXED) {
        return CULVERT_REASON_HOST_END;
    }
    if (buffer->bytes < CULVERT_SHORTEST_READ) {
        return CULVERT_REASON_TOO_SHORT;
    }
    *gpudirect = culvert_gpudirect_find(&context->gpudirects, buffer->gpu);
    return *gpudirect != NULL ? (*gpudirect)->refusal : CULVERT_REASON_NO_GPUDIRECT;
}

CULVERT_APART culvert_rdma_end_t culvert_rdma_survey(culvert_context_t *context,
                                                     const culvert_buffer_t *buffer,
                                                     culvert_gpudirect_t **gpudirect,
                                                     culvert_registration_t **registration)
{
    culvert_rdma_end_t end = {.link_refusal = refuse_link(context, buffer, gpudirect)};
    if (end.link_refusal == CULVERT_REASON_NONE) {
        const uint64_t paths = context->parameters.paths;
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

uint64_t culvert_rdma_cut(uint64_t left, uint64_t most)
{
    if (left <= most) {
        return left;
    }
    return left - most < CULVERT_SHORTEST_READ ? most - CULVERT_SHORTEST_READ : most;
}

culvert_status_t culvert_part_reserve_registered(culvert_part_t *part, culvert_bounces_t *bounces,
                                                 uint64_t left)
{
    const culvert_transfer_t *transfer = part->transfer;
    const uint64_t wanted = culvert_min(
        left, culvert_min(bounces->bytes / CULVERT_BOUNCES_IN_FLIGHT, CULVERT_LONGEST_READ));
    const culvert_status_t status =
        culvert_bounces_reserve(bounces, transfer->buffer.gpu, wanted, &part->region);
    if (status != CULVERT_OK) {
        return status;
    }
    part->region.buffer.bytes = culvert_rdma_cut(left, part->region.buffer.bytes);
    return culvert_registration_acquire(transfer->gpudirect, &part->region.buffer,
                                        &part->registration) == CULVERT_REASON_NONE
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_WIRE, "it cannot be registered");
}
