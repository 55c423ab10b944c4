/*
 * The ranks of a communicator that share a node, and the notes that they exchange in a blocking
 * collective. MPI lets one thread at a time run a communicator's collectives, and that thread owns
 * the team. These functions take the context lock themselves, and drop it while they wait.
 */
#ifndef CULVERT_COLL_TEAM_H
#define CULVERT_COLL_TEAM_H

#include "p2p/note.h"

#define CULVERT_TEAM_MAX CULVERT_REDUCE_MAX_OPERANDS

typedef struct {
    culvert_context_t *context;
    uint32_t id;
    int rank;
    int size;
    const uint64_t *names;
    unsigned operation;
    unsigned step;
    culvert_outbox_t outbox;
} culvert_team_t;

static inline uint64_t culvert_team_everyone(const culvert_team_t *team)
{
    return UINT64_MAX >> (64 - team->size);
}

/* Every rank calls this once for each operation, even if it sends no note. */
void culvert_team_begin(culvert_team_t *team);
/* The envelope of this rank's notes in the current step. */
culvert_envelope_t culvert_team_envelope(const culvert_team_t *team);
/* One step. `records` has one record for each rank. Each rank in the `speakers` mask sends its own
 * to all, and all wait for theirs. */
culvert_status_t culvert_team_share(culvert_team_t *team, uint64_t speakers, void *records,
                                    size_t record_bytes);

#endif
