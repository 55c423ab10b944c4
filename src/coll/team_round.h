/*
 * A round that a team does together. Every member sends its buffer info to all. Each GPU's executor
 * then does what it can reach, and sends its result to all. What is left becomes a fallback
 * schedule, through shared scratch or of messages. Private to coll.
 */
#ifndef CULVERT_COLL_TEAM_ROUND_H
#define CULVERT_COLL_TEAM_ROUND_H

#include "coll/executor.h"
#include "coll/expose.h"
#include "coll/shared_scratch.h"

typedef struct {
    uint8_t refusal; /* why the executor's share is untouched */
    uint8_t failed;  /* its launch faulted, and its share is undefined */
} culvert_executor_result_t;

typedef struct {
    const culvert_runner_t *runner;
    int capacity; /* in members */
    enum {
        CULVERT_TEAM_ROUND_BUFFER_INFOS,
        CULVERT_TEAM_ROUND_LAUNCH,
        CULVERT_TEAM_ROUND_RESULTS
    } stage;
    bool executed; /* an executor has moved some of this rank's data */
    culvert_team_exchange_t exchange;
    culvert_exposed_t exposed;
    culvert_agreement_t agreement;
    culvert_executor_result_t results[CULVERT_TEAM_MAX];
    culvert_executor_t executor;
    culvert_shared_scratch_t scratch; /* for after the round, if the agreement says so */
    size_t info_bytes;
    uint64_t infos[];
} culvert_team_round_t;

/* Allocates the state for all rounds of a team of this size, unless `*round` is large enough. */
culvert_status_t culvert_team_round_prepare(culvert_team_round_t **round, int members);
/* It may be NULL. */
void culvert_team_round_free(culvert_team_round_t *round);
/* Gives back the mappings that a persistent operation has kept. */
void culvert_team_round_release(culvert_team_round_t *round, culvert_core_t *core);

/* For the runner's current round. `serial` counts the operation's team rounds. */
void culvert_team_round_start(culvert_team_round_t *round, const culvert_runner_t *runner,
                              unsigned serial);
/* True once it has ended. */
bool culvert_team_round_advance(culvert_team_round_t *round);
/* Once it has ended: the members whose GPU this rank's is known to be unable to map. */
uint64_t culvert_team_round_unreachable(const culvert_team_round_t *round);
/* Adds to the schedule what neither an executor nor shared scratch does. Not if a member has opted
 * out. */
void culvert_team_round_fallback(culvert_team_round_t *round, culvert_schedule_t *schedule);

/* For a rank that skips the team round of a group that is one team. Until the second call, it
 * answers each buffer info by saying that it has opted out. */
void culvert_team_round_opt_out(const culvert_group_t *group, uint32_t number, unsigned serial,
                                culvert_responder_t *responder);
void culvert_team_round_end_opt_out(const culvert_group_t *group, culvert_responder_t *responder);

#endif
