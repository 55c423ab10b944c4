/* culvert-bench's command line and output. */
#include "base/quantity.h"
#include "base/util.h"
#include "tools/bench/bench.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_ROWS 512
#define USAGE_ERROR 2
#define RESULT_WIDTH 6
#define PASSES_WIDTH 26

typedef struct {
    memory_kind_t memory;       /* MEMORY_KIND_COUNT: each row's own */
    memory_kind_t first_memory; /* of rank 0; MEMORY_KIND_COUNT: as the others */
    culvert_form_t form;
    uint64_t offset;
    uint64_t milliseconds;
    uint64_t passes;
    bool csv;
    bool context;
    bool no_floor;
    uint64_t start_bytes; /* 0: MPI_Init is not timed */
    row_t rows[MOST_ROWS];
    size_t row_count;
} options_t;

static const struct {
    const char *rows;
    memory_kind_t memory;
} standard_rows[] = {{"allreduce:8,64k,1m,16m,256m", MEMORY_DEVICE},
                     {"step:8,16m", MEMORY_DEVICE},
                     {"alltoall:16m", MEMORY_DEVICE},
                     {"bcast:16m", MEMORY_DEVICE},
                     {"allgather:16m", MEMORY_DEVICE},
                     {"reduce:16m", MEMORY_DEVICE},
                     {"reduce_scatter:16m", MEMORY_DEVICE},
                     {"scan:16m", MEMORY_DEVICE},
                     {"pingpong:8,64k,1m,64m", MEMORY_DEVICE},
                     {"pingpong:64m", MEMORY_IMPORTED},
                     {"pingpong:64m", MEMORY_POOL},
                     {"pingpong:64m", MEMORY_VMM_FD},
                     {"halo:32k", MEMORY_DEVICE},
                     {"stream:64k", MEMORY_DEVICE},
                     {"neighbours:1m", MEMORY_DEVICE},
                     {"subarrays:1m", MEMORY_DEVICE},
                     {"wait_allreduce:1m,256m", MEMORY_DEVICE},
                     {"wait_alltoall:256m", MEMORY_DEVICE},
                     {"wait_ring:1m,256m", MEMORY_DEVICE},
                     {"wait_kernel:256m", MEMORY_DEVICE},
                     {"gradients:102228128", MEMORY_DEVICE}};

static const work_t *const tables[] = {
    collective_works, message_works, halo_works,      churn_works, overlap_works,
    datatype_works,   series_works,  one_sided_works, half_works,  stream_works};
#define EACH_WORK(work)                                                                            \
    for (size_t table = 0; table < CULVERT_COUNT_OF(tables); table++)                              \
        for (const work_t *work = tables[table]; work->name != NULL; work++)

static void print_help(void)
{
    puts(
        "Usage: mpirun -np 4 culvert-bench [OPTION]... [WORK[:SIZE,SIZE...]]...\n"
        "Times MPI calls, checks their results, and times the floor: a bare kernel that moves the\n"
        "same data. With no WORK it runs the standard rows; with no SIZE, that work's.\n"
        "A SIZE such as 4..1g stands for each doubling from the one to the other.\n\n"
        "  --memory KIND   the kind of every buffer (default: device)\n"
        "  --first KIND    the kind of rank 0's buffers, if it is to differ; it leaves floors out\n"
        "  --form FORM     of collectives: blocking (the default), non-blocking or persistent\n"
        "  --offset BYTES  where buffers start in their allocation (default: 104)\n"
        "  --time MS       how long to time each row (default: 200)\n"
        "  --passes N      time the rows N times, in shuffled orders, and print the mean of the\n"
        "                  middle half, the fastest and the slowest (default: 1)\n"
        "  --context       create a CUDA context even if all buffers are host memory\n"
        "  --no-floor      leave the floors out\n"
        "  --start SIZE    time MPI_Init with a first message of this size, and no standard rows\n"
        "  --csv           print CSV\n"
        "  --help, --version\n\nWorks:");
    EACH_WORK(work) {
        printf("  %-14s  %s%s\n", work->name, work->help, work->pair ? " (2 ranks)" : "");
    }
    puts("\nKinds of memory:");
#define PRINT_KIND(enumerator, name, description) printf("  %-14s  %s\n", name, description);
    MEMORY_KINDS(PRINT_KIND)
}

