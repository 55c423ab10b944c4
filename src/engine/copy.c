/* Chooses how a copy is done: by a kernel, or by the driver. */
#include "engine/device.h"

/* Below this size the driver puts an upload on the compute channel, which costs a context switch
 * when processes take turns. It gives any copy of two rows to the copy engine, which is slower. */
#define INLINE_UPLOAD_BYTES (32 * UINT64_C(1024))

static culvert_status_t upload_rows(const culvert_stream_t *stream, uintptr_t target,
                                    uintptr_t source, uint64_t width)
{
    const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                .srcHost = (const void *)source,
                                .srcPitch = width,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = target,
                                .dstPitch = width,
                                .WidthInBytes = width,
                                .Height = 2};
    return CULVERT_CUDA(cuMemcpy2DAsync, &rows, stream->handle);
}

static culvert_status_t upload_by_copy_engine(const culvert_stream_t *stream, culvert_view_t target,
                                              culvert_view_t source, uint64_t bytes)
{
    const uintptr_t to = (uintptr_t)culvert_view_pointer(target);
    const uintptr_t from = (uintptr_t)culvert_view_pointer(source);
    const culvert_status_t status = upload_rows(stream, to, from, bytes / 2);
    return status == CULVERT_OK && bytes % 2 != 0
               ? upload_rows(stream, to + bytes - 2, from + bytes - 2, 1)
               : status;
}

static bool suits_kernel(culvert_engine_device_t *device, culvert_place_t target,
                         culvert_place_t source, uint64_t bytes)
{
    if (target.space == CULVERT_SPACE_PAGEABLE || source.space == CULVERT_SPACE_PAGEABLE) {
        return false;
    }
    if (target.view.layout != NULL || source.view.layout != NULL) {
        return true;
    }
    return culvert_engine_device_prefers_kernel(device, target, source, bytes) &&
           culvert_kernels_are_at_hand(device);
}

void culvert_engine_device_log_failed_kernel(const culvert_engine_device_t *device)
{
    culvert_log(device->engine->log, CULVERT_LOG_FALLBACKS,
                "a copy kernel failed (%s). Using the driver's copies.", culvert_cause());
}

culvert_status_t culvert_engine_device_copy(culvert_engine_device_t *device,
                                            culvert_stream_t *stream, culvert_place_t target,
                                            culvert_place_t source, uint64_t bytes,
                                            uint64_t *ticket)
{
    const culvert_engine_t *engine = device->engine;
    if (suits_kernel(device, target, source, bytes)) {
        if (culvert_kernels_copy(device, stream, target.view, source.view, bytes) == CULVERT_OK) {
            *ticket = culvert_stream_ticket(stream);
            return CULVERT_OK;
        }
        culvert_engine_device_log_failed_kernel(device);
    }
    *ticket = 0;
    if (source.space == CULVERT_SPACE_PINNED && target.view.layout == NULL && bytes > 1 &&
        bytes < INLINE_UPLOAD_BYTES && device->gpu->sliced &&
        engine->parameters->copy_engine_uploads &&
        upload_by_copy_engine(stream, target.view, source.view, bytes) == CULVERT_OK) {
        return CULVERT_OK;
    }
    return culvert_copy_by_driver(stream, target, source, bytes);
}

culvert_status_t culvert_engine_device_copy_batch(culvert_engine_device_t *device,
                                                  culvert_stream_t *stream,
                                                  const culvert_copy_t *copies, size_t count,
                                                  uint64_t *ticket)
{
    /* The kernel for one copy has far smaller arguments, and so starts sooner. */
    if (count == 1) {
        return culvert_engine_device_copy(
            device, stream, (culvert_place_t){{.base = copies->target}, CULVERT_SPACE_DEVICE},
            (culvert_place_t){{.base = copies->source}, CULVERT_SPACE_DEVICE}, copies->bytes,
            ticket);
    }
    size_t done = 0;
    while (done < count && culvert_kernels_are_at_hand(device)) {
        const size_t now = culvert_min(count - done, CULVERT_BATCH_MAX_COPIES);
        if (culvert_kernels_copy_batch(device, stream, copies + done, now) != CULVERT_OK) {
            culvert_engine_device_log_failed_kernel(device);
            break;
        }
        done += now;
    }
    *ticket = done == count ? culvert_stream_ticket(stream) : 0;
    culvert_status_t status = CULVERT_OK;
    for (; status == CULVERT_OK && done < count; done++) {
        status = culvert_copy_by_driver(
            stream, (culvert_place_t){{.base = copies[done].target}, CULVERT_SPACE_DEVICE},
            (culvert_place_t){{.base = copies[done].source}, CULVERT_SPACE_DEVICE},
            copies[done].bytes);
    }
    return status;
}
