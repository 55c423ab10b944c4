#include "cuda/idle.h"
#include "engine/device.h"
#include "engine/watch.h"
#include "memory/pinned.h"

#include <stdlib.h>

#define STREAM_RETRY_INTERVAL CULVERT_SECOND
/* Nanoseconds. A rank that posts one message after another takes well under this for each. */
#define LINGER_TIME 2000
/* A larger reduction takes long enough to hide the next launch. */
#define LARGEST_QUEUED_REDUCTION (UINT64_C(16) << 20)
#define FLAG_SPACING UINT64_C(1024)
#define PINNED_BYTES (CULVERT_SCRATCH_BYTES + CULVERT_STREAM_COUNT * FLAG_SPACING)

void culvert_engine_init(culvert_engine_t *engine, const culvert_parameters_t *parameters,
                         const culvert_log_t *log)
{
    *engine = (culvert_engine_t){.parameters = parameters, .log = log};
    culvert_list_init(&engine->devices);
}

static void close_device(culvert_engine_device_t *device)
{
    const bool alive = culvert_gpu_enter_if_alive(device->gpu);
    for (int i = 0; alive && i < CULVERT_STREAM_COUNT; i++) {
        culvert_stream_close(&device->streams[i]);
    }
    culvert_run_tables_close(&device->run_tables, alive);
    if (alive) {
        culvert_kernels_close(&device->kernels);
        culvert_gpu_cancel_await(device->gpu);
        culvert_gpu_leave();
    }
    if (device->pinned) {
        culvert_pinned_free(device->gpu, device->scratch, PINNED_BYTES);
    } else {
        free(device->scratch);
    }
    free(device);
}

void culvert_engine_close(culvert_engine_t *engine)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&engine->devices)) != NULL;) {
        close_device(CULVERT_CONTAINER(link, culvert_engine_device_t, link));
    }
}

static culvert_status_t equip(culvert_engine_device_t *device)
{
    void *memory = NULL;
    device->pinned =
        culvert_pinned_allocate(device->gpu, NULL, PINNED_BYTES, &memory) == CULVERT_OK;
    if (!device->pinned) {
        culvert_log(device->engine->log, CULVERT_LOG_FALLBACKS,
                    "no host memory can be pinned (%s). Using pageable memory.", culvert_cause());
        memory = malloc(CULVERT_SCRATCH_BYTES);
    }
    device->scratch = memory;
    device->lacks_streams = true;
    for (int i = 0; i < CULVERT_STREAM_COUNT; i++) {
        culvert_stream_init(&device->streams[i], device->gpu);
        device->streams[i].writes = device->pinned;
        if (device->pinned) {
            device->streams[i].flag =
                (void *)(device->scratch + CULVERT_SCRATCH_BYTES + i * FLAG_SPACING);
        }
    }
    return memory != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("staging");
}

/* A CUDA stream takes device memory. On a full GPU, the last one that could be made is shared, or
 * else the legacy stream, which exists already but runs after the application's work. */
static void open_streams(culvert_engine_device_t *device)
{
    CUstream shared = CU_STREAM_LEGACY;
    const bool first_attempt = device->next_stream_attempt == 0;
    device->lacks_streams = false;
    device->next_stream_attempt = culvert_now() + STREAM_RETRY_INTERVAL;
    for (culvert_stream_t *stream = device->streams;
         stream < device->streams + CULVERT_STREAM_COUNT; stream++) {
        if (!stream->owns_handle && culvert_list_is_empty(&stream->jobs)) {
            culvert_stream_open(stream, shared);
        }
        shared = stream->owns_handle ? stream->handle : shared;
        device->lacks_streams |= !stream->owns_handle;
    }
    if (device->lacks_streams && first_attempt) {
        culvert_log(device->engine->log, CULVERT_LOG_FALLBACKS,
                    "a stream cannot be made (%s). Sharing one.", culvert_cause());
    }
}

static CULVERT_APART culvert_status_t find_streams(culvert_engine_device_t *device)
{
    if (culvert_now() >= device->next_stream_attempt) {
        open_streams(device);
    }
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (device->streams[0].handle == CU_STREAM_LEGACY &&
        culvert_driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) ==
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        return CULVERT_FAIL(
            CULVERT_ERROR_NO_MEMORY,
            "the GPU has no memory for a stream, and using the default stream would "
            "invalidate a graph capture. Select the GPU before MPI_Init");
    }
    return CULVERT_OK;
}

