/* Blocking copies. Small ones set the latency of eager messages, so they take short cuts. */
#include "engine/device.h"
#include "engine/watch.h"

#include <stdlib.h>
#include <string.h>

#define WATCH_TIME 7000 /* nanoseconds; a download takes about 5,000 */

static culvert_stream_t *stream_of(culvert_engine_device_t *device)
{
    return &device->streams[CULVERT_STREAM_NOW];
}

static culvert_place_t scratch_of(const culvert_engine_device_t *device)
{
    return (culvert_place_t){culvert_view_of(device->scratch),
                             device->pinned ? CULVERT_SPACE_PINNED : CULVERT_SPACE_PAGEABLE};
}

static culvert_status_t copy_and_wait(culvert_engine_device_t *device, culvert_place_t target,
                                      culvert_place_t source, uint64_t bytes)
{
    uint64_t ticket = 0;
    const culvert_status_t status =
        culvert_engine_device_copy(device, stream_of(device), target, source, bytes, &ticket);
    return status != CULVERT_OK ? status : culvert_stream_wait(stream_of(device), ticket);
}

static culvert_status_t download_watching(culvert_engine_device_t *device, culvert_place_t source,
                                          uint64_t bytes)
{
    culvert_watch_mark(device->scratch, bytes);
    const uint64_t deadline = culvert_now() + WATCH_TIME;
    uint64_t ticket = 0;
    culvert_status_t status = culvert_engine_device_copy(
        device, stream_of(device), scratch_of(device), source, bytes, &ticket);
    if (status != CULVERT_OK) {
        return status;
    }
    while (!culvert_watch_has_arrived(device->scratch, bytes)) {
        if (culvert_now() > deadline &&
            (status = culvert_stream_query(stream_of(device))) != CULVERT_PENDING) {
            return status;
        }
    }
    return CULVERT_OK;
}

static culvert_status_t download(culvert_engine_device_t *device, culvert_place_t source,
                                 uint64_t bytes)
{
    return bytes <= CULVERT_MOST_WATCHED && source.view.layout == NULL
               ? download_watching(device, source, bytes)
               : copy_and_wait(device, scratch_of(device), source, bytes);
}

/* The driver refuses stream writes to pool and managed memory, which compute-sanitizer would
 * report. */
static bool takes_stream_writes(culvert_memory_kind_t kind)
{
    return kind == CULVERT_MEMORY_DEVICE || kind == CULVERT_MEMORY_IMPORTED ||
           kind == CULVERT_MEMORY_VIRTUAL;
}

static culvert_status_t upload(culvert_engine_device_t *device, const culvert_buffer_t *target,
                               uint64_t offset, uint64_t bytes)
{
    const culvert_place_t place = culvert_place_in(target, offset);
    const uintptr_t address = (uintptr_t)culvert_view_pointer(place.view);
    /* A few aligned words go in the command stream itself. */
    const uint64_t ticket =
        bytes <= CULVERT_STREAM_MOST_WRITTEN && (address | bytes) % sizeof(uint32_t) == 0 &&
                place.view.layout == NULL && takes_stream_writes(target->kind) &&
                device->engine->parameters->copy_engine_uploads
            ? culvert_stream_write(stream_of(device), address, device->scratch, bytes)
            : 0;
    return ticket != 0 ? culvert_stream_wait(stream_of(device), ticket)
                       : copy_and_wait(device, place, scratch_of(device), bytes);
}

/* Exactly one of the two is in host memory. */
static culvert_status_t copy_through_scratch(culvert_engine_device_t *device,
                                             const culvert_buffer_t *target,
                                             const culvert_buffer_t *source, uint64_t bytes)
{
    const culvert_view_t scratch = culvert_view_of(device->scratch);
    culvert_status_t status = CULVERT_OK;
    for (uint64_t done = 0; status == CULVERT_OK && done < bytes; done += CULVERT_SCRATCH_BYTES) {
        const uint64_t length = culvert_min(bytes - done, CULVERT_SCRATCH_BYTES);
        if (source->gpu == NULL) {
            culvert_view_copy(scratch, culvert_view_at(source->view, done), length);
            status = upload(device, target, done, length);
        } else if ((status = download(device, culvert_place_in(source, done), length)) ==
                   CULVERT_OK) {
            culvert_view_copy(culvert_view_at(target->view, done), scratch, length);
        }
    }
    return status;
}

