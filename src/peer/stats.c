#include "peer/stats.h"

#include "base/quantity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Warnings climb a tree to rank 0, so that no rank hears from more than this many others. */
#define WARNING_FAN_IN 32

_Static_assert(CULVERT_REASON_COUNT <= 64, "each reason has a bit in `warned`");

/* It crosses the wire as one word. */
typedef struct {
    uint32_t rank;
    uint8_t path;
    uint8_t better;
    uint16_t reason; /* NONE: the path is one that the user excluded */
} warning_t;

typedef struct {
    culvert_entry_t entry; /* its key is a sender's name, or the address of a call's name */
    culvert_link_t link;
    bool on_device;
    culvert_algorithm_t algorithm;
    culvert_route_t route;
} decision_t;

static void print_warning(const culvert_stats_t *stats, warning_t warning)
{
    if (warning.reason == CULVERT_REASON_NONE) {
        culvert_log(&stats->core->log, CULVERT_LOG_ALWAYS,
                    "pml_culvert_paths excludes staged, but no other path could carry some data to "
                    "rank %u. Staging it anyway. Set pml_culvert_report to 1 to see why.",
                    warning.rank);
        return;
    }
    culvert_log(&stats->core->log, CULVERT_LOG_ALWAYS,
                "a large transfer to rank %u took the slower path %s, and not %s: %s. This is said "
                "once for the job. For details, run culvert-info or set pml_culvert_verbose to 1; "
                "for silence, set pml_culvert_warn_size to 0.",
                warning.rank, culvert_path_name(warning.path), culvert_path_name(warning.better),
                culvert_reason_text(warning.reason));
}

static void warn(culvert_stats_t *stats, warning_t warning)
{
    const uint64_t bit = UINT64_C(1) << warning.reason;
    if (stats->warned & bit) {
        return;
    }
    stats->warned |= bit;
    const uint64_t name = stats->core->launcher.name;
    const uint32_t rank = culvert_name_rank(name);
    culvert_peer_t *parent =
        rank > 0 && !stats->core->closing
            ? culvert_peer_find(stats->peers, name - rank + (rank - 1) / WARNING_FAN_IN)
            : NULL;
    culvert_header_t header = {.kind = CULVERT_KIND_WARNING};
    memcpy(&header.count, &warning, sizeof warning);
    if (parent != NULL) {
        culvert_peer_tell(parent, &header);
    }
    if (parent == NULL || parent->failed) {
        print_warning(stats, warning);
    }
}

culvert_status_t culvert_stats_warning_arrived(culvert_stats_t *stats, uint64_t word)
{
    warning_t warning;
    memcpy(&warning, &word, sizeof warning);
    if (warning.path >= CULVERT_PATH_COUNT || warning.better >= CULVERT_PATH_COUNT ||
        warning.reason >= CULVERT_REASON_COUNT) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "it sent a warning of an unknown kind");
    }
    warn(stats, warning);
    return CULVERT_OK;
}

static void warn_if_slow(culvert_stats_t *stats, const culvert_route_t *route, uint64_t bytes)
{
    const culvert_parameters_t *parameters = &stats->core->parameters;
    warning_t warning = {.rank = culvert_name_rank(stats->core->launcher.name),
                         .path = route->path};
    if (route->path == CULVERT_PATH_STAGED &&
        !culvert_paths_contain(parameters->paths, CULVERT_PATH_STAGED)) {
        warn(stats, warning);
    } else if (parameters->warn_size > 0 && bytes >= parameters->warn_size) {
        warning.better = culvert_route_missed(route);
        warning.reason = route->refused[warning.better];
        if (warning.better != route->path) {
            warn(stats, warning);
        }
    }
}

/* Without memory to remember it, a decision is logged again. */
static bool is_new(culvert_stats_t *stats, uint64_t subject, bool on_device,
                   culvert_algorithm_t algorithm, const culvert_route_t *route)
{
    for (culvert_entry_t *entry = culvert_table_first(&stats->decisions, subject); entry != NULL;
         entry = culvert_table_next(&stats->decisions, entry)) {
        const decision_t *known = CULVERT_CONTAINER(entry, decision_t, entry);
        if (known->on_device == on_device && known->algorithm == algorithm &&
            memcmp(&known->route, route, sizeof *route) == 0) {
            return false;
        }
    }
    decision_t *decision = malloc(sizeof *decision);
    if (decision != NULL) {
        *decision = (decision_t){.on_device = on_device, .algorithm = algorithm, .route = *route};
        culvert_table_append(&stats->decisions, &decision->entry, subject);
        culvert_list_append(&stats->all_decisions, &decision->link);
    }
    return true;
}