static culvert_engine_device_t *device_of(const culvert_engine_t *engine, culvert_gpu_t *gpu)
{
    CULVERT_LIST_EACH(link, &engine->devices) {
        culvert_engine_device_t *device = CULVERT_CONTAINER(link, culvert_engine_device_t, link);
        if (device->gpu == gpu) {
            return device;
        }
    }
    return NULL;
}

static culvert_status_t find_device(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                    culvert_engine_device_t **found)
{
    if ((*found = device_of(engine, gpu)) != NULL) {
        return CULVERT_OK;
    }
    culvert_engine_device_t *device = calloc(1, sizeof *device);
    if (device == NULL) {
        return CULVERT_OUT_OF_MEMORY("a GPU's streams");
    }
    device->engine = engine;
    device->gpu = gpu;
    culvert_run_tables_init(&device->run_tables);
    const culvert_status_t status = equip(device);
    if (status != CULVERT_OK) {
        close_device(device);
        return status;
    }
    culvert_list_append(&engine->devices, &device->link);
    *found = device;
    return CULVERT_OK;
}

culvert_status_t culvert_engine_device_enter(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                             culvert_engine_device_t **device)
{
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK &&
        ((status = find_device(engine, gpu, device)) != CULVERT_OK ||
         ((*device)->lacks_streams && (status = find_streams(*device)) != CULVERT_OK))) {
        culvert_gpu_leave();
    }
    return status;
}

void culvert_engine_prepare(culvert_engine_t *engine, culvert_gpu_t *gpu, bool needs_kernels)
{
    culvert_engine_device_t *device = device_of(engine, gpu);
    if (device == NULL) {
        if (culvert_engine_device_enter(engine, gpu, &device) != CULVERT_OK) {
            return;
        }
        culvert_gpu_leave();
    }
    if (needs_kernels) {
        culvert_kernels_load(device);
    } else {
        culvert_kernels_are_at_hand(device);
    }
}

/* Launches what is queued, unless more is expected and has kept coming. */
static void launch_queues(culvert_engine_device_t *device, bool more_expected)
{
    const unsigned queued = device->queue.count + device->reduce_queue.count;
    if (more_expected && queued != device->queued_before) {
        device->queued_before = queued;
        device->unchanged_since = culvert_now();
    } else if (queued > 0 &&
               (!more_expected || culvert_now() - device->unchanged_since > LINGER_TIME)) {
        device->queued_before = 0;
        if (device->queue.count > 0) {
            culvert_queue_launch(device);
        }
        if (device->reduce_queue.count > 0) {
            culvert_reduce_queue_launch(device);
        }
    }
}

CULVERT_APART unsigned culvert_engine_progress(culvert_engine_t *engine, bool more_expected)
{
    unsigned ended = 0;
    CULVERT_LIST_EACH(link, &engine->devices) {
        culvert_engine_device_t *device = CULVERT_CONTAINER(link, culvert_engine_device_t, link);
        launch_queues(device, more_expected);
        for (int i = 0; i < CULVERT_STREAM_COUNT; i++) {
            culvert_status_t status = CULVERT_OK;
            culvert_job_t *job = NULL;
            while ((job = culvert_stream_progress(&device->streams[i], &status)) != NULL) {
                engine->jobs--;
                ended++;
                job->completion.done(&job->completion, status);
            }
        }
    }
    return ended;
}

void culvert_engine_flush(culvert_engine_t *engine)
{
    CULVERT_LIST_EACH(link, &engine->devices) {
        launch_queues(CULVERT_CONTAINER(link, culvert_engine_device_t, link), false);
    }
}

void culvert_engine_await(culvert_engine_t *engine, culvert_gpu_t *gpu, const culvert_job_t *job)
{
    culvert_engine_device_t *device = device_of(engine, gpu);
    launch_queues(device, false);
    /* If the context is gone, so is the job's work. Progress reports a failure. */
    while (culvert_gpu_is_alive(gpu)) {
        if (culvert_gpu_enter(gpu) == CULVERT_OK) {
            culvert_stream_wait(&device->streams[CULVERT_STREAM_DEVICE], job->ticket);
            culvert_gpu_leave();
            return;
        }
    }
}

static culvert_status_t track_and_leave(culvert_engine_t *engine, culvert_status_t status,
                                        culvert_stream_t *stream, culvert_job_t *job,
                                        uint64_t ticket)
{
    if (status == CULVERT_OK) {
        status = culvert_stream_track(stream, job, ticket);
    }
    engine->jobs += status == CULVERT_OK;
    culvert_gpu_leave();
    return status;
}

