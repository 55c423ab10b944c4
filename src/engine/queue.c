#include "engine/device.h"

/* The GPU idles for about 5 us between two launches, which is little beside so many bytes. The
 * first copy of a launch ends only with the last. */
#define MOST_BYTES (UINT64_C(256) << 20)
/* The kernel for many strided copies is made for small ones. */
#define LARGEST_STRIDED_COPY (UINT64_C(4) << 20)

static bool fits_32_bits(int64_t value)
{
    return value == (int32_t)value;
}

static bool describe(culvert_place_t place, uint64_t bytes, culvert_grid_t *grid)
{
    const culvert_layout_t *layout = place.view.layout;
    *grid = (culvert_grid_t){.first = place.view.base + place.view.position};
    if (layout == NULL || place.space < CULVERT_SPACE_DEVICE) {
        return place.space >= CULVERT_SPACE_DEVICE;
    }
    const culvert_run_t *run = layout->runs;
    const int64_t extent = bytes > layout->size ? layout->extent : 0;
    bool fits = layout->run_count == 1 && place.view.position == 0 && layout->size <= INT32_MAX &&
                fits_32_bits(extent);
    grid->first += run->offset;
    grid->length = (uint32_t)run->length;
    grid->extent = (int32_t)extent;
    for (int level = 0; level < CULVERT_RUN_LEVELS; level++) {
        const int64_t stride = run->count[level] > 1 ? run->stride[level] : 0;
        grid->count[level] = (uint32_t)run->count[level];
        grid->stride[level] = (int32_t)stride;
        fits &= fits_32_bits(stride);
    }
    return fits;
}

/* The opposite of describe. `layout` and `run` are storage for the result. */
static culvert_status_t place_of(const culvert_grid_t *grid, culvert_place_t *place,
                                 culvert_layout_t *layout, culvert_run_t *run)
{
    *run = (culvert_run_t){.length = grid->length,
                           .count = {grid->count[0], grid->count[1]},
                           .stride = {grid->stride[0], grid->stride[1]}};
    *place = (culvert_place_t){{grid->first, grid->length != 0 ? layout : NULL, 0},
                               CULVERT_SPACE_DEVICE};
    return grid->length != 0 ? culvert_layout_init(layout, run, 1, grid->extent) : CULVERT_OK;
}

static culvert_status_t start_alone(culvert_engine_device_t *device, culvert_stream_t *stream,
                                    const culvert_queued_t *copy, uint64_t *ticket)
{
    culvert_place_t target;
    culvert_place_t source;
    culvert_layout_t layouts[2];
    culvert_run_t runs[2];
    culvert_status_t status = place_of(&copy->target, &target, &layouts[0], &runs[0]);
    if (status == CULVERT_OK) {
        status = place_of(&copy->source, &source, &layouts[1], &runs[1]);
    }
    return status != CULVERT_OK
               ? status
               : culvert_engine_device_copy(device, stream, target, source, copy->bytes, ticket);
}

static culvert_status_t start_together(culvert_engine_device_t *device, culvert_stream_t *stream,
                                       uint64_t *ticket)
{
    const culvert_queue_t *queue = &device->queue;
    if (queue->strided) {
        const culvert_status_t status =
            culvert_kernels_copy_grids(device, stream, queue->copies, queue->count);
        *ticket = status == CULVERT_OK ? culvert_stream_ticket(stream) : 0;
        return status;
    }
    culvert_copy_t copies[CULVERT_BATCH_MAX_COPIES];
    for (unsigned i = 0; i < queue->count; i++) {
        const culvert_queued_t *copy = &queue->copies[i];
        copies[i] = (culvert_copy_t){copy->target.first, copy->source.first, copy->bytes};
    }
    return culvert_engine_device_copy_batch(device, stream, copies, queue->count, ticket);
}

void culvert_queue_launch(culvert_engine_device_t *device)
{
    culvert_queue_t *queue = &device->queue;
    culvert_stream_t *stream = &device->streams[CULVERT_STREAM_DEVICE];
    const culvert_status_t entered = culvert_gpu_enter(device->gpu);
    uint64_t ticket = 0;
    /* The kernel for one contiguous copy has far smaller arguments, and so starts sooner. */
    bool together = entered == CULVERT_OK && (queue->count > 1 || queue->strided);
    if (together && start_together(device, stream, &ticket) != CULVERT_OK) {
        culvert_engine_device_log_failed_kernel(device);
        together = false;
    }
    culvert_status_t status = entered;
    for (const culvert_queued_t *copy = queue->copies; copy < queue->copies + queue->count;
         copy++) {
        if (!together && status == CULVERT_OK) {
            status = start_alone(device, stream, copy, &ticket);
        }
        if (copy->job == NULL) {
            continue;
        }
        if (status != CULVERT_OK ||
            (status = culvert_stream_track(stream, copy->job, ticket)) != CULVERT_OK) {
            culvert_stream_fail(stream, copy->job, status);
        }
        status = entered;
    }
    if (entered == CULVERT_OK) {
        culvert_gpu_leave();
    }
    queue->count = 0;
    queue->bytes = 0;
    queue->strided = false;
}

bool culvert_queue_add(culvert_engine_device_t *device, culvert_place_t target,
                       culvert_place_t source, uint64_t bytes, culvert_job_t *job)
{
    culvert_queue_t *queue = &device->queue;
    culvert_queued_t copy = {.bytes = (uint32_t)bytes, .job = job};
    if (bytes == 0 || bytes > MOST_BYTES / 2 || !describe(target, bytes, &copy.target) ||
        !describe(source, bytes, &copy.source)) {
        return false;
    }
    const bool strided = culvert_queued_is_strided(&copy);
    if (strided ? bytes > LARGEST_STRIDED_COPY
                : !culvert_engine_device_prefers_kernel(device, target, source, bytes)) {
        return false;
    }
    if (queue->bytes + bytes > MOST_BYTES ||
        queue->count >=
            (queue->strided || strided ? CULVERT_GRID_MAX_COPIES : CULVERT_BATCH_MAX_COPIES)) {
        culvert_queue_launch(device);
    }
    queue->copies[queue->count++] = copy;
    queue->bytes += bytes;
    queue->strided |= strided;
    return true;
}

bool culvert_queue_add_batch(culvert_engine_device_t *device, const culvert_copy_t *copies,
                             size_t count, culvert_job_t *job)
{
    culvert_queue_t *queue = &device->queue;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += copies[i].bytes;
    }
    if (count > CULVERT_BATCH_MAX_COPIES || bytes > MOST_BYTES / 2) {
        return false;
    }
    if (queue->strided || queue->count + count > CULVERT_BATCH_MAX_COPIES ||
        queue->bytes + bytes > MOST_BYTES) {
        culvert_queue_launch(device);
    }
    for (size_t i = 0; i < count; i++) {
        queue->copies[queue->count++] = (culvert_queued_t){.target.first = copies[i].target,
                                                           .source.first = copies[i].source,
                                                           .bytes = (uint32_t)copies[i].bytes,
                                                           .job = i + 1 == count ? job : NULL};
    }
    queue->bytes += bytes;
    return true;
}
