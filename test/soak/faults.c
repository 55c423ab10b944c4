/* Failures of the simulated driver. They are the process's, whichever thread chose them. */
#include "soak.h"

#define AT_ONCE 3

/* The calls that Culvert can do without. It needs those that copy or identify a buffer, and one
 * that fails to free something leaks it. */
static const char *const functions[] = {"cuEventCreate",
                                        "cuEventRecord",
                                        "cuIpcGetMemHandle",
                                        "cuIpcOpenMemHandle",
                                        "cuLaunchKernel",
                                        "cuMemAddressReserve",
                                        "cuMemAlloc",
                                        "cuMemCreate",
                                        "cuMemExportToShareableHandle",
                                        "cuMemHostRegister",
                                        "cuMemImportFromShareableHandle",
                                        "cuMemMap",
                                        "cuMemPoolExportPointer",
                                        "cuMemPoolExportToShareableHandle",
                                        "cuMemPoolImportFromShareableHandle",
                                        "cuMemPoolImportPointer",
                                        "cuMemPoolSetAccess",
                                        "cuMemRetainAllocationHandle",
                                        "cuMemSetAccess",
                                        "cuMemcpy2DAsync",
                                        "cuModuleLoadData",
                                        "cuStreamBatchMemOp"};

typedef struct {
    const char *function;
    unsigned after;
    unsigned count;
    CUresult error;
    unsigned long calls_before;
} fault_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fault_t faults[AT_ONCE];
static unsigned pauses;
static uint64_t failures;

static void arm(void)
{
    for (fault_t *fault = faults; pauses == 0 && fault < faults + AT_ONCE; fault++) {
        if (fault->count > 0) {
            sim_fail(fault->function, fault->after, fault->count, fault->error);
            fault->calls_before = sim_calls(fault->function);
        }
    }
}

/* Each fault keeps what is left of it. */
static void disarm(void)
{
    for (fault_t *fault = faults; pauses == 0 && fault < faults + AT_ONCE; fault++) {
        if (fault->count > 0) {
            const unsigned long calls = sim_calls(fault->function) - fault->calls_before;
            sim_fail(fault->function, 0, 0, CUDA_SUCCESS);
            const unsigned spared = culvert_min(calls, fault->after);
            const unsigned failed = culvert_min(calls - spared, fault->count);
            fault->after -= spared;
            fault->count -= failed;
            failures += failed;
        }
    }
}

void faults_choose(worker_t *worker)
{
    uint64_t state = worker->whim;
    const int first = below(&state, CULVERT_COUNT_OF(functions));
    pthread_mutex_lock(&lock);
    disarm();
    for (int i = 0; i < AT_ONCE; i++) {
        faults[i].function = functions[(first + 7 * i) % CULVERT_COUNT_OF(functions)];
        faults[i].after = below(&state, 3);
        faults[i].count = random_size(&state, 16);
        faults[i].error = below(&state, 2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
    }
    arm();
    pthread_mutex_unlock(&lock);
}

void faults_pause(void)
{
    pthread_mutex_lock(&lock);
    disarm();
    pauses++;
    pthread_mutex_unlock(&lock);
}

void faults_resume(void)
{
    pthread_mutex_lock(&lock);
    pauses--;
    arm();
    pthread_mutex_unlock(&lock);
}

uint64_t faults_end(void)
{
    pthread_mutex_lock(&lock);
    disarm();
    memset(faults, 0, sizeof faults);
    const uint64_t all = failures;
    pthread_mutex_unlock(&lock);
    return all;
}
