/* Stream capture, as far as it can be invalidated. A graph holds no work, and cannot be launched.
 */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>

struct CUgraph_st {
    unsigned long number;
};

typedef struct capture {
    struct capture *next;
    CUstream stream;
    CUcontext context;
    bool blocking;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalid;
    CUgraph graph;
} capture_t;

static capture_t *captures;
static _Thread_local CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult create_graph(CUgraph *graph)
{
    static unsigned long last_number;
    SIM_REQUIRE((*graph = malloc(sizeof **graph)) != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    (*graph)->number = ++last_number;
    return CUDA_SUCCESS;
}

static capture_t **link_of(CUstream stream)
{
    capture_t **link = &captures;
    while (*link != NULL && (*link)->stream != stream) {
        link = &(*link)->next;
    }
    return link;
}

bool sim_capture_is_on(CUstream stream)
{
    return *link_of(stream) != NULL;
}

CUresult sim_capture_check_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;
    for (capture_t *each = captures; each != NULL; each = each->next) {
        if (pthread_equal(each->thread, pthread_self())
                ? own_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                      each->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                : own_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                      each->mode == CU_STREAM_CAPTURE_MODE_GLOBAL) {
            each->invalid = true;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return result;
}

static bool any_in(CUcontext context, bool only_blocking, bool invalidate)
{
    bool any = false;
    for (capture_t *each = captures; each != NULL; each = each->next) {
        if (each->context == context && (each->blocking || !only_blocking)) {
            each->invalid |= invalidate;
            any = true;
        }
    }
    return any;
}

CUresult sim_capture_check_context(CUcontext context)
{
    return any_in(context, false, true) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult sim_capture_check_legacy(CUcontext context)
{
    return any_in(context, true, true) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_CALL;
    const CUstreamCaptureMode before = own_mode;
    own_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    SIM_CALL_IN(context);
    SIM_REQUIRE(stream != NULL && stream != CU_STREAM_LEGACY,
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    SIM_TRY(sim_stream_resolve(&stream));
    SIM_REQUIRE(!sim_capture_is_on(stream), CUDA_ERROR_ILLEGAL_STATE);
    CUgraph graph = NULL;
    SIM_TRY(create_graph(&graph));
    capture_t *capture = malloc(sizeof *capture);
    if (capture == NULL) {
        free(graph);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *capture = (capture_t){captures, stream,         context, sim_stream_is_blocking(stream),
                           mode,     pthread_self(), false,   graph};
    captures = capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    SIM_CALL;
    SIM_TRY(sim_stream_resolve(&stream));
    capture_t **link = link_of(stream);
    capture_t *capture = *link;
    SIM_REQUIRE(capture != NULL, CUDA_ERROR_ILLEGAL_STATE);
    *link = capture->next;
    *graph = capture->invalid ? NULL : capture->graph;
    free(capture->invalid ? capture->graph : NULL);
    free(capture);
    return *graph != NULL ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    SIM_CALL_IN(context);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream == NULL || stream == CU_STREAM_LEGACY) {
        return any_in(context, true, false) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
    }
    SIM_TRY(sim_stream_resolve(&stream));
    const capture_t *capture = *link_of(stream);
    if (capture != NULL) {
        *status = capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    (void)flags;
    SIM_CALL;
    return create_graph(graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    SIM_LOCKED;
    free(graph);
    return sim_intercept(__func__);
}

CUresult cuGraphDebugDotPrint(CUgraph graph, const char *path, unsigned flags)
{
    (void)flags;
    SIM_CALL;
    FILE *file = fopen(path, "we");
    SIM_REQUIRE(file != NULL, CUDA_ERROR_OPERATING_SYSTEM);
    fprintf(file, "digraph dot {\nsubgraph cluster_%lu {\nlabel=\"graph_%lu\"\n}\n}\n",
            graph->number, graph->number);
    return fclose(file) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}
