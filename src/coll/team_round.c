#include "coll/team_round.h"

#include <stdlib.h>
#include <string.h>

static size_t buffer_info_bytes(int members_with_blocks)
{
    return sizeof(culvert_buffer_info_t) +
           members_with_blocks * sizeof(culvert_extent_t[CULVERT_SIDES]);
}

_Static_assert(sizeof(culvert_buffer_info_t) +
                       sizeof(culvert_extent_t[CULVERT_TEAM_MAX][CULVERT_SIDES]) <=
                   CULVERT_MAX_TEAM_MESSAGE,
               "a buffer info is one note");

culvert_status_t culvert_team_round_prepare(culvert_team_round_t **team_round, int members)
{
    if (*team_round == NULL || (*team_round)->capacity < members) {
        free(*team_round);
        if ((*team_round = calloc(1, sizeof **team_round + members * buffer_info_bytes(members))) ==
            NULL) {
            return CULVERT_OUT_OF_MEMORY("a collective");
        }
        (*team_round)->capacity = members;
    }
    return CULVERT_OK;
}

void culvert_team_round_release(culvert_team_round_t *team_round, culvert_context_t *context)
{
    if (team_round->executor.held > 0) {
        culvert_context_lock(context);
        culvert_executor_release(&team_round->executor, context);
        culvert_context_unlock(context);
    }
}

/* No member is ever more than one team round ahead of another, so the serial may wrap. */
static culvert_envelope_t envelope_of(const culvert_group_t *group, uint32_t number,
                                      unsigned serial, bool result, int member)
{
    return (culvert_envelope_t){group->id, member,
                                (int32_t)(number << 3 | (serial % 4) << 1 | result)};
}

static culvert_envelope_t envelope_from(const culvert_team_round_t *team_round, int member)
{
    const culvert_task_t *task = team_round->runner->task;
    return envelope_of(task->group, task->number, team_round->serial,
                       team_round->stage == CULVERT_TEAM_ROUND_RESULTS, member);
}

static uint64_t name_of(const culvert_team_round_t *team_round, int member)
{
    const culvert_group_t *group = team_round->runner->task->group;
    return group->name_of(group, culvert_team_rank(team_round->runner->team, member));
}

static culvert_buffer_info_t *buffer_info_of(culvert_team_round_t *team_round, int member)
{
    return (culvert_buffer_info_t *)(team_round->buffer_infos +
                                     member * team_round->buffer_info_bytes / sizeof(uint64_t));
}

/* Zeros at the end are left out, such as the blocks that a rooted collective does not have. */
static size_t bytes_to_send(const culvert_buffer_info_t *buffer_info, size_t bytes)
{
    static const uint64_t zero = 0;
    if (buffer_info->veto != CULVERT_REASON_NONE) {
        return offsetof(culvert_buffer_info_t, gpu);
    }
    while (bytes > sizeof *buffer_info &&
           memcmp((const char *)buffer_info + bytes - sizeof zero, &zero, sizeof zero) == 0) {
        bytes -= sizeof zero;
    }
    return bytes;
}

static void speak(culvert_team_round_t *team_round, const void *data, size_t bytes)
{
    const culvert_team_t *team = team_round->runner->team;
    culvert_task_t *task = team_round->runner->task;
    const culvert_note_t note = {envelope_from(team_round, team->own), data, bytes};
    for (int member = 0; member < team->size; member++) {
        const culvert_status_t status =
            member != team->own ? culvert_note_send(task->context, name_of(team_round, member),
                                                    &note, &team_round->outbox)
                                : CULVERT_OK;
        if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
        }
    }
}

/* True once all awaited notes have come. One that cannot come is taken to say no. */
static bool listen_to(culvert_team_round_t *team_round)
{
    culvert_task_t *task = team_round->runner->task;
    const bool results = team_round->stage == CULVERT_TEAM_ROUND_RESULTS;
    for (; team_round->awaited != 0; team_round->awaited &= team_round->awaited - 1) {
        const int member = __builtin_ctzll(team_round->awaited);
        void *record = results ? (void *)&team_round->results[member]
                               : (void *)buffer_info_of(team_round, member);
        const size_t bytes =
            results ? sizeof(culvert_executor_result_t) : team_round->buffer_info_bytes;
        const culvert_status_t status =
            culvert_note_take(task->context, name_of(team_round, member),
                              envelope_from(team_round, member), record, bytes);
        if (status == CULVERT_PENDING) {
            return false;
        }
        if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
            memset(record, 0, bytes);
            buffer_info_of(team_round, member)->veto = CULVERT_REASON_HOST_END;
        }
    }
    return true;
}

