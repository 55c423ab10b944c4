#include "route/report.h"

#include "base/json.h"
#include "base/quantity.h"

#include <string.h>

#define JSON_FORMAT 1

static const struct {
    const char *title;
    const char *key;
} traffics[CULVERT_TRAFFIC_COUNT] = {
    [CULVERT_TRAFFIC_MESSAGES] = {"point-to-point messages", "messages"},
    [CULVERT_TRAFFIC_INTERNAL] = {"messages within collectives", "messages_in_collectives"},
    [CULVERT_TRAFFIC_COLLECTIVES] = {"collectives on device memory, counted by each rank",
                                     "collectives"},
    [CULVERT_TRAFFIC_ONE_SIDED] = {"one-sided calls, counted by the origin", "one_sided"},
    [CULVERT_TRAFFIC_IN_WINDOWS] = {"messages within one-sided calls", "messages_in_one_sided"},
    [CULVERT_TRAFFIC_ENQUEUED] = {"calls on streams, counted as each rank enqueues them",
                                  "enqueued"}};

#define EACH_REFUSAL(totals, path, reason)                                                         \
    for (culvert_path_t path = 0; (path) < CULVERT_PATH_COUNT; (path)++)                           \
        for (culvert_reason_t reason = CULVERT_REASON_NOT_APPLICABLE + 1;                          \
             (reason) < CULVERT_REASON_COUNT; (reason)++)                                          \
            if ((totals)->refused[path][reason] > 0)

#define EACH_LINE(text, line)                                                                      \
    for (const char *line = (text); *(line) != '\0'; (line) = strchr(line, '\n') + 1)

static void print_path(const culvert_tally_t *tally, culvert_traffic_t traffic, culvert_path_t path,
                       FILE *stream)
{
    const culvert_totals_t *totals = &tally->totals[traffic][path];
    fprintf(stream, "    %-12s %12llu %12s %12s\n", culvert_path_name(path), totals->operations,
            culvert_format_bytes(totals->bytes).text,
            culvert_format_bytes(tally->largest[traffic][path]).text);
    for (culvert_algorithm_t algorithm = 0; algorithm < CULVERT_ALGORITHM_COUNT; algorithm++) {
        if (totals->by_algorithm[algorithm] > 0) {
            fprintf(stream, "      %llu by the algorithm %s\n", totals->by_algorithm[algorithm],
                    culvert_algorithm_name(algorithm));
        }
    }
    EACH_REFUSAL(totals, better, reason) {
        fprintf(stream, "      %llu not by %s: %s\n", totals->refused[better][reason],
                culvert_path_name(better), culvert_reason_text(reason));
    }
}

static void print_flows(const culvert_report_t *report, FILE *stream)
{
    fprintf(stream, "  messages of both kinds, by peer %21s %8s\n", "from", "to");
    for (const culvert_flow_t *flow = report->flows; flow < report->flows + report->flow_count;
         flow++) {
        char from[24] = "other job";
        if (flow->from != CULVERT_OTHER_JOB) {
            snprintf(from, sizeof from, "%llu", flow->from);
        }
        fprintf(stream, "    %-12s %12llu %12s %12s %8llu\n", culvert_path_name(flow->path),
                flow->volume.operations, culvert_format_bytes(flow->volume.bytes).text, from,
                flow->to);
    }
}

void culvert_report_table(const culvert_report_t *report, FILE *stream)
{
    if (report->aborted) {
        fprintf(stream, "culvert: paths taken by rank %u of %u, until it called MPI_Abort\n",
                report->rank, report->ranks);
    } else {
        fprintf(stream, "culvert: paths taken by %u rank%s\n", report->ranks,
                report->ranks == 1 ? "" : "s");
    }
    fprintf(stream, "    %-12s %12s %12s %12s\n", "path", "operations", "bytes", "largest");
    for (culvert_traffic_t traffic = 0; traffic < CULVERT_TRAFFIC_COUNT; traffic++) {
        bool titled = false;
        for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
            if (report->tally->totals[traffic][path].operations == 0) {
                continue;
            }
            if (!titled) {
                fprintf(stream, "  %s\n", traffics[traffic].title);
                titled = true;
            }
            print_path(report->tally, traffic, path, stream);
        }
    }
    if (report->nccl_calls > 0) {
        fprintf(stream, "  %llu collectives by NCCL, counted by each rank\n", report->nccl_calls);
    }
    if (report->launches > 0) {
        fprintf(stream, "  %llu kernel launches\n", report->launches);
    }
    if (report->owners_found > 0) {
        fprintf(stream, "  %llu imported buffer%s reached through the owner\n",
                report->owners_found, report->owners_found == 1 ? "" : "s");
    }
    if (report->flows != NULL) {
        print_flows(report, stream);
    }
    EACH_LINE(report->notes, line) {
        fprintf(stream, "  %.*s\n", (int)strcspn(line, "\n"), line);
    }
}

