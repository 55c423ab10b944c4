/* Opening and closing the layer, and dropping what can no longer be matched. */
#include "p2p/match_queue.h"
#include "p2p/message.h"

void culvert_p2p_open(culvert_p2p_t *p2p, culvert_transfers_t *transfers, culvert_stats_t *stats)
{
    *p2p = (culvert_p2p_t){
        .core = transfers->core, .peers = transfers->peers, .stats = stats, .transfers = transfers};
    culvert_list_init(&p2p->queues);
    culvert_list_init(&p2p->eager_copies);
}

static culvert_match_queue_t *queue_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_match_queue_t, link);
}

static void drop_unexpected(culvert_p2p_t *p2p, culvert_matcher_t *matcher)
{
    for (culvert_unexpected_t *found; (found = culvert_matcher_any_unexpected(matcher)) != NULL;) {
        culvert_matcher_remove(matcher, found);
        culvert_message_drop(p2p, CULVERT_CONTAINER(found, culvert_message_t, unexpected));
    }
}

void culvert_p2p_forget_comm(culvert_p2p_t *p2p, uint32_t comm_id)
{
    culvert_entry_t *entry = culvert_table_first(&p2p->queues_by_comm_id, comm_id);
    if (entry != NULL) {
        culvert_match_queue_t *queue = CULVERT_CONTAINER(entry, culvert_match_queue_t, entry);
        drop_unexpected(p2p, &queue->matcher);
        /* Only MPI_Finalize frees a communicator that still has receives. */
        if (culvert_list_is_empty(&queue->matcher.receives)) {
            culvert_match_queue_destroy(p2p, queue);
        }
    }
}

void culvert_p2p_drop_unmatched(culvert_p2p_t *p2p)
{
    CULVERT_LIST_EACH(link, &p2p->queues) {
        drop_unexpected(p2p, &queue_of(link)->matcher);
        CULVERT_LIST_EACH(each, &queue_of(link)->matcher.receives) {
            culvert_match_queue_withdraw(CULVERT_CONTAINER(each, culvert_request_t, posted.link));
        }
    }
}

void culvert_p2p_abandon(culvert_p2p_t *p2p, culvert_peer_t *peer)
{
    culvert_messages_drop_early(p2p, peer);
    CULVERT_LIST_EACH(link, &p2p->queues) {
        CULVERT_LIST_EACH(each, &queue_of(link)->matcher.receives) {
            culvert_request_t *request = CULVERT_CONTAINER(each, culvert_request_t, posted.link);
            if (request->peer == peer->name) {
                culvert_match_queue_withdraw(request);
                culvert_request_complete(request, culvert_peer_failure(peer));
            }
        }
    }
}

void culvert_p2p_close(culvert_p2p_t *p2p)
{
    culvert_p2p_drop_unmatched(p2p);
    CULVERT_LIST_EACH(link, &p2p->queues) {
        culvert_match_queue_destroy(p2p, queue_of(link));
    }
    culvert_table_clear(&p2p->queues_by_comm_id);
    CULVERT_LIST_EACH(link, &p2p->peers->all) {
        culvert_messages_drop_early(p2p, CULVERT_CONTAINER(link, culvert_peer_t, link));
    }
}
