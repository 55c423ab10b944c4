#include "p2p/request.h"

#include "base/quantity.h"
#include "peer/owner_search.h"

#include <stdio.h>

typedef struct {
    char text[160];
} description_t;

/* Such as "blocking send of 8 B to process 0 with tag 42". */
static description_t describe(const culvert_request_t *request)
{
    char party[48] = "any process";
    if (request->peer != CULVERT_ANY_PEER) {
        snprintf(party, sizeof party, "process %u", culvert_name_rank(request->peer));
    }
    char tag[32] = "within a collective";
    if (request->flags & CULVERT_REQUEST_IN_WINDOW) {
        snprintf(tag, sizeof tag, "within a one-sided call");
    } else if (request->match.tag >= 0) {
        snprintf(tag, sizeof tag, "with tag %d", request->match.tag);
    } else if (request->match.tag == CULVERT_ANY) {
        snprintf(tag, sizeof tag, "with any tag");
    }
    const char *form = request->match.tag < CULVERT_ANY ? ""
                       : request->on_complete == NULL   ? "blocking "
                                                        : "non-blocking ";
    description_t description;
    snprintf(description.text, sizeof description.text, "%s%s of %s %s %s %s", form,
             request->is_send ? "send" : "receive", culvert_format_bytes(request->bytes).text,
             request->is_send ? "to" : "from", party, tag);
    return description;
}

CULVERT_APART void culvert_request_fail(culvert_request_t *request, culvert_status_t status)
{
    request->status = status;
    if (!request->p2p->core->closing) {
        culvert_log(&request->p2p->core->log, CULVERT_LOG_ALWAYS, "a %s failed: %s.",
                    describe(request).text, culvert_cause());
    }
}

static void end_late(culvert_callback_t *callback)
{
    culvert_request_complete(CULVERT_CONTAINER(callback, culvert_request_t, late_end), CULVERT_OK);
}

CULVERT_APART void culvert_request_end_later(culvert_request_t *request)
{
    request->late_end.call = end_late;
    culvert_core_leave_to_application(request->p2p->core, &request->late_end);
}

CULVERT_APART void culvert_request_begin_on_device(culvert_request_t *request)
{
    culvert_p2p_t *p2p = request->p2p;
    culvert_owner_search_note_use(p2p->peers, &request->buffer);
    p2p->device_requests++;
    p2p->large_device_requests += request->bytes > p2p->core->parameters.eager_limit;
    if (request->flags & CULVERT_REQUEST_IN_WINDOW) {
        culvert_buffer_withhold_pool(&request->buffer);
    }
    /* The progress thread cannot load the kernels. */
    if (request->on_complete != NULL) {
        culvert_engine_prepare(&p2p->core->engine, request->buffer.gpu,
                               request->view.layout != NULL);
    }
    if (p2p->core->tracer != NULL) {
        request->trace = culvert_trace_begin(p2p->core->tracer, describe(request).text);
    }
}

CULVERT_APART void culvert_request_end_on_device(const culvert_request_t *request)
{
    culvert_p2p_t *p2p = request->p2p;
    p2p->device_requests--;
    p2p->large_device_requests -= request->bytes > p2p->core->parameters.eager_limit;
    if (p2p->core->tracer != NULL) {
        culvert_trace_end(p2p->core->tracer, request->trace,
                          request->cancelled              ? "cancelled"
                          : request->status != CULVERT_OK ? "failed"
                                                          : culvert_path_name(request->path));
    }
}

void culvert_receive_took(culvert_request_t *request, culvert_peer_t *sender, culvert_route_t route)
{
    request->path = route.path;
    request->ipc_refusal = route.refused[sender != NULL ? CULVERT_PATH_IPC : CULVERT_PATH_LOCAL];
    for (culvert_path_t path = 0; path < route.path; path++) {
        if (route.refused[path] == CULVERT_REASON_HOST_END) {
            route.refused[path] = request->host_reason;
        }
    }
    culvert_stats_message(request->p2p->stats, sender, culvert_request_traffic(request),
                          &request->buffer, &route);
}

static void on_transfer_ended(culvert_completion_t *completion, culvert_status_t status)
{
    culvert_request_t *request =
        CULVERT_CONTAINER(completion, culvert_request_t, outcome.completion);
    const culvert_route_t *route = &request->outcome.route;
    if (request->is_send) {
        request->path = route->path;
        request->ipc_refusal = route->refused[CULVERT_PATH_IPC];
    } else if (status == CULVERT_OK) {
        culvert_receive_took(request, request->sender, *route);
    }
    culvert_request_complete(request, status);
}

culvert_outcome_t *culvert_request_outcome(culvert_request_t *request)
{
    request->outcome.completion.done = on_transfer_ended;
    return &request->outcome;
}

static void on_told(culvert_completion_t *completion, culvert_status_t status)
{
    /* The data has moved, whatever became of the header. */
    (void)status;
    culvert_request_complete(CULVERT_CONTAINER(completion, culvert_request_t, outcome.completion),
                             CULVERT_OK);
}

CULVERT_APART void culvert_request_complete_telling(culvert_request_t *request,
                                                    culvert_peer_t *peer,
                                                    const culvert_header_t *header)
{
    const bool wait = request->flags & CULVERT_REQUEST_SELF_CONTAINED;
    request->outcome.completion.done = on_told;
    const culvert_status_t status =
        culvert_peer_send(peer, header, NULL, 0, false, wait ? &request->outcome.completion : NULL);
    if (status != CULVERT_PENDING || !wait) {
        culvert_request_complete(request, CULVERT_OK);
    }
}
