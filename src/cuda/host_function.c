#include "cuda/host_function.h"

#include "base/util.h"
#include "base/worker.h"
#include "cuda/driver.h"

#include <stdio.h>

static _Thread_local enum {
    UNKNOWN,
    ORDINARY,
    DRIVERS,
    PROXY
} this_thread;

typedef struct {
    culvert_work_t work;
    culvert_status_t (*function)(void *);
    void *argument;
    culvert_status_t status;
    char cause[CULVERT_CAUSE_BYTES];
} call_t;

static culvert_worker_t proxy;

__attribute__((constructor)) static void init_proxy(void)
{
    culvert_worker_init(&proxy, "culvert-proxy");
}

bool culvert_in_host_function(void)
{
    if (this_thread == UNKNOWN) {
        CUcontext context = NULL;
        const bool refused = culvert_driver.loaded &&
                             culvert_driver.cuCtxGetCurrent(&context) == CUDA_ERROR_NOT_PERMITTED;
        this_thread = refused ? DRIVERS : ORDINARY;
    }
    return this_thread == DRIVERS;
}

bool culvert_may_wait_for_context(void)
{
    return !culvert_in_host_function() && this_thread != PROXY && !culvert_thread_is_background();
}

static void run_call(culvert_work_t *work)
{
    call_t *call = CULVERT_CONTAINER(work, call_t, work);
    this_thread = PROXY;
    call->status = call->function(call->argument);
    snprintf(call->cause, sizeof call->cause, "%s", culvert_cause());
}

CULVERT_APART culvert_status_t culvert_call_by_proxy(culvert_status_t (*function)(void *),
                                                     void *argument)
{
    call_t call = {.work.run = run_call, .function = function, .argument = argument};
    const culvert_status_t status = culvert_worker_submit(&proxy, &call.work);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_worker_wait(&proxy, &call.work, CULVERT_NO_DEADLINE);
    return call.status == CULVERT_OK ? CULVERT_OK : CULVERT_FAIL(call.status, "%s", call.cause);
}

void culvert_proxy_stop(void)
{
    culvert_worker_stop(&proxy);
}
