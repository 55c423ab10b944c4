/*
 * The end of a connection, by closing or by a failure. To close, each side sends CLOSE with the
 * count of all that it has sent, sends nothing after that, and waits until it has received as much
 * as the other side's CLOSE says.
 */
#ifndef CULVERT_RUNTIME_CONNECTIONS_H
#define CULVERT_RUNTIME_CONNECTIONS_H

#include "runtime/runtime.h"

/* These count the communicators shared with a process of another job. With the last one gone, the
 * connection closes in the background. A new communicator opens it again. */
culvert_status_t culvert_connection_hold(culvert_runtime_t *runtime, uint64_t name);
void culvert_connection_release(culvert_runtime_t *runtime, uint64_t name);

/* Ends all that depended on a peer that has failed, and closes again what was used after closing.
 */
void culvert_connections_attend(culvert_runtime_t *runtime);
/* Closes every connection. No callback is made after this. */
void culvert_connections_close(culvert_runtime_t *runtime);
/* How many peers still have something on its way here or there. */
size_t culvert_connections_remaining(culvert_runtime_t *runtime);

#endif
