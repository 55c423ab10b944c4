/* Which path data takes, and why each better one was refused. Pure functions of their facts. */
#ifndef CULVERT_ROUTE_ROUTE_H
#define CULVERT_ROUTE_ROUTE_H

#include "base/path.h"

#include <stddef.h>

typedef struct {
    bool device;
    culvert_reason_t refusal; /* why the other end cannot map this one */
} culvert_end_t;

typedef struct {
    culvert_reason_t link_refusal; /* why this end can do no RDMA at all */
    culvert_reason_t refusal;      /* why its NIC cannot reach the buffer itself */
    culvert_path_t method;         /* rdma-dmabuf or rdma-peermem */
} culvert_rdma_end_t;

typedef struct {
    uint64_t paths; /* those that the user allows */
    bool same_process;
    bool sender_copies;             /* the sender is its GPU's executor, and is waiting in MPI */
    culvert_reason_t eager_refusal; /* from culvert_route_eager, which the sender asks first */
    culvert_reason_t bounce_refusal;
    culvert_end_t sender;
    culvert_end_t receiver;
    bool by_network; /* the ranks are on two nodes, and the next two are known */
    culvert_rdma_end_t rdma_sender;
    culvert_rdma_end_t rdma_receiver;
} culvert_route_facts_t;

typedef struct {
    uint8_t path;
    bool push; /* for ipc: a put, in which the sender maps the receive buffer and copies */
    uint8_t refused[CULVERT_PATH_COUNT]; /* a culvert_reason_t for each better path */
} culvert_route_t;

culvert_route_t culvert_route(const culvert_route_facts_t *facts);
/* A better path whose refusal the user would want to hear of, or else the route's own. */
culvert_path_t culvert_route_missed(const culvert_route_t *route);
/* "not by PATH: REASON" for each better path, each between `before` and `after`. */
void culvert_route_explain(const culvert_route_t *route, const char *before, const char *after,
                           char *text, size_t capacity);

/* Whether PCIe takes less time than the context switches of ranks that take turns on a GPU. A
 * reduction also has the processor add the data up. */
static inline bool culvert_route_stages_in_turns(uint64_t pipeline_size, uint64_t bytes,
                                                 bool reduces)
{
    return bytes <= (reduces ? 2 : 4) * pipeline_size;
}

/* Whether a download and so many uploads of it are quicker than the two launches of a bounce. */
static inline bool culvert_route_stages_small(uint64_t eager_limit, uint64_t bytes, int uploads)
{
    return bytes * uploads <= 8 * eager_limit;
}

/* Why a message cannot travel with its header. */
static inline culvert_reason_t culvert_route_eager(uint64_t paths, bool device, bool small,
                                                   bool credit)
{
    if (!small) {
        return CULVERT_REASON_NOT_APPLICABLE;
    }
    if (device && !culvert_paths_contain(paths, CULVERT_PATH_EAGER)) {
        return CULVERT_REASON_SWITCHED_OFF;
    }
    return credit ? CULVERT_REASON_NONE : CULVERT_REASON_NO_CREDIT;
}

#endif
