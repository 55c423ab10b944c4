#include "p2p/local.h"

#include "cuda/host_function.h"
#include "p2p/match_queue.h"
#include "p2p/message.h"

#include <stdlib.h>

static culvert_status_t copy_staged(culvert_engine_t *engine, const culvert_buffer_t *target,
                                    const culvert_buffer_t *source)
{
    void *memory = malloc(culvert_max(target->bytes, 1));
    if (memory == NULL) {
        return CULVERT_OUT_OF_MEMORY("staging");
    }
    const culvert_buffer_t host = culvert_host_buffer(memory, target->bytes);
    culvert_status_t status = culvert_engine_copy_now(engine, &host, source, target->bytes);
    if (status == CULVERT_OK) {
        status = culvert_engine_copy_now(engine, target, &host, target->bytes);
    }
    free(memory);
    return status;
}

static void on_copied(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_request_t *receive = CULVERT_CONTAINER(completion, culvert_request_t, job.completion);
    culvert_request_t *send = receive->local_send;
    culvert_request_complete(receive, status);
    culvert_request_complete(send, CULVERT_OK);
}

/* On a periodic grid a rank is often its own neighbour, and those copies share a launch too. */
static bool copy_later(culvert_request_t *receive, culvert_request_t *send)
{
    const culvert_buffer_t *target = &receive->buffer;
    if (send == NULL || send->on_complete == NULL || receive->on_complete == NULL ||
        target->gpu == NULL || target->gpu != send->buffer.gpu || target->bytes == 0) {
        return false;
    }
    receive->local_send = send;
    receive->job.completion.done = on_copied;
    return culvert_engine_copy(&receive->p2p->core->engine, target->gpu,
                               culvert_place_in(target, 0), culvert_place_in(&send->buffer, 0),
                               target->bytes, &receive->job) == CULVERT_OK;
}

typedef struct {
    culvert_request_t *receive;
    culvert_request_t *send;
    const culvert_message_body_t *body;
    const culvert_buffer_t *source;
} delivery_t;

static culvert_status_t deliver(void *argument)
{
    const delivery_t *delivery = argument;
    culvert_request_t *receive = delivery->receive;
    culvert_request_t *send = delivery->send;
    const culvert_message_body_t *body = delivery->body;
    const culvert_buffer_t *source = delivery->source;
    culvert_p2p_t *p2p = receive->p2p;
    const culvert_buffer_t *target = &receive->buffer;
    culvert_status_t status = culvert_receive_accept(receive, body->source, body->tag, body->bytes);
    if (status == CULVERT_OK) {
        const culvert_route_facts_t facts = {.paths = p2p->core->parameters.paths,
                                             .same_process = true,
                                             .sender.device = body->flags & CULVERT_RTS_DEVICE,
                                             .receiver.device = target->gpu != NULL};
        const culvert_route_t route = culvert_route(&facts);
        culvert_receive_took(receive, NULL, route);
        if (route.path == CULVERT_PATH_LOCAL && copy_later(receive, send)) {
            return CULVERT_OK;
        }
        status = route.path == CULVERT_PATH_LOCAL
                     ? culvert_engine_copy_now(&p2p->core->engine, target, source, target->bytes)
                     : copy_staged(&p2p->core->engine, target, source);
    }
    culvert_request_complete(receive, status);
    if (send != NULL) {
        culvert_request_complete(send, CULVERT_OK);
    }
    return CULVERT_OK;
}

CULVERT_APART void culvert_local_deliver(culvert_request_t *receive, culvert_request_t *send,
                                         const culvert_message_body_t *body,
                                         const culvert_buffer_t *source)
{
    /* The other end may have been started on an ordinary thread, with device memory. */
    delivery_t delivery = {receive, send, body, source};
    if ((receive->buffer.gpu == NULL && source->gpu == NULL) || !culvert_in_host_function() ||
        culvert_call_by_proxy(deliver, &delivery) != CULVERT_OK) {
        deliver(&delivery);
    }
}

static culvert_status_t keep(culvert_matcher_t *matcher, culvert_request_t *send,
                             const culvert_message_body_t *body)
{
    culvert_p2p_t *p2p = send->p2p;
    const bool buffered = send->bytes <= p2p->core->parameters.eager_limit &&
                          (send->flags & CULVERT_REQUEST_SYNCHRONOUS) == 0;
    const uint64_t held = buffered ? send->bytes : 0;
    culvert_message_t *message = malloc(sizeof *message + held);
    if (message == NULL) {
        return CULVERT_OUT_OF_MEMORY("a message to self");
    }
    const culvert_buffer_t copy = culvert_host_buffer(message->storage, held);
    const culvert_status_t status =
        culvert_engine_copy_now(&p2p->core->engine, &copy, &send->buffer, held);
    if (status != CULVERT_OK) {
        free(message);
        return status;
    }
    message->arrival = (culvert_arrival_t){.header = {.kind = CULVERT_KIND_RTS, .message = *body}};
    message->local_send = buffered ? NULL : send;
    culvert_matcher_keep(matcher, &message->unexpected, body->source, body->tag);
    return buffered ? CULVERT_OK : CULVERT_PENDING;
}

CULVERT_APART culvert_status_t culvert_local_send(culvert_request_t *send)
{
    const culvert_message_body_t body = {.source = send->envelope.source,
                                         .tag = send->envelope.tag,
                                         .flags = send->buffer.gpu != NULL ? CULVERT_RTS_DEVICE : 0,
                                         .bytes = send->bytes};
    send->path = CULVERT_PATH_LOCAL;
    culvert_matcher_t *matcher = culvert_match_queue_find(send->p2p, send->envelope.comm_id);
    if (matcher == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    culvert_request_t *receive = culvert_match_queue_take_receive(matcher, body.source, body.tag);
    if (receive != NULL) {
        culvert_local_deliver(receive, send, &body, &send->buffer);
        return CULVERT_PENDING;
    }
    return keep(matcher, send, &body);
}
