/*
 * Plays out every rank's schedule in one process. A message moves only when both its ends have been
 * reached, as a large one does, so a schedule that needs buffering to finish is caught. So is a
 * round whose steps are not independent.
 */
#ifndef CULVERT_TEST_PLAYBACK_H
#define CULVERT_TEST_PLAYBACK_H

#include "coll/placement.h"
#include "coll/schedule.h"

typedef struct {
    culvert_schedule_t schedule;
    culvert_reduction_t reduction;
    void *memory;
} player_t;

/* Between teams, unless it says otherwise. */
typedef struct {
    uint64_t teams;
    uint64_t messages;
    uint64_t bytes;
    uint64_t most_bytes; /* that one team sent */
    uint64_t messages_within_teams;
    uint64_t data_bytes; /* for the caller */
} traffic_t;

/* Without `executors`, a team does its reductions by messages. */
traffic_t playback(const player_t *players, const culvert_placement_t *placement, bool executors,
                   uint64_t seed);

#endif
