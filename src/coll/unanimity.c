#include "coll/unanimity.h"

#include "coll/team_exchange.h"

#define PER_ROUND 3

/* How far a message goes: 1, 2, 3, then 4, 8, 12, and so on. The group's size ends the series. */
static int64_t distance_of(int message)
{
    return (int64_t)(message % PER_ROUND + 1) << 2 * (message / PER_ROUND);
}

static bool exists(const culvert_unanimity_t *unanimity, int message)
{
    return distance_of(message) < unanimity->group->size;
}

static uint64_t name_at(const culvert_group_t *group, int64_t distance)
{
    return group->name_of(group, (int)((group->rank + distance + group->size) % group->size));
}

static culvert_envelope_t envelope_of(const culvert_unanimity_t *unanimity, int message)
{
    return culvert_team_envelope(unanimity->group, unanimity->number, 0, false, message);
}

/* A round's messages leave once those of the rounds before have come. */
static culvert_status_t send_what_is_known(culvert_unanimity_t *unanimity)
{
    static const uint8_t answers[] = {false, true};
    const culvert_group_t *group = unanimity->group;
    const int end =
        unanimity->all_on_device ? (unanimity->heard / PER_ROUND + 1) * PER_ROUND : INT32_MAX;
    culvert_status_t status = CULVERT_OK;
    for (; unanimity->sent < end && exists(unanimity, unanimity->sent); unanimity->sent++) {
        const culvert_team_message_t message = {envelope_of(unanimity, unanimity->sent),
                                                &answers[unanimity->all_on_device], 1};
        const culvert_status_t sent =
            culvert_team_message_send(group->coll->team_messages,
                                      name_at(group, distance_of(unanimity->sent)), &message, NULL);
        status = sent != CULVERT_OK && sent != CULVERT_PENDING ? sent : status;
    }
    return status;
}

static culvert_status_t deny(culvert_unanimity_t *unanimity)
{
    const culvert_group_t *group = unanimity->group;
    unanimity->all_on_device = false;
    culvert_status_t status = send_what_is_known(unanimity);
    for (; exists(unanimity, unanimity->heard); unanimity->heard++) {
        const culvert_status_t ignored = culvert_team_message_ignore(
            group->coll->team_messages, name_at(group, -distance_of(unanimity->heard)),
            envelope_of(unanimity, unanimity->heard), NULL);
        status = status != CULVERT_OK ? status : ignored;
    }
    return status;
}

culvert_status_t culvert_unanimity_deny(const culvert_group_t *group, uint32_t number)
{
    return deny(&(culvert_unanimity_t){.group = group, .number = number});
}

static void on_arrived(culvert_completion_t *completion, culvert_status_t status)
{
    (void)status;
    culvert_unanimity_t *unanimity =
        CULVERT_CONTAINER(completion, culvert_unanimity_t, waiter.completion);
    culvert_coll_wake(unanimity->group->coll, unanimity->runnable);
}

void culvert_unanimity_start(culvert_unanimity_t *unanimity, const culvert_group_t *group,
                             uint32_t number, culvert_runnable_t *runnable)
{
    *unanimity = (culvert_unanimity_t){.group = group,
                                       .runnable = runnable,
                                       .number = number,
                                       .all_on_device = true,
                                       .waiter.completion.done = on_arrived};
}

culvert_status_t culvert_unanimity_advance(culvert_unanimity_t *unanimity)
{
    const culvert_group_t *group = unanimity->group;
    culvert_status_t status = CULVERT_OK;
    uint8_t answer = true;
    while (status == CULVERT_OK && answer && exists(unanimity, unanimity->heard) &&
           (status = send_what_is_known(unanimity)) == CULVERT_OK) {
        status = culvert_team_message_take(
            group->coll->team_messages, name_at(group, -distance_of(unanimity->heard)),
            envelope_of(unanimity, unanimity->heard), &answer, sizeof answer,
            unanimity->runnable->run != NULL ? &unanimity->waiter : NULL);
        unanimity->heard += status == CULVERT_OK;
    }
    if (status == CULVERT_PENDING || (status == CULVERT_OK && answer)) {
        return status;
    }
    const culvert_status_t denied = deny(unanimity);
    return status != CULVERT_OK ? status : denied;
}
