#include "coll/team_exchange.h"

#include <string.h>

static void on_sent(culvert_completion_t *completion, culvert_status_t status)
{
    /* A failure marks the peer, and whoever waits for that peer hears of it. */
    (void)status;
    culvert_team_exchange_t *exchange =
        CULVERT_CONTAINER(completion, culvert_team_exchange_t, sent);
    exchange->sends_pending--;
    culvert_task_wake(exchange->runner->task);
}

static void on_arrived(culvert_completion_t *completion, culvert_status_t status)
{
    (void)status;
    culvert_task_wake(
        CULVERT_CONTAINER(completion, culvert_team_exchange_t, waiter.completion)->runner->task);
}

static uint64_t others_in(const culvert_team_t *team)
{
    return (UINT64_MAX >> (64 - team->size)) & ~(UINT64_C(1) << team->own);
}

void culvert_team_exchange_begin(culvert_team_exchange_t *exchange, const culvert_runner_t *runner,
                                 unsigned serial)
{
    exchange->runner = runner;
    exchange->serial = serial;
    exchange->is_second = false;
    exchange->awaited = others_in(runner->team);
    exchange->failed = 0;
    exchange->sent.done = on_sent;
    exchange->waiter.completion.done = on_arrived;
}

void culvert_team_exchange_begin_second(culvert_team_exchange_t *exchange, uint64_t senders)
{
    exchange->is_second = true;
    exchange->awaited = senders & others_in(exchange->runner->team);
}

static culvert_envelope_t envelope_from(const culvert_team_exchange_t *exchange, int member)
{
    const culvert_task_t *task = exchange->runner->task;
    return culvert_team_envelope(task->group, task->number, exchange->serial, exchange->is_second,
                                 member);
}

void culvert_team_exchange_send(culvert_team_exchange_t *exchange, const void *data, size_t bytes)
{
    const culvert_runner_t *runner = exchange->runner;
    const culvert_team_message_t message = {envelope_from(exchange, runner->team->own), data,
                                            bytes};
    for (uint64_t left = others_in(runner->team); left != 0; left &= left - 1) {
        const culvert_status_t status = culvert_team_message_send(
            runner->task->group->coll->team_messages,
            culvert_member_name(runner, __builtin_ctzll(left)), &message, &exchange->sent);
        if (status == CULVERT_PENDING) {
            exchange->sends_pending++;
        } else if (status != CULVERT_OK) {
            culvert_task_fail(runner->task, status);
        }
    }
}

bool culvert_team_exchange_receive(culvert_team_exchange_t *exchange, void *records, size_t bytes)
{
    culvert_task_t *task = exchange->runner->task;
    for (; exchange->awaited != 0; exchange->awaited &= exchange->awaited - 1) {
        const int member = __builtin_ctzll(exchange->awaited);
        void *record = (char *)records + member * bytes;
        const culvert_status_t status = culvert_team_message_take(
            task->group->coll->team_messages, culvert_member_name(exchange->runner, member),
            envelope_from(exchange, member), record, bytes,
            task->runnable.run != NULL ? &exchange->waiter : NULL);
        if (status == CULVERT_PENDING) {
            return false;
        }
        if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
            memset(record, 0, bytes);
            exchange->failed |= UINT64_C(1) << member;
        }
    }
    return true;
}
