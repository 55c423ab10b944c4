/*
 * Puts work on one of the application's streams, which may be capturing it into a graph. Nothing is
 * tracked. Neighbouring copies share a launch, and neighbouring words a driver call.
 *
 * The caller must not hold the lock while it emits. The driver blocks when a stream's queue is
 * full, and that stream may be waiting for the progress thread.
 */
#ifndef CULVERT_ENGINE_EMITTER_H
#define CULVERT_ENGINE_EMITTER_H

#include "engine/engine.h"

#define CULVERT_EMITTER_WORDS 64

typedef struct {
    CUstream handle;
    culvert_gpu_t *gpu;
    struct culvert_engine_device *kernels; /* NULL if they are not loaded */
} culvert_user_stream_t;

/* A view that the GPU reaches. */
typedef struct {
    culvert_place_t place;
    uint64_t runs; /* where it can read the runs of a layout that has several */
} culvert_emitted_view_t;

typedef struct {
    const culvert_user_stream_t *stream;
    culvert_status_t status; /* of the first failure, after which nothing is emitted */
    bool entered;
    unsigned copy_count;
    unsigned word_count;
    culvert_copy_t copies[CULVERT_BATCH_MAX_COPIES];
    CUstreamBatchMemOpParams words[CULVERT_EMITTER_WORDS];
} culvert_emitter_t;

/* With the lock held. CULVERT_BUSY if the GPU is too busy for now. */
culvert_status_t culvert_user_stream_load_kernels(culvert_engine_t *engine,
                                                  culvert_user_stream_t *stream);

void culvert_emitter_begin(culvert_emitter_t *emitter, const culvert_user_stream_t *stream);
/* Puts all that has been emitted on the stream. Returns whether emitting may go on. */
bool culvert_emitter_flush(culvert_emitter_t *emitter);
culvert_status_t culvert_emitter_end(culvert_emitter_t *emitter);

/* A copy may run at the same time as the copies next to it. */
void culvert_emit_copy(culvert_emitter_t *emitter, culvert_emitted_view_t target,
                       culvert_emitted_view_t source, uint64_t bytes);
/* Keeps the copies before it apart from those after it, as any other work does. */
void culvert_emit_fence(culvert_emitter_t *emitter);
/* It needs the kernels. */
void culvert_emit_reduction(culvert_emitter_t *emitter, culvert_element_t element,
                            culvert_reduce_arguments_t *arguments);
/* So does this, and a simple element. */
void culvert_emit_exchange(culvert_emitter_t *emitter, culvert_element_t element,
                           culvert_exchange_arguments_t *arguments);
/* Whoever sees the new value also sees what the stream has written before. */
void culvert_emit_write(culvert_emitter_t *emitter, uintptr_t word, uint64_t value);
/* Waits until the word is 1, and clears it. A graph can repeat that, since it counts nothing. */
void culvert_emit_take(culvert_emitter_t *emitter, uintptr_t word);
void culvert_emit_host_function(culvert_emitter_t *emitter, CUhostFn function, void *argument);

static inline culvert_emitted_view_t culvert_emitted_at(culvert_emitted_view_t view,
                                                        uint64_t offset)
{
    view.place.view.position += offset;
    return view;
}

#endif
