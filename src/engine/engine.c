#include "cuda/idle.h"
#include "engine/station.h"
#include "memory/pinned.h"

#include <stdlib.h>

#define STREAM_RETRY_INTERVAL CULVERT_SECOND
#define FLAG_SPACING UINT64_C(1024)
#define PINNED_BYTES (CULVERT_SCRATCH_BYTES + CULVERT_LANE_COUNT * FLAG_SPACING)

void culvert_engine_init(culvert_engine_t *engine, const culvert_parameters_t *parameters,
                         const culvert_log_t *log)
{
    *engine = (culvert_engine_t){.parameters = parameters, .log = log};
    culvert_list_init(&engine->stations);
}

static void close_station(culvert_station_t *station)
{
    const bool alive = culvert_gpu_enter_if_alive(station->gpu);
    for (int i = 0; alive && i < CULVERT_LANE_COUNT; i++) {
        culvert_lane_close(&station->lanes[i]);
    }
    culvert_run_tables_close(&station->run_tables, alive);
    if (alive) {
        culvert_kernels_close(&station->kernels);
        culvert_gpu_cancel_await(station->gpu);
        culvert_gpu_leave();
    }
    if (station->pinned) {
        culvert_pinned_free(station->gpu, station->scratch, PINNED_BYTES);
    } else {
        free(station->scratch);
    }
    free(station);
}

void culvert_engine_close(culvert_engine_t *engine)
{
    for (culvert_link_t *link; (link = culvert_list_pop(&engine->stations)) != NULL;) {
        close_station(CULVERT_CONTAINER(link, culvert_station_t, link));
    }
}

static culvert_status_t equip(culvert_station_t *station)
{
    void *memory = NULL;
    station->pinned =
        culvert_pinned_allocate(station->gpu, NULL, PINNED_BYTES, &memory) == CULVERT_OK;
    if (!station->pinned) {
        culvert_log(station->engine->log, CULVERT_LOG_FALLBACKS,
                    "no host memory can be pinned (%s). Using pageable memory.", culvert_cause());
        memory = malloc(CULVERT_SCRATCH_BYTES);
    }
    station->scratch = memory;
    station->lacks_streams = true;
    for (int i = 0; i < CULVERT_LANE_COUNT; i++) {
        culvert_lane_init(&station->lanes[i], station->gpu);
        station->lanes[i].writes = station->pinned;
        if (station->pinned) {
            station->lanes[i].flag =
                (void *)(station->scratch + CULVERT_SCRATCH_BYTES + i * FLAG_SPACING);
        }
    }
    return memory != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("staging");
}

/* A stream takes device memory. On a full GPU the lanes share the last stream that could be made,
 * or else the legacy stream, which exists already but runs after the application's work. */
static void open_streams(culvert_station_t *station)
{
    CUstream shared = CU_STREAM_LEGACY;
    const bool first_attempt = station->next_stream_attempt == 0;
    station->lacks_streams = false;
    station->next_stream_attempt = culvert_now() + STREAM_RETRY_INTERVAL;
    for (culvert_lane_t *lane = station->lanes; lane < station->lanes + CULVERT_LANE_COUNT;
         lane++) {
        if (!lane->owns_stream && culvert_list_is_empty(&lane->jobs)) {
            culvert_lane_open(lane, shared);
        }
        shared = lane->owns_stream ? lane->stream : shared;
        station->lacks_streams |= !lane->owns_stream;
    }
    if (station->lacks_streams && first_attempt) {
        culvert_log(station->engine->log, CULVERT_LOG_FALLBACKS,
                    "a stream cannot be made (%s). Sharing one.", culvert_cause());
    }
}

static CULVERT_APART culvert_status_t find_streams(culvert_station_t *station)
{
    if (culvert_now() >= station->next_stream_attempt) {
        open_streams(station);
    }
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (station->lanes[0].stream == CU_STREAM_LEGACY &&
        culvert_driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) ==
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        return CULVERT_FAIL(
            CULVERT_ERROR_NO_MEMORY,
            "the GPU has no memory for a stream, and using the default stream would "
            "invalidate a graph capture. Select the GPU before MPI_Init");
    }
    return CULVERT_OK;
}

static culvert_station_t *station_of(const culvert_engine_t *engine, culvert_gpu_t *gpu)
{
    CULVERT_LIST_EACH(link, &engine->stations) {
        culvert_station_t *station = CULVERT_CONTAINER(link, culvert_station_t, link);
        if (station->gpu == gpu) {
            return station;
        }
    }
    return NULL;
}

static culvert_status_t find_station(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                     culvert_station_t **found)
{
    if ((*found = station_of(engine, gpu)) != NULL) {
        return CULVERT_OK;
    }
    culvert_station_t *station = calloc(1, sizeof *station);
    if (station == NULL) {
        return CULVERT_OUT_OF_MEMORY("a GPU's streams");
    }
    station->engine = engine;
    station->gpu = gpu;
    culvert_run_tables_init(&station->run_tables);
    const culvert_status_t status = equip(station);
    if (status != CULVERT_OK) {
        close_station(station);
        return status;
    }
    culvert_list_append(&engine->stations, &station->link);
    *found = station;
    return CULVERT_OK;
}

