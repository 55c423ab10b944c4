#include "route/tally.h"

#include "base/quantity.h"

void culvert_tally_route(culvert_tally_t *tally, culvert_traffic_t traffic,
                         const culvert_route_t *route, uint64_t bytes)
{
    culvert_tally_path(tally, traffic, route->path, bytes);
    for (int better = 0; better < route->path; better++) {
        tally->totals[traffic][route->path].refused[better][route->refused[better]]++;
    }
}

static void print_algorithms(const culvert_totals_t *totals, FILE *stream)
{
    for (culvert_algorithm_t algorithm = 0; algorithm < CULVERT_ALGORITHM_COUNT; algorithm++) {
        if (totals->by_algorithm[algorithm] > 0) {
            fprintf(stream, "      %llu by the algorithm %s\n", totals->by_algorithm[algorithm],
                    culvert_algorithm_name(algorithm));
        }
    }
}

static void print_refusals(const culvert_totals_t *totals, FILE *stream)
{
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        for (culvert_reason_t reason = CULVERT_REASON_NOT_APPLICABLE + 1;
             reason < CULVERT_REASON_COUNT; reason++) {
            if (totals->refused[path][reason] > 0) {
                fprintf(stream, "      %llu not by %s: %s\n", totals->refused[path][reason],
                        culvert_path_name(path), culvert_reason_text(reason));
            }
        }
    }
}

void culvert_tally_print(const culvert_tally_t *tally, int ranks, FILE *stream)
{
    static const char *const titles[CULVERT_TRAFFIC_COUNT] = {
        [CULVERT_TRAFFIC_MESSAGES] = "point-to-point messages",
        [CULVERT_TRAFFIC_INTERNAL] = "messages within collectives",
        [CULVERT_TRAFFIC_COLLECTIVES] = "collectives on device memory, counted by each rank"};
    fprintf(stream, "culvert: paths taken by %d rank%s\n    %-12s %12s %12s %12s\n", ranks,
            ranks == 1 ? "" : "s", "path", "operations", "bytes", "largest");
    for (int traffic = 0; traffic < CULVERT_TRAFFIC_COUNT; traffic++) {
        bool titled = false;
        for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
            const culvert_totals_t *totals = &tally->totals[traffic][path];
            if (totals->operations == 0) {
                continue;
            }
            if (!titled) {
                fprintf(stream, "  %s\n", titles[traffic]);
                titled = true;
            }
            fprintf(stream, "    %-12s %12llu %12s %12s\n", culvert_path_name(path),
                    totals->operations, culvert_format_bytes(totals->bytes).text,
                    culvert_format_bytes(tally->largest[traffic][path]).text);
            print_algorithms(totals, stream);
            print_refusals(totals, stream);
        }
    }
}
