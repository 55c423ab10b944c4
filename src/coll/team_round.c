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

void culvert_team_round_free(culvert_team_round_t *round)
{
    if (round != NULL) {
        culvert_schedule_free(&round->scratch.opening);
        free(round);
    }
}

culvert_status_t culvert_team_round_prepare(culvert_team_round_t **round, int members)
{
    if (*round == NULL || (*round)->capacity < members) {
        culvert_team_round_free(*round);
        const size_t infos = members * info_bytes(members);
        if ((*round = calloc(1, sizeof **round + infos +
                                    members * sizeof(culvert_scratch_offered_t))) == NULL) {
            return CULVERT_OUT_OF_MEMORY("a collective");
        }
        (*round)->capacity = members;
        (*round)->scratch.offers = (void *)((*round)->infos + infos / sizeof(uint64_t));
    }
    return CULVERT_OK;
}

void culvert_team_round_release(culvert_team_round_t *round, culvert_core_t *core)
{
    culvert_executor_release(&round->executor, core);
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

/* True once all awaited messages have come. A member that has failed counts as having a veto. */
static bool receive_awaited(culvert_team_round_t *round)
{
    culvert_team_exchange_t *exchange = &round->exchange;
    const bool have_come =
        exchange->is_second
            ? culvert_team_exchange_receive(exchange, round->results, sizeof *round->results)
            : culvert_team_exchange_receive(exchange, round->infos, round->info_bytes);
    for (uint64_t left = exchange->failed; left != 0; left &= left - 1) {
        info_of(round, __builtin_ctzll(left))->veto = CULVERT_REASON_HOST_END;
    }
    return have_come;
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
    culvert_team_exchange_begin(&round->exchange, runner, serial);
    round->stage = CULVERT_TEAM_ROUND_BUFFER_INFOS;
    round->executed = false;
    round->info_bytes = info_bytes(agreement->reduces ? 0 : team->size);
    for (int member = 0; member < team->size; member++) {
        agreement->of[member] = info_of(round, member);
    }
    culvert_buffer_info_t *own = memset(info_of(round, team->own), 0, round->info_bytes);
    culvert_expose_round(runner, own, &round->exposed);
    culvert_team_exchange_send(&round->exchange, own, bytes_to_send(own, round->info_bytes));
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
        agreement->shares_scratch = false;
        agreement->obstacle = CULVERT_REASON_NONE;
    }
    round->stage = CULVERT_TEAM_ROUND_RESULTS;
    culvert_team_exchange_begin_second(&round->exchange, agreement->executors);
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
    culvert_team_exchange_send(&round->exchange, result, sizeof *result);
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
           round->exchange.sends_pending == 0;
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
    responder->answer =
        (culvert_team_message_t){culvert_team_envelope(group, number, serial, false, group->rank),
                                 &opted_out, sizeof opted_out};
    culvert_responder_start(group->coll->team_messages, responder, group->size);
}

void culvert_team_round_end_opt_out(const culvert_group_t *group, culvert_responder_t *responder)
{
    culvert_responder_stop(group->coll->team_messages, responder);
}