__attribute__((noreturn)) static void refuse(const char *what, const char *text)
{
    if (tool_rank() == 0) {
        dprintf(STDERR_FILENO, "culvert-bench: \"%s\" is not %s. See --help.\n", text, what);
        exit(USAGE_ERROR);
    }
    /* mpirun would stop rank 0 before it has spoken. */
    exit(EXIT_SUCCESS);
}

static const work_t *work_named(const char *text)
{
    const size_t length = strcspn(text, ":");
    EACH_WORK(work) {
        if (strlen(work->name) == length && strncasecmp(work->name, text, length) == 0) {
            return work;
        }
    }
    refuse("a work", text);
}

static uint64_t size_named(const char *text, uint64_t unit)
{
    uint64_t bytes = 0;
    if (!culvert_parse_bytes(text, &bytes) || bytes == 0 || bytes % unit != 0 ||
        bytes / sizeof(float) > INT_MAX) {
        refuse("a size in whole elements, under 8 GiB", text);
    }
    return bytes;
}

static void add_rows(options_t *options, const char *text, memory_kind_t memory)
{
    const work_t *work = work_named(text);
    const uint64_t unit = strcmp(work->name, "halo") == 0 || strcmp(work->name, "pack") == 0
                              ? sizeof(double)
                              : sizeof(float);
    for (const char *next = strchr(text, ':'); next != NULL; next = strchr(next + 1, ',')) {
        char size[64];
        snprintf(size, sizeof size, "%.*s", (int)strcspn(next + 1, ","), next + 1);
        char *dots = strstr(size, "..");
        if (dots != NULL) {
            *dots = '\0';
        }
        const uint64_t first = size_named(size, unit);
        const uint64_t last = dots != NULL ? size_named(dots + 2, unit) : first;
        if (last < first) {
            refuse("a range that rises", text);
        }
        for (uint64_t bytes = first; bytes <= last; bytes *= 2) {
            if (options->row_count == MOST_ROWS) {
                refuse("among the first 512 rows", text);
            }
            options->rows[options->row_count++] = (row_t){
                work, bytes, options->memory != MEMORY_KIND_COUNT ? options->memory : memory,
                options->form};
        }
    }
}

/* With no work named, all of them. */
static void add_standard_rows(options_t *options, const work_t *work)
{
    const size_t before = options->row_count;
    for (size_t i = 0; i < CULVERT_COUNT_OF(standard_rows); i++) {
        const bool repeats =
            options->memory != MEMORY_KIND_COUNT && standard_rows[i].memory != MEMORY_DEVICE;
        if (!repeats && (work == NULL || work == work_named(standard_rows[i].rows))) {
            add_rows(options, standard_rows[i].rows, standard_rows[i].memory);
        }
    }
    if (work != NULL && options->row_count == before) {
        char text[64];
        snprintf(text, sizeof text, "%s:8,64k,1m", work->name);
        add_rows(options, text, MEMORY_DEVICE);
    }
}

static memory_kind_t memory_named(const char *text)
{
    for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        if (strcasecmp(memory_kind_name(kind), text) == 0) {
            return kind;
        }
    }
    refuse("a kind of memory", text);
}

static culvert_form_t form_named(const char *text)
{
    for (culvert_form_t form = 0; form < CULVERT_FORM_COUNT; form++) {
        if (strcasecmp(culvert_form_name(form), text) == 0) {
            return form;
        }
    }
    refuse("a form", text);
}

