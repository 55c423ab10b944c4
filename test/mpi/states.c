#include "states.h"

capture_t capture_variant(int index)
{
    const capture_t capture = {.mode = (CUstreamCaptureMode)(index % 3),
                               .stream_kind = (stream_kind_t)(index / 3 % 3),
                               .on_own_thread = index / 9};
    SITUATION("capture mode %d, kind of stream %d, on %s thread", capture.mode, capture.stream_kind,
              capture.on_own_thread ? "this" : "another");
    return capture;
}

static void begin_here(capture_t *capture)
{
    capture->stream = CU_STREAM_PER_THREAD;
    if (capture->stream_kind != STREAM_PER_THREAD) {
        CUDA(cuStreamCreate, &capture->stream,
             capture->stream_kind == STREAM_BLOCKING ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
    }
    CUDA(cuStreamBeginCapture, capture->stream, capture->mode);
}

static void end_here(capture_t *capture)
{
    CUgraph graph = NULL;
    capture->result = CUDA_FUNCTION(cuStreamEndCapture)(capture->stream, &graph);
    if (capture->result == CUDA_SUCCESS) {
        CUDA(cuGraphDestroy, graph);
    }
    if (capture->stream_kind != STREAM_PER_THREAD) {
        CUDA(cuStreamDestroy, capture->stream);
    }
}

static void *capture_for_a_while(void *argument)
{
    capture_t *capture = argument;
    CUDA(cuCtxSetCurrent, capture->context);
    begin_here(capture);
    raise_flag(&capture->begun);
    await_flag(&capture->may_end);
    end_here(capture);
    return NULL;
}

void capture_begin(capture_t *capture)
{
    capture->begun = capture->may_end = 0;
    if (capture->on_own_thread) {
        begin_here(capture);
        return;
    }
    CUDA(cuCtxGetCurrent, &capture->context);
    CHECK_EQUAL(pthread_create(&capture->thread, NULL, capture_for_a_while, capture), 0);
    await_flag(&capture->begun);
}

bool capture_end(capture_t *capture)
{
    if (capture->on_own_thread) {
        end_here(capture);
    } else {
        raise_flag(&capture->may_end);
        pthread_join(capture->thread, NULL);
    }
    CHECK(capture->result == CUDA_SUCCESS ||
          capture->result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return capture->result == CUDA_SUCCESS;
}

static void await_release(void *flag)
{
    await_flag(flag);
}

void hold_begin(hold_t *hold, bool on_default_stream)
{
    *hold = (hold_t){0};
    if (!on_default_stream) {
        CUDA(cuStreamCreate, &hold->stream, CU_STREAM_NON_BLOCKING);
    }
    CUDA(cuLaunchHostFunc, hold->stream, await_release, &hold->released);
}

void hold_end(hold_t *hold)
{
    CHECK(__atomic_load_n(&hold->released, __ATOMIC_ACQUIRE) ||
          CUDA_FUNCTION(cuStreamQuery)(hold->stream) == CUDA_ERROR_NOT_READY);
    raise_flag(&hold->released);
    CUDA(cuStreamSynchronize, hold->stream);
    if (hold->stream != NULL) {
        CUDA(cuStreamDestroy, hold->stream);
    }
}

void ballast_take(ballast_t *ballast)
{
    ballast->count = 0;
    for (size_t bytes = 16384 * MIB; bytes >= 2 * MIB;) {
        CHECK(ballast->count < CULVERT_COUNT_OF(ballast->blocks));
        const CUresult result = CUDA_FUNCTION(cuMemAlloc)(&ballast->blocks[ballast->count], bytes);
        CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
        ballast->count += result == CUDA_SUCCESS;
        bytes /= result == CUDA_SUCCESS ? 1 : 2;
    }
}

void ballast_free(ballast_t *ballast)
{
    while (ballast->count > 0) {
        CUDA(cuMemFree, ballast->blocks[--ballast->count]);
    }
}
