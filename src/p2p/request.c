#include "p2p/request.h"

#include "base/quantity.h"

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
    if (request->match.tag >= 0) {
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
    if (!request->context->closing) {
        culvert_log(&request->context->log, CULVERT_LOG_ALWAYS, "a %s failed: %s.",
                    describe(request).text, culvert_cause());
    }
}

CULVERT_APART void culvert_request_begin_on_device(culvert_request_t *request)
{
    culvert_context_t *context = request->context;
    context->device_requests++;
    context->large_device_requests += request->bytes > context->parameters.eager_limit;
    if (context->tracer != NULL) {
        request->trace = culvert_trace_begin(context->tracer, describe(request).text);
    }
}

CULVERT_APART void culvert_request_end_on_device(const culvert_request_t *request)
{
    culvert_context_t *context = request->context;
    context->device_requests--;
    context->large_device_requests -= request->bytes > context->parameters.eager_limit;
    if (context->tracer != NULL) {
        culvert_trace_end(context->tracer, request->trace,
                          request->cancelled              ? "cancelled"
                          : request->status != CULVERT_OK ? "failed"
                                                          : culvert_path_name(request->path));
    }
}

static void on_told(culvert_completion_t *completion, culvert_status_t status)
{
    /* The data has moved, whatever became of the header. */
    (void)status;
    culvert_request_complete(CULVERT_CONTAINER(completion, culvert_request_t, sent), CULVERT_OK);
}

CULVERT_APART void culvert_request_complete_telling(culvert_request_t *request,
                                                    culvert_peer_t *peer,
                                                    const culvert_header_t *header)
{
    const bool wait = request->flags & CULVERT_REQUEST_SELF_CONTAINED;
    request->sent.done = on_told;
    const culvert_status_t status =
        culvert_peer_send(peer, header, NULL, 0, false, wait ? &request->sent : NULL);
    if (status != CULVERT_PENDING || !wait) {
        culvert_request_complete(request, CULVERT_OK);
    }
}
