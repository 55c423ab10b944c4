/* What went by each path, and why the better ones were refused. A message is counted once, by its
 * receiver, a collective once by each rank, and a one-sided call by its origin. */
#ifndef CULVERT_ROUTE_TALLY_H
#define CULVERT_ROUTE_TALLY_H

#include "base/util.h"
#include "route/route.h"

typedef enum {
    CULVERT_TRAFFIC_MESSAGES,
    CULVERT_TRAFFIC_INTERNAL, /* the messages within collectives, and Open MPI's own */
    CULVERT_TRAFFIC_COLLECTIVES,
    CULVERT_TRAFFIC_ONE_SIDED,
    CULVERT_TRAFFIC_IN_WINDOWS, /* the messages within one-sided calls */
    CULVERT_TRAFFIC_ENQUEUED,
    CULVERT_TRAFFIC_COUNT
} culvert_traffic_t;

typedef struct {
    unsigned long long operations;
    unsigned long long bytes;
    unsigned long long by_algorithm[CULVERT_ALGORITHM_COUNT]; /* of collectives */
    unsigned long long refused[CULVERT_PATH_COUNT][CULVERT_REASON_COUNT];
} culvert_totals_t;

typedef struct {
    unsigned long long operations;
    unsigned long long bytes;
} culvert_volume_t;

static inline void culvert_volume_add(culvert_volume_t *volume, uint64_t bytes)
{
    volume->operations++;
    volume->bytes += bytes;
}

/* Ranks combine `totals` by sum and `largest` by maximum. */
typedef struct {
    culvert_totals_t totals[CULVERT_TRAFFIC_COUNT][CULVERT_PATH_COUNT];
    unsigned long long largest[CULVERT_TRAFFIC_COUNT][CULVERT_PATH_COUNT];
} culvert_tally_t;

static inline void culvert_tally_path(culvert_tally_t *tally, culvert_traffic_t traffic,
                                      culvert_path_t path, uint64_t bytes)
{
    culvert_count(&tally->totals[traffic][path].operations, 1);
    culvert_count(&tally->totals[traffic][path].bytes, (int64_t)bytes);
    if (bytes > tally->largest[traffic][path]) {
        tally->largest[traffic][path] = bytes;
    }
}

void culvert_tally_route(culvert_tally_t *tally, culvert_traffic_t traffic,
                         const culvert_route_t *route, uint64_t bytes);

#endif
