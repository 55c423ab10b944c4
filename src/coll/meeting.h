/*
 * A team's part in one round. Every member sends its buffer info to all. Each GPU's executor then
 * does what it can reach, and sends all its executor result. What is left becomes a schedule of
 * messages. Private to coll. One thread at a time calls it, without the context lock.
 */
#ifndef CULVERT_COLL_MEETING_H
#define CULVERT_COLL_MEETING_H

#include "coll/executor.h"
#include "coll/expose.h"

typedef struct {
    uint8_t refusal; /* why the executor's share is untouched */
    uint8_t failed;  /* its launch faulted, and its share is undefined */
} culvert_executor_result_t;

typedef struct {
    const culvert_runner_t *runner;
    unsigned serial;
    int capacity; /* in members */
    enum {
        CULVERT_MEETING_BUFFER_INFOS,
        CULVERT_MEETING_LAUNCH,
        CULVERT_MEETING_RESULTS
    } stage;
    uint64_t awaited; /* a bit for each member */
    bool executed;    /* some of this rank's data */
    culvert_outbox_t outbox;
    culvert_exposed_t exposed;
    culvert_agreement_t agreement;
    culvert_executor_result_t results[CULVERT_TEAM_MAX];
    culvert_executor_t executor;
    size_t buffer_info_bytes;
    uint64_t buffer_infos[];
} culvert_meeting_t;

/* Makes one, or a larger one, for any number of meetings of a team of this size. The caller frees
 * it. */
culvert_status_t culvert_meeting_prepare(culvert_meeting_t **meeting, int members);
/* Gives back the mappings that a persistent operation has kept. */
void culvert_meeting_release(culvert_meeting_t *meeting, culvert_context_t *context);

/* For the runner's current round. `serial` counts the operation's meetings. */
void culvert_meeting_start(culvert_meeting_t *meeting, const culvert_runner_t *runner,
                           unsigned serial);
/* True once it has ended. */
bool culvert_meeting_advance(culvert_meeting_t *meeting);
/* Adds what no executor did to an empty schedule. Not if a member went ahead. */
void culvert_meeting_fallback(culvert_meeting_t *meeting, culvert_schedule_t *schedule);

/* For a rank of a group that is one team, which goes ahead without meeting. Until the second call,
 * it answers each buffer info by saying so. */
void culvert_meeting_excuse(const culvert_group_t *group, uint32_t number, unsigned serial,
                            culvert_responder_t *responder);
void culvert_meeting_end_excuse(const culvert_group_t *group, culvert_responder_t *responder);

#endif
