/* culvert-tune's command line. MPI's errors are fatal, as they are by default. */
#include "base/quantity.h"
#include "base/util.h"
#include "tools/tune/live.h"
#include "tools/tune/results.h"
#include "tools/tune/save.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USAGE_ERROR 2
#define MOST_SECONDS 3600

typedef struct {
    const char *output;
    uint64_t seconds;
    bool force;
    bool device_only;
} options_t;

static const char help[] =
    "Usage: culvert-run -np RANKS culvert-tune [OPTION]...\n"
    "Measures which of Culvert's parameters are better set otherwise on this machine, and\n"
    "writes them to a file for \"mpirun --tune FILE\". Start it as you start your own jobs.\n\n"
    "  -o, --output FILE  the file to write (default: culvert-tune.conf)\n"
    "  --force            replace it if it exists\n"
    "  --seconds N        the most time to take (default: 50)\n"
    "  --device-only      accept settings that slow down calls on host buffers\n"
    "  --help, --version";

__attribute__((noreturn)) static void answer(const char *text)
{
    exit(tool_rank() == 0 && puts(text) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static culvert_status_t take_option(options_t *options, int option, const char *argument)
{
    switch (option) {
    case 'o':
        options->output = optarg;
        return *optarg != '\0' && strchr(optarg, ',') == NULL
                   ? CULVERT_OK
                   : CULVERT_FAIL(
                         CULVERT_ERROR_ARGUMENT,
                         "--output cannot be \"%s\". mpirun --tune needs a name, with no comma",
                         optarg);
    case 's':
        return culvert_parse_number(optarg, &options->seconds) && options->seconds > 0 &&
                       options->seconds <= MOST_SECONDS
                   ? CULVERT_OK
                   : CULVERT_FAIL(CULVERT_ERROR_ARGUMENT,
                                  "--seconds cannot be \"%s\". It takes a number from 1 to %d",
                                  optarg, MOST_SECONDS);
    case 'f':
        options->force = true;
        return CULVERT_OK;
    case 'd':
        options->device_only = true;
        return CULVERT_OK;
    case 'h':
        answer(help);
    case 'v':
        answer("culvert-tune " PACKAGE_VERSION);
    default:
        return CULVERT_FAIL(CULVERT_ERROR_ARGUMENT,
                            "\"%s\" is not an option, or lacks its value. See --help", argument);
    }
}

static culvert_status_t parse(options_t *options, int count, char **arguments)
{
    static const struct option known[] = {{"output", required_argument, NULL, 'o'},
                                          {"seconds", required_argument, NULL, 's'},
                                          {"force", no_argument, NULL, 'f'},
                                          {"device-only", no_argument, NULL, 'd'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'v'},
                                          {0}};
    culvert_status_t status = CULVERT_OK;
    opterr = 0;
    for (int option; status == CULVERT_OK &&
                     (option = getopt_long(count, arguments, "ho:", known, NULL)) != -1;) {
        status = take_option(options, option, arguments[optind - 1]);
    }
    return status == CULVERT_OK && optind < count ? take_option(options, '?', arguments[optind])
                                                  : status;
}

static int complain(int exit_status)
{
    dprintf(STDERR_FILENO, "culvert-tune: %s.\n", culvert_cause());
    return exit_status;
}

static culvert_status_t check_job(const options_t *options, int rank, int ranks)
{
    if (ranks < 2 || !live_open()) {
        return CULVERT_FAIL(
            CULVERT_ERROR_UNSUPPORTED, "%s. Start it with: culvert-run -np 4 culvert-tune",
            ranks < 2 ? "it needs at least 2 ranks" : "this job does not run on Culvert");
    }
    if (!cuda_start(tool_local_rank(rank))) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED, "rank %d has no GPU", rank);
    }
    return rank == 0 ? save_check(options->output, options->force) : CULVERT_OK;
}

/* The first rank that has an objection speaks for all. */
static bool all_are_ready(const options_t *options)
{
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int objector = check_job(options, rank, ranks) == CULVERT_OK ? ranks : rank;
    MPI_Allreduce(MPI_IN_PLACE, &objector, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (objector == rank) {
        complain(EXIT_FAILURE);
    }
    return objector == ranks;
}

static int report(const options_t *options, const job_t *job, const outcome_t *outcome)
{
    results_print(stdout, "", job, outcome);
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (stream != NULL) {
        results_print_file(stream, job, outcome);
    }
    const culvert_status_t status = stream != NULL && fclose(stream) == 0
                                        ? save_text(options->output, options->force, text)
                                        : CULVERT_OUT_OF_MEMORY("the file");
    free(text);
    if (status != CULVERT_OK) {
        return complain(EXIT_FAILURE);
    }
    printf("Use these settings with: culvert-run --tune %s ...\n", options->output);
    return EXIT_SUCCESS;
}

static int tune(const options_t *options, uint64_t start)
{
    static job_t job;
    static outcome_t outcome;
    job_open(&job, start, (double)options->seconds, !options->device_only);
    const settings_t settings = job.settings;
    search(&job.stopwatch, &job.shape, &settings, job.seconds, &outcome);
    job_close(&job);
    return job.rank == 0 ? report(options, &job, &outcome) : EXIT_SUCCESS;
}

int main(int count, char **arguments)
{
    const uint64_t start = culvert_now();
    options_t options = {.output = "culvert-tune.conf", .seconds = 50};
    if (parse(&options, count, arguments) != CULVERT_OK) {
        /* If another rank failed, mpirun might stop rank 0 before it has spoken. */
        return tool_rank() == 0 ? complain(USAGE_ERROR) : EXIT_SUCCESS;
    }
    MPI_Init(&count, &arguments);
    const int result = all_are_ready(&options) ? tune(&options, start) : EXIT_FAILURE;
    MPI_Finalize();
    return result;
}
