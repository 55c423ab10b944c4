#include "coll/group.h"

#include <stdlib.h>

#define LONGEST_SKIP 63
/* After so many votes that found no device memory, the pause between two starts to double. */
#define VOTES_BEFORE_PAUSING 8
#define VOTES_BEFORE_SKIPPING 2
#define FIRST_DOUBLINGS 2
#define MOST_DOUBLINGS 9
/* Open MPI's own non-blocking calls, as in MPI_Comm_idup, are no larger. They keep no order with
 * the program's votes, so their approach may not depend on one. */
#define OPEN_MPI_OWN_BYTES 64
/* A larger call keeps all ranks busy by itself, and gains little by overlapping with the next. */
#define LARGEST_OVERLAPPING (UINT64_C(1) << 20)

static bool is_host_only(const culvert_group_t *group, uint64_t name)
{
    return culvert_peers_is_host_only(group->coll->p2p->peers, name);
}

/* Every member finds the same. One with a driver, as in most jobs, has to look nothing up. */
static bool has_published_host_only(const culvert_group_t *group)
{
    const culvert_launcher_t *launcher = &group->coll->core->launcher;
    const int members = group->size + group->remote_size;
    bool all = launcher->has_all_addresses && is_host_only(group, launcher->name);
    for (int member = 0; all && member < members; member++) {
        const uint64_t name = group->name_of(group, member);
        all = culvert_name_job(name) == culvert_name_job(launcher->name) &&
              (group->coll->job_is_host_only || is_host_only(group, name));
    }
    group->coll->job_is_host_only |= all && (uint32_t)members == launcher->job_size;
    return all;
}

void culvert_group_open(culvert_group_t *group)
{
    const int team_size = (int)group->coll->core->parameters.team_size;
    group->empty_votes = VOTES_BEFORE_PAUSING + FIRST_DOUBLINGS;
    group->host_only = has_published_host_only(group);
    culvert_list_init(&group->awaiting_turn);
    group->flat = culvert_placement_even(group->size, group->remote_size, 1);
    for (int rank = 0; group->one_node && rank < group->size; rank++) {
        uint64_t node = 0;
        group->one_node = culvert_peers_node_of(group->coll->p2p->peers,
                                                group->name_of(group, rank), &node) == CULVERT_OK &&
                          node == group->coll->core->launcher.node;
    }
    if (group->one_node) {
        group->flat.alone_on_one_node = true;
        group->by_node = culvert_placement_even(group->size, group->remote_size, team_size);
    }
}

void culvert_group_close(culvert_group_t *group)
{
    culvert_placement_free(&group->by_node);
}

static void pass_turn(culvert_group_t *group)
{
    group->turn++;
    culvert_coll_wake_first(group->coll, &group->awaiting_turn);
}

culvert_approach_t culvert_group_take_turn(culvert_group_t *group)
{
    if (group->team_rounds_to_skip == 0) {
        return CULVERT_APPROACH_TEAMS;
    }
    group->team_rounds_to_skip--;
    pass_turn(group);
    return CULVERT_APPROACH_FLAT;
}

void culvert_group_end_turn(culvert_group_t *group, bool any_on_device)
{
    group->last_skip = any_on_device ? 0 : culvert_min(2 * group->last_skip + 1, LONGEST_SKIP);
    group->team_rounds_to_skip = group->last_skip;
    pass_turn(group);
}

culvert_vote_t culvert_group_ballot(const culvert_group_t *group, bool on_device, bool asserted)
{
    if (on_device || group->has_staged) {
        return on_device ? CULVERT_VOTE_DEVICE : CULVERT_VOTE_LATELY_DEVICE;
    }
    return asserted || is_host_only(group, group->coll->core->launcher.name)
               ? CULVERT_VOTE_NEVER_DEVICE
               : CULVERT_VOTE_HOST;
}

culvert_approach_t culvert_group_voted(culvert_group_t *group, culvert_vote_t result)
{
    group->host_only = result == CULVERT_VOTE_NEVER_DEVICE;
    group->has_voted = true;
    group->calls_since_vote = 0;
    group->has_staged = false;
    group->device_votes = result == CULVERT_VOTE_DEVICE
                              ? culvert_min(group->device_votes + 1, VOTES_BEFORE_SKIPPING)
                              : 0;
    group->empty_votes =
        result > CULVERT_VOTE_HOST
            ? 0
            : culvert_min(group->empty_votes + 1, VOTES_BEFORE_PAUSING + MOST_DOUBLINGS);
    return result == CULVERT_VOTE_DEVICE ? CULVERT_APPROACH_TEAMS : CULVERT_APPROACH_HOST;
}

