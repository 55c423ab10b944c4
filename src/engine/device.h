/* What the engine keeps for one GPU, made on its first use. Private to the engine. */
#ifndef CULVERT_ENGINE_DEVICE_H
#define CULVERT_ENGINE_DEVICE_H

#include "engine/queue.h"
#include "engine/reduce_queue.h"
#include "engine/run_tables.h"
#include "engine/stream.h"

#define CULVERT_SCRATCH_BYTES (256 * UINT64_C(1024))

/* Separate streams let copies in different directions overlap, and keep a blocking copy from
 * queueing behind a large one. */
typedef enum {
    CULVERT_STREAM_DEVICE,
    CULVERT_STREAM_DOWNLOAD,
    CULVERT_STREAM_UPLOAD,
    CULVERT_STREAM_NOW,
    CULVERT_STREAM_COUNT
} culvert_stream_name_t;

typedef struct {
    CUmodule module;
    CUfunction copy;
    CUfunction batch;
    CUfunction scatter;
    CUfunction grids;
    CUfunction reduce[CULVERT_ELEMENT_COUNT];
    CUfunction total[CULVERT_ELEMENT_COUNT]; /* of the simple ones */
    CUfunction totals[CULVERT_ELEMENT_COUNT];
    CUfunction exchange[CULVERT_ELEMENT_COUNT];
    uint64_t retry_time; /* after a failure to load them */
    uint64_t next_idle_check;
    uint64_t last_wait; /* for a busy context */
    uint64_t next_wait;
} culvert_kernels_t;

typedef struct culvert_engine_device {
    culvert_link_t link;
    culvert_engine_t *engine;
    culvert_gpu_t *gpu;
    culvert_stream_t streams[CULVERT_STREAM_COUNT];
    char *scratch; /* for blocking copies; the streams' flags follow it */
    bool pinned;
    /* The GPU was too full to make all CUDA streams, so some of `streams` share one. */
    bool lacks_streams;
    uint64_t next_stream_attempt;
    culvert_kernels_t kernels;
    culvert_run_tables_t run_tables;
    culvert_queue_t queue;
    culvert_reduce_queue_t reduce_queue;
    unsigned queued_before; /* in both queues, at the last progress */
    uint64_t unchanged_since;
} culvert_engine_device_t;

/* On success the GPU's context is current, until culvert_gpu_leave. */
culvert_status_t culvert_engine_device_enter(culvert_engine_t *engine, culvert_gpu_t *gpu,
                                             culvert_engine_device_t **device);

/* Puts a copy on the stream, by the best means that works. `ticket` is as for culvert_stream_track.
 */
culvert_status_t culvert_engine_device_copy(culvert_engine_device_t *device,
                                            culvert_stream_t *stream, culvert_place_t target,
                                            culvert_place_t source, uint64_t bytes,
                                            uint64_t *ticket);

culvert_status_t culvert_engine_device_copy_batch(culvert_engine_device_t *device,
                                                  culvert_stream_t *stream,
                                                  const culvert_copy_t *copies, size_t count,
                                                  uint64_t *ticket);

/* Copies with no kernel. It works for every kind of memory and every layout. */
culvert_status_t culvert_copy_by_driver(const culvert_stream_t *stream, culvert_place_t target,
                                        culvert_place_t source, uint64_t bytes);
/* Tells the user that the driver's copies take a kernel's place. */
void culvert_engine_device_log_failed_kernel(const culvert_engine_device_t *device);

/* Whether the kernels are loaded. It loads them if that need not wait for the application's work.
 */
bool culvert_kernels_are_at_hand(culvert_engine_device_t *device);
/* For work that is much slower without them. CULVERT_BUSY if the context stays busy. */
culvert_status_t culvert_kernels_load(culvert_engine_device_t *device);

culvert_status_t culvert_kernels_copy(culvert_engine_device_t *device, culvert_stream_t *stream,
                                      culvert_view_t target, culvert_view_t source, uint64_t bytes);
/* The same with loaded kernels, and with the target's and the source's runs where the GPU can read
 * them. Only a layout of several runs needs those. */
culvert_status_t culvert_kernels_scatter(const culvert_engine_device_t *device,
                                         const culvert_stream_t *stream, culvert_view_t target,
                                         culvert_view_t source, uint64_t bytes,
                                         const uint64_t tables[2]);
/* At most CULVERT_BATCH_MAX_COPIES. */
culvert_status_t culvert_kernels_copy_batch(culvert_engine_device_t *device,
                                            culvert_stream_t *stream, const culvert_copy_t *copies,
                                            size_t count);
/* At most CULVERT_GRID_MAX_COPIES. */
culvert_status_t culvert_kernels_copy_grids(culvert_engine_device_t *device,
                                            culvert_stream_t *stream,
                                            const culvert_queued_t *copies, size_t count);
culvert_status_t culvert_kernels_reduce(culvert_engine_device_t *device, culvert_stream_t *stream,
                                        culvert_element_t element,
                                        culvert_reduce_arguments_t *arguments);
/* Whether the loaded kernels for plain totals can do a reduction. If so, it fills in `total`. */
bool culvert_kernels_describe_total(const culvert_engine_device_t *device,
                                    culvert_element_t element,
                                    culvert_reduce_arguments_t *reduction,
                                    culvert_total_arguments_t *total);
/* It fills in the entries' `end_block`. */
culvert_status_t culvert_kernels_totals(culvert_engine_device_t *device, culvert_stream_t *stream,
                                        culvert_element_t element,
                                        culvert_totals_arguments_t *arguments, size_t count);
culvert_status_t culvert_kernels_exchange(const culvert_engine_device_t *device,
                                          const culvert_stream_t *stream, culvert_element_t element,
                                          culvert_exchange_arguments_t *arguments);
void culvert_kernels_close(culvert_kernels_t *kernels);

/* Whether a contiguous copy between these places is for a kernel, and not for the driver. Within a
 * GPU, the driver's copy is slow between misaligned buffers, and its end is seen later. */
static inline bool culvert_engine_device_prefers_kernel(const culvert_engine_device_t *device,
                                                        culvert_place_t target,
                                                        culvert_place_t source, uint64_t bytes)
{
    return target.space >= CULVERT_SPACE_DEVICE && source.space >= CULVERT_SPACE_DEVICE &&
           ((target.space == CULVERT_SPACE_DEVICE && source.space == CULVERT_SPACE_DEVICE) ||
            bytes <= device->engine->parameters->peer_kernel_limit);
}

#endif
