#include "route/tally.h"

void culvert_tally_route(culvert_tally_t *tally, culvert_traffic_t traffic,
                         const culvert_route_t *route, uint64_t bytes)
{
    culvert_tally_path(tally, traffic, route->path, bytes);
    for (int better = 0; better < route->path; better++) {
        tally->totals[traffic][route->path].refused[better][route->refused[better]]++;
    }
}
