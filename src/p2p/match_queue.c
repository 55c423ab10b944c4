#include "p2p/match_queue.h"

#include <stdlib.h>

static CULVERT_APART culvert_match_queue_t *find_or_create(culvert_p2p_t *p2p, uint32_t comm_id)
{
    culvert_entry_t *entry = culvert_table_first(&p2p->queues_by_comm_id, comm_id);
    if (entry != NULL) {
        return CULVERT_CONTAINER(entry, culvert_match_queue_t, entry);
    }
    culvert_match_queue_t *queue = malloc(sizeof *queue);
    if (queue == NULL) {
        culvert_record_cause("out of host memory for a communicator");
        return NULL;
    }
    culvert_matcher_init(&queue->matcher);
    culvert_table_append(&p2p->queues_by_comm_id, &queue->entry, comm_id);
    culvert_list_append(&p2p->queues, &queue->link);
    return queue;
}

culvert_matcher_t *culvert_match_queue_find(culvert_p2p_t *p2p, uint32_t comm_id)
{
    if (p2p->last_queue == NULL || p2p->last_queue->entry.key != comm_id) {
        p2p->last_queue = find_or_create(p2p, comm_id);
    }
    return p2p->last_queue != NULL ? &p2p->last_queue->matcher : NULL;
}

void culvert_match_queue_destroy(culvert_p2p_t *p2p, culvert_match_queue_t *queue)
{
    culvert_table_remove(&p2p->queues_by_comm_id, &queue->entry);
    culvert_list_remove(&queue->link);
    p2p->last_queue = NULL;
    culvert_matcher_close(&queue->matcher);
    free(queue);
}

void culvert_match_queue_withdraw(culvert_request_t *request)
{
    culvert_matcher_withdraw(request->matcher, &request->posted);
    request->matcher = NULL;
}

culvert_request_t *culvert_match_queue_take_receive(culvert_matcher_t *matcher, int32_t source,
                                                    int32_t tag)
{
    culvert_posted_t *posted = culvert_matcher_find_posted(matcher, source, tag);
    if (posted == NULL) {
        return NULL;
    }
    culvert_request_t *request = CULVERT_CONTAINER(posted, culvert_request_t, posted);
    culvert_match_queue_withdraw(request);
    return request;
}
