/* The report: at MPI_Finalize one for the job, gathered and printed by rank 0, and at MPI_Abort the
 * caller's own. */
#include "common/runtime.h"

#include "route/report.h"

#include <errno.h>
#include <limits.h>

#define COUNTERS_IN(member) ((int)(sizeof(member) / sizeof(unsigned long long)))

/* All ranks must take part or none, whatever each was given, so rank 0's setting decides. */
static unsigned what_is_wanted(const culvert_runtime_t *runtime)
{
    const uint64_t first = (uint64_t)culvert_name_job(runtime->core.launcher.name) << 32;
    void *address = NULL;
    size_t bytes = 0;
    const culvert_status_t status =
        first == runtime->core.launcher.name
            ? culvert_peers_own_address(&runtime->peers, &address, &bytes)
            : runtime->core.launcher.look_up(first, &address, &bytes);
    const unsigned wanted = status == CULVERT_OK && bytes >= sizeof(culvert_peer_address_t)
                                ? ((culvert_peer_address_t *)address)->report
                                : 0;
    free(address);
    return wanted;
}

static void add_flows(const culvert_runtime_t *runtime, uint64_t from,
                      const culvert_volume_t volumes[CULVERT_PATH_COUNT], FILE *flows)
{
    const uint64_t own = runtime->core.launcher.name;
    for (culvert_path_t path = 0; path < CULVERT_PATH_COUNT; path++) {
        const culvert_flow_t flow = {culvert_name_job(from) == culvert_name_job(own)
                                         ? culvert_name_rank(from)
                                         : CULVERT_OTHER_JOB,
                                     culvert_name_rank(own), path, volumes[path]};
        if (flow.volume.operations > 0) {
            fwrite(&flow, sizeof flow, 1, flows);
        }
    }
}

/* This rank's flows, which the caller frees. NULL without memory. */
static char *own_flows(culvert_runtime_t *runtime, size_t *bytes)
{
    char *flows = NULL;
    FILE *stream = open_memstream(&flows, bytes);
    if (stream == NULL) {
        return NULL;
    }
    culvert_ompi_lock();
    add_flows(runtime, runtime->core.launcher.name, runtime->stats.delivered_to_self, stream);
    CULVERT_LIST_EACH(link, &runtime->peers.all) {
        const culvert_peer_t *peer = CULVERT_CONTAINER(link, culvert_peer_t, link);
        add_flows(runtime, peer->name, peer->delivered, stream);
    }
    culvert_ompi_unlock();
    if (fclose(stream) != 0) {
        *bytes = 0;
    }
    return flows;
}

static int compare_flows(const void *left, const void *right)
{
    const culvert_flow_t *a = left;
    const culvert_flow_t *b = right;
    return a->from != b->from ? (a->from > b->from) - (a->from < b->from)
           : a->to != b->to   ? (a->to > b->to) - (a->to < b->to)
                              : (a->path > b->path) - (a->path < b->path);
}

