/*
 * Memory that a sender shares with one receiver on its node. A locker lets the two settle, with one
 * atomic exchange, who moves a message, even while the other is outside MPI. It also has room for
 * the data of a small one. Its word holds an id that is never reused, so a late exchange fails.
 *
 * For a small message:
 *   OPEN --sender--> FILLED --receiver--> FREE       the data is in the locker
 *   OPEN --receiver--> TAKEN                         it stays in the sender's buffer
 * For an errand, which its sender asks its receiver to run:
 *   ASKED --receiver--> RUNNING --receiver--> DONE or FAILED
 *   ASKED --sender--> FREE                           it was taken back
 */
#ifndef CULVERT_WIRE_LOCKERS_H
#define CULVERT_WIRE_LOCKERS_H

#include <stdbool.h>
#include <stdint.h>

#define CULVERT_LOCKER_COUNT 256
#define CULVERT_LOCKER_BYTES 8192

typedef enum {
    CULVERT_LOCKER_FREE,
    CULVERT_LOCKER_OPEN,
    CULVERT_LOCKER_FILLED,
    CULVERT_LOCKER_TAKEN,
    CULVERT_LOCKER_ASKED,
    CULVERT_LOCKER_RUNNING,
    CULVERT_LOCKER_DONE,
    CULVERT_LOCKER_FAILED
} culvert_locker_state_t;

typedef struct {
    _Alignas(64) uint64_t word;
} culvert_locker_t;

/* All zeros is unused. The pages of `data` take memory only once they are written. */
typedef struct {
    char data[CULVERT_LOCKER_COUNT][CULVERT_LOCKER_BYTES];
    uint64_t sender;  /* its name plus 1 */
    uint64_t welcome; /* the receiver's word on mapping small device messages; 0: never */
    _Alignas(64) uint64_t errand_seen;  /* the id of the last that the receiver has looked at */
    _Alignas(64) uint64_t errand_ended; /* its GPU writes this: up to it, RUNNING means DONE */
    culvert_locker_t all[CULVERT_LOCKER_COUNT];
} culvert_lockers_t;

static inline uint64_t culvert_locker_word(uint64_t id, culvert_locker_state_t state)
{
    return id << 3 | state;
}

/* Acquire and release throughout: the data is written before FILLED, and read before FREE. */
static inline culvert_locker_state_t culvert_locker_state(const culvert_locker_t *locker)
{
    return __atomic_load_n(&locker->word, __ATOMIC_ACQUIRE) & 7;
}

static inline void culvert_locker_set(culvert_locker_t *locker, uint64_t id,
                                      culvert_locker_state_t state)
{
    __atomic_store_n(&locker->word, culvert_locker_word(id, state), __ATOMIC_RELEASE);
}

static inline bool culvert_locker_change(culvert_locker_t *locker, uint64_t id,
                                         culvert_locker_state_t from, culvert_locker_state_t to)
{
    uint64_t expected = culvert_locker_word(id, from);
    return __atomic_compare_exchange_n(&locker->word, &expected, culvert_locker_word(id, to), false,
                                       __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

#endif
