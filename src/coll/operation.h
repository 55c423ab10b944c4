/*
 * A collective in flight on this rank. The caller opens it, and starts it once for each run. It
 * advances a blocking one itself, and progress advances the others. Nothing here waits for another
 * rank.
 *
 * An operation starts as zeros, must not move, and keeps some memory from one call to the next.
 */
#ifndef CULVERT_COLL_OPERATION_H
#define CULVERT_COLL_OPERATION_H

#include "coll/team_round.h"
#include "coll/unanimity.h"

typedef struct {
    /* Set by the caller, unless the call is blocking. It may be called within the start. */
    culvert_completion_t completion;

    culvert_group_t *group;
    culvert_call_facts_t facts;
    culvert_approach_t approach;
    culvert_task_t task;
    culvert_team_t team;
    culvert_schedule_t by_teams; /* each is planned when it is first needed, and kept */
    culvert_schedule_t flat;
    culvert_schedule_t fallback;
    culvert_runner_t runner;
    culvert_runner_t fallback_runner;
    culvert_team_round_t *team_round;
    culvert_responder_t responder;
    culvert_unanimity_t unanimity;
    enum {
        CULVERT_OPERATION_QUEUED,
        CULVERT_OPERATION_SEEKING_UNANIMITY,
        CULVERT_OPERATION_RUNNING,
        CULVERT_OPERATION_IN_TEAM_ROUND,
        CULVERT_OPERATION_SHARING_SCRATCH,
        CULVERT_OPERATION_IN_FALLBACK
    } stage;
    unsigned team_rounds;
    uint64_t turn;
    culvert_trace_t trace;
    bool opted_out;
    culvert_algorithm_t within_team; /* direct, unless a round was done otherwise */
    bool has_compared;               /* the team has compared its buffers in some round */
    bool found_device;               /* and some round had an executor or shared scratch */
} culvert_operation_t;

/* The approach is neither HOST nor VOTE. If this or a start fails, it has told the user why, and
 * has sent nothing. It needs closing in any case. */
culvert_status_t culvert_operation_open(culvert_operation_t *operation, culvert_group_t *group,
                                        const culvert_collective_t *call,
                                        const culvert_call_facts_t *facts,
                                        culvert_approach_t approach);
culvert_status_t culvert_operation_start(culvert_operation_t *operation);
/* For a blocking call. CULVERT_PENDING until it has ended; a failure has been logged. CULVERT_BUSY
 * means that a rank has host buffers, nothing was done, and the caller must use Open MPI's
 * algorithm.
 */
culvert_status_t culvert_operation_advance(culvert_operation_t *operation);
/* After this it may be opened again. */
void culvert_operation_close(culvert_operation_t *operation);
void culvert_operation_free(culvert_operation_t *operation);

#endif
