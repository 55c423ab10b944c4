#include "coll/team_round.h"

#include "peer/attach.h"

#include <stdlib.h>
#include <string.h>

static size_t info_bytes(int members_with_blocks)
{
    return sizeof(culvert_buffer_info_t) +
           members_with_blocks * sizeof(culvert_extent_t[CULVERT_SIDES]);
}

_Static_assert(sizeof(culvert_buffer_info_t) +
                       sizeof(culvert_extent_t[CULVERT_TEAM_MAX][CULVERT_SIDES]) <=
                   CULVERT_MAX_TEAM_MESSAGE,
               "a buffer info is one team message");

static void on_sent(culvert_completion_t *completion, culvert_status_t status)
{
    /* A failure marks the peer, and whoever waits for that peer hears of it. */
    (void)status;
    culvert_team_round_t *round = CULVERT_CONTAINER(completion, culvert_team_round_t, sent);
    round->sends_pending--;
    culvert_task_wake(round->runner->task);
}

static void on_arrived(culvert_completion_t *completion, culvert_status_t status)
{
    (void)status;
    culvert_task_wake(
        CULVERT_CONTAINER(completion, culvert_team_round_t, waiter.completion)->runner->task);
}

culvert_status_t culvert_team_round_prepare(culvert_team_round_t **round, int members)
{
    if (*round == NULL || (*round)->capacity < members) {
        free(*round);
        if ((*round = calloc(1, sizeof **round + members * info_bytes(members))) == NULL) {
            return CULVERT_OUT_OF_MEMORY("a collective");
        }
        (*round)->capacity = members;
        (*round)->sent.done = on_sent;
        (*round)->waiter.completion.done = on_arrived;
    }
    return CULVERT_OK;
}

void culvert_team_round_release(culvert_team_round_t *round, culvert_core_t *core)
{
    culvert_executor_release(&round->executor, core);
}

/* No member is ever more than one team round ahead of another, so the serial may wrap. */
static culvert_envelope_t envelope_of(const culvert_group_t *group, uint32_t number,
                                      unsigned serial, bool result, int member)
{
    return (culvert_envelope_t){group->id, member,
                                (int32_t)(number << 3 | (serial % 4) << 1 | result)};
}

static culvert_envelope_t envelope_from(const culvert_team_round_t *round, int member)
{
    const culvert_task_t *task = round->runner->task;
    return envelope_of(task->group, task->number, round->serial,
                       round->stage == CULVERT_TEAM_ROUND_RESULTS, member);
}

static uint64_t name_of(const culvert_team_round_t *round, int member)
{
    const culvert_group_t *group = round->runner->task->group;
    return group->name_of(group, culvert_team_rank(round->runner->team, member));
}

static culvert_buffer_info_t *info_of(culvert_team_round_t *round, int member)
{
    return (culvert_buffer_info_t *)(round->infos + member * round->info_bytes / sizeof(uint64_t));
}

/* Zeros at the end are left out, such as the blocks that a rooted collective does not have. */
static size_t bytes_to_send(const culvert_buffer_info_t *info, size_t bytes)
{
    static const uint64_t zero = 0;
    if (info->veto != CULVERT_REASON_NONE) {
        return offsetof(culvert_buffer_info_t, gpu);
    }
    while (bytes > offsetof(culvert_buffer_info_t, owners) &&
           memcmp((const char *)info + bytes - sizeof zero, &zero, sizeof zero) == 0) {
        bytes -= sizeof zero;
    }
    return bytes;
}

static void send_to_all(culvert_team_round_t *round, const void *data, size_t bytes)
{
    const culvert_team_t *team = round->runner->team;
    culvert_task_t *task = round->runner->task;
    const culvert_team_message_t message = {envelope_from(round, team->own), data, bytes};
    for (int member = 0; member < team->size; member++) {
        const culvert_status_t status =
            member != team->own
                ? culvert_team_message_send(task->group->coll->team_messages,
                                            name_of(round, member), &message, &round->sent)
                : CULVERT_OK;
        if (status == CULVERT_PENDING) {
            round->sends_pending++;
        } else if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
        }
    }
}

/* True once all awaited messages have come. A member that has failed counts as having a veto. */
static bool receive_awaited(culvert_team_round_t *round)
{
    culvert_task_t *task = round->runner->task;
    const bool results = round->stage == CULVERT_TEAM_ROUND_RESULTS;
    for (; round->awaited != 0; round->awaited &= round->awaited - 1) {
        const int member = __builtin_ctzll(round->awaited);
        void *record = results ? (void *)&round->results[member] : (void *)info_of(round, member);
        const size_t bytes = results ? sizeof(culvert_executor_result_t) : round->info_bytes;
        const culvert_status_t status = culvert_team_message_take(
            task->group->coll->team_messages, name_of(round, member), envelope_from(round, member),
            record, bytes, task->runnable.run != NULL ? &round->waiter : NULL);
        if (status == CULVERT_PENDING) {
            return false;
        }
        if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
            memset(record, 0, bytes);
            info_of(round, member)->veto = CULVERT_REASON_HOST_END;
        }
    }
    return true;
}

