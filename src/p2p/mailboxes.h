/* Which of the mailboxes that it shares with a peer this rank is using. Private to p2p. The caller
 * holds the context lock. */
#ifndef CULVERT_P2P_MAILBOXES_H
#define CULVERT_P2P_MAILBOXES_H

#include "p2p/peer.h"

/* One of those to the peer, or NULL. It is the first, so that few pages are ever filled. */
culvert_mailbox_t *culvert_mailboxes_find_free(const culvert_peer_t *peer);
void culvert_mailboxes_hold(culvert_peer_t *peer, const culvert_mailbox_t *mailbox);
/* After its release, it stays out of use until the peer has emptied it. */
void culvert_mailboxes_note_filled(culvert_peer_t *peer, const culvert_mailbox_t *mailbox);
void culvert_mailboxes_release(culvert_peer_t *peer, const culvert_mailbox_t *mailbox);

static inline uint32_t culvert_mailboxes_index(const culvert_peer_t *peer,
                                               const culvert_mailbox_t *mailbox)
{
    return (uint32_t)(mailbox - peer->mailboxes_to->all);
}

/* NULL if it has none here. */
culvert_mailboxes_t *culvert_mailboxes_from(culvert_peer_t *peer);

#endif
