/* Launches the kernels. */
#include "engine/device.h"

#define CACHE_LINE 128
/* A reduction that moves more than this has page tables that need their room in the L2 cache. */
#define BULK_BYTES (UINT64_C(128) << 20)
#define MAX_BLOCKS (UINT64_C(1) << 30)

#define ELEMENT_ROW(name, kernel, bytes, alignment, type) {bytes, alignment},
static const struct {
    uint64_t bytes;
    uint64_t alignment;
} elements[] = {CULVERT_ELEMENTS(ELEMENT_ROW)};

uint64_t culvert_element_bytes(culvert_element_t element)
{
    return elements[element].bytes;
}

uint64_t culvert_element_alignment(culvert_element_t element)
{
    return elements[element].alignment;
}

/* One block for each tile measured fastest. */
static culvert_status_t launch(const culvert_engine_device_t *device,
                               const culvert_stream_t *stream, CUfunction function, void *arguments,
                               uint64_t tiles)
{
    void *parameters[] = {arguments};
    /* Work for the application's streams is launched without the lock. */
    __atomic_fetch_add(&device->engine->launches, 1, __ATOMIC_RELAXED);
    return CULVERT_CUDA(cuLaunchKernel, function, (unsigned)culvert_min(tiles, MAX_BLOCKS), 1, 1,
                        CULVERT_BLOCK_THREADS, 1, 1, 0, stream->handle, parameters, NULL);
}

/* The tiles of a contiguous copy. */
static uint32_t tiles_of(uint64_t target, uint64_t bytes)
{
    return (uint32_t)culvert_divide_up(target % CULVERT_TILE_BYTES + bytes, CULVERT_TILE_BYTES);
}

static culvert_kernel_layout_t kernel_layout(culvert_view_t view, uint64_t table)
{
    culvert_kernel_layout_t layout = {.base = view.base, .position = view.position};
    if (view.layout != NULL) {
        layout.element_size = view.layout->size;
        layout.extent = view.layout->extent;
        layout.run_count = view.layout->run_count;
        layout.runs = table;
        layout.only_run = view.layout->runs[0];
    }
    return layout;
}

static uint64_t alignment_bits(culvert_view_t view)
{
    return view.layout != NULL ? view.base | view.position | view.layout->alignment
                               : view.base + view.position;
}

culvert_status_t culvert_kernels_scatter(const culvert_engine_device_t *device,
                                         const culvert_stream_t *stream, culvert_view_t target,
                                         culvert_view_t source, uint64_t bytes,
                                         const uint64_t tables[2])
{
    const uint64_t bits =
        alignment_bits(target) | alignment_bits(source) | bytes | CULVERT_VECTOR_BYTES;
    culvert_scatter_arguments_t arguments = {.target = kernel_layout(target, tables[0]),
                                             .source = kernel_layout(source, tables[1]),
                                             .bytes = bytes,
                                             .width = bits & -bits};
    return launch(device, stream, device->kernels.scatter, &arguments,
                  culvert_divide_up(bytes, CULVERT_BLOCK_THREADS * arguments.width));
}

static culvert_status_t scatter(culvert_engine_device_t *device, culvert_stream_t *stream,
                                culvert_view_t target, culvert_view_t source, uint64_t bytes)
{
    const culvert_layout_t *const layouts[] = {target.layout, source.layout};
    uint64_t tables[2];
    const culvert_status_t status = culvert_run_tables_find(&device->run_tables, device->streams,
                                                            CULVERT_STREAM_COUNT, layouts, tables);
    return status != CULVERT_OK
               ? status
               : culvert_kernels_scatter(device, stream, target, source, bytes, tables);
}

culvert_status_t culvert_kernels_copy(culvert_engine_device_t *device, culvert_stream_t *stream,
                                      culvert_view_t target, culvert_view_t source, uint64_t bytes)
{
    const culvert_status_t status = culvert_kernels_load(device);
    if (status != CULVERT_OK) {
        return status;
    }
    if (target.layout != NULL || source.layout != NULL) {
        return scatter(device, stream, target, source, bytes);
    }
    culvert_copy_t arguments = {(uintptr_t)culvert_view_pointer(target),
                                (uintptr_t)culvert_view_pointer(source), bytes};
    return launch(device, stream, device->kernels.copy, &arguments,
                  tiles_of(arguments.target, bytes));
}

static bool shares_its_read(const culvert_copy_t *copy, const culvert_copy_t *earlier)
{
    return copy->source == earlier->source && copy->bytes == earlier->bytes &&
           (copy->target - earlier->target) % CULVERT_VECTOR_BYTES == 0;
}

culvert_status_t culvert_kernels_copy_batch(culvert_engine_device_t *device,
                                            culvert_stream_t *stream, const culvert_copy_t *copies,
                                            size_t count)
{
    const culvert_status_t status = culvert_kernels_load(device);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_batch_arguments_t arguments = {0};
    uint32_t blocks = 0;
    for (size_t i = 0, reader = 0; i < CULVERT_BATCH_MAX_COPIES; i++) {
        if (i < count) {
            if (i == 0 || !shares_its_read(&copies[i], &copies[reader])) {
                reader = i;
                blocks += tiles_of(copies[i].target, copies[i].bytes);
            }
            arguments.entry[i].copy = copies[i];
            arguments.entry[reader].targets++;
        }
        arguments.entry[i].end_block = blocks;
    }
    return launch(device, stream, device->kernels.batch, &arguments, blocks);
}

