/* What Culvert assumes of the driver's captures, host functions and waits. The real driver and the
 * simulated one must both pass. It needs one rank, and a GPU that nothing else uses. */
#include "states.h"

#include <sys/mman.h>
#include <unistd.h>

#define EMPTY_MODULE ".version 7.0\n.target sm_75\n.address_size 64\n"
#define SYNC_MEMOPS 0x80 /* CU_CTX_SYNC_MEMOPS, from CUDA 12.1 */

/* What the calls under test work on. */
static struct {
    CUstream stream;
    CUevent event;
    CUmodule module;
    CUdeviceptr device;
    allocation_t virtual;
    void *pinned;
} made;

static void make_objects(void)
{
    static _Alignas(4096) char page[4096];
    made.pinned = page;
    CUDA(cuStreamCreate, &made.stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuEventCreate, &made.event, CU_EVENT_DISABLE_TIMING);
    CUDA(cuEventRecord, made.event, made.stream);
    CUDA(cuModuleLoadData, &made.module, EMPTY_MODULE);
    CUDA(cuMemAlloc, &made.device, 2 * MIB);
    CUDA(cuMemHostRegister, made.pinned, sizeof page, 0);
    made.virtual = allocation_create(MEMORY_VMM, 2 * MIB);
    CUDA(cuCtxSynchronize);
}

static void renew_context(void)
{
    CUDA(cuDevicePrimaryCtxReset, cuda_device());
    CHECK(cuda_start(rank));
}

static CUresult set_flags(unsigned flags)
{
    return ((CUresult(*)(unsigned))cuda_symbol("cuCtxSetFlags"))(flags);
}

/* X(name, call, traits) */
#define CALLS(X)                                                                                   \
    X(query_stream, CUDA_FUNCTION(cuStreamQuery)(made.stream), UNSAFE)                             \
    X(await_stream, CUDA_FUNCTION(cuStreamSynchronize)(made.stream), UNSAFE)                       \
    X(query_event, CUDA_FUNCTION(cuEventQuery)(made.event), UNSAFE)                                \
    X(record_event, CUDA_FUNCTION(cuEventRecord)(made.event, made.stream), 0)                      \
    X(allocate, CUDA_FUNCTION(cuMemAlloc)(&made.device, MIB), UNSAFE)                              \
    X(set_attribute,                                                                               \
      CUDA_FUNCTION(cuPointerSetAttribute)(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,       \
                                           made.device),                                           \
      UNSAFE)                                                                                      \
    X(unmap, CUDA_FUNCTION(cuMemUnmap)((uintptr_t)made.virtual.data, 2 * MIB), 0)                  \
    X(load, CUDA_FUNCTION(cuModuleLoadData)(&made.module, EMPTY_MODULE), WAITS | BLOCKS_OTHERS)    \
    X(unload, CUDA_FUNCTION(cuModuleUnload)(made.module), UNSAFE | WAITS)                          \
    X(free_device, CUDA_FUNCTION(cuMemFree)(made.device), UNSAFE | WAITS | BLOCKS_OTHERS)          \
    X(unpin, CUDA_FUNCTION(cuMemHostUnregister)(made.pinned), UNSAFE | WAITS | BLOCKS_OTHERS)      \
    X(await_context, CUDA_FUNCTION(cuCtxSynchronize)(), FATAL | WAITS)                             \
    X(make_synchronous, set_flags(SYNC_MEMOPS), FATAL | WAITS | BLOCKS_OTHERS)

enum {
    UNSAFE = 1,       /* it invalidates a capture, unless the caller's mode is relaxed */
    FATAL = 2,        /* it invalidates a capture in any mode */
    WAITS = 4,        /* for all work in the context */
    BLOCKS_OTHERS = 8 /* meanwhile, no other thread can launch */
};

#define DEFINE_CALL(name, call, traits)                                                            \
    static CUresult name(void)                                                                     \
    {                                                                                              \
        return call;                                                                               \
    }
CALLS(DEFINE_CALL)

typedef struct {
    const char *name;
    CUresult (*make)(void);
    unsigned traits;
} call_t;

#define LIST_CALL(name, call, traits) {#name, name, traits},
static const call_t calls[] = {CALLS(LIST_CALL)};

