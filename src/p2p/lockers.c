#include "p2p/lockers.h"

static uint64_t bit_of(uint32_t index)
{
    return UINT64_C(1) << index % 64;
}

culvert_locker_t *culvert_lockers_find_free(const culvert_peer_t *peer)
{
    for (unsigned word = 0; peer->lockers_to != NULL && word < CULVERT_COUNT_OF(peer->lockers_held);
         word++) {
        for (uint64_t left = ~peer->lockers_held[word]; left != 0; left &= left - 1) {
            const uint32_t index = 64 * word + (uint32_t)__builtin_ctzll(left);
            culvert_locker_t *locker = &peer->lockers_to->all[index];
            if ((peer->lockers_filled[word] & bit_of(index)) == 0 ||
                culvert_locker_state(locker) != CULVERT_LOCKER_FILLED) {
                return locker;
            }
        }
    }
    return NULL;
}

void culvert_lockers_hold(culvert_peer_t *peer, const culvert_locker_t *locker)
{
    const uint32_t index = culvert_lockers_index(peer, locker);
    peer->lockers_held[index / 64] |= bit_of(index);
    peer->lockers_filled[index / 64] &= ~bit_of(index);
}

void culvert_lockers_note_filled(culvert_peer_t *peer, const culvert_locker_t *locker)
{
    const uint32_t index = culvert_lockers_index(peer, locker);
    peer->lockers_filled[index / 64] |= bit_of(index);
}

void culvert_lockers_release(culvert_peer_t *peer, const culvert_locker_t *locker)
{
    const uint32_t index = culvert_lockers_index(peer, locker);
    peer->lockers_held[index / 64] &= ~bit_of(index);
}

culvert_lockers_t *culvert_lockers_from(culvert_peer_t *peer)
{
    culvert_wire_t *wire = peer->context->wire;
    if (peer->lockers_from == NULL && wire->ops->lockers_from != NULL) {
        peer->lockers_from = wire->ops->lockers_from(wire, peer->name);
    }
    return peer->lockers_from;
}