culvert_status_t culvert_kernels_copy_grids(culvert_engine_device_t *device,
                                            culvert_stream_t *stream,
                                            const culvert_queued_t *copies, size_t count)
{
    const culvert_status_t status = culvert_kernels_load(device);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_grid_arguments_t arguments = {0};
    uint32_t blocks = 0;
    for (size_t i = 0; i < CULVERT_GRID_MAX_COPIES; i++) {
        if (i < count) {
            arguments.entry[i].target = copies[i].target;
            arguments.entry[i].source = copies[i].source;
            arguments.entry[i].bytes = copies[i].bytes;
            blocks += culvert_queued_is_strided(&copies[i])
                          ? (uint32_t)culvert_divide_up(copies[i].bytes, CULVERT_GRID_TILE_BYTES)
                          : tiles_of(copies[i].target.first, copies[i].bytes);
        }
        arguments.entry[i].end_block = blocks;
    }
    return launch(device, stream, device->kernels.grids, &arguments, blocks);
}

static uint64_t blocks_of(const culvert_total_shape_t *shape)
{
    return 1 + culvert_divide_up(shape->lead + shape->vectors, CULVERT_BLOCK_THREADS);
}

/* Fills in `congruent` and `anchor`. */
static void compare_addresses(culvert_reduce_arguments_t *reduction)
{
    uint64_t differences = 0;
    for (uint32_t i = 0; i < reduction->operands; i++) {
        const uint64_t output = reduction->operand[i].output;
        differences |= reduction->operand[i].input ^ reduction->operand[0].input;
        if (output != 0) {
            differences |= output ^ reduction->operand[0].input;
            reduction->anchor = output;
        }
    }
    reduction->congruent = differences % CULVERT_VECTOR_BYTES == 0;
}

bool culvert_kernels_describe_total(const culvert_engine_device_t *device,
                                    culvert_element_t element,
                                    culvert_reduce_arguments_t *reduction,
                                    culvert_total_arguments_t *total)
{
    compare_addresses(reduction);
    if (device->kernels.total[element] == NULL || reduction->reduce_kind != CULVERT_REDUCE_TOTAL ||
        !reduction->congruent || reduction->anchor == 0 ||
        reduction->operands > CULVERT_TOTAL_MAX_OPERANDS ||
        (reduction->op != CULVERT_OP_SUM && reduction->op != CULVERT_OP_MIN &&
         reduction->op != CULVERT_OP_MAX)) {
        return false;
    }
    const uint64_t head = culvert_min(-reduction->anchor % CACHE_LINE, reduction->bytes);
    culvert_total_shape_t *shape = &total->shape;
    *total = (culvert_total_arguments_t){.op = reduction->op};
    *shape = (culvert_total_shape_t){
        .bytes = reduction->bytes,
        .head = (uint32_t)head,
        .vectors = (reduction->bytes - head) / CULVERT_VECTOR_BYTES,
        .lead = (uint8_t)((reduction->anchor + head) % CULVERT_TILE_BYTES / CULVERT_VECTOR_BYTES),
        .inputs = (uint8_t)reduction->operands};
    for (uint32_t i = 0; i < reduction->operands; i++) {
        total->operand[i].input = reduction->operand[i].input;
        if (reduction->operand[i].output != 0) {
            total->operand[shape->outputs++].output = reduction->operand[i].output;
        }
    }
    /* A single output fits the cache if the inputs leave it room. */
    shape->bulk = shape->outputs < shape->inputs ||
                  reduction->bytes * (shape->inputs + shape->outputs) > BULK_BYTES;
    return true;
}

culvert_status_t culvert_kernels_totals(culvert_engine_device_t *device, culvert_stream_t *stream,
                                        culvert_element_t element,
                                        culvert_totals_arguments_t *arguments, size_t count)
{
    uint64_t blocks = 0;
    for (size_t i = 0; i < CULVERT_TOTALS_MAX; i++) {
        blocks += i < count ? blocks_of(&arguments->entry[i].shape) : 0;
        arguments->entry[i].end_block = (uint32_t)blocks;
    }
    return launch(device, stream, device->kernels.totals[element], arguments, blocks);
}

culvert_status_t culvert_kernels_reduce(culvert_engine_device_t *device, culvert_stream_t *stream,
                                        culvert_element_t element,
                                        culvert_reduce_arguments_t *arguments)
{
    const culvert_status_t status = culvert_kernels_load(device);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_total_arguments_t total;
    if (culvert_kernels_describe_total(device, element, arguments, &total)) {
        return launch(device, stream, device->kernels.total[element], &total,
                      blocks_of(&total.shape));
    }
    const bool scatters = arguments->reduce_kind == CULVERT_REDUCE_SCATTER;
    uint64_t blocks = scatters ? 0 : culvert_divide_up(arguments->bytes, CULVERT_TILE_BYTES);
    for (uint32_t i = 0; scatters && i < arguments->operands; i++) {
        blocks += culvert_divide_up(arguments->operand[i].end - arguments->operand[i].begin,
                                    CULVERT_TILE_BYTES);
    }
    return launch(device, stream, device->kernels.reduce[element], arguments, blocks);
}

culvert_status_t culvert_kernels_exchange(const culvert_engine_device_t *device,
                                          const culvert_stream_t *stream, culvert_element_t element,
                                          culvert_exchange_arguments_t *arguments)
{
    /* All ranks find the same, and their buffers then hold a part for each rank if any number does.
     */
    const uint64_t room =
        arguments->buffer_bytes / arguments->ranks / CULVERT_VECTOR_BYTES * CULVERT_VECTOR_BYTES;
    const uint64_t blocks =
        culvert_divide_up(arguments->bytes, culvert_min(room, CULVERT_TILE_BYTES));
    return launch(device, stream, device->kernels.exchange[element], arguments,
                  culvert_min(culvert_max(blocks, 1), CULVERT_EXCHANGE_MAX_BLOCKS));
}