/* Whether the capture survives the call, made in this mode. A call that invalidates it fails. */
static bool survives(capture_t capture, CUstreamCaptureMode mode, CUresult (*call)(void))
{
    capture_begin(&capture);
    CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    const CUresult result = call();
    CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    const bool valid = capture_end(&capture);
    CHECK_EQUAL(result == CUDA_SUCCESS, valid);
    return valid;
}

static CUresult query_legacy_stream(void)
{
    return CUDA_FUNCTION(cuStreamQuery)(CU_STREAM_LEGACY);
}

static void the_three_modes_decide_what_a_capture_forbids(void)
{
    make_objects();
    for (int variant = 0; variant < CAPTURE_VARIANTS; variant++) {
        capture_t capture = capture_variant(variant);
        for (CUstreamCaptureMode mode = 0; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
            const CUstreamCaptureMode strictest = capture.on_own_thread
                                                      ? CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                                                      : CU_STREAM_CAPTURE_MODE_GLOBAL;
            CHECK_EQUAL(survives(capture, mode, query_stream),
                        mode > strictest || capture.mode > strictest);
        }
        const bool blocking = capture.stream_kind != STREAM_NON_BLOCKING;
        CHECK_EQUAL(survives(capture, CU_STREAM_CAPTURE_MODE_RELAXED, query_legacy_stream),
                    !blocking);
        CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
        capture_begin(&capture);
        CHECK_EQUAL(CUDA_FUNCTION(cuStreamIsCapturing)(CU_STREAM_LEGACY, &status),
                    blocking ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS);
        CHECK(capture_end(&capture));
    }
}

static void each_call_treats_a_capture_as_measured(void)
{
    for (const call_t *call = calls; call < calls + CULVERT_COUNT_OF(calls); call++) {
        const capture_t capture = capture_variant(0);
        SITUATION("%s", call->name);
        make_objects();
        if (call->traits & UNSAFE) {
            CHECK(!survives(capture, CU_STREAM_CAPTURE_MODE_GLOBAL, call->make));
        }
        CHECK_EQUAL(survives(capture,
                             call->traits & (UNSAFE | FATAL) ? CU_STREAM_CAPTURE_MODE_RELAXED
                                                             : CU_STREAM_CAPTURE_MODE_GLOBAL,
                             call->make),
                    !(call->traits & FATAL));
        renew_context();
    }
}

typedef struct {
    CUresult (*make)(void);
    CUcontext context;
    pthread_t thread;
    int returned;
} attempt_t;

static void *make_attempt(void *argument)
{
    attempt_t *attempt = argument;
    CUDA(cuCtxSetCurrent, attempt->context);
    CHECK_EQUAL(attempt->make(), CUDA_SUCCESS);
    raise_flag(&attempt->returned);
    return NULL;
}

/* A call that is expected to wait gets a moment in which it could show otherwise. */
static void check_waits(attempt_t *attempt, bool waits)
{
    CUDA(cuCtxGetCurrent, &attempt->context);
    CHECK_EQUAL(pthread_create(&attempt->thread, NULL, make_attempt, attempt), 0);
    if (waits) {
        usleep(200000);
        CHECK(!__atomic_load_n(&attempt->returned, __ATOMIC_ACQUIRE));
    } else {
        await_flag(&attempt->returned);
    }
}

static CUdeviceptr launch_target;

static CUresult launch(void)
{
    return CUDA_FUNCTION(cuMemsetD8Async)(launch_target, 0, MIB, made.stream);
}

static void some_calls_wait_for_the_whole_context(void)
{
    for (const call_t *call = calls; call < calls + CULVERT_COUNT_OF(calls); call++) {
        SITUATION("%s", call->name);
        attempt_t attempts[] = {{.make = call->make}, {.make = launch}};
        hold_t hold;
        make_objects();
        CUDA(cuMemAlloc, &launch_target, MIB);
        CHECK_EQUAL(launch(), CUDA_SUCCESS);
        CUDA(cuCtxSynchronize);
        hold_begin(&hold, false);
        check_waits(&attempts[0], call->traits & WAITS);
        check_waits(&attempts[1], call->traits & BLOCKS_OTHERS);
        raise_flag(&hold.released);
        pthread_join(attempts[0].thread, NULL);
        pthread_join(attempts[1].thread, NULL);
        hold_end(&hold);
        renew_context();
    }
}

