/*
 * Streams and events. Each stream has a thread, which waits a moment before it starts, so that code
 * that does not wait for its work sees old data. Like a context, a stream's record is never freed.
 */
#include "sim.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#define EVENT_STREAMS 32
#define QUEUE_DEPTH 1024

typedef struct item {
    struct item *next;
    sim_work_t *work;
    void *data;
    uint64_t turn; /* in its context */
} item_t;

struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool blocking; /* ordered with the legacy stream */
    pid_t owner;   /* the thread whose default stream it is, or 0 */
    bool destroyed;
    item_t *first;
    item_t *last;
    uint64_t enqueued;
    uint64_t finished;
    pthread_cond_t has_work;
    pthread_t thread;
};

struct CUevent_st {
    CUcontext context;
    int count;
    struct {
        CUstream stream;
        uint64_t position;
    } marks[EVENT_STREAMS];
};

static pthread_cond_t work_finished = PTHREAD_COND_INITIALIZER;
static _Thread_local bool in_host_function;

static void run_first(CUstream stream)
{
    item_t *item = stream->first;
    while (sim_settings.one_queue && stream->context->finished < item->turn) {
        pthread_cond_wait(&work_finished, &sim_lock);
    }
    const bool skip = stream->context->fault != CUDA_SUCCESS;
    pthread_mutex_unlock(&sim_lock);
    const CUresult result = skip ? CUDA_SUCCESS : item->work(stream->context, item->data);
    pthread_mutex_lock(&sim_lock);
    if (result != CUDA_SUCCESS) {
        stream->context->fault = result;
    }
    stream->first = item->next;
    stream->finished++;
    stream->context->finished++;
    free(item->data);
    free(item);
    pthread_cond_broadcast(&work_finished);
}

static void *work_through(void *argument)
{
    CUstream stream = argument;
    SIM_LOCKED;
    while (!stream->destroyed || stream->first != NULL) {
        if (stream->first == NULL) {
            pthread_cond_wait(&stream->has_work, &sim_lock);
            continue;
        }
        pthread_mutex_unlock(&sim_lock);
        usleep(sim_settings.delay);
        pthread_mutex_lock(&sim_lock);
        while (stream->first != NULL) {
            run_first(stream);
        }
    }
    return NULL;
}

