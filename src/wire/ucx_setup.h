/* What Culvert asks of the installed UCX and tells it, for the wire and for RDMA domains alike. */
#ifndef CULVERT_WIRE_UCX_SETUP_H
#define CULVERT_WIRE_UCX_SETUP_H

#include "topology/nics.h"

#include <ucp/api/ucp.h>

static inline culvert_status_t culvert_ucx_check(ucs_status_t result, const char *what)
{
    return result == UCS_OK
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_WIRE, "%s: %s", what, ucs_status_string(result));
}

/* Of the library that is loaded: 13 for 1.13. */
unsigned culvert_ucx_version(void);

/* UCX_TLS and UCX_NET_DEVICES as UCX has them, from the environment or its own files. */
typedef struct {
    char transports[512];
    char devices[1024];
} culvert_ucx_limits_t;

#define CULVERT_UCX_UNLIMITED "all"

culvert_ucx_limits_t culvert_ucx_limits(void);

static inline bool culvert_ucx_is_limited(const char *list)
{
    return __builtin_strcmp(list, CULVERT_UCX_UNLIMITED) != 0;
}

typedef struct {
    char list[32];
} culvert_ucx_transports_t;

/* The reliable RDMA transports that UCX_TLS allows, with commas between them. */
culvert_ucx_transports_t culvert_ucx_rdma_transports(void);

/* Fails, with the cause and its cure, if RDMA cannot or may not be used on any of these ports:
 * CULVERT_ERROR_WIRE if something is wrong, and CULVERT_ERROR_UNSUPPORTED if nobody wanted it. */
culvert_status_t culvert_ucx_refuse_rdma(const culvert_nics_t *nics);

/* What these devices need in order to work, so that users need set nothing. */
void culvert_ucx_adapt(ucp_config_t *configuration, const char *devices);

/* UCX fills 2 MB of receive buffers for each shared-memory transport as it starts. The rings carry
 * nearly all of that traffic, so this lets UCX start with fewer, and add more as it needs them. */
void culvert_ucx_start_small(ucp_config_t *configuration);

/* On a node with no RDMA device, spares the process the libraries for those. It has to come before
 * UCX's first context. */
void culvert_ucx_load_less(void);

/* Makes `list` a value of UCX_TLS that allows what it did, less the transport "posix". A list that
 * the user has set keeps it, if it has room for its files. Otherwise it only costs a megabyte:
 * where it reaches a rank, so do the rings and "sysv". False if the list is unchanged. */
bool culvert_ucx_avoid_posix(char *list, size_t capacity, size_t node_size);
/* Adds the user's UCX_TLS and UCX_NET_DEVICES, if set, to the recorded cause of a failure. */
culvert_status_t culvert_ucx_blame_settings(culvert_status_t status);
/* Any one thread at a time may use the worker. */
culvert_status_t culvert_ucx_create_worker(ucp_context_h context, ucp_worker_h *worker);
/* It does not wait. With UCP_EP_CLOSE_FLAG_FORCE, what is pending ends with an error. */
void culvert_ucx_close_endpoint(ucp_ep_h endpoint, unsigned flags);

/* What UCX claims of a NIC, before any trial. */
typedef struct {
    bool opens;
    bool has_cuda;      /* UCX has the module that exports dma-bufs */
    bool dmabuf_is_off; /* in that module's settings */
    bool takes_dmabuf;
    bool takes_peer_memory;
} culvert_ucx_claims_t;

/* With no device, only the two facts of that module are known. */
culvert_ucx_claims_t culvert_ucx_claims(const char *device);

#endif
