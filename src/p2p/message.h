/* Messages on their way to a receive: put back in order, and then matched or kept. Private to p2p.
 */
#ifndef CULVERT_P2P_MESSAGE_H
#define CULVERT_P2P_MESSAGE_H

#include "p2p/request.h"

/* A message that is kept, because it is early or unexpected. */
struct culvert_message {
    culvert_unexpected_t unexpected;
    culvert_arrival_t arrival;     /* it has no peer if the message is from this process */
    culvert_request_t *local_send; /* such a message's send, if its data is not in `storage` */
    char storage[];
};

/* Gives a kept message to its receive, and frees it. */
void culvert_message_deliver(culvert_message_t *message, culvert_request_t *request);
/* Lets a kept message's sender finish, and frees it. */
void culvert_message_drop(culvert_p2p_t *p2p, culvert_message_t *message);
/* Drops the messages in a peer's reorder buffer. */
void culvert_messages_drop_early(culvert_p2p_t *p2p, culvert_peer_t *peer);

static inline uint64_t culvert_arrival_bytes(const culvert_arrival_t *arrival)
{
    return arrival->header.kind == CULVERT_KIND_EAGER ? arrival->payload.bytes
                                                      : arrival->header.message.bytes;
}

#endif
