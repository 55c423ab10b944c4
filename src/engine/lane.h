/*
 * One stream, and the jobs in flight on it. After a kernel, the stream writes a ticket to pinned
 * memory. That is seen sooner than an event, or a store by the kernel's last block. A driver copy
 * is followed by an event.
 * Jobs end in order. The lane's context is current in every call but culvert_lane_progress.
 */
#ifndef CULVERT_ENGINE_LANE_H
#define CULVERT_ENGINE_LANE_H

#include "engine/engine.h"

#define CULVERT_LANE_MOST_WRITTEN 16
#define CULVERT_LANE_SPARE_EVENTS 16

typedef struct {
    const culvert_gpu_t *gpu;
    CUstream stream;
    bool owns_stream;
    uint64_t *flag;
    bool writes; /* false if the flag could not be pinned, or the stream has failed to write */
    uint64_t last_ticket;
    culvert_link_t jobs;
    unsigned polls;
    unsigned spare_count;
    CUevent spare[CULVERT_LANE_SPARE_EVENTS];
} culvert_lane_t;

void culvert_lane_init(culvert_lane_t *lane, const culvert_gpu_t *gpu);
/* Gives an idle lane a stream of its own. If that fails, the lane uses `shared`. */
culvert_status_t culvert_lane_open(culvert_lane_t *lane, CUstream shared);
void culvert_lane_close(culvert_lane_t *lane);

/* Has the stream write `bytes` from `data` to device memory, in aligned words of 4 or 8, and then
 * a new ticket, which it returns. 0 if it cannot. */
uint64_t culvert_lane_write(culvert_lane_t *lane, uintptr_t target, const void *data,
                            uint64_t bytes);

static inline uint64_t culvert_lane_ticket(culvert_lane_t *lane)
{
    return culvert_lane_write(lane, 0, NULL, 0);
}

/* The job ends with the work that is on the stream now. That work stores `ticket`, unless it is 0.
 */
culvert_status_t culvert_lane_track(culvert_lane_t *lane, culvert_job_t *job, uint64_t ticket);
/* For a job that could not be started. It ends, with this status, in its turn. */
void culvert_lane_fail(culvert_lane_t *lane, culvert_job_t *job, culvert_status_t status);
/* Spins until that work has ended. */
culvert_status_t culvert_lane_wait(const culvert_lane_t *lane, uint64_t ticket);
/* Takes the first job off the lane if it has ended. */
culvert_job_t *culvert_lane_progress(culvert_lane_t *lane, culvert_status_t *status);

/* CULVERT_PENDING while the stream has work. */
culvert_status_t culvert_lane_query(const culvert_lane_t *lane);

#endif
