/* Hands out the mailboxes that this rank shares with a peer. wire/mailboxes.h says what they are.
 */
#ifndef CULVERT_PEER_MAILBOXES_H
#define CULVERT_PEER_MAILBOXES_H

#include "peer/peer.h"

/* A free mailbox to the peer, or NULL. It is the first free one, so that few pages are filled. */
culvert_mailbox_t *culvert_mailboxes_find_free(const culvert_peer_t *peer);
void culvert_mailboxes_hold(culvert_peer_t *peer, const culvert_mailbox_t *mailbox);
/* After its release, the mailbox stays out of use until the peer has emptied it. */
void culvert_mailboxes_note_filled(culvert_peer_t *peer, const culvert_mailbox_t *mailbox);
void culvert_mailboxes_release(culvert_peer_t *peer, const culvert_mailbox_t *mailbox);

static inline uint32_t culvert_mailboxes_index(const culvert_peer_t *peer,
                                               const culvert_mailbox_t *mailbox)
{
    return (uint32_t)(mailbox - peer->mailboxes_to->all);
}

/* The peer's mailboxes to this rank, or NULL if it has none. */
culvert_mailboxes_t *culvert_mailboxes_from(culvert_peer_t *peer);

#endif
