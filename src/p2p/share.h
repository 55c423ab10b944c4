/* Whether a peer may map one of this rank's buffers, and what it needs for that. Private to p2p.
 * The caller holds the context lock. */
#ifndef CULVERT_P2P_SHARE_H
#define CULVERT_P2P_SHARE_H

#include "p2p/peer.h"

/* Why the peer cannot map this buffer: before trying, and after. */
culvert_reason_t culvert_share_refusal(const culvert_peer_t *peer, const culvert_buffer_t *buffer);
culvert_reason_t culvert_share(culvert_peer_t *peer, const culvert_buffer_t *buffer,
                               culvert_remote_t *remote);
/* The same, where a third rank, by its name, may map it in the peer's place. */
culvert_reason_t culvert_share_through(culvert_peer_t *peer, uint64_t executor,
                                       const culvert_buffer_t *buffer, culvert_remote_t *remote);
/* Whether a rank of this node can map it, and keep it mapped. */
bool culvert_share_is_cheap(const culvert_context_t *context, const culvert_buffer_t *buffer);
/* Whether the buffer could be mapped, but is new, and is cheaper to copy. Ask once for a message.
 */
bool culvert_share_is_premature(const culvert_peer_t *peer, const culvert_buffer_t *buffer);

#endif
