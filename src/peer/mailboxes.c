#include "peer/mailboxes.h"

static uint64_t bit_of(uint32_t index)
{
    return UINT64_C(1) << index % 64;
}

culvert_mailbox_t *culvert_mailboxes_find_free(const culvert_peer_t *peer)
{
    for (unsigned word = 0;
         peer->mailboxes_to != NULL && word < CULVERT_COUNT_OF(peer->mailboxes_held); word++) {
        for (uint64_t left = ~peer->mailboxes_held[word]; left != 0; left &= left - 1) {
            const uint32_t index = 64 * word + (uint32_t)__builtin_ctzll(left);
            culvert_mailbox_t *mailbox = &peer->mailboxes_to->all[index];
            if ((peer->mailboxes_filled[word] & bit_of(index)) == 0 ||
                culvert_mailbox_state(mailbox) != CULVERT_MAILBOX_FILLED) {
                return mailbox;
            }
        }
    }
    return NULL;
}

void culvert_mailboxes_hold(culvert_peer_t *peer, const culvert_mailbox_t *mailbox)
{
    const uint32_t index = culvert_mailboxes_index(peer, mailbox);
    peer->mailboxes_held[index / 64] |= bit_of(index);
    peer->mailboxes_filled[index / 64] &= ~bit_of(index);
}

void culvert_mailboxes_note_filled(culvert_peer_t *peer, const culvert_mailbox_t *mailbox)
{
    const uint32_t index = culvert_mailboxes_index(peer, mailbox);
    peer->mailboxes_filled[index / 64] |= bit_of(index);
}

void culvert_mailboxes_release(culvert_peer_t *peer, const culvert_mailbox_t *mailbox)
{
    const uint32_t index = culvert_mailboxes_index(peer, mailbox);
    peer->mailboxes_held[index / 64] &= ~bit_of(index);
}

culvert_mailboxes_t *culvert_mailboxes_from(culvert_peer_t *peer)
{
    culvert_wire_t *wire = peer->peers->wire;
    if (peer->mailboxes_from == NULL && wire->ops->mailboxes_from != NULL) {
        peer->mailboxes_from = wire->ops->mailboxes_from(wire, peer->name);
    }
    return peer->mailboxes_from;
}
