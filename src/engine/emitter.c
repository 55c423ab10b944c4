#include "engine/emitter.h"

#include "engine/device.h"

culvert_status_t culvert_user_stream_load_kernels(culvert_engine_t *engine,
                                                  culvert_user_stream_t *stream)
{
    culvert_engine_device_t *device = NULL;
    culvert_status_t status = culvert_engine_device_enter(engine, stream->gpu, &device);
    if (status == CULVERT_OK) {
        status = culvert_kernels_load(device);
        culvert_gpu_leave();
    }
    stream->kernels = status == CULVERT_OK ? device : NULL;
    return status;
}

static culvert_stream_t stream_of(const culvert_emitter_t *emitter)
{
    return (culvert_stream_t){.gpu = emitter->stream->gpu, .handle = emitter->stream->handle};
}

static void flush_copies(culvert_emitter_t *emitter)
{
    const culvert_copy_t *first = emitter->copies;
    if (emitter->status == CULVERT_OK && emitter->copy_count > 0) {
        culvert_stream_t stream = stream_of(emitter);
        culvert_engine_device_t *kernels = emitter->stream->kernels;
        emitter->status =
            emitter->copy_count > 1
                ? culvert_kernels_copy_batch(kernels, &stream, first, emitter->copy_count)
                : culvert_kernels_copy(kernels, &stream, (culvert_view_t){.base = first->target},
                                       (culvert_view_t){.base = first->source}, first->bytes);
    }
    emitter->copy_count = 0;
}

static void flush_words(culvert_emitter_t *emitter)
{
    if (emitter->status == CULVERT_OK && emitter->word_count > 0) {
        emitter->status = CULVERT_CUDA(cuStreamBatchMemOp, emitter->stream->handle,
                                       emitter->word_count, emitter->words, 0);
    }
    emitter->word_count = 0;
}

/* At most one of the two has anything. */
bool culvert_emitter_flush(culvert_emitter_t *emitter)
{
    flush_copies(emitter);
    flush_words(emitter);
    return emitter->status == CULVERT_OK;
}

void culvert_emitter_begin(culvert_emitter_t *emitter, const culvert_user_stream_t *stream)
{
    emitter->stream = stream;
    emitter->copy_count = 0;
    emitter->word_count = 0;
    emitter->status = culvert_gpu_enter(stream->gpu);
    emitter->entered = emitter->status == CULVERT_OK;
}

culvert_status_t culvert_emitter_end(culvert_emitter_t *emitter)
{
    culvert_emitter_flush(emitter);
    if (emitter->entered) {
        culvert_gpu_leave();
    }
    return emitter->status;
}

void culvert_emit_copy(culvert_emitter_t *emitter, culvert_emitted_view_t target,
                       culvert_emitted_view_t source, uint64_t bytes)
{
    const culvert_engine_device_t *kernels = emitter->stream->kernels;
    const culvert_view_t to = target.place.view;
    const culvert_view_t from = source.place.view;
    const bool contiguous = to.layout == NULL && from.layout == NULL;
    const bool on_device =
        target.place.space >= CULVERT_SPACE_DEVICE && source.place.space >= CULVERT_SPACE_DEVICE;
    if (bytes > 0 && kernels != NULL && contiguous && on_device) {
        flush_words(emitter);
        emitter->copies[emitter->copy_count++] = (culvert_copy_t){
            (uintptr_t)culvert_view_pointer(to), (uintptr_t)culvert_view_pointer(from), bytes};
        if (emitter->copy_count == CULVERT_COUNT_OF(emitter->copies)) {
            flush_copies(emitter);
        }
    } else if (bytes > 0 && culvert_emitter_flush(emitter)) {
        const culvert_stream_t stream = stream_of(emitter);
        emitter->status =
            kernels != NULL && !contiguous
                ? culvert_kernels_scatter(kernels, &stream, to, from, bytes,
                                          (const uint64_t[]){target.runs, source.runs})
                : culvert_copy_by_driver(&stream, target.place, source.place, bytes);
    }
}

void culvert_emit_fence(culvert_emitter_t *emitter)
{
    flush_copies(emitter);
}

void culvert_emit_reduction(culvert_emitter_t *emitter, culvert_element_t element,
                            culvert_reduce_arguments_t *arguments)
{
    if (arguments->bytes > 0 && culvert_emitter_flush(emitter)) {
        culvert_stream_t stream = stream_of(emitter);
        emitter->status =
            culvert_kernels_reduce(emitter->stream->kernels, &stream, element, arguments);
    }
}

void culvert_emit_exchange(culvert_emitter_t *emitter, culvert_element_t element,
                           culvert_exchange_arguments_t *arguments)
{
    if (culvert_emitter_flush(emitter)) {
        const culvert_stream_t stream = stream_of(emitter);
        emitter->status =
            culvert_kernels_exchange(emitter->stream->kernels, &stream, element, arguments);
    }
}

static void add_word(culvert_emitter_t *emitter, const CUstreamBatchMemOpParams *operation)
{
    flush_copies(emitter);
    emitter->words[emitter->word_count++] = *operation;
    if (emitter->word_count == CULVERT_COUNT_OF(emitter->words)) {
        flush_words(emitter);
    }
}

void culvert_emit_write(culvert_emitter_t *emitter, uintptr_t word, uint64_t value)
{
    add_word(emitter, &(CUstreamBatchMemOpParams){
                          .writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                         .address = word,
                                         .value64 = value}});
}

void culvert_emit_take(culvert_emitter_t *emitter, uintptr_t word)
{
    add_word(emitter,
             &(CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                       .address = word,
                                                       .value64 = 1,
                                                       .flags = CU_STREAM_WAIT_VALUE_EQ}});
    culvert_emit_write(emitter, word, 0);
}

void culvert_emit_host_function(culvert_emitter_t *emitter, CUhostFn function, void *argument)
{
    if (culvert_emitter_flush(emitter)) {
        emitter->status =
            CULVERT_CUDA(cuLaunchHostFunc, emitter->stream->handle, function, argument);
    }
}