static void write_path(culvert_json_t *json, const culvert_tally_t *tally,
                       culvert_traffic_t traffic, culvert_path_t path)
{
    const culvert_totals_t *totals = &tally->totals[traffic][path];
    culvert_json_object(json, culvert_path_name(path));
    culvert_json_number(json, "operations", totals->operations);
    culvert_json_number(json, "bytes", totals->bytes);
    culvert_json_number(json, "largest", tally->largest[traffic][path]);
    if (traffic == CULVERT_TRAFFIC_COLLECTIVES) {
        culvert_json_object(json, "algorithms");
        for (culvert_algorithm_t algorithm = 0; algorithm < CULVERT_ALGORITHM_COUNT; algorithm++) {
            if (totals->by_algorithm[algorithm] > 0) {
                culvert_json_number(json, culvert_algorithm_name(algorithm),
                                    totals->by_algorithm[algorithm]);
            }
        }
        culvert_json_end(json);
    }
    culvert_json_array(json, "refused");
    EACH_REFUSAL(totals, better, reason) {
        culvert_json_object(json, NULL);
        culvert_json_string(json, "path", culvert_path_name(better));
        culvert_json_string(json, "reason", culvert_reason_text(reason));
        culvert_json_number(json, "operations", totals->refused[better][reason]);
        culvert_json_end(json);
    }
    culvert_json_end(json);
    culvert_json_end(json);
}

static void write_flows(culvert_json_t *json, const culvert_report_t *report)
{
    culvert_json_array(json, "peers");
    for (const culvert_flow_t *flow = report->flows; flow < report->flows + report->flow_count;
         flow++) {
        culvert_json_object(json, NULL);
        if (flow->from != CULVERT_OTHER_JOB) {
            culvert_json_number(json, "from", flow->from);
        } else {
            culvert_json_string(json, "from", NULL);
        }
        culvert_json_number(json, "to", flow->to);
        culvert_json_string(json, "path", culvert_path_name(flow->path));
        culvert_json_number(json, "operations", flow->volume.operations);
        culvert_json_number(json, "bytes", flow->volume.bytes);
        culvert_json_end(json);
    }
    culvert_json_end(json);
}

void culvert_report_json(const culvert_report_t *report, FILE *stream)
{
    culvert_json_t json = {.stream = stream};
    culvert_json_object(&json, NULL);
    culvert_json_number(&json, "format", JSON_FORMAT);
    culvert_json_string(&json, "version", PACKAGE_VERSION);
    culvert_json_number(&json, "ranks", report->ranks);
    if (report->aborted) {
        culvert_json_number(&json, "aborted_by", report->rank);
    }
    culvert_json_number(&json, "launches", report->launches);
    culvert_json_number(&json, "owners_found", report->owners_found);
    culvert_json_number(&json, "nccl_calls", report->nccl_calls);
    for (culvert_traffic_t traffic = 0; traffic < CULVERT_TRAFFIC_COUNT; traffic++) {
        culvert_json_object(&json, traffics[traffic].key);
        for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
            if (report->tally->totals[traffic][path].operations > 0) {
                write_path(&json, report->tally, traffic, path);
            }
        }
        culvert_json_end(&json);
    }
    if (report->flows != NULL) {
        write_flows(&json, report);
    }
    culvert_json_array(&json, "notes");
    EACH_LINE(report->notes, line) {
        char text[1024];
        snprintf(text, sizeof text, "%.*s", (int)strcspn(line, "\n"), line);
        culvert_json_string(&json, NULL, text);
    }
    culvert_json_end(&json);
    culvert_json_end(&json);
}