static CUresult create(CUcontext context, bool blocking, CUstream *created)
{
    CUstream stream = malloc(sizeof *stream);
    SIM_REQUIRE(stream != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    *stream = (struct CUstream_st){.next = context->streams,
                                   .context = context,
                                   .blocking = blocking,
                                   .has_work = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&stream->thread, NULL, work_through, stream) != 0) {
        free(stream);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    context->streams = stream;
    *created = stream;
    return CUDA_SUCCESS;
}

/* Every stream but the legacy one takes device memory. */
static CUresult create_if_room(CUcontext context, bool blocking, CUstream *created)
{
    SIM_REQUIRE(sim_memory_used() + SIM_GRANULARITY <= sim_settings.memory_bytes,
                CUDA_ERROR_OUT_OF_MEMORY);
    return create(context, blocking, created);
}

static CUresult find_per_thread(CUcontext context, CUstream *found)
{
    for (*found = context->streams; *found != NULL; *found = (*found)->next) {
        if ((*found)->owner == gettid()) {
            return CUDA_SUCCESS;
        }
    }
    SIM_TRY(create_if_room(context, true, found));
    (*found)->owner = gettid();
    return CUDA_SUCCESS;
}

CUresult sim_stream_resolve(CUstream *stream)
{
    CUcontext context = NULL;
    if (*stream == CU_STREAM_PER_THREAD) {
        SIM_TRY(sim_current(&context));
        SIM_TRY(find_per_thread(context, stream));
    } else if (*stream == NULL || *stream == CU_STREAM_LEGACY) {
        SIM_TRY(sim_current(&context));
        SIM_TRY(sim_capture_check_legacy(context));
        if (context->legacy_stream == NULL) {
            SIM_TRY(create(context, true, &context->legacy_stream));
        }
        *stream = context->legacy_stream;
    }
    SIM_REQUIRE(!(*stream)->destroyed, CUDA_ERROR_INVALID_HANDLE);
    return (*stream)->context->fault;
}

static CUresult wait_for(CUstream stream, uint64_t position)
{
    while (stream->finished < position) {
        pthread_cond_wait(&work_finished, &sim_lock);
    }
    return stream->context->fault;
}

CUresult sim_stream_drain(CUstream stream)
{
    SIM_TRY(sim_stream_resolve(&stream));
    return wait_for(stream, stream->enqueued);
}

CUresult sim_context_drain(CUcontext context)
{
    for (CUstream stream = context->streams; stream != NULL; stream = stream->next) {
        wait_for(stream, stream->enqueued);
    }
    return context->fault;
}

CUresult sim_context_drain_exclusively(CUcontext context)
{
    const unsigned long long id = context->id;
    context->exclusive_waiters++;
    const CUresult result = sim_context_drain(context);
    SIM_REQUIRE(context->id == id, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    context->exclusive_waiters--;
    pthread_cond_broadcast(&work_finished);
    return context->alive ? result : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

bool sim_stream_is_blocking(CUstream stream)
{
    return stream->blocking;
}

bool sim_in_host_function(void)
{
    return in_host_function;
}

static void retire(CUstream stream)
{
    stream->destroyed = true;
    pthread_cond_signal(&stream->has_work);
}

void sim_streams_destroy(CUcontext context)
{
    static CUstream graveyard;
    sim_context_drain(context);
    while (context->streams != NULL) {
        CUstream stream = context->streams;
        context->streams = stream->next;
        if (!stream->destroyed) {
            retire(stream);
            pthread_detach(stream->thread);
        }
        stream->next = graveyard;
        graveyard = stream;
    }
}

/* The real driver orders these on the GPU. Here the caller waits. */
static void order_with_legacy(CUstream stream)
{
    CUstream legacy = stream->context->legacy_stream;
    for (CUstream other = stream->context->streams; other != NULL; other = other->next) {
        if (other != stream && other->blocking && stream->blocking &&
            (stream == legacy || other == legacy)) {
            wait_for(other, other->enqueued);
        }
    }
}

CUresult sim_stream_enqueue(CUstream stream, sim_work_t *work, void *data)
{
    const CUresult result = sim_stream_resolve(&stream);
    item_t *item = result == CUDA_SUCCESS && data != NULL ? malloc(sizeof *item) : NULL;
    if (item == NULL) {
        free(data);
        return result != CUDA_SUCCESS ? result : CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (sim_capture_graph(stream) != NULL) {
        free(item);
        return sim_graph_add(sim_capture_graph(stream), work, data);
    }
    while (stream->context->exclusive_waiters > 0 ||
           stream->enqueued - stream->finished >= QUEUE_DEPTH) {
        pthread_cond_wait(&work_finished, &sim_lock);
    }
    order_with_legacy(stream);
    *item = (item_t){.work = work, .data = data, .turn = stream->context->enqueued++};
    *(stream->first != NULL ? &stream->last->next : &stream->first) = item;
    stream->last = item;
    stream->enqueued++;
    pthread_cond_signal(&stream->has_work);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    SIM_CALL_IN(context);
    return create_if_room(context, !(flags & CU_STREAM_NON_BLOCKING), stream);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    (void)priority;
    SIM_CALL_IN(context);
    return create_if_room(context, !(flags & CU_STREAM_NON_BLOCKING), stream);
}

CUresult cuStreamDestroy(CUstream stream)
{
    SIM_CALL;
    SIM_REQUIRE(stream != NULL && !stream->destroyed, CUDA_ERROR_INVALID_HANDLE);
    retire(stream);
    if (stream->first != NULL) {
        pthread_detach(stream->thread);
        return CUDA_SUCCESS;
    }
    /* A thread calls madvise as it ends. That crashes if MPI_Finalize, having destroyed Culvert's
     * streams, is just then taking Open MPI's patch out of that function. */
    pthread_mutex_unlock(&sim_lock);
    pthread_join(stream->thread, NULL);
    pthread_mutex_lock(&sim_lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    SIM_CALL;
    if (stream == NULL || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
        return sim_current(context);
    }
    SIM_TRY(sim_stream_resolve(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    SIM_CALL;
    return sim_stream_drain(stream);
}

/* The simulated GPU needs the processor that its caller is spinning on. */
static CUresult not_ready(void)
{
    pthread_mutex_unlock(&sim_lock);
    sched_yield();
    pthread_mutex_lock(&sim_lock);
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery(CUstream stream)
{
    SIM_CALL;
    SIM_TRY(sim_stream_resolve(&stream));
    return stream->finished == stream->enqueued ? CUDA_SUCCESS : not_ready();
}

typedef struct {
    CUhostFn function;
    void *argument;
} host_call_t;

void sim_call_back(CUhostFn function, void *argument)
{
    in_host_function = true;
    function(argument);
    in_host_function = false;
}

static CUresult call_host(CUcontext context, void *data)
{
    (void)context;
    const host_call_t *call = data;
    sim_call_back(call->function, call->argument);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
    SIM_CALL;
    host_call_t *call = malloc(sizeof *call);
    if (call != NULL) {
        *call = (host_call_t){function, argument};
    }
    return sim_stream_enqueue(stream, call_host, call);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    SIM_CALL_IN(context);
    SIM_REQUIRE((*event = calloc(1, sizeof **event)) != NULL, CUDA_ERROR_OUT_OF_MEMORY);
    (*event)->context = context;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    SIM_CALL;
    free(event);
    return CUDA_SUCCESS;
}

static void mark(CUevent event, CUstream stream)
{
    if (stream->finished < stream->enqueued && event->count < EVENT_STREAMS) {
        event->marks[event->count].stream = stream;
        event->marks[event->count++].position = stream->enqueued;
    }
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    SIM_CALL;
    SIM_TRY(sim_stream_resolve(&stream));
    SIM_REQUIRE(stream->context == event->context, CUDA_ERROR_INVALID_HANDLE);
    event->count = 0;
    mark(event, stream);
    if (stream->blocking && stream->context->legacy_stream != NULL) {
        mark(event, stream->context->legacy_stream);
    }
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    SIM_CALL;
    SIM_TRY(sim_capture_check_context(context));
    event->count = 0;
    for (CUstream stream = context->streams; stream != NULL; stream = stream->next) {
        mark(event, stream);
    }
    return CUDA_SUCCESS;
}
#endif

CUresult cuEventQuery(CUevent event)
{
    SIM_CALL;
    for (int i = 0; i < event->count; i++) {
        if (event->marks[i].stream->finished < event->marks[i].position) {
            return not_ready();
        }
    }
    return event->context->fault;
}

CUresult cuEventSynchronize(CUevent event)
{
    SIM_CALL;
    for (int i = 0; i < event->count; i++) {
        wait_for(event->marks[i].stream, event->marks[i].position);
    }
    return event->context->fault;
}
