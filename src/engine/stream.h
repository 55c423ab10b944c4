/*
 * One stream, and the jobs in flight on it. After a kernel, the stream writes a ticket to pinned
 * memory. That is seen sooner than an event, or a store by the kernel's last block. A driver copy
 * is followed by an event.
 * Jobs end in order. The stream's context is current in every call but culvert_stream_progress.
 */
#ifndef CULVERT_ENGINE_STREAM_H
#define CULVERT_ENGINE_STREAM_H

#include "engine/engine.h"

#define CULVERT_STREAM_MOST_WRITTEN 16
#define CULVERT_STREAM_SPARE_EVENTS 16

typedef struct {
    const culvert_gpu_t *gpu;
    CUstream handle;
    bool owns_handle;
    uint64_t *flag;
    bool writes; /* false if the flag could not be pinned, or the stream has failed to write */
    uint64_t last_ticket;
    culvert_link_t jobs;
    unsigned polls;
    unsigned spare_count;
    CUevent spare[CULVERT_STREAM_SPARE_EVENTS];
} culvert_stream_t;

void culvert_stream_init(culvert_stream_t *stream, const culvert_gpu_t *gpu);
/* Makes a CUDA stream for a stream that has no jobs. If that fails, it uses `shared`. */
culvert_status_t culvert_stream_open(culvert_stream_t *stream, CUstream shared);
void culvert_stream_close(culvert_stream_t *stream);

/* Has the stream write `bytes` from `data` to device memory, in aligned words of 4 or 8, and then
 * a new ticket, which it returns. 0 if it cannot. */
uint64_t culvert_stream_write(culvert_stream_t *stream, uintptr_t target, const void *data,
                              uint64_t bytes);

static inline uint64_t culvert_stream_ticket(culvert_stream_t *stream)
{
    return culvert_stream_write(stream, 0, NULL, 0);
}

/* The job ends with the work that is on the stream now. That work stores `ticket`, unless it is 0.
 */
culvert_status_t culvert_stream_track(culvert_stream_t *stream, culvert_job_t *job,
                                      uint64_t ticket);
/* For a job that could not be started. It ends, with this status, in its turn. */
void culvert_stream_fail(culvert_stream_t *stream, culvert_job_t *job, culvert_status_t status);
/* Spins until that work has ended. */
culvert_status_t culvert_stream_wait(const culvert_stream_t *stream, uint64_t ticket);
/* Takes the first job off the stream if it has ended. */
culvert_job_t *culvert_stream_progress(culvert_stream_t *stream, culvert_status_t *status);

/* CULVERT_PENDING while the stream has work. */
culvert_status_t culvert_stream_query(const culvert_stream_t *stream);

#endif
