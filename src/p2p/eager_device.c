#include "p2p/eager_device.h"

#include "engine/stream.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    culvert_job_t job; /* its completion serves the wire too */
    culvert_link_t link;
    culvert_request_t *request;
    culvert_staging_buffer_t *staging;
    culvert_peer_t *peer;
    culvert_header_t header;
} copy_t;

/* The driver itself copies managed memory by a kernel, one for each copy. Culvert's share a launch.
 */
static bool needs_kernel(const culvert_buffer_t *buffer)
{
    return buffer->kind == CULVERT_MEMORY_MANAGED;
}

static void destroy(culvert_core_t *core, copy_t *copy)
{
    culvert_list_remove(&copy->link);
    if (copy->staging != NULL) {
        culvert_staging_pool_release(&core->staging_pool, copy->staging);
    }
    free(copy);
}

static void on_ended(culvert_completion_t *completion, culvert_status_t status)
{
    copy_t *copy = CULVERT_CONTAINER(completion, copy_t, job.completion);
    culvert_request_t *request = copy->request;
    destroy(request->p2p->core, copy);
    culvert_request_complete(request, status);
}

/* Later messages cannot be matched without this one, so losing it fails the peer. */
static void on_downloaded(culvert_completion_t *completion, culvert_status_t status)
{
    copy_t *copy = CULVERT_CONTAINER(completion, copy_t, job.completion);
    const culvert_buffer_t *buffer = &copy->request->buffer;
    const culvert_buffer_t host = culvert_host_buffer(copy->staging->data, buffer->bytes);
    completion->done = on_ended;
    if (status != CULVERT_OK &&
        (status = culvert_engine_copy_now(&copy->peer->core->engine, &host, buffer,
                                          buffer->bytes)) != CULVERT_OK) {
        culvert_peer_fail(copy->peer);
    } else {
        status = culvert_peer_send(copy->peer, &copy->header, copy->staging->data, buffer->bytes,
                                   false, completion);
    }
    if (--copy->peer->downloading == 0 && copy->peer->closing) {
        culvert_peer_close(copy->peer);
    }
    if (status != CULVERT_PENDING) {
        on_ended(completion, status);
    }
}

/* `data` is what a receive uploads. NULL if the copy could not be started. */
static copy_t *start(culvert_request_t *request, const void *data)
{
    culvert_core_t *core = request->p2p->core;
    const culvert_buffer_t *buffer = &request->buffer;
    copy_t *copy = request->on_complete != NULL && buffer->bytes > 0 ? malloc(sizeof *copy) : NULL;
    if (copy == NULL) {
        return NULL;
    }
    culvert_list_init(&copy->link);
    culvert_list_append(&request->p2p->eager_copies, &copy->link);
    copy->request = request;
    copy->job.completion.done = request->is_send ? on_downloaded : on_ended;
    if ((copy->staging =
             culvert_staging_pool_take(&core->staging_pool, buffer->gpu, buffer->bytes)) != NULL) {
        const culvert_place_t own = culvert_place_in(buffer, 0);
        const culvert_place_t host = {culvert_view_of(copy->staging->data),
                                      needs_kernel(buffer) ? CULVERT_SPACE_DEVICE
                                                           : CULVERT_SPACE_PINNED};
        if (data != NULL) {
            memcpy(copy->staging->data, data, buffer->bytes);
        }
        if (culvert_engine_copy(&core->engine, buffer->gpu, request->is_send ? host : own,
                                request->is_send ? own : host, buffer->bytes,
                                &copy->job) == CULVERT_OK) {
            return copy;
        }
    }
    destroy(core, copy);
    return NULL;
}

/* A stream writes a few words sooner than a copy could even be started. */
CULVERT_APART bool culvert_eager_upload_later(culvert_request_t *receive, const void *data)
{
    const culvert_buffer_t *buffer = &receive->buffer;
    return (buffer->bytes > CULVERT_STREAM_MOST_WRITTEN || needs_kernel(buffer)) &&
           start(receive, data) != NULL;
}

/* Any other download is short, and is not worth making the receiver wait for this rank's progress.
 */
CULVERT_APART bool culvert_eager_download_later(culvert_request_t *send, culvert_peer_t *peer)
{
    copy_t *copy = needs_kernel(&send->buffer) && peer->core->parameters.progress_thread
                       ? start(send, NULL)
                       : NULL;
    if (copy != NULL) {
        copy->peer = peer;
        peer->downloading++;
        culvert_eager_claim(peer, &send->envelope, send->buffer.bytes, &copy->header);
    }
    return copy != NULL;
}

void culvert_eager_copies_close(culvert_p2p_t *p2p)
{
    CULVERT_LIST_EACH(link, &p2p->eager_copies) {
        destroy(p2p->core, CULVERT_CONTAINER(link, copy_t, link));
    }
}
