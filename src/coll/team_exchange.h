/* Two exchanges of team messages, in each of which some members send a record to all. Private to
 * coll. */
#ifndef CULVERT_COLL_TEAM_EXCHANGE_H
#define CULVERT_COLL_TEAM_EXCHANGE_H

#include "coll/runner.h"

typedef struct {
    const culvert_runner_t *runner;
    unsigned serial;
    bool is_second;
    uint64_t awaited; /* a bit for each member */
    uint64_t failed;  /* those that were awaited in vain; their records are zeros */
    unsigned sends_pending;
    culvert_completion_t sent;
    culvert_team_waiter_t waiter;
} culvert_team_exchange_t;

/* No member is ever more than one serial ahead of another, so it may wrap. */
static inline culvert_envelope_t culvert_team_envelope(const culvert_group_t *group,
                                                       uint32_t number, unsigned serial,
                                                       bool is_second, int member)
{
    return (culvert_envelope_t){group->id, member,
                                (int32_t)(number << 3 | (serial % 4) << 1 | is_second)};
}

/* Begins the first, in which all send. The exchange has started as zeros, or has ended before. */
void culvert_team_exchange_begin(culvert_team_exchange_t *exchange, const culvert_runner_t *runner,
                                 unsigned serial);
/* `senders` has a bit for each member that sends in the second, and may have more. */
void culvert_team_exchange_begin_second(culvert_team_exchange_t *exchange, uint64_t senders);
/* The data is borrowed until no send is pending. */
void culvert_team_exchange_send(culvert_team_exchange_t *exchange, const void *data, size_t bytes);
/* True once all have come. `records` has so many bytes for each member. */
bool culvert_team_exchange_receive(culvert_team_exchange_t *exchange, void *records, size_t bytes);

#endif
