#include "engine/stream.h"

#include "engine/watch.h"

#include <string.h>

/* No ticket follows a kernel that faults, so the driver is asked now and then. */
#define POLLS_PER_QUERY 8192
#define HIGHEST_PRIORITY (-100) /* the driver clamps it */

void culvert_stream_init(culvert_stream_t *stream, const culvert_gpu_t *gpu)
{
    *stream = (culvert_stream_t){.gpu = gpu};
    culvert_list_init(&stream->jobs);
}

culvert_status_t culvert_stream_open(culvert_stream_t *stream, CUstream shared)
{
    CUstream handle = NULL;
    const culvert_status_t status =
        CULVERT_CUDA(cuStreamCreateWithPriority, &handle, CU_STREAM_NON_BLOCKING, HIGHEST_PRIORITY);
    stream->owns_handle = status == CULVERT_OK;
    stream->handle = stream->owns_handle ? handle : shared;
    return status;
}

/* These calls fail only in a context that is already broken. */
void culvert_stream_close(culvert_stream_t *stream)
{
    if (stream->owns_handle) {
        culvert_driver.cuStreamSynchronize(stream->handle);
        culvert_driver.cuStreamDestroy(stream->handle);
    }
    CULVERT_LIST_EACH(link, &stream->jobs) {
        const culvert_job_t *job = CULVERT_CONTAINER(link, culvert_job_t, link);
        if (job->event != NULL) {
            culvert_driver.cuEventDestroy(job->event);
        }
    }
    while (stream->spare_count > 0) {
        culvert_driver.cuEventDestroy(stream->spare[--stream->spare_count]);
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

uint64_t culvert_stream_write(culvert_stream_t *stream, uintptr_t target, const void *data,
                              uint64_t bytes)
{
    if (!stream->writes) {
        return 0;
    }
    CUstreamBatchMemOpParams writes[CULVERT_STREAM_MOST_WRITTEN / sizeof(uint32_t) + 1];
    unsigned count = 0;
    for (uint64_t done = 0; done < bytes;) {
        const uint64_t width = (target + done) % 8 == 0 && bytes - done >= 8 ? 8 : 4;
        uint64_t value = 0;
        memcpy(&value, (const char *)data + done, width);
        writes[count++] = stream_write(target + done, value, width);
        done += width;
    }
    /* By default a write has a barrier before it, so whoever sees the ticket sees the data too. */
    writes[count++] =
        stream_write((uintptr_t)stream->flag, ++stream->last_ticket, sizeof *stream->flag);
    const bool written =
        CULVERT_CUDA(cuStreamBatchMemOp, stream->handle, count, writes, 0) == CULVERT_OK;
    /* If the driver refused the target, it may still write tickets. */
    stream->writes = written || bytes > 0;
    return written ? stream->last_ticket : 0;
}

static void recycle(culvert_stream_t *stream, CUevent event)
{
    if (stream->spare_count < CULVERT_STREAM_SPARE_EVENTS) {
        stream->spare[stream->spare_count++] = event;
    } else {
        culvert_driver.cuEventDestroy(event);
    }
}

static culvert_status_t record_event(culvert_stream_t *stream, culvert_job_t *job)
{
    CUevent event = stream->spare_count > 0 ? stream->spare[--stream->spare_count] : NULL;
    culvert_status_t status =
        event != NULL ? CULVERT_OK : CULVERT_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    if (status != CULVERT_OK) {
        return status;
    }
    status = CULVERT_CUDA(cuEventRecord, event, stream->handle);
    if (status == CULVERT_OK) {
        job->event = event;
    } else {
        recycle(stream, event);
    }
    return status;
}

culvert_status_t culvert_stream_track(culvert_stream_t *stream, culvert_job_t *job, uint64_t ticket)
{
    job->ticket = ticket;
    job->watched_bytes = 0;
    job->event = NULL;
    job->status = CULVERT_OK;
    if (ticket == 0 && record_event(stream, job) != CULVERT_OK) {
        /* With nothing to poll, wait here. The job then ends at the next progress. */
        const culvert_status_t status = CULVERT_CUDA(cuStreamSynchronize, stream->handle);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    culvert_list_append(&stream->jobs, &job->link);
    return CULVERT_OK;
}

void culvert_stream_fail(culvert_stream_t *stream, culvert_job_t *job, culvert_status_t status)
{
    job->ticket = 0;
    job->event = NULL;
    job->status = status;
    culvert_list_append(&stream->jobs, &job->link);
}

/* A failed query leaves it open whether the work still runs, and its buffers must not be given
 * back before that is settled. */
static culvert_status_t interpret(const culvert_stream_t *stream, CUresult result)
{
    if (result == CUDA_ERROR_NOT_READY) {
        return CULVERT_PENDING;
    }
    return result == CUDA_SUCCESS ? CULVERT_OK : CULVERT_CUDA(cuStreamSynchronize, stream->handle);
}

culvert_status_t culvert_stream_query(const culvert_stream_t *stream)
{
    return interpret(stream, culvert_driver.cuStreamQuery(stream->handle));
}

static bool has_stored(const culvert_stream_t *stream, uint64_t ticket)
{
    /* Acquire: the data that the kernel wrote to the host comes before its ticket. */
    return __atomic_load_n(stream->flag, __ATOMIC_ACQUIRE) >= ticket;
}

culvert_status_t culvert_stream_wait(const culvert_stream_t *stream, uint64_t ticket)
{
    culvert_status_t status = CULVERT_PENDING;
    while (status == CULVERT_PENDING) {
        for (unsigned i = 0; ticket != 0 && i < POLLS_PER_QUERY * 4; i++) {
            if (has_stored(stream, ticket)) {
                return CULVERT_OK;
            }
        }
        status = culvert_stream_query(stream);
    }
    return status;
}

static culvert_status_t poll_job(culvert_stream_t *stream, culvert_job_t *job)
{
    if (job->event == NULL && (job->ticket == 0 || has_stored(stream, job->ticket))) {
        return job->status;
    }
    if (job->event == NULL && ++stream->polls < POLLS_PER_QUERY) {
        return CULVERT_PENDING;
    }
    stream->polls = 0;
    if (!culvert_gpu_enter_if_alive(stream->gpu)) {
        return culvert_gpu_is_alive(stream->gpu)
                   ? CULVERT_PENDING
                   : CULVERT_FAIL(CULVERT_ERROR_CUDA, "the buffer's CUDA context was destroyed");
    }
    culvert_status_t status = CULVERT_OK;
    if (job->event == NULL) {
        status = culvert_stream_query(stream);
    } else if (job->watched_bytes == 0 ||
               !culvert_watch_has_arrived(job->watched, job->watched_bytes)) {
        status = interpret(stream, culvert_driver.cuEventQuery(job->event));
    }
    if (status != CULVERT_PENDING && job->event != NULL) {
        recycle(stream, job->event);
    }
    culvert_gpu_leave();
    return status;
}

culvert_job_t *culvert_stream_progress(culvert_stream_t *stream, culvert_status_t *status)
{
    if (culvert_list_is_empty(&stream->jobs)) {
        return NULL;
    }
    culvert_job_t *job = CULVERT_CONTAINER(stream->jobs.next, culvert_job_t, link);
    *status = poll_job(stream, job);
    if (*status == CULVERT_PENDING) {
        return NULL;
    }
    stream->polls = 0;
    culvert_list_remove(&job->link);
    return job;
}