CULVERT_HOT CULVERT_APART void culvert_team_round_start(culvert_team_round_t *round,
                                                        const culvert_runner_t *runner,
                                                        unsigned serial)
{
    const culvert_team_t *team = runner->team;
    culvert_agreement_t *agreement = &round->agreement;
    agreement->members = team->size;
    const culvert_step_t *step = &runner->schedule->steps[runner->round];
    agreement->reduces = step->action == CULVERT_STEP_TEAM_REDUCE;
    agreement->scatters = agreement->reduces && step->reduce_kind == CULVERT_REDUCE_SCATTER;
    round->runner = runner;
    round->serial = serial;
    round->stage = CULVERT_TEAM_ROUND_BUFFER_INFOS;
    round->awaited = (UINT64_MAX >> (64 - team->size)) & ~(UINT64_C(1) << team->own);
    round->executed = false;
    round->info_bytes = info_bytes(agreement->reduces ? 0 : team->size);
    for (int member = 0; member < team->size; member++) {
        agreement->of[member] = info_of(round, member);
    }
    culvert_buffer_info_t *own = memset(info_of(round, team->own), 0, round->info_bytes);
    culvert_expose_round(runner, own, &round->exposed);
    send_to_all(round, own, bytes_to_send(own, round->info_bytes));
}

/* All members see the same counts, so if those disagree, every member stops. */
static bool counts_agree(const culvert_team_round_t *round)
{
    const culvert_agreement_t *agreement = &round->agreement;
    const uint64_t count = agreement->of[0]->count;
    for (int member = 0; agreement->reduces && member < agreement->members; member++) {
        const culvert_buffer_info_t *info = agreement->of[member];
        if (info->count != count ||
            (agreement->scatters ? info->first > count || info->kept > count - info->first
                                 : info->kept != 0 && info->kept != count)) {
            return false;
        }
    }
    return true;
}

/* Otherwise the application's next progress goes on with the round. */
static bool may_execute_here(culvert_team_round_t *round)
{
    culvert_task_t *task = round->runner->task;
    for (int member = 0; task->runnable.run != NULL && member < round->agreement.members;
         member++) {
        const culvert_buffer_info_t *info = info_of(round, member);
        if (!culvert_attach_is_allowed_here(&info->side[CULVERT_SOURCES].handle) ||
            !culvert_attach_is_allowed_here(&info->side[CULVERT_TARGETS].handle)) {
            task->runnable.needs_application = true;
            culvert_task_wake(task);
            return false;
        }
    }
    return true;
}

static void agree(culvert_team_round_t *round)
{
    const culvert_runner_t *runner = round->runner;
    culvert_agreement_t *agreement = &round->agreement;
    const int own = runner->team->own;
    culvert_agree(agreement);
    if (!agreement->opted_out && !counts_agree(round)) {
        culvert_task_fail(runner->task,
                          CULVERT_FAIL(CULVERT_ERROR_TRUNCATED, "the ranks gave different counts"));
        agreement->executors = 0;
        agreement->obstacle = CULVERT_REASON_NONE;
    }
    round->stage = CULVERT_TEAM_ROUND_RESULTS;
    round->awaited = agreement->executors & ~(UINT64_C(1) << own);
    if (culvert_members_contain(agreement->executors, own)) {
        round->stage = CULVERT_TEAM_ROUND_LAUNCH;
        round->results[own].refusal =
            culvert_executor_start(&round->executor, runner->task, runner->team, round->exposed.gpu,
                                   agreement, runner->schedule->steps[runner->round].reduce_kind);
    }
    culvert_expose_to_executors(runner, agreement, &round->exposed);
}

static void send_result(culvert_team_round_t *round, culvert_status_t status)
{
    culvert_task_t *task = round->runner->task;
    culvert_executor_result_t *result = &round->results[round->runner->team->own];
    if (status == CULVERT_BUSY) {
        result->refusal = CULVERT_REASON_KERNEL_FAILED;
        status = CULVERT_OK;
    }
    result->failed = status != CULVERT_OK;
    task->status = task->status != CULVERT_OK ? task->status : status;
    round->stage = CULVERT_TEAM_ROUND_RESULTS;
    send_to_all(round, result, sizeof *result);
    if (!task->keeps_mappings) {
        culvert_executor_release(&round->executor, task->core);
    }
}

CULVERT_HOT CULVERT_APART bool culvert_team_round_advance(culvert_team_round_t *round)
{
    if (round->stage == CULVERT_TEAM_ROUND_BUFFER_INFOS && receive_awaited(round) &&
        may_execute_here(round)) {
        agree(round);
    }
    if (round->stage == CULVERT_TEAM_ROUND_LAUNCH &&
        round->executor.launch.status != CULVERT_PENDING) {
        send_result(round, round->executor.launch.status);
    }
    /* A message that has not left would hold up its receiver once this rank leaves MPI. */
    return round->stage == CULVERT_TEAM_ROUND_RESULTS && receive_awaited(round) &&
           round->sends_pending == 0;
}

uint64_t culvert_team_round_unreachable(const culvert_team_round_t *round)
{
    const culvert_gpu_t *gpu = round->exposed.gpu;
    uint64_t members = 0;
    for (int member = 0; gpu != NULL && gpu->refused_count > 0 && member < round->agreement.members;
         member++) {
        members |= (uint64_t)culvert_attach_is_refused(gpu, &round->agreement.of[member]->gpu)
                   << member;
    }
    return members;
}

void culvert_team_round_opt_out(const culvert_group_t *group, uint32_t number, unsigned serial,
                                culvert_responder_t *responder)
{
    static const uint8_t opted_out = true; /* a buffer info's first field */
    responder->answer = (culvert_team_message_t){
        envelope_of(group, number, serial, false, group->rank), &opted_out, sizeof opted_out};
    culvert_responder_start(group->coll->team_messages, responder, group->size);
}

void culvert_team_round_end_opt_out(const culvert_group_t *group, culvert_responder_t *responder)
{
    culvert_responder_stop(group->coll->team_messages, responder);
}
