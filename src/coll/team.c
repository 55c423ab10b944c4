#include "coll/team.h"

/* No rank is ever more than one operation, or two steps, ahead of another, so both may wrap. */
#define STEP_BITS 12
#define OPERATION_BITS 4

void culvert_team_begin(culvert_team_t *team)
{
    team->operation = (team->operation + 1) % (1U << OPERATION_BITS);
    team->step = 0;
}

culvert_envelope_t culvert_team_envelope(const culvert_team_t *team)
{
    return (culvert_envelope_t){team->id, team->rank,
                                (int32_t)(team->operation << STEP_BITS | team->step)};
}

static culvert_status_t speak(culvert_team_t *team, const void *record, size_t bytes)
{
    const culvert_note_t note = {culvert_team_envelope(team), record, bytes};
    culvert_status_t result = CULVERT_OK;
    for (int rank = 0; rank < team->size; rank++) {
        if (rank != team->rank) {
            const culvert_status_t status =
                culvert_note_send(team->context, team->names[rank], &note, &team->outbox);
            result = result != CULVERT_OK ? result : status;
        }
    }
    return result;
}

/* Clears the bit of each rank whose record has come. */
static culvert_status_t listen_to(culvert_team_t *team, uint64_t *awaited, char *records,
                                  size_t bytes)
{
    culvert_envelope_t envelope = culvert_team_envelope(team);
    for (; *awaited != 0; *awaited &= *awaited - 1) {
        const int rank = __builtin_ctzll(*awaited);
        envelope.source = rank;
        const culvert_status_t status = culvert_note_take(team->context, team->names[rank],
                                                          envelope, records + rank * bytes, bytes);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    /* A note that has not left would hold up its receiver once this rank leaves MPI. */
    return team->outbox.pending > 0 ? CULVERT_PENDING : CULVERT_OK;
}

culvert_status_t culvert_team_share(culvert_team_t *team, uint64_t speakers, void *records,
                                    size_t record_bytes)
{
    culvert_context_t *context = team->context;
    const uint64_t self = UINT64_C(1) << team->rank;
    uint64_t awaited = speakers & ~self;
    culvert_context_lock(context);
    culvert_status_t status =
        speakers & self ? speak(team, (char *)records + team->rank * record_bytes, record_bytes)
                        : CULVERT_OK;
    if (status == CULVERT_OK) {
        while ((status = listen_to(team, &awaited, records, record_bytes)) == CULVERT_PENDING) {
            culvert_context_unlock(context);
            context->launcher.idle();
            culvert_context_lock(context);
        }
    }
    culvert_context_unlock(context);
    team->step = (team->step + 1) % (1U << STEP_BITS);
    return status;
}
