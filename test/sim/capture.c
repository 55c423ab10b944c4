/* Stream capture, and what invalidates it. A capture has one stream. */
#include "sim.h"

#include <stdlib.h>

typedef struct capture {
    struct capture *next;
    CUstream stream;
    CUcontext context;
    bool blocking;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalid;
    CUgraph graph;
    cuuint64_t id;
} capture_t;

static capture_t *captures;
static _Thread_local CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static capture_t **link_of(CUstream stream)
{
    capture_t **link = &captures;
    while (*link != NULL && (*link)->stream != stream) {
        link = &(*link)->next;
    }
    return link;
}

CUgraph sim_capture_graph(CUstream stream)
{
    const capture_t *capture = *link_of(stream);
    return capture != NULL ? capture->graph : NULL;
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
    static cuuint64_t last_id;
    SIM_CALL_IN(context);
    SIM_REQUIRE(stream != NULL && stream != CU_STREAM_LEGACY,
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    SIM_TRY(sim_stream_resolve(&stream));
    SIM_REQUIRE(sim_capture_graph(stream) == NULL, CUDA_ERROR_ILLEGAL_STATE);
    CUgraph graph = NULL;
    SIM_TRY(sim_graph_create(&graph));
    capture_t *capture = malloc(sizeof *capture);
    if (capture == NULL) {
        sim_graph_release(graph);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *capture = (capture_t){captures, stream,         context, sim_stream_is_blocking(stream),
                           mode,     pthread_self(), false,   graph,
                           ++last_id};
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
    if (capture->invalid) {
        sim_graph_release(capture->graph);
    }
    free(capture);
    return *graph != NULL ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

static CUresult find_capture(CUcontext context, CUstream stream, CUstreamCaptureStatus *status,
                             const capture_t **found)
{
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream == NULL || stream == CU_STREAM_LEGACY) {
        return any_in(context, true, false) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
    }
    SIM_TRY(sim_stream_resolve(&stream));
    if ((*found = *link_of(stream)) != NULL) {
        *status = (*found)->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                    : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    SIM_CALL_IN(context);
    const capture_t *capture = NULL;
    return find_capture(context, stream, status, &capture);
}

/* From CUDA 13 on, cuda.h no longer declares this version. */
__typeof__(CUresult(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                    const CUgraphNode **, size_t *)) cuStreamGetCaptureInfo_v2;

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, size_t *node_count)
{
    SIM_CALL_IN(context);
    const capture_t *capture = NULL;
    SIM_REQUIRE(nodes == NULL && node_count == NULL, CUDA_ERROR_NOT_SUPPORTED);
    SIM_TRY(find_capture(context, stream, status, &capture));
    if (capture != NULL && id != NULL) {
        *id = capture->id;
    }
    if (capture != NULL && graph != NULL) {
        *graph = capture->graph;
    }
    return CUDA_SUCCESS;
}
