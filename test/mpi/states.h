/* Puts the GPU into the states that applications do: capturing a graph, busy, and full. */
#ifndef CULVERT_TEST_STATES_H
#define CULVERT_TEST_STATES_H

#include "harness.h"

#include <pthread.h>

typedef enum {
    STREAM_NON_BLOCKING,
    STREAM_BLOCKING,
    STREAM_PER_THREAD
} stream_kind_t;

/* A capture on a stream that nothing else uses. The test sets the first three. */
typedef struct {
    CUstreamCaptureMode mode;
    stream_kind_t stream_kind;
    bool on_own_thread; /* the caller's; otherwise it has another */
    CUcontext context;
    CUstream stream;
    pthread_t thread;
    int begun;
    int may_end;
    CUresult result;
} capture_t;

/* Every combination of the three. */
#define CAPTURE_VARIANTS 18
capture_t capture_variant(int index);
void capture_begin(capture_t *capture);
/* Whether it is still valid. */
bool capture_end(capture_t *capture);

/* Work on a stream that lasts until it is released, or fails the test after 30 s. */
typedef struct {
    CUstream stream;
    int released;
} hold_t;

/* On the legacy stream, or on a new non-blocking one. */
void hold_begin(hold_t *hold, bool on_default_stream);
/* It checks that the work was still running. */
void hold_end(hold_t *hold);

/* All device memory that can be had. */
typedef struct {
    size_t count;
    CUdeviceptr blocks[512];
} ballast_t;

void ballast_take(ballast_t *ballast);
void ballast_free(ballast_t *ballast);

#endif
