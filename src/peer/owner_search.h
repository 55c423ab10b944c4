/*
 * Finds the rank that owns an imported buffer, and tells that rank who maps its export.
 *
 *   importer   OWNER_QUERY + size ->     <- OWNER_ANSWER + export ...   <- OWNER_ANSWER
 *   any rank   HOLD + export ->          <- REVOKE, once it is freed
 *
 * Each rank that is asked names its allocations of that size. The importer opens them in turn, and
 * the driver proves the right one by returning the address that the buffer already has. Nobody
 * waits for an answer: until then, the buffer cannot be exposed.
 */
#ifndef CULVERT_PEER_OWNER_SEARCH_H
#define CULVERT_PEER_OWNER_SEARCH_H

#include "peer/peer.h"

void culvert_owner_search_advance(culvert_peers_t *peers, const culvert_buffer_t *buffer);

/* For each message or team round that is about to use the buffer. */
static inline void culvert_owner_search_note_use(culvert_peers_t *peers,
                                                 const culvert_buffer_t *buffer)
{
    if (buffer->kind == CULVERT_MEMORY_IMPORTED) {
        culvert_owner_search_advance(peers, buffer);
    }
}

/* Asks to be told when the export is freed. False if the owner cannot be asked. */
bool culvert_owner_hold(culvert_peers_t *peers, uint64_t owner, const culvert_handle_t *handle);

/* For the three kinds of header above. */
void culvert_owner_search_arrived(const culvert_arrival_t *arrival);

#endif