CULVERT_HOT CULVERT_APART void culvert_team_round_start(culvert_team_round_t *team_round,
                                                        const culvert_runner_t *runner,
                                                        unsigned serial)
{
    const culvert_team_t *team = runner->team;
    culvert_agreement_t *agreement = &team_round->agreement;
    agreement->members = team->size;
    agreement->reduces = runner->schedule->steps[runner->round].action == CULVERT_STEP_TEAM_REDUCE;
    team_round->runner = runner;
    team_round->serial = serial;
    team_round->stage = CULVERT_TEAM_ROUND_BUFFER_INFOS;
    team_round->awaited = (UINT64_MAX >> (64 - team->size)) & ~(UINT64_C(1) << team->own);
    team_round->executed = false;
    team_round->buffer_info_bytes = buffer_info_bytes(agreement->reduces ? 0 : team->size);
    for (int member = 0; member < team->size; member++) {
        agreement->of[member] = buffer_info_of(team_round, member);
    }
    culvert_buffer_info_t *own =
        memset(buffer_info_of(team_round, team->own), 0, team_round->buffer_info_bytes);
    culvert_context_lock(runner->task->context);
    culvert_expose_round(runner, own, &team_round->exposed);
    speak(team_round, own, bytes_to_send(own, team_round->buffer_info_bytes));
    culvert_context_unlock(runner->task->context);
}

/* All members see the same, and then none of them goes on with the round. */
static bool counts_agree(const culvert_team_round_t *team_round)
{
    const culvert_agreement_t *agreement = &team_round->agreement;
    const bool scatters =
        team_round->runner->schedule->steps[team_round->runner->round].reduce_kind ==
        CULVERT_REDUCE_SCATTER;
    const uint64_t count = agreement->of[0]->count;
    uint64_t left = count;
    for (int member = 0; agreement->reduces && member < agreement->members; member++) {
        const uint64_t kept = agreement->of[member]->kept;
        if (agreement->of[member]->count != count ||
            (scatters ? kept > left : kept != 0 && kept != count)) {
            return false;
        }
        left -= scatters ? kept : 0;
    }
    return !scatters || left == 0;
}

static void agree(culvert_team_round_t *team_round)
{
    const culvert_runner_t *runner = team_round->runner;
    culvert_agreement_t *agreement = &team_round->agreement;
    const int own = runner->team->own;
    culvert_agree(agreement);
    if (!agreement->opted_out && !counts_agree(team_round)) {
        culvert_task_fail(runner->task,
                          CULVERT_FAIL(CULVERT_ERROR_TRUNCATED, "the ranks gave different counts"));
        agreement->executors = 0;
        agreement->obstacle = CULVERT_REASON_NONE;
    }
    team_round->stage = CULVERT_TEAM_ROUND_RESULTS;
    team_round->awaited = agreement->executors & ~(UINT64_C(1) << own);
    if (culvert_members_contain(agreement->executors, own)) {
        team_round->stage = CULVERT_TEAM_ROUND_LAUNCH;
        team_round->results[own].refusal = culvert_executor_start(
            &team_round->executor, runner->task, runner->team, team_round->exposed.gpu, agreement,
            runner->schedule->steps[runner->round].reduce_kind);
    }
    culvert_expose_to_executors(runner, agreement, &team_round->exposed);
}

static void give_result(culvert_team_round_t *team_round, culvert_status_t status)
{
    culvert_task_t *task = team_round->runner->task;
    culvert_executor_result_t *result = &team_round->results[team_round->runner->team->own];
    result->failed = status != CULVERT_OK;
    task->status = task->status != CULVERT_OK ? task->status : status;
    team_round->stage = CULVERT_TEAM_ROUND_RESULTS;
    speak(team_round, result, sizeof *result);
    if (!task->keeps_mappings) {
        culvert_executor_release(&team_round->executor, task->context);
    }
}

CULVERT_HOT CULVERT_APART bool culvert_team_round_advance(culvert_team_round_t *team_round)
{
    culvert_context_t *context = team_round->runner->task->context;
    culvert_context_lock(context);
    if (team_round->stage == CULVERT_TEAM_ROUND_BUFFER_INFOS && listen_to(team_round)) {
        agree(team_round);
    }
    if (team_round->stage == CULVERT_TEAM_ROUND_LAUNCH &&
        culvert_launch_status(&team_round->executor.launch) != CULVERT_PENDING) {
        give_result(team_round, culvert_launch_status(&team_round->executor.launch));
    }
    /* A note that has not left would hold up its receiver once this rank leaves MPI. */
    const bool ended = team_round->stage == CULVERT_TEAM_ROUND_RESULTS && listen_to(team_round) &&
                       team_round->outbox.pending == 0;
    culvert_context_unlock(context);
    return ended;
}

void culvert_team_round_opt_out(const culvert_group_t *group, uint32_t number, unsigned serial,
                                culvert_responder_t *responder)
{
    static const uint8_t opted_out = true; /* a buffer info's first field */
    responder->answer = (culvert_note_t){envelope_of(group, number, serial, false, group->rank),
                                         &opted_out, sizeof opted_out};
    culvert_context_lock(group->context);
    culvert_responder_start(group->context, responder);
    culvert_context_unlock(group->context);
}

void culvert_team_round_end_opt_out(const culvert_group_t *group, culvert_responder_t *responder)
{
    culvert_context_lock(group->context);
    culvert_responder_stop(responder);
    culvert_context_unlock(group->context);
}
