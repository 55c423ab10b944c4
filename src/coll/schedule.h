/*
 * What one rank does in a collective: steps, in rounds. The steps of a round are independent and
 * run together, and a round starts when the one before it has ended. Messages between two ranks
 * are matched in the order of their steps. A schedule works for all kinds of memory.
 */
#ifndef CULVERT_COLL_SCHEDULE_H
#define CULVERT_COLL_SCHEDULE_H

#include "base/path.h"
#include "coll/collective.h"

typedef enum {
    CULVERT_AREA_NONE,
    CULVERT_AREA_MEMORY,
    CULVERT_AREA_MAPPED,  /* contiguous, and known to be within reach of the task's GPU */
    CULVERT_AREA_STAGING, /* contiguous, and pinned by Culvert */
    CULVERT_AREA_SCRATCH  /* the view's base counts from the start of the schedule's scratch */
} culvert_area_t;

typedef struct {
    culvert_view_t view;
    culvert_area_t area;
} culvert_site_t;

#define CULVERT_NOWHERE ((culvert_site_t){.area = CULVERT_AREA_NONE})

typedef enum {
    CULVERT_STEP_SEND,
    CULVERT_STEP_RECEIVE,
    CULVERT_STEP_COPY,
    /* An input of a reduction, and its output if it has one. A reduction's operands follow each
     * other, in the order in which they are combined. */
    CULVERT_STEP_OPERAND,
    /* These two start a round, which every member of the team has too. After TEAM_COPY, a member
     * has at most one send to each member, and one receive; a copy counts as both, with itself.
     * Executors may do those. TEAM_REDUCE is one reduction, with an operand from each member. Its
     * round has no other steps but messages with other teams. */
    CULVERT_STEP_TEAM_COPY,
    CULVERT_STEP_TEAM_REDUCE
} culvert_action_t;

typedef struct {
    uint8_t action;
    uint8_t reduce_kind;
    bool ends_round;
    bool ends_reduction; /* the next operand belongs to another */
    int peer;
    uint64_t bytes;        /* packed; 0 only in TEAM_COPY */
    uint64_t target_bytes; /* in TEAM_REDUCE */
    uint64_t first; /* if that scatters: the element of the input that the target starts with */
    culvert_site_t source;
    culvert_site_t target;
} culvert_step_t;

/* Start from all zeros. */
typedef struct {
    culvert_step_t *steps;
    size_t count;
    size_t capacity;
    size_t messages;      /* in the round that is being added */
    size_t most_messages; /* in any round */
    size_t operands;
    size_t most_operands;
    size_t launched_copies;
    size_t most_launched_copies;

    bool is_for_host; /* set before planning, if the buffers are known to be there; only a hint */
    uint64_t scratch_bytes;
    culvert_reason_t host_reason; /* if any, why the scratch is to be in host memory */
    culvert_algorithm_t algorithm;
    bool out_of_memory;
} culvert_schedule_t;

static inline culvert_site_t culvert_site_of(culvert_view_t view)
{
    return (culvert_site_t){view, CULVERT_AREA_MEMORY};
}

/* Both of its ends are then contiguous, and on the task's GPU. */
static inline bool culvert_step_is_mapped_copy(const culvert_step_t *step)
{
    return step->action == CULVERT_STEP_COPY &&
           (step->source.area == CULVERT_AREA_MAPPED || step->target.area == CULVERT_AREA_MAPPED);
}

/* It runs beside the other steps of its round, if its other end is on a GPU. */
static inline bool culvert_step_is_staging_copy(const culvert_step_t *step)
{
    return step->action == CULVERT_STEP_COPY &&
           (step->source.area == CULVERT_AREA_STAGING || step->target.area == CULVERT_AREA_STAGING);
}

/* So many packed bytes further on. */
static inline culvert_site_t culvert_site_at(culvert_site_t site, uint64_t offset)
{
    site.view.position += offset;
    return site;
}

/* All of these leave out a step of 0 bytes, and note a lack of memory in the schedule. */
void culvert_schedule_add(culvert_schedule_t *schedule, const culvert_step_t *step);
void culvert_schedule_send(culvert_schedule_t *schedule, int peer, culvert_site_t source,
                           uint64_t bytes);
void culvert_schedule_receive(culvert_schedule_t *schedule, int peer, culvert_site_t target,
                              uint64_t bytes);
/* A copy is also left out if its target is its source. */
void culvert_schedule_copy(culvert_schedule_t *schedule, culvert_site_t target,
                           culvert_site_t source, uint64_t bytes);
void culvert_schedule_operand(culvert_schedule_t *schedule, culvert_reduce_kind_t reduce_kind,
                              culvert_site_t target, culvert_site_t source, uint64_t bytes);
/* A whole reduction: target = left op right. On the host it is quickest if the target is `right`.
 */
void culvert_schedule_reduce(culvert_schedule_t *schedule, culvert_site_t target,
                             culvert_site_t left, culvert_site_t right, uint64_t bytes);
/* Ends the round. */
void culvert_schedule_wait(culvert_schedule_t *schedule);

/* Scratch from `offset` on, for `bytes` without gaps. */
culvert_site_t culvert_schedule_scratch(culvert_schedule_t *schedule, uint64_t offset,
                                        uint64_t bytes);
/* One of a row of slots of scratch, each for `count` elements. */
culvert_site_t culvert_schedule_slot(culvert_schedule_t *schedule,
                                     const culvert_reduction_t *reduction, int index,
                                     uint64_t count);

/* Ends the last round. It fails if any step could not be added. */
culvert_status_t culvert_schedule_finish(culvert_schedule_t *schedule);
/* Empties it, and keeps its memory. */
void culvert_schedule_clear(culvert_schedule_t *schedule);
void culvert_schedule_free(culvert_schedule_t *schedule);

#endif