/* A vote costs a host program more than a small call does, so such a program has few of them. */
static bool is_time_to_vote(culvert_group_t *group)
{
    return group->empty_votes <= VOTES_BEFORE_PAUSING ||
           ++group->calls_since_vote >> (group->empty_votes - VOTES_BEFORE_PAUSING) > 0;
}

static bool may_overlap(const culvert_call_facts_t *facts)
{
    return !facts->all_to_all && facts->bytes <= LARGEST_OVERLAPPING;
}

/* Only a vote finds that the ranks mix host and device buffers, which TEAMS does not stage. */
static culvert_approach_t approach_blocking(culvert_group_t *group,
                                            const culvert_call_facts_t *facts, bool one_team)
{
    const bool is_one_team_round = one_team && facts->has_team_round && facts->bytes > 0;
    if (is_one_team_round && group->device_votes == VOTES_BEFORE_SKIPPING) {
        return CULVERT_APPROACH_SKIP_VOTE;
    }
    if (facts->bytes <= group->coll->core->parameters.staging_limit) {
        return is_one_team_round && is_time_to_vote(group) ? CULVERT_APPROACH_VOTE
                                                           : CULVERT_APPROACH_HOST;
    }
    return may_overlap(facts) && group->has_voted && !is_time_to_vote(group)
               ? CULVERT_APPROACH_UNANIMITY
               : CULVERT_APPROACH_VOTE;
}

/* A team only copies host data straight from rank to rank, so FLAT is as good at any size. */
static culvert_approach_t approach_request(const culvert_group_t *group,
                                           const culvert_call_facts_t *facts, bool one_team)
{
    if (facts->bytes <= group->coll->core->parameters.staging_limit) {
        return CULVERT_APPROACH_FLAT;
    }
    return facts->form == CULVERT_FORM_NON_BLOCKING &&
                   (may_overlap(facts) || (one_team && !facts->all_to_all && !facts->reduces))
               ? CULVERT_APPROACH_UNANIMITY
               : CULVERT_APPROACH_TEAMS;
}

culvert_approach_t culvert_group_approach(culvert_group_t *group, const culvert_call_facts_t *facts)
{
    const culvert_parameters_t *parameters = &group->coll->core->parameters;
    if (facts->reduces_halves) {
        return CULVERT_APPROACH_TEAMS;
    }
    /* Both approaches serve device buffers too, so a false assertion costs only speed. */
    if (group->host_only && facts->form == CULVERT_FORM_BLOCKING) {
        return facts->sized && group->remote_size == 0 ? CULVERT_APPROACH_HOST
                                                       : CULVERT_APPROACH_FLAT;
    }
    if (group->host_only && facts->sized && facts->bytes > OPEN_MPI_OWN_BYTES) {
        return CULVERT_APPROACH_FLAT;
    }
    /* Between two groups, a rank that has no part in a call is not told its size. */
    if (group->remote_size > 0) {
        return facts->sized && facts->bytes > parameters->staging_limit ? CULVERT_APPROACH_TEAMS
                                                                        : CULVERT_APPROACH_FLAT;
    }
    if (!facts->sized && !facts->has_team_round) {
        return CULVERT_APPROACH_FLAT;
    }
    if (!facts->sized) {
        return facts->form == CULVERT_FORM_PERSISTENT ? CULVERT_APPROACH_TEAMS
                                                      : CULVERT_APPROACH_LEARN;
    }
    const bool one_team = group->one_node && (uint64_t)group->size <= parameters->team_size;
    if (group->size == 1 ||
        (one_team && facts->all_to_all && facts->has_team_round && facts->bytes > 0)) {
        return CULVERT_APPROACH_ASK;
    }
    return facts->form == CULVERT_FORM_BLOCKING ? approach_blocking(group, facts, one_team)
                                                : approach_request(group, facts, one_team);
}

static CULVERT_APART culvert_status_t find_teams(culvert_group_t *group)
{
    uint64_t *nodes = malloc(group->size * sizeof *nodes);
    culvert_status_t status =
        nodes != NULL ? CULVERT_OK : CULVERT_OUT_OF_MEMORY("a communicator's teams");
    for (int rank = 0; status == CULVERT_OK && rank < group->size; rank++) {
        status = culvert_peers_node_of(group->coll->p2p->peers, group->name_of(group, rank),
                                       &nodes[rank]);
    }
    if (status == CULVERT_OK) {
        status = culvert_placement_by_node(&group->by_node, group->size, group->remote_size,
                                           (int)group->coll->core->parameters.team_size, nodes);
    }
    free(nodes);
    return status;
}

culvert_status_t culvert_group_teams(culvert_group_t *group, const culvert_placement_t **placement)
{
    *placement = &group->by_node;
    return group->by_node.teams > 0 ? CULVERT_OK : find_teams(group);
}
