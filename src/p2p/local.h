/* Messages from a process to itself. They need neither the wire nor credit. Private to p2p. */
#ifndef CULVERT_P2P_LOCAL_H
#define CULVERT_P2P_LOCAL_H

#include "p2p/request.h"

/* CULVERT_PENDING if it has completed the request, or a receive will. */
culvert_status_t culvert_local_send(culvert_request_t *send);
/* Completes both requests. `send` is NULL if `source` is a copy of its data. */
void culvert_local_deliver(culvert_request_t *receive, culvert_request_t *send,
                           const culvert_message_body_t *body, const culvert_buffer_t *source);

#endif
