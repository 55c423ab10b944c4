#include "engine/lane.h"

#include <string.h>

/* No ticket follows a kernel that faults, so the driver is asked now and then. */
#define POLLS_PER_QUERY 8192
#define HIGHEST_PRIORITY (-100) /* the driver clamps it */

void culvert_lane_init(culvert_lane_t *lane, const culvert_gpu_t *gpu)
{
    *lane = (culvert_lane_t){.gpu = gpu};
    culvert_list_init(&lane->jobs);
}

culvert_status_t culvert_lane_open(culvert_lane_t *lane, CUstream shared)
{
    CUstream stream = NULL;
    const culvert_status_t status =
        CULVERT_CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, HIGHEST_PRIORITY);
    lane->owns_stream = status == CULVERT_OK;
    lane->stream = lane->owns_stream ? stream : shared;
    return status;
}

/* These calls fail only in a context that is already broken. */
void culvert_lane_close(culvert_lane_t *lane)
{
    if (lane->owns_stream) {
        culvert_driver.cuStreamSynchronize(lane->stream);
        culvert_driver.cuStreamDestroy(lane->stream);
    }
    while (lane->spare_count > 0) {
        culvert_driver.cuEventDestroy(lane->spare[--lane->spare_count]);
    }
}

static CUstreamBatchMemOpParams stream_write(uintptr_t address, uint64_t value, uint64_t bytes)
{
    return (CUstreamBatchMemOpParams){
        .writeValue = {.operation = bytes == sizeof value ? CU_STREAM_MEM_OP_WRITE_VALUE_64
                                                          : CU_STREAM_MEM_OP_WRITE_VALUE_32,
                       .address = address,
                       .value64 = value}};
}

uint64_t culvert_lane_write(culvert_lane_t *lane, uintptr_t target, const void *data,
                            uint64_t bytes)
{
    if (!lane->writes) {
        return 0;
    }
    CUstreamBatchMemOpParams writes[CULVERT_LANE_MOST_WRITTEN / sizeof(uint32_t) + 1];
    unsigned count = 0;
    for (uint64_t done = 0; done < bytes;) {
        const uint64_t width = (target + done) % 8 == 0 && bytes - done >= 8 ? 8 : 4;
        uint64_t value = 0;
        memcpy(&value, (const char *)data + done, width);
        writes[count++] = stream_write(target + done, value, width);
        done += width;
    }
    /* By default a write has a barrier before it, so whoever sees the ticket sees the data too. */
    writes[count++] = stream_write((uintptr_t)lane->flag, ++lane->last_ticket, sizeof *lane->flag);
    const bool written =
        CULVERT_CUDA(cuStreamBatchMemOp, lane->stream, count, writes, 0) == CULVERT_OK;
    /* A target that is refused says nothing against tickets. */
    lane->writes = written || bytes > 0;
    return written ? lane->last_ticket : 0;
}

static void recycle(culvert_lane_t *lane, CUevent event)
{
    if (lane->spare_count < CULVERT_LANE_SPARE_EVENTS) {
        lane->spare[lane->spare_count++] = event;
    } else {
        culvert_driver.cuEventDestroy(event);
    }
}

static culvert_status_t record_event(culvert_lane_t *lane, culvert_job_t *job)
{
    CUevent event = lane->spare_count > 0 ? lane->spare[--lane->spare_count] : NULL;
    culvert_status_t status =
        event != NULL ? CULVERT_OK : CULVERT_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    if (status != CULVERT_OK) {
        return status;
    }
    status = CULVERT_CUDA(cuEventRecord, event, lane->stream);
    if (status == CULVERT_OK) {
        job->event = event;
    } else {
        recycle(lane, event);
    }
    return status;
}

culvert_status_t culvert_lane_track(culvert_lane_t *lane, culvert_job_t *job, uint64_t ticket)
{
    job->ticket = ticket;
    job->event = NULL;
    job->status = CULVERT_OK;
    if (ticket == 0 && record_event(lane, job) != CULVERT_OK) {
        /* With nothing to poll, wait here. The job then ends at the next progress. */
        const culvert_status_t status = CULVERT_CUDA(cuStreamSynchronize, lane->stream);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    culvert_list_append(&lane->jobs, &job->link);
    return CULVERT_OK;
}

void culvert_lane_fail(culvert_lane_t *lane, culvert_job_t *job, culvert_status_t status)
{
    job->ticket = 0;
    job->event = NULL;
    job->status = status;
    culvert_list_append(&lane->jobs, &job->link);
}

/* A failed query leaves it open whether the work still runs, and its buffers must not be given
 * back before that is settled. */
static culvert_status_t interpret(const culvert_lane_t *lane, CUresult result)
{
    if (result == CUDA_ERROR_NOT_READY) {
        return CULVERT_PENDING;
    }
    return result == CUDA_SUCCESS ? CULVERT_OK : CULVERT_CUDA(cuStreamSynchronize, lane->stream);
}

culvert_status_t culvert_lane_query(const culvert_lane_t *lane)
{
    return interpret(lane, culvert_driver.cuStreamQuery(lane->stream));
}

static bool has_stored(const culvert_lane_t *lane, uint64_t ticket)
{
    /* Acquire: the data that the kernel wrote to the host comes before its ticket. */
    return __atomic_load_n(lane->flag, __ATOMIC_ACQUIRE) >= ticket;
}

culvert_status_t culvert_lane_wait(const culvert_lane_t *lane, uint64_t ticket)
{
    culvert_status_t status = CULVERT_PENDING;
    while (status == CULVERT_PENDING) {
        for (unsigned i = 0; ticket != 0 && i < POLLS_PER_QUERY * 4; i++) {
            if (has_stored(lane, ticket)) {
                return CULVERT_OK;
            }
        }
        status = culvert_lane_query(lane);
    }
    return status;
}

static culvert_status_t poll_job(culvert_lane_t *lane, culvert_job_t *job)
{
    if (job->event == NULL && (job->ticket == 0 || has_stored(lane, job->ticket))) {
        return job->status;
    }
    if (job->event == NULL && ++lane->polls < POLLS_PER_QUERY) {
        return CULVERT_PENDING;
    }
    lane->polls = 0;
    if (!culvert_gpu_enter_if_alive(lane->gpu)) {
        return culvert_gpu_is_alive(lane->gpu)
                   ? CULVERT_PENDING
                   : CULVERT_FAIL(CULVERT_ERROR_CUDA, "the buffer's CUDA context was destroyed");
    }
    const culvert_status_t status = job->event != NULL
                                        ? interpret(lane, culvert_driver.cuEventQuery(job->event))
                                        : culvert_lane_query(lane);
    if (status != CULVERT_PENDING && job->event != NULL) {
        recycle(lane, job->event);
    }
    culvert_gpu_leave();
    return status;
}

culvert_job_t *culvert_lane_progress(culvert_lane_t *lane, culvert_status_t *status)
{
    if (culvert_list_is_empty(&lane->jobs)) {
        return NULL;
    }
    culvert_job_t *job = CULVERT_CONTAINER(lane->jobs.next, culvert_job_t, link);
    *status = poll_job(lane, job);
    if (*status == CULVERT_PENDING) {
        return NULL;
    }
    lane->polls = 0;
    culvert_list_remove(&job->link);
    return job;
}
