/* Loads the embedded kernels into a context, and launches them. */
#include "cuda/host_function.h"
#include "cuda/idle.h"
#include "engine/device.h"

#include <stdlib.h>

#define RETRY_INTERVAL CULVERT_SECOND
#define IDLE_CHECK_INTERVAL (10 * CULVERT_MILLISECOND)
#define CACHE_LINE 128
/* A reduction that moves more than this has page tables that need their room in the L2 cache. */
#define BULK_BYTES (UINT64_C(128) << 20)
#define MAX_BLOCKS (UINT64_C(1) << 30)

extern const char culvert_kernels_image[];

#define ELEMENT_ROW(name, kernel, bytes, alignment, type) {#kernel, bytes, alignment},
static const struct {
    const char *kernel;
    uint64_t bytes;
    uint64_t alignment;
} elements[] = {CULVERT_ELEMENTS(ELEMENT_ROW)};

#define TOTAL_NAME(name, kernel, ...) [CULVERT_ELEMENT_##name] = #kernel "_total",
static const char *const totals[CULVERT_ELEMENT_COUNT] = {CULVERT_SIMPLE_ELEMENTS(TOTAL_NAME)};

uint64_t culvert_element_bytes(culvert_element_t element)
{
    return elements[element].bytes;
}

uint64_t culvert_element_alignment(culvert_element_t element)
{
    return elements[element].alignment;
}

void culvert_kernels_close(culvert_kernels_t *kernels)
{
    if (kernels->module != NULL) {
        culvert_driver.cuModuleUnload(kernels->module);
    }
    *kernels = (culvert_kernels_t){.retry_time = kernels->retry_time};
}

static culvert_status_t load(culvert_engine_device_t *device)
{
    culvert_kernels_t *kernels = &device->kernels;
    CUmodule module = NULL;
    culvert_status_t status = CULVERT_CUDA(cuModuleLoadData, &module, culvert_kernels_image);
    if (status == CULVERT_OK) {
        kernels->module = module;
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->copy, module, "culvert_copy");
    }
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->scatter, module, "culvert_scatter");
    }
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->batch, module, "culvert_copy_batch");
    }
    if (status == CULVERT_OK) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->grids, module, "culvert_copy_grids");
    }
    /* Each lookup may load code, which waits for the context's work, so all are done together. */
    for (int i = 0; status == CULVERT_OK && i < CULVERT_ELEMENT_COUNT; i++) {
        status = CULVERT_CUDA(cuModuleGetFunction, &kernels->reduce[i], module, elements[i].kernel);
        if (status == CULVERT_OK && totals[i] != NULL) {
            status = CULVERT_CUDA(cuModuleGetFunction, &kernels->total[i], module, totals[i]);
        }
    }
    return status;
}

/* The lowest compute capability of the build is also kept as PTX, which serves every later one. */
static culvert_status_t check_build(const culvert_gpu_t *gpu)
{
    int major = 0;
    int minor = 0;
    if (culvert_driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                            gpu->device) == CUDA_SUCCESS &&
        culvert_driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                            gpu->device) == CUDA_SUCCESS &&
        10 * major + minor < strtol(CULVERT_CUDA_ARCHS, NULL, 10)) {
        return CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                            "the GPU has compute capability %d%d, and this build is for %s. Build "
                            "Culvert with --with-cuda-arch=%d%d, and a toolkit that knows it",
                            major, minor, CULVERT_CUDA_ARCHS, major, minor);
    }
    return culvert_driver_check_version();
}

static void explain_failed_load(const culvert_engine_device_t *device)
{
    culvert_engine_t *engine = device->engine;
    const bool is_news = check_build(device->gpu) != CULVERT_OK && !engine->told_of_unfit_build &&
                         engine->log->speaks_for_node;
    engine->told_of_unfit_build |= is_news;
    culvert_log(engine->log, is_news ? CULVERT_LOG_ALWAYS : CULVERT_LOG_FALLBACKS,
                "the kernels cannot be loaded, so reductions are done on the host: %s.",
                culvert_cause());
}

static culvert_status_t prepare(culvert_engine_device_t *device)
{
    culvert_kernels_t *kernels = &device->kernels;
    if (kernels->module != NULL) {
        return CULVERT_OK;
    }
    if (culvert_now() < kernels->retry_time) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA, "loading the kernels failed a moment ago");
    }
    if (!culvert_may_wait_for_context()) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA,
                            "the kernels cannot be loaded during a host function");
    }
    const culvert_status_t status = load(device);
    if (status == CULVERT_OK) {
        culvert_gpu_prepare_await(device->gpu);
    } else {
        explain_failed_load(device);
        kernels->retry_time = culvert_now() + RETRY_INTERVAL;
        culvert_kernels_close(kernels);
    }
    return status;
}

bool culvert_kernels_are_at_hand(culvert_engine_device_t *device)
{
    culvert_kernels_t *kernels = &device->kernels;
    if (kernels->module != NULL) {
        return true;
    }
    const uint64_t now = culvert_now();
    if (now < kernels->next_idle_check || now < kernels->retry_time) {
        return false;
    }
    kernels->next_idle_check = now + IDLE_CHECK_INTERVAL;
    /* Loaded now, since the GPU may be busy again by the time of the launch. */
    bool loaded = false;
    if (culvert_gpu_is_idle(device->gpu) && culvert_gpu_enter(device->gpu) == CULVERT_OK) {
        loaded = prepare(device) == CULVERT_OK;
        culvert_gpu_leave();
    }
    return loaded;
}