culvert_status_t culvert_station_enter(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                       culvert_station_t **station)
{
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK &&
        ((status = find_station(engine, gpu, station)) != CULVERT_OK ||
         ((*station)->lacks_streams && (status = find_streams(*station)) != CULVERT_OK))) {
        culvert_gpu_leave();
    }
    return status;
}

void culvert_engine_prepare(culvert_engine_t *engine, culvert_gpu_t *gpu)
{
    culvert_station_t *station = NULL;
    if (culvert_station_enter(engine, gpu, &station) == CULVERT_OK) {
        culvert_kernels_are_at_hand(station);
        culvert_gpu_leave();
    }
}

CULVERT_APART unsigned culvert_engine_progress(culvert_engine_t *engine, bool more_expected)
{
    unsigned ended = 0;
    CULVERT_LIST_EACH(link, &engine->stations) {
        culvert_station_t *station = CULVERT_CONTAINER(link, culvert_station_t, link);
        culvert_queue_progress(station, more_expected);
        for (int i = 0; i < CULVERT_LANE_COUNT; i++) {
            culvert_status_t status = CULVERT_OK;
            culvert_job_t *job = NULL;
            while ((job = culvert_lane_progress(&station->lanes[i], &status)) != NULL) {
                engine->jobs--;
                ended++;
                job->completion.done(&job->completion, status);
            }
        }
    }
    return ended;
}

static culvert_status_t track_and_leave(culvert_engine_t *engine, culvert_status_t status,
                                        culvert_lane_t *lane, culvert_job_t *job, uint64_t ticket)
{
    if (status == CULVERT_OK) {
        status = culvert_lane_track(lane, job, ticket);
    }
    engine->jobs += status == CULVERT_OK;
    culvert_gpu_leave();
    return status;
}

culvert_status_t culvert_engine_copy(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                     culvert_place_t target, culvert_place_t source, uint64_t bytes,
                                     culvert_job_t *job)
{
    culvert_station_t *station = station_of(engine, gpu);
    if (station != NULL && !station->lacks_streams &&
        culvert_queue_add(station, target, source, bytes, job)) {
        engine->jobs++;
        return CULVERT_OK;
    }
    culvert_status_t status = culvert_station_enter(engine, gpu, &station);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_lane_t *lane = &station->lanes[CULVERT_LANE_DEVICE];
    if (target.space < CULVERT_SPACE_DEVICE) {
        lane = &station->lanes[CULVERT_LANE_DOWNLOAD];
    } else if (source.space < CULVERT_SPACE_DEVICE) {
        lane = &station->lanes[CULVERT_LANE_UPLOAD];
    }
    uint64_t ticket = 0;
    status = culvert_station_copy(station, lane, target, source, bytes, &ticket);
    return track_and_leave(engine, status, lane, job, ticket);
}

CULVERT_APART culvert_status_t culvert_engine_copy_batch(culvert_engine_t *engine,
                                                         culvert_gpu_t *gpu,
                                                         const culvert_copy_t *copies, size_t count,
                                                         culvert_job_t *job)
{
    culvert_station_t *station = NULL;
    culvert_status_t status = culvert_station_enter(engine, gpu, &station);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_lane_t *lane = &station->lanes[CULVERT_LANE_DEVICE];
    uint64_t ticket = 0;
    status = culvert_station_copy_batch(station, lane, copies, count, &ticket);
    return track_and_leave(engine, status, lane, job, ticket);
}

CULVERT_APART culvert_status_t culvert_engine_reduce(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                                     culvert_element_t element,
                                                     culvert_reduce_arguments_t *arguments,
                                                     culvert_job_t *job)
{
    culvert_station_t *station = NULL;
    culvert_status_t status = culvert_station_enter(engine, gpu, &station);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_lane_t *lane = &station->lanes[CULVERT_LANE_DEVICE];
    status = culvert_kernels_reduce(station, lane, element, arguments);
    return track_and_leave(engine, status, lane, job,
                           status == CULVERT_OK ? culvert_lane_ticket(lane) : 0);
}

bool culvert_engine_has_kernels(culvert_engine_t *engine, culvert_gpu_t *gpu)
{
    culvert_station_t *station = station_of(engine, gpu);
    return station != NULL && !station->lacks_streams && culvert_gpu_is_alive(gpu) &&
           culvert_kernels_are_at_hand(station);
}

bool culvert_engine_write(culvert_engine_t *engine, culvert_gpu_t *gpu, uint64_t *word,
                          uint64_t value)
{
    culvert_station_t *station = NULL;
    if (culvert_station_enter(engine, gpu, &station) != CULVERT_OK) {
        return false;
    }
    const uint64_t ticket = culvert_lane_write(&station->lanes[CULVERT_LANE_DEVICE],
                                               (uintptr_t)word, &value, sizeof value);
    culvert_gpu_leave();
    return ticket != 0;
}
