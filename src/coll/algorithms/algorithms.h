/*
 * The algorithms. Each is a pure function from a call and a placement to one rank's schedule, for
 * any kind of memory and all three forms. The members of a team work together. Small data goes
 * between the teams through one leader each, and large data along rails.
 */
#ifndef CULVERT_COLL_ALGORITHMS_H
#define CULVERT_COLL_ALGORITHMS_H

#include "base/parameters.h"
#include "coll/buffer_info.h"
#include "coll/schedule.h"

/* Adds the rank's steps to an empty schedule. The parameters are the same on all ranks. */
culvert_status_t culvert_plan_collective(culvert_schedule_t *schedule,
                                         const culvert_collective_t *call,
                                         const culvert_placement_t *placement, int rank,
                                         const culvert_parameters_t *parameters);

/* A TEAM_REDUCE that no executor did, or a range of one. */
typedef struct {
    const culvert_team_t *team;
    const culvert_reduction_t *reduction;
    culvert_reduce_kind_t reduce_kind;
    culvert_site_t input;
    culvert_site_t output;
    const culvert_elements_t *kept; /* the part of the result in each member's output */
    culvert_elements_t range;       /* as executors count: see culvert_elements_reduced */
    uint64_t room;                  /* the scratch that a member may use */
    bool one_worker; /* one member reduces all, if its scratch holds it; otherwise each takes a
                        slice */
    bool output_can_be_sent; /* the output can be sent as quickly as scratch */
} culvert_spread_t;

/* Plans that reduction with messages, and gives the same bits as an executor. */
void culvert_plan_spread(culvert_schedule_t *schedule, const culvert_spread_t *spread);

/* A team round whose members cannot map each other's buffers, but can map each other's scratch. */
typedef struct {
    const culvert_team_t *team;
    const culvert_agreement_t *agreement;
    const culvert_reduction_t *reduction;
    culvert_reduce_kind_t reduce_kind;
    bool on_host;
    bool takes_turns; /* so that each launch costs a context switch */
    /* Only planning reads the rest. */
    uintptr_t addresses[CULVERT_TEAM_MAX]; /* of each member's scratch, in this process */
    uint64_t bytes[CULVERT_TEAM_MAX];
    uint64_t pinned; /* the members whose scratch on the host this member's GPU reaches */
    char *signals;   /* two bytes of host memory */
} culvert_through_scratch_t;

/* Every element's size divides it. */
#define CULVERT_PIECE_UNIT UINT64_C(256)
/* Up to so many bytes from all members together, each GPU reads them all, and saves a meeting. */
#define CULVERT_MOST_READ_WHOLE (UINT64_C(8) << 20)
/* Enough for any call to go in pieces. */
#define CULVERT_LEAST_SHARED_SCRATCH (UINT64_C(512) * CULVERT_TEAM_MAX)

/* The scratch with which a member would need only one piece. */
uint64_t culvert_scratch_wanted(const culvert_through_scratch_t *plan, int member);
/* Whether messages would load the GPUs' ports more evenly. All members find the same. */
bool culvert_prefers_messages(const culvert_through_scratch_t *plan);
/* The first copies, for a member that knows only its own scratch. They may be none. */
void culvert_plan_scratch_opening(culvert_schedule_t *schedule,
                                  const culvert_through_scratch_t *plan);
/* The rest, once all have made those. Each member has what it wants, or at least the least. It
 * gives the same bits as an executor. If this returns true, it does so on all members, and each
 * must keep its scratch until the others have ended too. */
bool culvert_plan_through_scratch(culvert_schedule_t *schedule,
                                  const culvert_through_scratch_t *plan);

#endif