/* One block for each tile measured fastest. */
static culvert_status_t launch(const culvert_engine_device_t *device,
                               const culvert_stream_t *stream, CUfunction function, void *arguments,
                               uint64_t tiles)
{
    void *parameters[] = {arguments};
    device->engine->launches++;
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

static culvert_status_t scatter(culvert_engine_device_t *device, culvert_stream_t *stream,
                                culvert_view_t target, culvert_view_t source, uint64_t bytes)
{
    const culvert_layout_t *const layouts[] = {target.layout, source.layout};
    uint64_t tables[2];
    const culvert_status_t status = culvert_run_tables_find(&device->run_tables, device->streams,
                                                            CULVERT_STREAM_COUNT, layouts, tables);
    if (status != CULVERT_OK) {
        return status;
    }
    const uint64_t bits =
        alignment_bits(target) | alignment_bits(source) | bytes | CULVERT_VECTOR_BYTES;
    culvert_scatter_arguments_t arguments = {.target = kernel_layout(target, tables[0]),
                                             .source = kernel_layout(source, tables[1]),
                                             .bytes = bytes,
                                             .width = bits & -bits};
    return launch(device, stream, device->kernels.scatter, &arguments,
                  culvert_divide_up(bytes, CULVERT_BLOCK_THREADS * arguments.width));
}

culvert_status_t culvert_kernels_copy(culvert_engine_device_t *device, culvert_stream_t *stream,
                                      culvert_view_t target, culvert_view_t source, uint64_t bytes)
{
    const culvert_status_t status = prepare(device);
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
    const culvert_status_t status = prepare(device);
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
    const culvert_status_t status = prepare(device);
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

static bool is_plain_total(const culvert_reduce_arguments_t *reduction)
{
    return reduction->reduce_kind == CULVERT_REDUCE_TOTAL && reduction->congruent &&
           reduction->anchor != 0 && reduction->operands <= CULVERT_TOTAL_MAX_OPERANDS &&
           (reduction->op == CULVERT_OP_SUM || reduction->op == CULVERT_OP_MIN ||
            reduction->op == CULVERT_OP_MAX);
}

static culvert_status_t launch_total(const culvert_engine_device_t *device,
                                     const culvert_stream_t *stream, CUfunction function,
                                     const culvert_reduce_arguments_t *reduction)
{
    const uint64_t head = culvert_min(-reduction->anchor % CACHE_LINE, reduction->bytes);
    culvert_total_arguments_t arguments = {
        .bytes = reduction->bytes,
        .head = head,
        .vectors = (reduction->bytes - head) / CULVERT_VECTOR_BYTES,
        .lead = (uint8_t)((reduction->anchor + head) % CULVERT_TILE_BYTES / CULVERT_VECTOR_BYTES),
        .op = (uint8_t)reduction->op,
        .inputs = (uint8_t)reduction->operands};
    for (uint32_t i = 0; i < reduction->operands; i++) {
        arguments.operand[i].input = reduction->operand[i].input;
        if (reduction->operand[i].output != 0) {
            arguments.operand[arguments.outputs++].output = reduction->operand[i].output;
        }
    }
    /* A single output fits the cache if the inputs leave it room. */
    arguments.bulk = arguments.outputs < arguments.inputs ||
                     reduction->bytes * (arguments.inputs + arguments.outputs) > BULK_BYTES;
    return launch(device, stream, function, &arguments,
                  1 + culvert_divide_up(arguments.lead + arguments.vectors, CULVERT_BLOCK_THREADS));
}

culvert_status_t culvert_kernels_reduce(culvert_engine_device_t *device, culvert_stream_t *stream,
                                        culvert_element_t element,
                                        culvert_reduce_arguments_t *arguments)
{
    const culvert_status_t status = prepare(device);
    if (status != CULVERT_OK) {
        return status;
    }
    const bool scatters = arguments->reduce_kind == CULVERT_REDUCE_SCATTER;
    uint64_t blocks = scatters ? 0 : culvert_divide_up(arguments->bytes, CULVERT_TILE_BYTES);
    uint64_t differences = 0;
    for (uint32_t i = 0; i < arguments->operands; i++) {
        const uint64_t output = arguments->operand[i].output;
        differences |= arguments->operand[i].input ^ arguments->operand[0].input;
        if (output != 0) {
            differences |= output ^ arguments->operand[0].input;
            arguments->anchor = output;
        }
        if (scatters) {
            const uint64_t begin = i > 0 ? arguments->operand[i - 1].end : 0;
            blocks += culvert_divide_up(arguments->operand[i].end - begin, CULVERT_TILE_BYTES);
        }
    }
    arguments->congruent = differences % CULVERT_VECTOR_BYTES == 0;
    return totals[element] != NULL && is_plain_total(arguments)
               ? launch_total(device, stream, device->kernels.total[element], arguments)
               : launch(device, stream, device->kernels.reduce[element], arguments, blocks);
}
