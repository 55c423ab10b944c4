/* Which path a message would take, without sending it. It takes the context lock itself. */
#ifndef CULVERT_P2P_QUERY_H
#define CULVERT_P2P_QUERY_H

#include "p2p/context.h"

typedef struct {
    culvert_route_t route;
    bool exports_dmabuf;
    const culvert_gpudirect_t
        *gpudirect; /* if RDMA was considered; it lives as long as the context */
} culvert_forecast_t;

/* For a buffer that has been used before, to a peer whose buffer and node are like these. It makes
 * the exports, trials and registrations that a send would. */
culvert_status_t culvert_forecast(culvert_context_t *context, uint64_t peer, const void *data,
                                  uint64_t bytes, culvert_forecast_t *forecast);

#endif
