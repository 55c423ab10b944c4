/*
 * Scratch that a team shares for one round, because its members cannot map each other's buffers.
 * Each offers a region of its bounce buffer, or a staging buffer, and maps the others' offers. They
 * use it only if every member then says that it could. Meanwhile each makes its first copies, and
 * plans the rest. Private to coll.
 */
#ifndef CULVERT_COLL_SHARED_SCRATCH_H
#define CULVERT_COLL_SHARED_SCRATCH_H

#include "coll/algorithms/algorithms.h"
#include "coll/team_exchange.h"

/* It crosses the wire. */
typedef struct {
    uint32_t path; /* ipc-bounce or staged; 0 if the member has nothing to offer */
    uint64_t bytes;
    union {
        culvert_remote_t remote;
        struct {
            culvert_shared_file_t file;
            uint64_t offset;
        } staging;
    };
} culvert_scratch_offered_t;

/* Start from all zeros, and set `offers` to room for one from each member. */
typedef struct {
    culvert_scratch_offered_t *offers;
    culvert_team_exchange_t exchange;
    uint8_t has_mapped[CULVERT_TEAM_MAX];
    bool is_usable;
    culvert_reason_t host_reason; /* why it is not on the GPU */
    culvert_through_scratch_t plan;
    char signals[2];
    culvert_schedule_t opening;
    culvert_runner_t *runner;     /* of the opening */
    culvert_schedule_t *schedule; /* of the rest */
    bool is_opening;
    bool has_offers;
    bool outlasts_round; /* the others may still read it when this member has ended */
    /* What this member holds. */
    struct culvert_own_scratch *own;
    int mapping_count;
    culvert_mapping_t *mappings[CULVERT_TEAM_MAX];
} culvert_shared_scratch_t;

/* The serials of team messages that it uses up. */
#define CULVERT_SHARED_SCRATCH_SERIALS 2

/* For the current round of `outer`. If this returns false, it does so on all members, and nothing
 * has been sent. Otherwise it borrows an idle runner, and an empty schedule. */
bool culvert_shared_scratch_start(culvert_shared_scratch_t *scratch, const culvert_runner_t *outer,
                                  const culvert_agreement_t *agreement, unsigned serial,
                                  culvert_runner_t *runner, culvert_schedule_t *schedule);
/* True once `is_usable` is settled. The schedule then has the round's work, or is empty. */
bool culvert_shared_scratch_advance(culvert_shared_scratch_t *scratch);
/* Once that schedule has ended. */
void culvert_shared_scratch_release(culvert_shared_scratch_t *scratch, culvert_core_t *core);

#endif
