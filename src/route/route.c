#include "route/route.h"

#include <stdio.h>
#include <string.h>

static culvert_reason_t refuse_ipc(const culvert_route_facts_t *facts)
{
    if (facts->sender.refusal == CULVERT_REASON_NONE ||
        facts->receiver.refusal == CULVERT_REASON_NONE) {
        return CULVERT_REASON_NONE;
    }
    /* The higher reasons are failures, which tell the user more than a kind of memory does. */
    return facts->sender.refusal > facts->receiver.refusal ? facts->sender.refusal
                                                           : facts->receiver.refusal;
}

/* The two ends may register differently, and the path is named for the receiver's way. */
static culvert_reason_t refuse_rdma(const culvert_route_facts_t *facts, culvert_path_t path)
{
    const culvert_rdma_end_t *sender = &facts->rdma_sender;
    const culvert_rdma_end_t *receiver = &facts->rdma_receiver;
    if (sender->link_refusal != CULVERT_REASON_NONE ||
        receiver->link_refusal != CULVERT_REASON_NONE) {
        return sender->link_refusal != CULVERT_REASON_NONE ? sender->link_refusal
                                                           : receiver->link_refusal;
    }
    if (path == CULVERT_PATH_RDMA_BOUNCE) {
        return CULVERT_REASON_NONE;
    }
    if (path != receiver->method) {
        return path == CULVERT_PATH_RDMA_DMABUF ? CULVERT_REASON_NO_DMABUF
                                                : CULVERT_REASON_NOT_APPLICABLE;
    }
    return sender->refusal > receiver->refusal ? sender->refusal : receiver->refusal;
}

/* Why a path that the user allows cannot carry this message. */
static culvert_reason_t refuse(const culvert_route_facts_t *facts, culvert_path_t path)
{
    switch (path) {
    case CULVERT_PATH_LOCAL:
        return facts->same_process ? CULVERT_REASON_NONE : CULVERT_REASON_NOT_APPLICABLE;
    case CULVERT_PATH_EAGER:
        return facts->same_process ? CULVERT_REASON_NOT_APPLICABLE : facts->eager_refusal;
    case CULVERT_PATH_HOST:
        return facts->sender.device || facts->receiver.device || facts->same_process ||
                       facts->sender.refusal == CULVERT_REASON_FIRST_USE
                   ? CULVERT_REASON_NOT_APPLICABLE
                   : CULVERT_REASON_NONE;
    case CULVERT_PATH_IPC:
    case CULVERT_PATH_IPC_BOUNCE:
        if (facts->same_process || (!facts->sender.device && !facts->receiver.device)) {
            return CULVERT_REASON_NOT_APPLICABLE;
        }
        if (!facts->sender.device || !facts->receiver.device) {
            /* The sender may have made a host copy of its own accord. */
            return !facts->sender.device && facts->sender.refusal == CULVERT_REASON_FIRST_USE
                       ? CULVERT_REASON_FIRST_USE
                       : CULVERT_REASON_HOST_END;
        }
        return path == CULVERT_PATH_IPC ? refuse_ipc(facts) : facts->bounce_refusal;
    case CULVERT_PATH_RDMA_DMABUF:
    case CULVERT_PATH_RDMA_PEERMEM:
    case CULVERT_PATH_RDMA_BOUNCE:
        return facts->by_network ? refuse_rdma(facts, path) : CULVERT_REASON_NOT_APPLICABLE;
    default:
        return CULVERT_REASON_NONE;
    }
}

/* The sender has already decided on eager, and pml_culvert_paths governs device data only. */
static bool is_switched_off(const culvert_route_facts_t *facts, culvert_path_t path)
{
    return !culvert_paths_contain(facts->paths, path) && path != CULVERT_PATH_EAGER &&
           (facts->sender.device || facts->receiver.device);
}

culvert_route_t culvert_route(const culvert_route_facts_t *facts)
{
    culvert_route_t route = {0};
    for (; route.path < CULVERT_PATH_STAGED; route.path++) {
        culvert_reason_t reason = refuse(facts, route.path);
        if (reason != CULVERT_REASON_NOT_APPLICABLE && is_switched_off(facts, route.path)) {
            reason = CULVERT_REASON_SWITCHED_OFF;
        }
        if (reason == CULVERT_REASON_NONE) {
            break;
        }
        route.refused[route.path] = reason;
    }
    /* A get needs nothing more from the sender, who may be outside MPI. */
    route.push = route.path == CULVERT_PATH_IPC && facts->receiver.refusal == CULVERT_REASON_NONE &&
                 (facts->sender_copies || facts->sender.refusal != CULVERT_REASON_NONE);
    return route;
}

/* The user need not hear of a path that is the best for its buffers, or that the user chose. */
static bool is_news(culvert_path_t taken, culvert_reason_t reason)
{
    switch (reason) {
    case CULVERT_REASON_EXPORT_FAILED:
    case CULVERT_REASON_MAPPING_FAILED:
    case CULVERT_REASON_NO_PEER_ACCESS:
    case CULVERT_REASON_NO_BOUNCE_BUFFER:
    case CULVERT_REASON_KERNEL_FAILED:
    case CULVERT_REASON_GPU_BUSY:
    case CULVERT_REASON_RDMA_FAILED:
        return true;
    case CULVERT_REASON_BOUNCE_BUSY:
    case CULVERT_REASON_COLL_EXCLUDED:
    case CULVERT_REASON_NO_KERNEL:
    case CULVERT_REASON_MISALIGNED:
    case CULVERT_REASON_TWO_GPUS:
    case CULVERT_REASON_NO_NIC:
    case CULVERT_REASON_FAR_NIC:
    case CULVERT_REASON_NO_GPUDIRECT:
    case CULVERT_REASON_REGISTRATION_FAILED:
        return taken == CULVERT_PATH_STAGED;
    default:
        return false;
    }
}

culvert_path_t culvert_route_missed(const culvert_route_t *route)
{
    for (culvert_path_t path = 0; path < route->path; path++) {
        if (is_news(route->path, route->refused[path])) {
            return path;
        }
    }
    return route->path;
}

void culvert_route_explain(const culvert_route_t *route, const char *before, const char *after,
                           char *text, size_t capacity)
{
    text[0] = '\0';
    for (culvert_path_t path = 0; path < route->path; path++) {
        const size_t used = strlen(text);
        if (route->refused[path] > CULVERT_REASON_NOT_APPLICABLE) {
            snprintf(text + used, capacity - used, "%snot by %s: %s%s", before,
                     culvert_path_name(path), culvert_reason_text(route->refused[path]), after);
        }
    }
}
