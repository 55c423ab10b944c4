/*
 * Memory that a sender shares with one receiver on its node. A mailbox lets the two settle who
 * moves a message, with one atomic exchange, even while the other is outside MPI. It also has room
 * for a small message's data. Its word holds an id that is never reused, so a late exchange fails.
 *
 * For eager IPC:
 *   OPEN --sender--> FILLED --receiver--> FREE       the data is in the mailbox
 *   OPEN --receiver--> TAKEN                         the data stays in the send buffer
 * For a delegated copy, between the rank that asks and the executor:
 *   ASKED --executor--> RUNNING --executor--> DONE or FAILED
 *   ASKED --asker--> FREE                            the request timed out
 */
#ifndef CULVERT_WIRE_MAILBOXES_H
#define CULVERT_WIRE_MAILBOXES_H

#include "base/shared_file.h"

#define CULVERT_MAILBOX_COUNT 256
#define CULVERT_MAILBOX_BYTES 8192

typedef enum {
    CULVERT_MAILBOX_FREE,
    CULVERT_MAILBOX_OPEN,
    CULVERT_MAILBOX_FILLED,
    CULVERT_MAILBOX_TAKEN,
    CULVERT_MAILBOX_ASKED,
    CULVERT_MAILBOX_RUNNING,
    CULVERT_MAILBOX_DONE,
    CULVERT_MAILBOX_FAILED
} culvert_mailbox_state_t;

typedef struct {
    _Alignas(64) uint64_t word;
} culvert_mailbox_t;

/* All zeros is unused. The pages of `data` take memory only once they are written. */
typedef struct {
    char data[CULVERT_MAILBOX_COUNT][CULVERT_MAILBOX_BYTES];
    uint64_t sender;               /* its name plus 1 */
    uint64_t sender_gpu;           /* a digest of the UUID of its last device send's GPU, or 0 */
    uint64_t preference;           /* the receiver's, about eager IPC; 0: it wants none */
    culvert_shared_file_t staging; /* the sender's; set before its first header */
    /* For delegated copies. Each is the id of a request. */
    _Alignas(64) uint64_t copies_read; /* the last that the executor has read */
    _Alignas(64) uint64_t
        copies_ended; /* the executor's GPU writes it: up to it, RUNNING is DONE */
    culvert_mailbox_t all[CULVERT_MAILBOX_COUNT];
} culvert_mailboxes_t;

static inline uint64_t culvert_mailbox_word(uint64_t id, culvert_mailbox_state_t state)
{
    return id << 3 | state;
}

/* Acquire and release throughout: the data is written before FILLED, and read before FREE. */
static inline culvert_mailbox_state_t culvert_mailbox_state(const culvert_mailbox_t *mailbox)
{
    return __atomic_load_n(&mailbox->word, __ATOMIC_ACQUIRE) & 7;
}

static inline void culvert_mailbox_set(culvert_mailbox_t *mailbox, uint64_t id,
                                       culvert_mailbox_state_t state)
{
    __atomic_store_n(&mailbox->word, culvert_mailbox_word(id, state), __ATOMIC_RELEASE);
}

static inline bool culvert_mailbox_change(culvert_mailbox_t *mailbox, uint64_t id,
                                          culvert_mailbox_state_t from, culvert_mailbox_state_t to)
{
    uint64_t expected = culvert_mailbox_word(id, from);
    return __atomic_compare_exchange_n(&mailbox->word, &expected, culvert_mailbox_word(id, to),
                                       false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

#endif