static bool picture_of_a_new_graph_has(const char *name)
{
    char path[32];
    char picture[256] = "";
    CUgraph graph = NULL;
    const int file = memfd_create("graph", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    CUDA(cuGraphCreate, &graph, 0);
    CUDA(cuGraphDebugDotPrint, graph, path, 0);
    CUDA(cuGraphDestroy, graph);
    CHECK(pread(file, picture, sizeof picture - 1, 0) > 0 && close(file) == 0);
    SITUATION("%.200s", picture);
    return strstr(picture, name) != NULL;
}

static void graphs_and_captures_are_numbered_together(void)
{
    capture_t capture = capture_variant(0);
    CHECK(picture_of_a_new_graph_has("graph_1\""));
    CHECK(picture_of_a_new_graph_has("graph_2\""));
    capture_begin(&capture);
    CHECK(picture_of_a_new_graph_has("graph_4\""));
    CHECK(capture_end(&capture));
}

static void call_the_driver(void *argument)
{
    CUresult *results = argument;
    CUcontext context = NULL;
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    results[0] = CUDA_FUNCTION(cuCtxGetCurrent)(&context);
    results[1] = CUDA_FUNCTION(cuPointerGetAttributes)(1, &name, (void *[]){&type}, made.device);
}

static void a_host_function_may_not_call_the_driver(void)
{
    CUresult results[2] = {0};
    make_objects();
    CUDA(cuLaunchHostFunc, made.stream, call_the_driver, results);
    CUDA(cuStreamSynchronize, made.stream);
    for (size_t i = 0; i < CULVERT_COUNT_OF(results); i++) {
        CHECK_EQUAL(results[i], CUDA_ERROR_NOT_PERMITTED);
    }
}

static bool some_upload_returns_early(const allocation_t *target)
{
    static char data[MIB];
    bool early = false;
    for (int i = 0; !early && i < 200; i++) {
        CUDA(cuMemcpyHtoD, (uintptr_t)target->data, data, sizeof data);
        early = query_legacy_stream() == CUDA_ERROR_NOT_READY;
        CUDA(cuStreamSynchronize, NULL);
    }
    return early;
}

static void only_the_context_flag_makes_every_upload_end(void)
{
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_POOL, MEMORY_VMM};
    for (int flagged = 0; flagged < 2; flagged++) {
        for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
            SITUATION("%s, flag %d", memory_kind_name(kinds[i]), flagged);
            allocation_t target = allocation_create(kinds[i], 2 * MIB);
            CHECK_EQUAL(some_upload_returns_early(&target), !flagged);
            made.device = (uintptr_t)target.data;
            set_attribute();
            CHECK_EQUAL(some_upload_returns_early(&target), !flagged && kinds[i] != MEMORY_DEVICE);
            allocation_free(&target);
        }
        CHECK_EQUAL(set_flags(SYNC_MEMOPS), CUDA_SUCCESS);
    }
}

static void a_stream_needs_device_memory(void)
{
    static ballast_t ballast;
    CUstream stream = NULL;
    CUresult result = CUDA_SUCCESS;
    int word = 7;
    ballast_take(&ballast);
    for (int i = 0; result == CUDA_SUCCESS && i < 64; i++) {
        result = CUDA_FUNCTION(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING);
    }
    CHECK_EQUAL(result, CUDA_ERROR_OUT_OF_MEMORY);
    CUDA(cuMemcpyAsync, ballast.blocks[0], (uintptr_t)&word, sizeof word, CU_STREAM_LEGACY);
    word = 0;
    memory_copy(&word, (const void *)(uintptr_t)ballast.blocks[0], sizeof word, MEMORY_DEVICE);
    CHECK_EQUAL(word, 7);
    ballast_free(&ballast);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
}

TEST_MAIN(CASE(the_three_modes_decide_what_a_capture_forbids, 0),
          CASE(each_call_treats_a_capture_as_measured, 0),
          CASE(some_calls_wait_for_the_whole_context, 0),
          CASE(graphs_and_captures_are_numbered_together, 0),
          CASE(a_host_function_may_not_call_the_driver, 0),
          CASE(only_the_context_flag_makes_every_upload_end, 0),
          CASE(a_stream_needs_device_memory, 0))
