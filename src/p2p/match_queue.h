/* The posted receives and unexpected messages of each communicator. A message may come before its
 * communicator exists. Private to p2p. */
#ifndef CULVERT_P2P_MATCH_QUEUE_H
#define CULVERT_P2P_MATCH_QUEUE_H

#include "p2p/p2p.h"

typedef struct culvert_match_queue {
    culvert_entry_t entry;
    culvert_link_t link;
    culvert_matcher_t matcher;
} culvert_match_queue_t;

/* Makes the queue on first use. NULL, with a cause, without memory. */
culvert_matcher_t *culvert_match_queue_find(culvert_p2p_t *p2p, uint32_t comm_id);
/* It must be empty. */
void culvert_match_queue_destroy(culvert_p2p_t *p2p, culvert_match_queue_t *queue);

/* Takes the oldest receive that matches out of the matcher, or returns NULL. */
culvert_request_t *culvert_match_queue_take_receive(culvert_matcher_t *matcher, int32_t source,
                                                    int32_t tag);
void culvert_match_queue_withdraw(culvert_request_t *request);

#endif
