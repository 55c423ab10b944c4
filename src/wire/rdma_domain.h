/*
 * One GPU's way to the network: a UCP context of its own, with only that GPU's NICs and only RDMA
 * transports, so that UCX can neither stage nor cache unseen. It registers device memory,
 * and reads what other RDMA domains have registered. Completions run only inside its progress. The
 * caller holds the lock, and for `open`, `register` and `get`, has the GPU's context
 * current.
 */
#ifndef CULVERT_WIRE_RDMA_DOMAIN_H
#define CULVERT_WIRE_RDMA_DOMAIN_H

#include "base/completion.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* UCX copies a shorter read with the processor, which cannot touch device memory. It cuts a longer
 * one up, and might leave such a tail. */
#define CULVERT_SHORTEST_READ UINT64_C(4096)
#define CULVERT_LONGEST_READ (UINT64_C(256) << 20)
#define CULVERT_MAX_PACKED_RKEY 8192

typedef struct culvert_rdma_domain culvert_rdma_domain_t;

/* Registered memory. Its packed rkey is all that another process needs to read it, and crosses the
 * wire.
 */
typedef struct {
    void *handle;
    void *packed_rkey;
    size_t packed_rkey_bytes;
} culvert_registered_t;

/* Another RDMA domain's packed rkey, opened here. */
typedef struct {
    struct culvert_connection *connection;
    void *key;
} culvert_rkey_t;

/* `ports` has commas between them. Without `dmabuf`, it registers by peer memory. */
culvert_status_t culvert_rdma_domain_open(const char *ports, int port_count, bool dmabuf,
                                          size_t job_size, culvert_rdma_domain_t **rdma_domain);
/* It calls no completion. All memory must have been deregistered. */
void culvert_rdma_domain_close(culvert_rdma_domain_t *rdma_domain);
unsigned culvert_rdma_domain_progress(culvert_rdma_domain_t *rdma_domain);

/* It fails unless a NIC has really registered the memory. */
culvert_status_t culvert_rdma_domain_register(culvert_rdma_domain_t *rdma_domain, uintptr_t address,
                                              uint64_t bytes, culvert_registered_t *registered);
void culvert_rdma_domain_deregister(culvert_rdma_domain_t *rdma_domain,
                                    culvert_registered_t *registered);

/* Checks that the packed rkey holds the range. It fails at once if an earlier read from that RDMA
 * domain did. */
culvert_status_t culvert_rdma_domain_unpack_rkey(culvert_rdma_domain_t *rdma_domain, uint64_t peer,
                                                 const void *packed_rkey, size_t packed_rkey_bytes,
                                                 uint64_t address, uint64_t bytes,
                                                 culvert_rkey_t *rkey);
void culvert_rkey_destroy(culvert_rkey_t *rkey);

/* Returns CULVERT_PENDING if, and only if, the completion will be called. */
culvert_status_t culvert_rdma_domain_get(culvert_rdma_domain_t *rdma_domain,
                                         const culvert_rkey_t *rkey, uint64_t source,
                                         const culvert_registered_t *registered, uintptr_t target,
                                         uint64_t bytes, culvert_completion_t *completion);
/* Ends the reads from a process that has failed, with an error. */
void culvert_rdma_domain_abandon(culvert_rdma_domain_t *rdma_domain, uint64_t peer);

#endif
