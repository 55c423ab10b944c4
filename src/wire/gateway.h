/*
 * One GPU's way to the network: a UCP context of its own, with only that GPU's NICs and only RDMA
 * transports, so that UCX can neither stage nor cache behind our back. It registers device memory,
 * and reads what other gateways have registered. Completions run only inside its progress. The
 * caller holds the context lock, and for `open`, `register` and `read`, has the GPU's context
 * current.
 */
#ifndef CULVERT_WIRE_GATEWAY_H
#define CULVERT_WIRE_GATEWAY_H

#include "base/completion.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* UCX copies a shorter read with the processor, which cannot touch device memory. It cuts a longer
 * one up, and might leave such a tail. */
#define CULVERT_SHORTEST_READ UINT64_C(4096)
#define CULVERT_LONGEST_READ (UINT64_C(256) << 20)
#define CULVERT_MAX_WINDOW 8192

typedef struct culvert_gateway culvert_gateway_t;

/* Registered memory. Its window is all that another process needs to read it, and crosses the wire.
 */
typedef struct {
    void *handle;
    void *window;
    size_t window_bytes;
} culvert_registered_t;

/* Another gateway's window, opened here. */
typedef struct {
    struct culvert_crossing *crossing;
    void *key;
} culvert_opening_t;

/* `ports` has commas between them. Without `dmabuf`, it registers by peer memory. */
culvert_status_t culvert_gateway_open(const char *ports, int port_count, bool dmabuf,
                                      culvert_gateway_t **gateway);
/* It calls no completion. All memory must have been deregistered. */
void culvert_gateway_close(culvert_gateway_t *gateway);
unsigned culvert_gateway_progress(culvert_gateway_t *gateway);

/* It fails unless a NIC has really registered the memory. */
culvert_status_t culvert_gateway_register(culvert_gateway_t *gateway, uintptr_t address,
                                          uint64_t bytes, culvert_registered_t *registered);
void culvert_gateway_deregister(culvert_gateway_t *gateway, culvert_registered_t *registered);

/* Checks that the window holds the range. It fails at once if an earlier read from that gateway
 * did. */
culvert_status_t culvert_gateway_open_window(culvert_gateway_t *gateway, uint64_t peer,
                                             const void *window, size_t window_bytes,
                                             uint64_t address, uint64_t bytes,
                                             culvert_opening_t *opening);
void culvert_gateway_close_window(culvert_opening_t *opening);

/* Returns CULVERT_PENDING if, and only if, the completion will be called. */
culvert_status_t culvert_gateway_read(culvert_gateway_t *gateway, const culvert_opening_t *opening,
                                      uint64_t source, const culvert_registered_t *registered,
                                      uintptr_t target, uint64_t bytes,
                                      culvert_completion_t *completion);
/* Ends the reads from a process that has failed, with an error. */
void culvert_gateway_abandon(culvert_gateway_t *gateway, uint64_t peer);

#endif
