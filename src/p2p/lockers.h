/* Which of the lockers that it shares with a peer this rank is using. Private to p2p. The caller
 * holds the context lock. */
#ifndef CULVERT_P2P_LOCKERS_H
#define CULVERT_P2P_LOCKERS_H

#include "p2p/peer.h"

/* One of those to the peer, or NULL. It is the first, so that few pages are ever filled. */
culvert_locker_t *culvert_lockers_find_free(const culvert_peer_t *peer);
void culvert_lockers_hold(culvert_peer_t *peer, const culvert_locker_t *locker);
/* After its release, it stays out of use until the peer has emptied it. */
void culvert_lockers_note_filled(culvert_peer_t *peer, const culvert_locker_t *locker);
void culvert_lockers_release(culvert_peer_t *peer, const culvert_locker_t *locker);

static inline uint32_t culvert_lockers_index(const culvert_peer_t *peer,
                                             const culvert_locker_t *locker)
{
    return (uint32_t)(locker - peer->lockers_to->all);
}

/* NULL if it has none here. */
culvert_lockers_t *culvert_lockers_from(culvert_peer_t *peer);

#endif
