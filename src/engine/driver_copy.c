/* Copies by the driver's own calls, for when no kernel can be used. */
#include "engine/device.h"

#include "base/util.h"

/* Blocks of one length, evenly spaced at both ends. */
typedef struct {
    uintptr_t target;
    uintptr_t source;
    uint64_t width;
    uint64_t count;
    uint64_t target_pitch;
    uint64_t source_pitch;
} rows_t;

/* The driver refuses a copy that starts in a pinned range and runs past its end. */
static uint64_t within_one_range(uintptr_t address, uint64_t bytes)
{
    static CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                          CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                          CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    unsigned type = 0;
    CUdeviceptr start = 0;
    size_t size = 0;
    void *values[] = {&type, &start, &size};
    return culvert_driver.cuPointerGetAttributes(CULVERT_COUNT_OF(names), names, values, address) ==
                       CUDA_SUCCESS &&
                   type == CU_MEMORYTYPE_HOST && address - start < size
               ? culvert_min(bytes, start + size - address)
               : bytes;
}

static culvert_status_t copy_block(const culvert_stream_t *stream, uintptr_t target,
                                   uintptr_t source, uint64_t bytes, bool may_be_partly_pinned)
{
    culvert_status_t status = CULVERT_OK;
    for (uint64_t done = 0, length = bytes; status == CULVERT_OK && done < bytes; done += length) {
        if (may_be_partly_pinned) {
            length = within_one_range(target + done, within_one_range(source + done, bytes - done));
        }
        status = CULVERT_CUDA(cuMemcpyAsync, target + done, source + done, length, stream->handle);
    }
    return status;
}

static culvert_status_t copy_rows(const culvert_stream_t *stream, const rows_t *rows, bool pageable)
{
    const CUDA_MEMCPY2D all = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .srcDevice = rows->source,
                               .srcPitch = rows->source_pitch,
                               .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .dstDevice = rows->target,
                               .dstPitch = rows->target_pitch,
                               .WidthInBytes = rows->width,
                               .Height = rows->count};
    /* It fails if the rows are in several allocations. */
    if (rows->count > 1 && !pageable &&
        CULVERT_CUDA(cuMemcpy2DAsync, &all, stream->handle) == CULVERT_OK) {
        return CULVERT_OK;
    }
    culvert_status_t status = CULVERT_OK;
    for (uint64_t row = 0; status == CULVERT_OK && row < rows->count; row++) {
        status = copy_block(stream, rows->target + row * rows->target_pitch,
                            rows->source + row * rows->source_pitch, rows->width, pageable);
    }
    return status;
}

static bool is_pitch(uint64_t pitch, uint64_t width)
{
    return pitch >= width && pitch <= INT32_MAX;
}

/* Makes the pairing's current block the next row, if it continues the rows. */
static bool add_row(rows_t *rows, const culvert_pairing_t *block)
{
    if (rows->count == 1) {
        rows->target_pitch = block->to.address - rows->target;
        rows->source_pitch = block->from.address - rows->source;
    }
    const bool continues = block->length == rows->width &&
                           is_pitch(rows->target_pitch, rows->width) &&
                           is_pitch(rows->source_pitch, rows->width) &&
                           block->to.address == rows->target + rows->count * rows->target_pitch &&
                           block->from.address == rows->source + rows->count * rows->source_pitch;
    rows->count += continues;
    return continues;
}

culvert_status_t culvert_copy_by_driver(const culvert_stream_t *stream, culvert_place_t target,
                                        culvert_place_t source, uint64_t bytes)
{
    const bool pageable =
        target.space == CULVERT_SPACE_PAGEABLE || source.space == CULVERT_SPACE_PAGEABLE;
    culvert_pairing_t pairing;
    culvert_pairing_init(&pairing, target.view, source.view, bytes);
    while (pairing.length > 0) {
        rows_t rows = {pairing.to.address, pairing.from.address, pairing.length, .count = 1};
        do {
            culvert_pairing_advance(&pairing);
        } while (add_row(&rows, &pairing));
        const culvert_status_t status = copy_rows(stream, &rows, pageable);
        if (status != CULVERT_OK) {
            /* Earlier blocks may be in flight. If this fails too, they are not. */
            culvert_driver.cuStreamSynchronize(stream->handle);
            return status;
        }
    }
    return CULVERT_OK;
}
