#include "tools/tune/results.h"

#include "base/parameters.h"
#include "base/quantity.h"

#include <inttypes.h>
#include <string.h>

/* It changes only if a file's settings would come to mean something else. */
#define FILE_FORMAT 1

typedef struct {
    char text[48];
} word_t;

static word_t full_name(knob_id_t knob)
{
    word_t name;
    snprintf(name.text, sizeof name.text, "%s_culvert_%s", knobs[knob].framework, knobs[knob].name);
    return name;
}

/* Exact, and with no space, as a parameter's value has to be. */
static word_t value_text(uint64_t value)
{
    static const char *const suffixes[] = {"", "k", "m", "g"};
    size_t power = 0;
    for (; value > 0 && value % 1024 == 0 && power < 3; power++) {
        value /= 1024;
    }
    word_t word;
    snprintf(word.text, sizeof word.text, "%" PRIu64 "%s", value, suffixes[power]);
    return word;
}

static void print_knob(FILE *stream, const char *margin, const outcome_t *outcome, knob_id_t knob)
{
    static const char *const remarks[] = {[VERDICT_IRRELEVANT] = "needs ",
                                          [VERDICT_NO_TIME] = "ran out of time",
                                          [VERDICT_NO_GAIN] = "no other value was clearly faster",
                                          [VERDICT_SLOWER_SOMEWHERE] =
                                              "a faster value slowed some work",
                                          [VERDICT_FASTER] = "faster"};
    const verdict_t verdict = outcome->verdicts[knob];
    fprintf(stream, "%s%-31s %6s %6s  %s%s\n", margin, full_name(knob).text,
            value_text(outcome->before.values[knob]).text,
            value_text(outcome->after.values[knob]).text, remarks[verdict],
            verdict == VERDICT_IRRELEVANT ? knobs[knob].needs : "");
}

static void print_evidence(FILE *stream, const char *margin, const job_t *job,
                           const comparison_t *evidence)
{
    for (int row = 0; row < evidence->rows; row++) {
        const probe_t *probe = evidence->tasks[row].probe;
        word_t partner = {""};
        char work[128];
        if (probe->party < PARTY_ALL) {
            snprintf(partner.text, sizeof partner.text, ", with rank %d",
                     job->shape.partners[probe->party]);
        }
        snprintf(work, sizeof work, "%s%s %s, %s%s",
                 probe->form == CULVERT_FORM_NON_BLOCKING ? "non-blocking " : "", probe->work,
                 culvert_format_bytes(evidence->tasks[row].bytes).text,
                 memory_kind_name(probe->memory), partner.text);
        fprintf(stream, "%s    %-42s %9.1f -> %9.1f us  %.2f\n", margin, work,
                median_of(evidence->before[row], evidence->repeats),
                median_of(evidence->after[row], evidence->repeats), row_ratio(evidence, row));
    }
}

void results_print(FILE *stream, const char *margin, const job_t *job, const outcome_t *outcome)
{
    fprintf(stream, "%sMeasured with %d ranks on %d node%s%s. Rank 0 is on %s, with %s.\n", margin,
            job->ranks, job->nodes, job->nodes == 1 ? "" : "s",
            job->shape.host ? "" : ", for device buffers only", job->host, job->gpu);
    fprintf(stream, "%s%-31s %6s %6s\n", margin, "parameter", "before", "after");
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        print_knob(stream, margin, outcome, knob);
        if (outcome->verdicts[knob] == VERDICT_FASTER) {
            print_evidence(stream, margin, job, &outcome->evidence[knob]);
        }
    }
}

static bool is_default(knob_id_t knob, uint64_t value)
{
#define DEFAULT_OF(framework, name, unit, default_value, ...) {#name, default_value},
    static const char *const defaults[][2] = {CULVERT_PARAMETERS(DEFAULT_OF)};
    for (size_t i = 0; i < CULVERT_PARAMETER_COUNT; i++) {
        uint64_t usual = 0;
        if (strcmp(defaults[i][0], knobs[knob].name) == 0) {
            return culvert_parse_bytes(defaults[i][1], &usual) && usual == value;
        }
    }
    return false;
}

/*
 * Open MPI 4 and 5 have different parsers. Both take whole lines of "--mca NAME VALUE" with single
 * spaces, and comments from the first column. A comment comes last because 5 drops the last
 * character of a file that an editor has left without its final newline.
 */
void results_print_file(FILE *stream, const job_t *job, const outcome_t *outcome)
{
    char date[16] = "";
    const time_t now = time(NULL);
    strftime(date, sizeof date, "%F", gmtime_r(&now, &(struct tm){0}));
    fprintf(stream,
            "# culvert-tune format %d\n"
            "# Written by culvert-tune " PACKAGE_VERSION " on %s, for: mpirun --tune FILE\n#\n",
            FILE_FORMAT, date);
    results_print(stream, "# ", job, outcome);
    fputs("#\n", stream);
    for (knob_id_t knob = 0; knob < KNOB_COUNT; knob++) {
        const uint64_t value = outcome->after.values[knob];
        /* What the job was started with is part of what was measured. */
        if (value != outcome->before.values[knob] || !is_default(knob, value)) {
            fprintf(stream, "--mca %s %s\n", full_name(knob).text, value_text(value).text);
        }
    }
    fputs("# Parameters that are not set here keep their defaults.\n", stream);
}
