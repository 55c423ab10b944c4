/* The pipeline's receiving end, and what both ends use. */
#ifndef CULVERT_TRANSFER_PIPELINE_RECEIVE_H
#define CULVERT_TRANSFER_PIPELINE_RECEIVE_H

#include "transfer/transfer.h"

bool culvert_pipeline_can_share(culvert_peer_t *sender);
void culvert_pipeline_accept_data(culvert_transfer_t *receive, uint64_t offset,
                                  const culvert_payload_t *payload);
void culvert_pipeline_send_rtr(culvert_transfer_t *receive);
/* For DATA, SHARED and BOUNCE. */
culvert_status_t culvert_pipeline_fragment_arrived(culvert_transfer_t *receive,
                                                   const culvert_arrival_t *arrival);

/* Where the wire finds or puts a staged fragment. */
static inline void *culvert_fragment_host_data(const culvert_fragment_t *fragment)
{
    return fragment->staging != NULL
               ? fragment->staging->data
               : culvert_view_pointer(
                     culvert_view_at(fragment->transfer->buffer.view, fragment->range.offset));
}

static inline culvert_status_t culvert_fragment_copy_staging(culvert_fragment_t *fragment,
                                                             culvert_fragment_done_t *done)
{
    const culvert_place_t staging = {culvert_view_of(fragment->staging->data),
                                     fragment->staging->is_pinned ? CULVERT_SPACE_PINNED
                                                                  : CULVERT_SPACE_PAGEABLE};
    return culvert_fragment_copy(fragment, staging, done);
}

static inline bool culvert_transfer_has_rdma_domain(const culvert_transfer_t *transfer)
{
    return transfer->gpudirect != NULL && transfer->gpudirect->rdma_domain != NULL;
}

#endif
