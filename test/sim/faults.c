/* Counts calls, refuses those that the real driver would, and makes chosen ones fail. */
#include "sim.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FUNCTIONS 256

typedef struct {
    char name[48];
    const char *caller; /* its __func__, once seen */
    bool unsafe_in_capture;
    unsigned long calls;
    unsigned skip;
    unsigned count;
    CUresult error;
} function_t;

static function_t functions[MAX_FUNCTIONS];

/* Those that driver 580 refuses during a capture, unless the modes are relaxed. */
static bool is_unsafe_in_capture(const char *name)
{
    static const char *const names[] = {"cuEventQuery",
                                        "cuEventSynchronize",
                                        "cuMemAlloc",
                                        "cuMemFree",
                                        "cuMemFreeHost",
                                        "cuMemHostRegister",
                                        "cuMemHostUnregister",
                                        "cuMemPoolDestroy",
                                        "cuMemPoolExportPointer",
                                        "cuMemPoolExportToShareableHandle",
                                        "cuMemPoolImportFromShareableHandle",
                                        "cuMemPoolImportPointer",
                                        "cuMemPoolSetAccess",
                                        "cuModuleUnload",
                                        "cuPointerSetAttribute",
                                        "cuStreamQuery",
                                        "cuStreamSynchronize"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        if (strcmp(names[i], name) == 0) {
            return true;
        }
    }
    return false;
}

/* A version suffix does not count. */
static function_t *find(const char *name)
{
    for (const function_t *known = functions; known->name[0] != '\0'; known++) {
        if (known->caller == name) {
            return &functions[known - functions];
        }
    }
    char plain[sizeof functions[0].name];
    snprintf(plain, sizeof plain, "%.*s", (int)strcspn(name, "_"), name);
    function_t *function = functions;
    while (function->name[0] != '\0' && strcmp(function->name, plain) != 0 &&
           function < &functions[MAX_FUNCTIONS - 2]) {
        function++;
    }
    memcpy(function->name, plain, sizeof plain);
    function->unsafe_in_capture = is_unsafe_in_capture(plain);
    return function;
}

CUresult sim_intercept(const char *name)
{
    SIM_REQUIRE(sim_settings.initialised, CUDA_ERROR_NOT_INITIALIZED);
    function_t *function = find(name);
    function->caller = name;
    function->calls++;
    /* The real driver lets a few calls through, but promises none. */
    SIM_REQUIRE(!sim_in_host_function(), CUDA_ERROR_NOT_PERMITTED);
    if (function->unsafe_in_capture) {
        SIM_TRY(sim_capture_check_unsafe_call());
    }
    if (function->count == 0) {
        return CUDA_SUCCESS;
    }
    if (function->skip > 0) {
        function->skip--;
        return CUDA_SUCCESS;
    }
    function->count--;
    return function->error;
}

static void arm(const char *name, unsigned skip, unsigned count, CUresult error)
{
    function_t *function = find(name);
    function->skip = skip;
    function->count = count;
    function->error = error;
}

void culvert_sim_fail(const char *function, unsigned skip, unsigned count, CUresult error)
{
    SIM_LOCKED;
    arm(function, skip, count, error);
}

unsigned long culvert_sim_calls(const char *function)
{
    SIM_LOCKED;
    return find(function)->calls;
}

void sim_faults_from_environment(void)
{
    const char *list = getenv("CULVERT_SIM_FAIL");
    while (list != NULL && *list != '\0') {
        char name[sizeof functions[0].name];
        const size_t length = strcspn(list, ",");
        snprintf(name, sizeof name, "%.*s", (int)length, list);
        char *code = strchr(name, '=');
        CUresult error = CUDA_ERROR_UNKNOWN;
        if (code != NULL) {
            *code = '\0';
            error = (CUresult)strtol(code + 1, NULL, 10);
        }
        arm(name, 0, UINT_MAX, error);
        list += length + (list[length] == ',');
    }
}
