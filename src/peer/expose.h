/* Makes this rank's device buffers mappable by other processes. attach.h is the other end. */
#ifndef CULVERT_PEER_EXPOSE_H
#define CULVERT_PEER_EXPOSE_H

#include "peer/peer.h"

/* Finds or makes the buffer's export, and describes the buffer. An imported one has its owner's,
 * and `export` is then NULL. These three return why the buffer cannot be mapped, if so. */
culvert_reason_t culvert_expose(culvert_core_t *core, const culvert_buffer_t *buffer,
                                culvert_remote_t *remote, culvert_export_t **export);
/* The same for one peer, which will hear when the buffer is freed. So will `executor`, the
 * name of a process that may map it in the peer's place, or else the peer's own. */
culvert_reason_t culvert_expose_to(culvert_peer_t *peer, uint64_t executor,
                                   const culvert_buffer_t *buffer, culvert_remote_t *remote);
/* What is known without trying. */
culvert_reason_t culvert_expose_refusal(const culvert_peer_t *peer, const culvert_buffer_t *buffer);

/* Whether a rank of this node can map the buffer, and keep it mapped. */
bool culvert_expose_is_cheap(const culvert_core_t *core, const culvert_buffer_t *buffer);
/* Whether the buffer could be mapped, but is new, and is cheaper to copy. A call counts as a use of
 * the buffer, so call it once for a message. */
bool culvert_expose_is_premature(const culvert_peer_t *peer, const culvert_buffer_t *buffer);

#endif
