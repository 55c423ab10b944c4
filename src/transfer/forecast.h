/* Which path a message would take, without sending it. */
#ifndef CULVERT_TRANSFER_FORECAST_H
#define CULVERT_TRANSFER_FORECAST_H

#include "peer/peer.h"

typedef struct {
    culvert_route_t route;
    bool exports_dmabuf;
    const culvert_gpudirect_t *gpudirect; /* if RDMA was considered; it lives as long as the core */
} culvert_forecast_t;

/* For a buffer that has been used before, to a peer whose buffer and node are like this rank's. It
 * makes the exports, trials and registrations that a send would. */
culvert_status_t culvert_forecast(culvert_peers_t *peers, uint64_t name, const void *data,
                                  uint64_t bytes, culvert_forecast_t *forecast);

#endif
