/*
 * Copies and reduces on the GPU, asynchronously, on streams of its own. It never waits for the
 * application's streams, and leaves the current context as it was. A job that fails to start has
 * finished touching memory when the call returns. The caller holds the lock.
 */
#ifndef CULVERT_ENGINE_ENGINE_H
#define CULVERT_ENGINE_ENGINE_H

#include "base/completion.h"
#include "base/log.h"
#include "base/parameters.h"
#include "engine/kernels/arguments.h"
#include "memory/buffer.h"

typedef struct {
    const culvert_parameters_t *parameters;
    const culvert_log_t *log;
    culvert_link_t devices;
    unsigned jobs;
    bool told_of_unfit_build;
    unsigned long long launches; /* of kernels */
} culvert_engine_t;

/* The caller sets `completion`, which progress calls if the job started. */
typedef struct {
    culvert_completion_t completion;
    culvert_link_t link;
    uint64_t ticket;
    CUevent event;
    culvert_status_t status; /* of starting it */
    uint32_t watched_bytes;  /* with an event: of a small download's target, or 0 */
    const void *watched;
} culvert_job_t;

typedef enum {
    CULVERT_SPACE_PAGEABLE, /* or anything else that a kernel may not reach */
    CULVERT_SPACE_PINNED,
    CULVERT_SPACE_DEVICE,
    CULVERT_SPACE_OTHER_GPU /* mapped from a peer GPU */
} culvert_space_t;

typedef struct {
    culvert_view_t view;
    culvert_space_t space;
} culvert_place_t;

static inline culvert_place_t culvert_place_in(const culvert_buffer_t *buffer, uint64_t offset)
{
    const bool reachable = buffer->gpu != NULL && buffer->kind != CULVERT_MEMORY_MIXED;
    return (culvert_place_t){culvert_view_at(buffer->view, offset),
                             reachable                                ? CULVERT_SPACE_DEVICE
                             : buffer->kind == CULVERT_MEMORY_STAGING ? CULVERT_SPACE_PINNED
                                                                      : CULVERT_SPACE_PAGEABLE};
}

void culvert_engine_init(culvert_engine_t *engine, const culvert_parameters_t *parameters,
                         const culvert_log_t *log);
void culvert_engine_close(culvert_engine_t *engine);
/* Makes a GPU's streams, and loads the kernels if its context is idle. With `needs_kernels` it
 * waits a little for that. */
void culvert_engine_prepare(culvert_engine_t *engine, culvert_gpu_t *gpu, bool needs_kernels);

/* Returns how many jobs ended. `more_expected` says that further jobs may be about to come. */
unsigned culvert_engine_progress(culvert_engine_t *engine, bool more_expected);

/* Launches the jobs that are queued. */
void culvert_engine_flush(culvert_engine_t *engine);
/* Returns when the GPU has done a batch of copies or a reduction. Progress still completes the job.
 */
void culvert_engine_await(culvert_engine_t *engine, culvert_gpu_t *gpu, const culvert_job_t *job);

/* Unless it is huge, a copy on the GPU starts only in progress, in one launch with others. */
culvert_status_t culvert_engine_copy(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                     culvert_place_t target, culvert_place_t source, uint64_t bytes,
                                     culvert_job_t *job);
/* Contiguous copies within what the GPU reaches, none of them empty, in one launch for every 64.
 * Neighbours with the same source read it once. With `may_queue`, the job may wait for others, to
 * share a launch. A failure to start it then shows in the job's `status`. */
culvert_status_t culvert_engine_copy_batch(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                           const culvert_copy_t *copies, size_t count,
                                           bool may_queue, culvert_job_t *job);

/* The engine fills in the arguments' `congruent` and `anchor`. `may_queue` is as above.
 * CULVERT_BUSY if the kernels cannot be loaded now. */
culvert_status_t culvert_engine_reduce(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                       culvert_element_t element,
                                       culvert_reduce_arguments_t *arguments, bool may_queue,
                                       culvert_job_t *job);
/* Copies between buffers of any kind, and returns when the data has arrived. It calls no
 * completion, so a completion may call it. */
culvert_status_t culvert_engine_copy_now(culvert_engine_t *engine, const culvert_buffer_t *target,
                                         const culvert_buffer_t *source, uint64_t bytes);

/* Reads or writes a few KiB of device memory as an executor would: by a kernel, if one is at hand.
 */
culvert_status_t culvert_engine_probe(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                      uintptr_t address, void *data, uint64_t bytes, bool writes);

/* Whether the context lives, and no copy has to wait for kernels to be loaded. */
bool culvert_engine_has_kernels(culvert_engine_t *engine, culvert_gpu_t *gpu);
/* Has the GPU store a pinned word, after the copies within it that have been launched so far. */
bool culvert_engine_write(culvert_engine_t *engine, culvert_gpu_t *gpu, uint64_t *word,
                          uint64_t value);

uint64_t culvert_element_bytes(culvert_element_t element);
uint64_t culvert_element_alignment(culvert_element_t element);

#endif
