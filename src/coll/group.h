/*
 * The ranks of a communicator, as collectives see them, and how each call is approached. MPI lets
 * one thread at a time start a communicator's collectives. That thread may choose an approach,
 * number a call and count a vote without the lock, since operations in flight use none of those
 * fields.
 */
#ifndef CULVERT_COLL_GROUP_H
#define CULVERT_COLL_GROUP_H

#include "base/form.h"
#include "coll/collective.h"
#include "coll/placement.h"
#include "coll/run_queue.h"

typedef struct culvert_group {
    /* Set by the caller; the rest starts as zeros. */
    culvert_coll_t *coll;
    uint32_t id;
    int rank;
    int size;
    int remote_size;
    bool one_node; /* the launcher says so; opening checks it against what the ranks have published
                    */
    unsigned request_flags;
    uint64_t (*name_of)(const struct culvert_group *group, int peer);

    culvert_placement_t flat;
    culvert_placement_t by_node; /* made on first use */
    uint32_t started[CULVERT_FORM_COUNT];
    uint64_t unreachable; /* the members of the team that could not be mapped at its last round */
    unsigned blocking_team_rounds; /* counted between two groups only */
    bool host_only; /* no rank has device buffers, by what each has published or voted */
    /* For operations that LEARN. Only the one whose number equals `turn` may touch the last two. */
    uint64_t turns_given;
    uint64_t turn;
    culvert_link_t awaiting_turn;
    unsigned team_rounds_to_skip;
    unsigned last_skip;
    /* For blocking calls that would be staged. */
    bool has_voted;
    unsigned calls_since_vote;
    unsigned empty_votes;  /* in a row that found no device memory; it starts in a pause */
    unsigned device_votes; /* in a row that found some */
    bool has_staged;       /* this rank has staged device data since the last vote */
} culvert_group_t;

/* What every rank of the group knows alike about a call. */
typedef struct {
    culvert_form_t form;
    bool sized;          /* all know `bytes`, which is not so in gatherv, say */
    uint64_t bytes;      /* of the largest block */
    bool all_to_all;     /* no rank can finish before every other has started */
    bool has_team_round; /* its schedule on one team starts with one */
    bool reduces;
    bool reduces_halves; /* only a team round keeps a float total over several ranks */
} culvert_call_facts_t;

/* Ranks may mix host and device buffers, so no rank can choose an algorithm by its own buffers. */
typedef enum {
    CULVERT_APPROACH_HOST, /* Open MPI's algorithm, on host copies */
    CULVERT_APPROACH_VOTE, /* HOST if all ranks vote that they have host buffers; else TEAMS */
    /* TEAMS with no vote, because the last votes found device buffers. */
    CULVERT_APPROACH_SKIP_VOTE,
    CULVERT_APPROACH_FLAT,  /* a schedule of messages */
    CULVERT_APPROACH_TEAMS, /* a schedule with team rounds */
    /* For calls whose size is not known to all. After a team round that finds no device memory, the
     * next such calls are FLAT, which works for all memory. */
    CULVERT_APPROACH_LEARN,
    /* TEAMS if all ranks have device buffers. Otherwise HOST, or if the call is not blocking, FLAT.
     * It is for calls in which a rank may run ahead, since a rank with host buffers does not wait.
     */
    CULVERT_APPROACH_UNANIMITY,
    /* A rank with only host buffers opts out: it uses HOST, or if the call is not blocking, FLAT.
     * The other ranks start a team round, and follow if they hear of an opt-out. This costs a host
     * program nothing. */
    CULVERT_APPROACH_ASK
} culvert_approach_t;

/* The caller holds the lock. */
void culvert_group_open(culvert_group_t *group);
void culvert_group_close(culvert_group_t *group);

/* Every rank calls it once for each call, in order. */
culvert_approach_t culvert_group_approach(culvert_group_t *group,
                                          const culvert_call_facts_t *facts);
culvert_status_t culvert_group_teams(culvert_group_t *group, const culvert_placement_t **placement);

/* Operations that LEARN take turns, in the order of their calls, so that every member decides from
 * the same team rounds. This returns the next turn. */
static inline uint64_t culvert_group_queue(culvert_group_t *group)
{
    return group->turns_given++;
}

/* Returns FLAT, and passes the turn on; or TEAMS, and the operation then ends its turn after its
 * first team round. */
culvert_approach_t culvert_group_take_turn(culvert_group_t *group);
void culvert_group_end_turn(culvert_group_t *group, bool any_on_device);

/* What a rank says in a vote. The largest wins. */
typedef enum {
    CULVERT_VOTE_NEVER_DEVICE,
    CULVERT_VOTE_HOST,
    CULVERT_VOTE_LATELY_DEVICE,
    CULVERT_VOTE_DEVICE
} culvert_vote_t;

/* `asserted` says that the program has promised host buffers on this communicator. */
culvert_vote_t culvert_group_ballot(const culvert_group_t *group, bool on_device, bool asserted);

/* Returns HOST or TEAMS. */
culvert_approach_t culvert_group_voted(culvert_group_t *group, culvert_vote_t result);

/* Numbers the next operation, in 29 bits. Each form counts apart, because Open MPI starts
 * non-blocking ones of its own while the program is in others. */
static inline uint32_t culvert_group_number(culvert_group_t *group, culvert_form_t form)
{
    return (group->started[form]++ << 2 | form) & ((UINT32_C(1) << 29) - 1);
}

#endif
