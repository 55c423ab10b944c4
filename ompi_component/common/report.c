/* The report at MPI_Finalize: one table for the job, printed by rank 0. */
#include "common/runtime.h"

#define COUNTERS_IN(member) ((int)(sizeof(member) / sizeof(unsigned long long)))

/* All ranks must take part or none, whatever each was given, so rank 0's setting decides. */
static bool is_wanted(const culvert_context_t *context)
{
    const uint64_t first = (uint64_t)culvert_name_job(context->launcher.name) << 32;
    if (first == context->launcher.name) {
        return context->parameters.report;
    }
    void *card = NULL;
    size_t bytes = 0;
    const bool wanted = context->launcher.look_up(first, &card, &bytes) == CULVERT_OK &&
                        bytes >= sizeof(culvert_card_t) && ((culvert_card_t *)card)->report;
    free(card);
    return wanted;
}

static void print_fabric_cause(const culvert_context_t *context, FILE *stream)
{
    CULVERT_LIST_EACH(link, &context->gpus.all) {
        const culvert_fabric_t *fabric = &CULVERT_CONTAINER(link, culvert_gpu_t, link)->fabric;
        if (fabric->tried && !fabric->works) {
            fprintf(stream, "  rank 0 uses no fabric handles (%s)\n", fabric->cause);
            return;
        }
    }
}

static void print_gpudirect(const culvert_context_t *context, FILE *stream)
{
    CULVERT_LIST_EACH(link, &context->gpudirects.all) {
        char text[3 * CULVERT_CAUSE_BYTES];
        culvert_gpudirect_explain(CULVERT_CONTAINER(link, culvert_gpudirect_t, link), text,
                                  sizeof text);
        fprintf(stream, "  on rank 0, %s\n", text);
    }
}

static void print(const culvert_context_t *context, const culvert_tally_t *tally)
{
    /* One write, so that the ranks' own output does not cut the table up. */
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (stream == NULL) {
        return;
    }
    culvert_tally_print(tally, (int)context->launcher.job_size, stream);
    print_fabric_cause(context, stream);
    print_gpudirect(context, stream);
    if (fclose(stream) == 0) {
        fflush(stdout);
        fputs(text, stderr);
    }
    free(text);
}

void culvert_ompi_report(void)
{
    const culvert_context_t *context = &culvert_ompi_context;
    if (!is_wanted(context)) {
        return;
    }
    /* A copy, so that the report's own messages stay out of it. */
    culvert_tally_t own = context->tally;
    culvert_tally_t job;
    if (PMPI_Reduce(own.totals, job.totals, COUNTERS_IN(own.totals), MPI_UNSIGNED_LONG_LONG,
                    MPI_SUM, 0, MPI_COMM_WORLD) == MPI_SUCCESS &&
        PMPI_Reduce(own.largest, job.largest, COUNTERS_IN(own.largest), MPI_UNSIGNED_LONG_LONG,
                    MPI_MAX, 0, MPI_COMM_WORLD) == MPI_SUCCESS &&
        culvert_name_rank(context->launcher.name) == 0) {
        print(context, &job);
    }
}