static void log_decision(const culvert_stats_t *stats, const char *what,
                         const culvert_route_t *route)
{
    char why[768];
    culvert_route_explain(route, "; ", "", why, sizeof why);
    culvert_log(&stats->core->log, CULVERT_LOG_DECISIONS, "%s took the path %s%s%s.", what,
                culvert_path_name(route->path), route->push ? ", pushed by its sender" : "", why);
}

CULVERT_APART void culvert_stats_message(culvert_stats_t *stats, culvert_peer_t *sender,
                                         culvert_traffic_t traffic, const culvert_buffer_t *buffer,
                                         const culvert_route_t *route)
{
    const uint64_t bytes = buffer->bytes;
    const uint64_t name = sender != NULL ? sender->name : stats->core->launcher.name;
    const bool on_device = buffer->gpu != NULL;
    culvert_tally_route(&stats->tally, traffic, route, bytes);
    culvert_volume_add(sender != NULL ? &sender->delivered[route->path]
                                      : &stats->delivered_to_self[route->path],
                       bytes);
    warn_if_slow(stats, route, bytes);
    if (stats->core->log.verbosity >= CULVERT_LOG_DECISIONS &&
        is_new(stats, name, on_device, CULVERT_ALGORITHM_COUNT, route)) {
        char what[96];
        snprintf(what, sizeof what, "a message of %s from process %u to %s memory",
                 culvert_format_bytes(bytes).text, culvert_name_rank(name),
                 on_device ? "device" : "host");
        log_decision(stats, what, route);
    }
}

void culvert_stats_collective(culvert_stats_t *stats, const char *name,
                              culvert_algorithm_t algorithm, const culvert_route_t *route,
                              uint64_t bytes)
{
    culvert_tally_route(&stats->tally, CULVERT_TRAFFIC_COLLECTIVES, route, bytes);
    stats->tally.totals[CULVERT_TRAFFIC_COLLECTIVES][route->path].by_algorithm[algorithm]++;
    culvert_count(&stats->collectives[algorithm], 1);
    warn_if_slow(stats, route, bytes);
    if (stats->core->log.verbosity >= CULVERT_LOG_DECISIONS &&
        is_new(stats, (uintptr_t)name, true, algorithm, route)) {
        char what[128];
        snprintf(what, sizeof what, "%s of %s, by the algorithm %s,", name,
                 culvert_format_bytes(bytes).text, culvert_algorithm_name(algorithm));
        log_decision(stats, what, route);
    }
}

void culvert_stats_call(culvert_stats_t *stats, culvert_traffic_t traffic, const char *name,
                        const culvert_route_t *route, uint64_t bytes)
{
    culvert_tally_route(&stats->tally, traffic, route, bytes);
    warn_if_slow(stats, route, bytes);
    if (stats->core->log.verbosity >= CULVERT_LOG_DECISIONS &&
        is_new(stats, (uintptr_t)name, true, CULVERT_ALGORITHM_COUNT, route)) {
        char what[128];
        snprintf(what, sizeof what, "%s of %s", name, culvert_format_bytes(bytes).text);
        log_decision(stats, what, route);
    }
}

void culvert_stats_open(culvert_stats_t *stats, culvert_peers_t *peers)
{
    /* Most pages of the tally are never written, and so take no memory. */
    if (stats->core != NULL) {
        memset(stats, 0, sizeof *stats);
    }
    stats->core = peers->core;
    stats->peers = peers;
    culvert_list_init(&stats->all_decisions);
}

void culvert_stats_close(culvert_stats_t *stats)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&stats->all_decisions)) != NULL;) {
        free(CULVERT_CONTAINER(link, decision_t, link));
    }
    culvert_table_clear(&stats->decisions);
}