static void take_option(options_t *options, int option, const char *argument)
{
    switch (option) {
    case 'm':
        options->memory = memory_named(optarg);
        break;
    case '0':
        options->first_memory = memory_named(optarg);
        options->no_floor = true;
        break;
    case 'f':
        options->form = form_named(optarg);
        break;
    case 'o':
        if (!culvert_parse_bytes(optarg, &options->offset) ||
            options->offset % sizeof(float) != 0 || options->offset > INT_MAX) {
            refuse("an offset in whole floats", optarg);
        }
        break;
    case 't':
        if (!culvert_parse_number(optarg, &options->milliseconds)) {
            refuse("a number of milliseconds", optarg);
        }
        break;
    case 'p':
        if (!culvert_parse_number(optarg, &options->passes) || options->passes < 1 ||
            options->passes > MOST_PASSES) {
            refuse("a number of passes from 1 to 100", optarg);
        }
        break;
    case 'x':
        options->context = true;
        break;
    case 'n':
        options->no_floor = true;
        break;
    case 's':
        options->start_bytes = size_named(optarg, sizeof(float));
        break;
    case 'c':
        options->csv = true;
        break;
    case 'h':
        print_help();
        exit(EXIT_SUCCESS);
    case 'v':
        puts("culvert-bench " PACKAGE_VERSION);
        exit(EXIT_SUCCESS);
    default:
        refuse("an option, or lacks its value", argument);
    }
}

static void parse(options_t *options, int count, char **arguments)
{
    static const struct option known[] = {{"memory", required_argument, NULL, 'm'},
                                          {"offset", required_argument, NULL, 'o'},
                                          {"time", required_argument, NULL, 't'},
                                          {"passes", required_argument, NULL, 'p'},
                                          {"context", no_argument, NULL, 'x'},
                                          {"csv", no_argument, NULL, 'c'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'v'},
                                          {"form", required_argument, NULL, 'f'},
                                          {"no-floor", no_argument, NULL, 'n'},
                                          {"start", required_argument, NULL, 's'},
                                          {"first", required_argument, NULL, '0'},
                                          {0}};
    opterr = 0;
    for (int option; (option = getopt_long(count, arguments, "h", known, NULL)) != -1;) {
        take_option(options, option, arguments[optind - 1]);
    }
    for (int i = optind; i < count; i++) {
        if (strchr(arguments[i], ':') != NULL) {
            add_rows(options, arguments[i], MEMORY_DEVICE);
        } else {
            add_standard_rows(options, work_named(arguments[i]));
        }
    }
    if (optind == count && options->start_bytes == 0) {
        add_standard_rows(options, NULL);
    }
}

static row_t row_on(const options_t *options, row_t row, int rank)
{
    if (rank == 0 && options->first_memory != MEMORY_KIND_COUNT) {
        row.memory = options->first_memory;
    }
    return row;
}

/* Returns the name of this rank's GPU. */
static const char *start_gpu(const options_t *options)
{
    static char name[128] = "none";
    bool wanted = options->context || options->start_bytes > 0;
    for (size_t i = 0; i < options->row_count; i++) {
        wanted |= options->rows[i].memory != MEMORY_HOST ||
                  row_on(options, options->rows[i], 0).memory != MEMORY_HOST;
    }
    if (wanted) {
        if (!cuda_start(tool_local_rank(0))) {
            tool_abort("there is no GPU. Use --memory host, or culvert-run --sim");
        }
        CUDA(cuDeviceGetName, name, sizeof name, cuda_device());
    }
    return name;
}

static void print_heading(const options_t *options, const char *gpu)
{
    const bool range = options->passes > 1;
    if (options->csv) {
        printf("work,bytes,memory,ranks,microseconds,floor,result,gpu%s,algorithm_bandwidth,bus_"
               "bandwidth\n",
               range ? ",fastest,slowest" : "");
    } else {
        printf("GPU: %s. Median of the slowest rank, in microseconds. Bandwidths are in "
               "GB/s.\n%-14s %9s  %-12s %5s %12s %10s"
               "  %-*s %9s %9s\n",
               gpu, "work", "size", "memory", "ranks", "time", "floor",
               range ? RESULT_WIDTH + PASSES_WIDTH : RESULT_WIDTH,
               range ? "result  passes" : "result", "algbw", "busbw");
    }
    fflush(stdout);
}

