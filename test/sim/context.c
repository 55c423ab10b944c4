/* Contexts. Their records are never freed, so a stale handle gives an error and not a crash. */
#include "sim.h"

#define STACK_DEPTH 16
#define MAX_CONTEXTS 1024

static struct CUctx_st primaries[SIM_MAX_DEVICES];
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

static CUresult check(CUcontext context)
{
    SIM_REQUIRE(context != NULL, CUDA_ERROR_INVALID_CONTEXT);
    return context->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult sim_current(CUcontext *context)
{
    *context = depth > 0 ? stack[depth - 1] : NULL;
    SIM_TRY(check(*context));
    return (*context)->fault;
}

static void awaken(CUcontext context, CUdevice device)
{
    static unsigned long long last_id;
    *context = (struct CUctx_st){
        .id = ++last_id, .device = device, .alive = true, .retains = context->retains};
}

static void destroy(CUcontext context)
{
    if (context->alive) {
        sim_streams_destroy(context);
        sim_regions_remove_all(context);
        context->alive = false;
    }
}

static CUresult push(CUcontext context)
{
    SIM_REQUIRE(context != NULL && depth < STACK_DEPTH, CUDA_ERROR_INVALID_VALUE);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    *context = &primaries[device];
    if (!(*context)->alive) {
        awaken(*context, device);
    }
    (*context)->retains++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    SIM_REQUIRE(primaries[device].retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--primaries[device].retains == 0) {
        destroy(&primaries[device]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    destroy(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    *flags = 0;
    *active = primaries[device].alive;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                     CUdevice device)
{
    (void)parameters;
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
#endif
    static struct CUctx_st contexts[MAX_CONTEXTS];
    static int count;
    (void)flags;
    SIM_CALL;
    SIM_TRY(sim_check_device(device));
    SIM_REQUIRE(count < MAX_CONTEXTS, CUDA_ERROR_OUT_OF_MEMORY);
    *context = &contexts[count++];
    awaken(*context, device);
    return push(*context);
}

CUresult cuCtxDestroy(CUcontext context)
{
    SIM_CALL;
    SIM_TRY(check(context));
    destroy(context);
    depth -= depth > 0 && stack[depth - 1] == context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    SIM_CALL;
    return push(context);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    SIM_CALL;
    SIM_REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    depth--;
    if (context != NULL) {
        *context = stack[depth];
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    SIM_CALL;
    depth -= depth > 0;
    return context != NULL ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    SIM_CALL;
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SIM_CALL_IN(context);
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    SIM_CALL;
    context = context == NULL && depth > 0 ? stack[depth - 1] : context;
    SIM_TRY(check(context));
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    SIM_CALL_IN(context);
    if ((flags ^ context->flags) & CU_CTX_SYNC_MEMOPS) {
        SIM_TRY(sim_capture_check_context(context));
        SIM_TRY(sim_context_drain_exclusively(context));
    }
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    SIM_CALL_IN(context);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    SIM_CALL_IN(context);
    SIM_TRY(sim_capture_check_context(context));
    return sim_context_drain(context);
}