culvert_status_t culvert_engine_copy(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                     culvert_place_t target, culvert_place_t source, uint64_t bytes,
                                     culvert_job_t *job)
{
    culvert_engine_device_t *device = device_of(engine, gpu);
    if (device != NULL && !device->lacks_streams &&
        culvert_queue_add(device, target, source, bytes, job)) {
        engine->jobs++;
        return CULVERT_OK;
    }
    culvert_status_t status = culvert_engine_device_enter(engine, gpu, &device);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_stream_t *stream = &device->streams[CULVERT_STREAM_DEVICE];
    if (target.space < CULVERT_SPACE_DEVICE) {
        stream = &device->streams[CULVERT_STREAM_DOWNLOAD];
    } else if (source.space < CULVERT_SPACE_DEVICE) {
        stream = &device->streams[CULVERT_STREAM_UPLOAD];
    }
    const bool watches = target.space == CULVERT_SPACE_PINNED && bytes <= CULVERT_MOST_WATCHED &&
                         target.view.layout == NULL;
    if (watches) {
        culvert_watch_mark(culvert_view_pointer(target.view), bytes);
    }
    uint64_t ticket = 0;
    status = culvert_engine_device_copy(device, stream, target, source, bytes, &ticket);
    status = track_and_leave(engine, status, stream, job, ticket);
    job->watched = culvert_view_pointer(target.view);
    job->watched_bytes = watches ? (uint32_t)bytes : 0;
    return status;
}

CULVERT_APART culvert_status_t culvert_engine_copy_batch(culvert_engine_t *engine,
                                                         culvert_gpu_t *gpu,
                                                         const culvert_copy_t *copies, size_t count,
                                                         bool may_queue, culvert_job_t *job)
{
    culvert_engine_device_t *device = may_queue ? device_of(engine, gpu) : NULL;
    if (device != NULL && !device->lacks_streams &&
        culvert_queue_add_batch(device, copies, count, job)) {
        engine->jobs++;
        return CULVERT_OK;
    }
    culvert_status_t status = culvert_engine_device_enter(engine, gpu, &device);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_stream_t *stream = &device->streams[CULVERT_STREAM_DEVICE];
    uint64_t ticket = 0;
    status = culvert_engine_device_copy_batch(device, stream, copies, count, &ticket);
    return track_and_leave(engine, status, stream, job, ticket);
}

CULVERT_APART culvert_status_t culvert_engine_reduce(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                                     culvert_element_t element,
                                                     culvert_reduce_arguments_t *arguments,
                                                     bool may_queue, culvert_job_t *job)
{
    culvert_engine_device_t *device = may_queue ? device_of(engine, gpu) : NULL;
    culvert_total_arguments_t total;
    if (device != NULL && !device->lacks_streams && arguments->bytes <= LARGEST_QUEUED_REDUCTION &&
        culvert_kernels_describe_total(device, element, arguments, &total)) {
        culvert_reduce_queue_add(device, element, &total, job);
        engine->jobs++;
        return CULVERT_OK;
    }
    culvert_status_t status = culvert_engine_device_enter(engine, gpu, &device);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_stream_t *stream = &device->streams[CULVERT_STREAM_DEVICE];
    status = culvert_kernels_reduce(device, stream, element, arguments);
    return track_and_leave(engine, status, stream, job,
                           status == CULVERT_OK ? culvert_stream_ticket(stream) : 0);
}

bool culvert_engine_has_kernels(culvert_engine_t *engine, culvert_gpu_t *gpu)
{
    culvert_engine_device_t *device = device_of(engine, gpu);
    return device != NULL && !device->lacks_streams && culvert_gpu_is_alive(gpu) &&
           culvert_kernels_are_at_hand(device);
}

bool culvert_engine_write(culvert_engine_t *engine, culvert_gpu_t *gpu, uint64_t *word,
                          uint64_t value)
{
    culvert_engine_device_t *device = NULL;
    if (culvert_engine_device_enter(engine, gpu, &device) != CULVERT_OK) {
        return false;
    }
    const uint64_t ticket = culvert_stream_write(&device->streams[CULVERT_STREAM_DEVICE],
                                                 (uintptr_t)word, &value, sizeof value);
    culvert_gpu_leave();
    return ticket != 0;
}