/* After `used` characters of the result and the passes. */
static void print_bandwidths(const options_t *options, const row_t *row, const result_t *result,
                             int used)
{
    const int room = options->passes > 1 ? RESULT_WIDTH + PASSES_WIDTH : RESULT_WIDTH;
    if (row->work->bus_factor == NULL) {
        fputs(options->csv ? ",," : "", stdout);
        return;
    }
    const double algorithm = (double)row->bytes / result->microseconds / 1000;
    const double bus = algorithm * row->work->bus_factor(result->ranks);
    if (options->csv) {
        printf(",%.4g,%.4g", algorithm, bus);
    } else {
        printf("%*s %9.2f %9.2f", used < room ? room - used : 0, "", algorithm, bus);
    }
}

static void print_row(const options_t *options, const row_t *row, const summary_t *summary,
                      const char *gpu)
{
    const result_t *result = &summary->typical;
    char floor[24] = "";
    if (result->floor > 0) {
        snprintf(floor, sizeof floor, "%.2f", result->floor);
    }
    const memory_kind_t first = row_on(options, *row, 0).memory;
    char memory[32];
    snprintf(memory, sizeof memory, "%s%s%s", first != row->memory ? memory_kind_name(first) : "",
             first != row->memory ? "/" : "", memory_kind_name(row->memory));
    const char *verdict = result->right ? "right" : "WRONG";
    if (options->csv) {
        printf("%s,%zu,%s,%d,%.3f,%s,%s,%s", row->work->name, row->bytes, memory, result->ranks,
               result->microseconds, floor, verdict, gpu);
    } else {
        printf("%-14s %9s  %-12s %5d %12.3f %10s  %s", row->work->name,
               culvert_format_bytes(row->bytes).text, memory, result->ranks, result->microseconds,
               floor, verdict);
    }
    int used = (int)strlen(verdict);
    if (options->passes > 1) {
        used += printf(options->csv ? ",%.3f,%.3f" : "   %.3f to %.3f", summary->fastest,
                       summary->slowest);
    }
    print_bandwidths(options, row, result, used);
    putchar('\n');
    fflush(stdout);
}

/* Returns whether all data was right. */
static bool run_rows(const options_t *options, int rank, const char *gpu)
{
    static result_t results[MOST_ROWS][MOST_PASSES];
    const method_t method = {options->offset, (double)options->milliseconds / 1000,
                             !options->no_floor, 1};
    bool right = true;
    for (size_t pass = 0; pass < options->passes; pass++) {
        size_t order[MOST_ROWS];
        order_rows(order, options->row_count, pass, options->passes);
        for (size_t i = 0; i < options->row_count; i++) {
            const size_t row = order[i];
            results[row][pass] = measure(row_on(options, options->rows[row], rank), &method);
            right &= results[row][pass].right;
            if (rank == 0 && pass + 1 == options->passes) {
                const summary_t summary = summarise(results[row], options->passes);
                print_row(options, &options->rows[row], &summary, gpu);
            }
        }
    }
    return right;
}

int main(int count, char **arguments)
{
    static options_t options = {.memory = MEMORY_KIND_COUNT,
                                .first_memory = MEMORY_KIND_COUNT,
                                .offset = 104,
                                .milliseconds = 200,
                                .passes = 1};
    parse(&options, count, arguments);
    const char *gpu = start_gpu(&options);
    const row_t start_row = {&start_work, options.start_bytes, MEMORY_DEVICE,
                             CULVERT_FORM_BLOCKING};
    result_t start = {.right = true};
    if (options.start_bytes > 0) {
        start = measure_start(start_row, &count, &arguments);
    } else {
        MPI_Init(&count, &arguments);
    }
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2) {
        tool_abort("it needs at least 2 ranks. Start it with mpirun -np 4");
    }
    if (rank == 0) {
        print_heading(&options, gpu);
    }
    if (rank == 0 && options.start_bytes > 0) {
        const summary_t summary = summarise(&start, 1);
        print_row(&options, &start_row, &summary, gpu);
    }
    const bool right = run_rows(&options, rank, gpu) && start.right;
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