/* Rank 0 has room for all, or tells the others that it has not. The caller frees them. */
static culvert_flow_t *gather_flows(const culvert_runtime_t *runtime, const char *own, int bytes,
                                    size_t *count)
{
    const size_t ranks = runtime->core.launcher.job_size;
    const bool root = culvert_name_rank(runtime->core.launcher.name) == 0;
    long long total = bytes;
    PMPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    int *sizes = root ? calloc(2 * ranks, sizeof *sizes) : NULL;
    culvert_flow_t *all = root && total <= INT_MAX ? malloc(total + 1) : NULL;
    int ready = sizes != NULL && all != NULL;
    PMPI_Bcast(&ready, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (ready) {
        PMPI_Gather(&bytes, 1, MPI_INT, sizes, 1, MPI_INT, 0, MPI_COMM_WORLD);
        int *places = sizes != NULL ? sizes + ranks : NULL;
        for (size_t rank = 1; places != NULL && rank < ranks; rank++) {
            places[rank] = places[rank - 1] + sizes[rank - 1];
        }
        ready = PMPI_Gatherv(own, bytes, MPI_BYTE, all, sizes, places, MPI_BYTE, 0,
                             MPI_COMM_WORLD) == MPI_SUCCESS;
    }
    free(sizes);
    *count = ready && all != NULL ? total / sizeof *all : 0;
    if (*count > 0) {
        qsort(all, *count, sizeof *all, compare_flows);
    } else if (root && !ready) {
        culvert_log(&runtime->core.log, CULVERT_LOG_ALWAYS,
                    "the report has no room for its peers.");
    }
    return all;
}

static void write_notes(const culvert_runtime_t *runtime, char *notes, size_t capacity)
{
    notes[0] = '\0';
    CULVERT_LIST_EACH(link, &runtime->core.gpus.all) {
        const culvert_fabric_t *fabric = &CULVERT_CONTAINER(link, culvert_gpu_t, link)->fabric;
        if (fabric->tried && !fabric->works) {
            snprintf(notes, capacity, "rank 0 uses no fabric handles (%s)\n", fabric->cause);
        }
    }
    CULVERT_LIST_EACH(link, &runtime->core.gpudirects.all) {
        char text[3 * CULVERT_CAUSE_BYTES];
        const size_t used = strlen(notes);
        culvert_gpudirect_explain(CULVERT_CONTAINER(link, culvert_gpudirect_t, link), text,
                                  sizeof text);
        if (snprintf(notes + used, capacity - used, "on rank 0, %s\n", text) >=
            (int)(capacity - used)) {
            notes[used] = '\0';
        }
    }
}

static bool save(const culvert_runtime_t *runtime, const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    const bool written = file != NULL && fputs(text, file) >= 0;
    if (file != NULL && fclose(file) == 0 && written) {
        return true;
    }
    culvert_log(&runtime->core.log, CULVERT_LOG_ALWAYS,
                "the report cannot be written to %s (%s). Here it is.", path, strerror(errno));
    return false;
}

static void print(const culvert_runtime_t *runtime, const culvert_report_t *report, bool json)
{
    /* One write, so that the ranks' own output does not cut it up. */
    const char *path = (const char *)(uintptr_t)runtime->core.parameters.report_file;
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (stream == NULL) {
        return;
    }
    (json ? culvert_report_json : culvert_report_table)(report, stream);
    /* A spawned job would overwrite its parent's file. */
    MPI_Comm parent = MPI_COMM_NULL;
    PMPI_Comm_get_parent(&parent);
    if (fclose(stream) == 0 &&
        (path == NULL || parent != MPI_COMM_NULL || !save(runtime, path, text))) {
        fflush(stdout);
        fputs(text, stderr);
    }
    free(text);
}

void culvert_ompi_report(void)
{
    culvert_runtime_t *runtime = &culvert_ompi_runtime;
    const unsigned wanted = what_is_wanted(runtime);
    if (wanted == 0) {
        return;
    }
    /* The tallies are copied, so that the report's own messages stay out of them. They are static,
     * since they would fill a small stack. */
    static culvert_tally_t own;
    static culvert_tally_t job;
    static char notes[8192];
    culvert_ompi_lock();
    own = runtime->stats.tally;
    const unsigned long long owners_found = runtime->core.owners.found;
    culvert_ompi_unlock();
    culvert_report_t report = {
        .ranks = runtime->core.launcher.job_size, .tally = &job, .notes = notes};
    culvert_flow_t *flows = NULL;
    if (wanted & CULVERT_REPORT_PEERS) {
        size_t bytes = 0;
        char *mine = own_flows(runtime, &bytes);
        report.flows = flows = gather_flows(runtime, mine, (int)bytes, &report.flow_count);
        free(mine);
    }
    if (PMPI_Reduce(own.totals, job.totals, COUNTERS_IN(own.totals), MPI_UNSIGNED_LONG_LONG,
                    MPI_SUM, 0, MPI_COMM_WORLD) == MPI_SUCCESS &&
        PMPI_Reduce(own.largest, job.largest, COUNTERS_IN(own.largest), MPI_UNSIGNED_LONG_LONG,
                    MPI_MAX, 0, MPI_COMM_WORLD) == MPI_SUCCESS &&
        PMPI_Reduce(&runtime->core.engine.launches, &report.launches, 1, MPI_UNSIGNED_LONG_LONG,
                    MPI_SUM, 0, MPI_COMM_WORLD) == MPI_SUCCESS &&
        PMPI_Reduce(&runtime->coll.nccl.calls, &report.nccl_calls, 1, MPI_UNSIGNED_LONG_LONG,
                    MPI_SUM, 0, MPI_COMM_WORLD) == MPI_SUCCESS &&
        PMPI_Reduce(&owners_found, &report.owners_found, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, 0,
                    MPI_COMM_WORLD) == MPI_SUCCESS &&
        culvert_name_rank(runtime->core.launcher.name) == 0) {
        write_notes(runtime, notes, sizeof notes);
        print(runtime, &report, wanted & CULVERT_REPORT_JSON);
    }
    free(flows);
}

/* The other ranks cannot be asked. The lock is not taken, since a signal handler may call MPI_Abort
 * while its thread holds it, so this reads only counters. */
void culvert_ompi_report_abort(void)
{
    const culvert_runtime_t *runtime = &culvert_ompi_runtime;
    const culvert_parameters_t *parameters = &runtime->core.parameters;
    if (culvert_ompi_is_running() && (parameters->report != 0 || parameters->report_file != 0)) {
        const culvert_report_t report = {.ranks = runtime->core.launcher.job_size,
                                         .aborted = true,
                                         .rank = culvert_name_rank(runtime->core.launcher.name),
                                         .launches = runtime->core.engine.launches,
                                         .owners_found = runtime->core.owners.found,
                                         .nccl_calls = runtime->coll.nccl.calls,
                                         .tally = &runtime->stats.tally,
                                         .notes = ""};
        print(runtime, &report, parameters->report & CULVERT_REPORT_JSON);
    }
}