/* At least one of the two is on a GPU. If both are, and not the same, both are contiguous. */
static culvert_status_t copy_on_gpu(culvert_engine_t *engine, const culvert_buffer_t *target,
                                    const culvert_buffer_t *source, uint64_t bytes)
{
    culvert_engine_device_t *device = NULL;
    culvert_status_t status = culvert_engine_device_enter(
        engine, target->gpu != NULL ? target->gpu : source->gpu, &device);
    if (status != CULVERT_OK) {
        return status;
    }
    const bool contiguous = target->view.layout == NULL && source->view.layout == NULL;
    const bool is_staging =
        target->kind == CULVERT_MEMORY_STAGING || source->kind == CULVERT_MEMORY_STAGING;
    if ((target->gpu == NULL || source->gpu == NULL) &&
        (!contiguous || bytes <= (is_staging ? CULVERT_MOST_WATCHED : CULVERT_SCRATCH_BYTES))) {
        status = copy_through_scratch(device, target, source, bytes);
    } else {
        culvert_place_t from = culvert_place_in(source, 0);
        from.space =
            source->gpu == NULL || source->gpu == device->gpu ? from.space : CULVERT_SPACE_PAGEABLE;
        status = copy_and_wait(device, culvert_place_in(target, 0), from, bytes);
    }
    culvert_gpu_leave();
    return status;
}

culvert_status_t culvert_engine_probe(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                      uintptr_t address, void *data, uint64_t bytes, bool writes)
{
    culvert_engine_device_t *device = NULL;
    culvert_status_t status = culvert_engine_device_enter(engine, gpu, &device);
    if (status != CULVERT_OK) {
        return status;
    }
    /* Kernels reach pinned memory, and are chosen between two places on the device. */
    const culvert_place_t probed = {{.base = address}, CULVERT_SPACE_DEVICE};
    const culvert_place_t scratch = {culvert_view_of(device->scratch),
                                     device->pinned ? CULVERT_SPACE_DEVICE
                                                    : CULVERT_SPACE_PAGEABLE};
    memcpy(device->scratch, data, writes ? bytes : 0);
    status = copy_and_wait(device, writes ? probed : scratch, writes ? scratch : probed, bytes);
    memcpy(data, device->scratch, bytes);
    culvert_gpu_leave();
    return status;
}

/* No kernel is sure to reach the memory of two contexts. */
static culvert_status_t copy_through_host(culvert_engine_t *engine, const culvert_buffer_t *target,
                                          const culvert_buffer_t *source, uint64_t bytes)
{
    void *memory = malloc(bytes);
    if (memory == NULL) {
        return CULVERT_OUT_OF_MEMORY("staging");
    }
    const culvert_buffer_t host = culvert_host_buffer(memory, bytes);
    culvert_status_t status = copy_on_gpu(engine, &host, source, bytes);
    if (status == CULVERT_OK) {
        status = copy_on_gpu(engine, target, &host, bytes);
    }
    free(memory);
    return status;
}

CULVERT_APART culvert_status_t culvert_engine_copy_now(culvert_engine_t *engine,
                                                       const culvert_buffer_t *target,
                                                       const culvert_buffer_t *source,
                                                       uint64_t bytes)
{
    if (bytes == 0 || (target->gpu == NULL && source->gpu == NULL)) {
        culvert_view_copy(target->view, source->view, bytes);
        return CULVERT_OK;
    }
    const bool two_gpus = target->gpu != NULL && source->gpu != NULL && target->gpu != source->gpu;
    return two_gpus && (target->view.layout != NULL || source->view.layout != NULL)
               ? copy_through_host(engine, target, source, bytes)
               : copy_on_gpu(engine, target, source, bytes);
}
