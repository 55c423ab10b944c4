/*
 * The copies of eager messages to and from a GPU, for non-blocking requests. They go through
 * staging buffers and end in progress, so that those of a window overlap.
 */
#ifndef CULVERT_P2P_EAGER_DEVICE_H
#define CULVERT_P2P_EAGER_DEVICE_H

#include "p2p/request.h"

/* If these return true, they will complete the request. Otherwise the caller has to copy at once.
 */
bool culvert_eager_upload_later(culvert_request_t *receive, const void *data);
/* The message takes its place in the order now, and leaves when its data has been downloaded. */
bool culvert_eager_download_later(culvert_request_t *send, culvert_peer_t *peer);
/* Once the GPU and the wire have stopped. */
void culvert_eager_copies_close(culvert_p2p_t *p2p);

/* The header of the next eager message, which takes its credit. Only its own fields are set. */
static inline void culvert_eager_claim(culvert_peer_t *peer, const culvert_envelope_t *envelope,
                                       uint64_t bytes, culvert_header_t *header)
{
    header->kind = CULVERT_KIND_EAGER;
    header->comm_id = envelope->comm_id;
    header->message.source = envelope->source;
    header->message.tag = envelope->tag;
    header->message.sequence = (uint32_t)peer->next_sequence++;
    header->attachment_bytes = 0;
    peer->spent += culvert_eager_cost(bytes);
}

#endif
