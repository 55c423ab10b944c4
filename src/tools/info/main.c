/* culvert-info's command line. */
#include "tools/info/check.h"
#include "tools/info/survey.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USAGE_ERROR 2

typedef struct {
    bool json;
    bool check;
} options_t;

static const char help[] =
    "Usage: culvert-info [--json] [--mca NAME VALUE]...\n"
    "       culvert-run -np N culvert-info --check [--json]\n"
    "Says whether this machine will do CUDA IPC and GPUDirect RDMA, and if not, why\n"
    "not and what to do. It shows what each GPU and NIC claims, and tries it.\n\n"
    "  --mca NAME VALUE  set one of Culvert's parameters, as mpirun does\n"
    "  --check           send data of each kind of memory between all ranks, verify\n"
    "                    it, and print the paths that it took\n"
    "  --json            print JSON\n"
    "  --help, --version\n\n"
    "Example: culvert-info --mca pml_culvert_paths ^ipc,ipc-bounce\n";

__attribute__((noreturn, format(printf, 1, 2))) static void refuse(const char *format, ...)
{
    /* If the other ranks failed, mpirun would stop rank 0 before it has spoken. */
    if (tool_rank() != 0) {
        exit(EXIT_SUCCESS);
    }
    va_list arguments;
    va_start(arguments, format);
    fputs("culvert-info: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs(".\n", stderr);
    va_end(arguments);
    exit(USAGE_ERROR);
}

static void set_parameter(const char *name, const char *value)
{
    bool exact = false;
    char variable[128];
    const culvert_parameter_t *nearest = culvert_parameter_nearest(name, strlen(name), &exact);
    if (!exact && strstr(name, "culvert") != NULL) {
        refuse("%s is not a parameter. The nearest is %s_culvert_%s", name, nearest->framework,
               nearest->name);
    }
    if (!exact) {
        refuse("%s is not one of Culvert's parameters. Paths are chosen by pml_culvert_paths",
               name);
    }
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", name);
    if (setenv(variable, value, true) != 0) {
        tool_abort("out of host memory");
    }
}

static options_t parse(int count, char **arguments)
{
    options_t options = {0};
    for (int i = 1; i < count; i++) {
        const char *option = arguments[i];
        if (strcmp(option, "--json") == 0) {
            options.json = true;
        } else if (strcmp(option, "--check") == 0) {
            options.check = true;
        } else if (strcmp(option, "--mca") == 0 || strcmp(option, "-mca") == 0) {
            if (i + 2 >= count) {
                refuse("--mca takes a name and a value");
            }
            set_parameter(arguments[i + 1], arguments[i + 2]);
            i += 2;
        } else if (strcmp(option, "--help") == 0 || strcmp(option, "-h") == 0) {
            fputs(help, stdout);
            exit(EXIT_SUCCESS);
        } else if (strcmp(option, "--version") == 0) {
            puts("culvert-info " PACKAGE_VERSION);
            exit(EXIT_SUCCESS);
        } else {
            refuse("\"%s\" is not an option. See --help", option);
        }
    }
    return options;
}

/* UCX warns on standard output, which would spoil the JSON. The large buffer keeps the reports of
 * several nodes apart. */
static FILE *take_standard_output(void)
{
    static char buffer[1 << 16];
    const int descriptor = dup(STDOUT_FILENO);
    FILE *stream = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    if (stream == NULL || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ||
        setvbuf(stream, buffer, _IOFBF, sizeof buffer) != 0) {
        tool_abort("standard output: %s", strerror(errno));
    }
    return stream;
}

static void survey_node(bool json, FILE *stream)
{
    static survey_t survey;
    partner_start(&survey.partner);
    if (survey_open_mpi(&survey) != CULVERT_OK) {
        refuse("%s", culvert_cause());
    }
    survey_ucx(&survey);
    survey_gpus(&survey);
    partner_stop(&survey.partner);
    survey_network(&survey);
    survey_routes(&survey);
    (json ? survey_print_json : survey_print_text)(&survey, stream);
    culvert_core_close(&survey.core);
}

int main(int count, char **arguments)
{
    const options_t options = parse(count, arguments);
    FILE *stream = take_standard_output();
    int status = EXIT_SUCCESS;
    if (options.check) {
        status = check_run(options.json, stream);
    } else if (tool_local_rank(0) == 0) {
        survey_node(options.json, stream);
    }
    if (ferror(stream) || fclose(stream) != 0) {
        tool_abort("standard output: %s", strerror(errno));
    }
    return status;
}
