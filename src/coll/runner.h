/* Runs a schedule's rounds. It never waits for another rank. Private to coll. */
#ifndef CULVERT_COLL_RUNNER_H
#define CULVERT_COLL_RUNNER_H

#include "coll/scratch.h"

typedef struct {
    culvert_request_t request;
    culvert_task_t *task;
} culvert_runner_message_t;

/* Start from all zeros. */
typedef struct {
    culvert_task_t *task;
    const culvert_schedule_t *schedule;
    const culvert_team_t *team; /* NULL: there are no team rounds, and it does all steps */
    size_t round;               /* the first step of the current round */
    size_t next;
    bool has_scratch;
    culvert_scratch_t scratch;
    culvert_runner_message_t *messages;
    size_t capacity;
    size_t posted;
    size_t settled;
    culvert_launch_t *launches;
    size_t launch_capacity;
    size_t launched;
} culvert_runner_t;

typedef enum {
    CULVERT_RUNNER_WAITS,
    /* The current round is a team round. The caller does its steps within the team, and then
     * advances the runner again. */
    CULVERT_RUNNER_AT_TEAM_ROUND,
    CULVERT_RUNNER_ENDED
} culvert_runner_state_t;

culvert_status_t culvert_runner_start(culvert_runner_t *runner, culvert_task_t *task,
                                      const culvert_schedule_t *schedule,
                                      const culvert_team_t *team);
culvert_runner_state_t culvert_runner_advance(culvert_runner_t *runner);
/* For a schedule that is left at a team round, with no message or launch pending. */
void culvert_runner_abandon(culvert_runner_t *runner);
void culvert_runner_free(culvert_runner_t *runner);
/* Why the schedule's data is in host memory: HOST_END, unless Culvert itself has put it there. */
culvert_reason_t culvert_runner_host_reason(const culvert_runner_t *runner);

static inline uint64_t culvert_member_name(const culvert_runner_t *runner, int member)
{
    const culvert_group_t *group = runner->task->group;
    return group->name_of(group, culvert_team_rank(runner->team, member));
}

/* The member of the team that a send, receive or copy is with, or -1. */
static inline int culvert_step_member(const culvert_step_t *step, const culvert_team_t *team)
{
    if (step->action > CULVERT_STEP_COPY) {
        return -1;
    }
    return step->action == CULVERT_STEP_COPY ? team->own : culvert_team_member(team, step->peer);
}

#endif
