/*
 * Closing connections. Each side sends CLOSE with the count of all that it
 * has sent, sends nothing after it, and waits until it has received as much as the other side's
 * CLOSE says.
 */
#ifndef CULVERT_P2P_CONNECTIONS_H
#define CULVERT_P2P_CONNECTIONS_H

#include "p2p/context.h"

/* Count the communicators shared with a process of another job. With the last one gone, the
 * connection closes in the background; a new communicator opens it again. */
culvert_status_t culvert_connection_hold(culvert_context_t *context, uint64_t name);
void culvert_connection_release(culvert_context_t *context, uint64_t name);

/* Closes every connection. No request completes after this. */
void culvert_connections_close(culvert_context_t *context);
/* How many peers still have something on its way here or there. */
size_t culvert_connections_remaining(culvert_context_t *context);
/* Both of the above, until done or until nothing has happened for close_timeout. */
void culvert_connections_drain(culvert_context_t *context);

#endif
