#include "coll/meeting.h"

#include <stdlib.h>
#include <string.h>

static size_t buffer_info_bytes(int members_with_blocks)
{
    return sizeof(culvert_buffer_info_t) +
           members_with_blocks * sizeof(culvert_extent_t[CULVERT_SIDES]);
}

_Static_assert(sizeof(culvert_buffer_info_t) +
                       sizeof(culvert_extent_t[CULVERT_TEAM_MAX][CULVERT_SIDES]) <=
                   CULVERT_MAX_NOTE,
               "a buffer info is one note");

culvert_status_t culvert_meeting_prepare(culvert_meeting_t **meeting, int members)
{
    if (*meeting == NULL || (*meeting)->capacity < members) {
        free(*meeting);
        if ((*meeting = calloc(1, sizeof **meeting + members * buffer_info_bytes(members))) ==
            NULL) {
            return CULVERT_OUT_OF_MEMORY("a collective");
        }
        (*meeting)->capacity = members;
    }
    return CULVERT_OK;
}

void culvert_meeting_release(culvert_meeting_t *meeting, culvert_context_t *context)
{
    if (meeting->executor.held > 0) {
        culvert_context_lock(context);
        culvert_executor_release(&meeting->executor, context);
        culvert_context_unlock(context);
    }
}

/* No member is ever more than one meeting ahead of another, so the serial may wrap. */
static culvert_envelope_t envelope_of(const culvert_group_t *group, uint32_t number,
                                      unsigned serial, bool result, int member)
{
    return (culvert_envelope_t){group->id, member,
                                (int32_t)(number << 3 | (serial % 4) << 1 | result)};
}

static culvert_envelope_t envelope_from(const culvert_meeting_t *meeting, int member)
{
    const culvert_task_t *task = meeting->runner->task;
    return envelope_of(task->group, task->number, meeting->serial,
                       meeting->stage == CULVERT_MEETING_RESULTS, member);
}

static uint64_t name_of(const culvert_meeting_t *meeting, int member)
{
    const culvert_group_t *group = meeting->runner->task->group;
    return group->name_of(group, culvert_team_rank(meeting->runner->team, member));
}

static culvert_buffer_info_t *buffer_info_of(culvert_meeting_t *meeting, int member)
{
    return (culvert_buffer_info_t *)(meeting->buffer_infos +
                                     member * meeting->buffer_info_bytes / sizeof(uint64_t));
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

static void speak(culvert_meeting_t *meeting, const void *data, size_t bytes)
{
    const culvert_team_t *team = meeting->runner->team;
    culvert_task_t *task = meeting->runner->task;
    const culvert_note_t note = {envelope_from(meeting, team->own), data, bytes};
    for (int member = 0; member < team->size; member++) {
        const culvert_status_t status =
            member != team->own ? culvert_note_send(task->context, name_of(meeting, member), &note,
                                                    &meeting->outbox)
                                : CULVERT_OK;
        if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
        }
    }
}

/* True once all awaited notes have come. One that cannot come is taken to say no. */
static bool listen_to(culvert_meeting_t *meeting)
{
    culvert_task_t *task = meeting->runner->task;
    const bool results = meeting->stage == CULVERT_MEETING_RESULTS;
    for (; meeting->awaited != 0; meeting->awaited &= meeting->awaited - 1) {
        const int member = __builtin_ctzll(meeting->awaited);
        void *record =
            results ? (void *)&meeting->results[member] : (void *)buffer_info_of(meeting, member);
        const size_t bytes =
            results ? sizeof(culvert_executor_result_t) : meeting->buffer_info_bytes;
        const culvert_status_t status = culvert_note_take(
            task->context, name_of(meeting, member), envelope_from(meeting, member), record, bytes);
        if (status == CULVERT_PENDING) {
            return false;
        }
        if (status != CULVERT_OK) {
            culvert_task_fail(task, status);
            memset(record, 0, bytes);
            buffer_info_of(meeting, member)->veto = CULVERT_REASON_HOST_END;
        }
    }
    return true;
}

CULVERT_HOT CULVERT_APART void
culvert_meeting_start(culvert_meeting_t *meeting, const culvert_runner_t *runner, unsigned serial)
{
    const culvert_team_t *team = runner->team;
    culvert_agreement_t *agreement = &meeting->agreement;
    agreement->members = team->size;
    agreement->reduces = runner->schedule->steps[runner->round].action == CULVERT_STEP_TEAM_REDUCE;
    meeting->runner = runner;
    meeting->serial = serial;
    meeting->stage = CULVERT_MEETING_BUFFER_INFOS;
    meeting->awaited = (UINT64_MAX >> (64 - team->size)) & ~(UINT64_C(1) << team->own);
    meeting->executed = false;
    meeting->buffer_info_bytes = buffer_info_bytes(agreement->reduces ? 0 : team->size);
    for (int member = 0; member < team->size; member++) {
        agreement->of[member] = buffer_info_of(meeting, member);
    }
    culvert_buffer_info_t *own =
        memset(buffer_info_of(meeting, team->own), 0, meeting->buffer_info_bytes);
    culvert_context_lock(runner->task->context);
    culvert_expose_round(runner, own, &meeting->exposed);
    speak(meeting, own, bytes_to_send(own, meeting->buffer_info_bytes));
    culvert_context_unlock(runner->task->context);
}

/* All members see the same, and then none of them goes on with the round. */
static bool counts_agree(const culvert_meeting_t *meeting)
{
    const culvert_agreement_t *agreement = &meeting->agreement;
    const bool scatters = meeting->runner->schedule->steps[meeting->runner->round].reduce_kind ==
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

static void agree(culvert_meeting_t *meeting)
{
    const culvert_runner_t *runner = meeting->runner;
    culvert_agreement_t *agreement = &meeting->agreement;
    const int own = runner->team->own;
    culvert_agree(agreement);
    if (!agreement->went_ahead && !counts_agree(meeting)) {
        culvert_task_fail(runner->task,
                          CULVERT_FAIL(CULVERT_ERROR_TRUNCATED, "the ranks gave different counts"));
        agreement->executors = 0;
        agreement->obstacle = CULVERT_REASON_NONE;
    }
    meeting->stage = CULVERT_MEETING_RESULTS;
    meeting->awaited = agreement->executors & ~(UINT64_C(1) << own);
    if (culvert_members_contain(agreement->executors, own)) {
        meeting->stage = CULVERT_MEETING_LAUNCH;
        meeting->results[own].refusal = culvert_executor_start(
            &meeting->executor, runner->task, runner->team, meeting->exposed.gpu, agreement,
            runner->schedule->steps[runner->round].reduce_kind);
    }
    culvert_expose_to_executors(runner, agreement, &meeting->exposed);
}

static void give_result(culvert_meeting_t *meeting, culvert_status_t status)
{
    culvert_task_t *task = meeting->runner->task;
    culvert_executor_result_t *result = &meeting->results[meeting->runner->team->own];
    result->failed = status != CULVERT_OK;
    task->status = task->status != CULVERT_OK ? task->status : status;
    meeting->stage = CULVERT_MEETING_RESULTS;
    speak(meeting, result, sizeof *result);
    if (!task->keeps_mappings) {
        culvert_executor_release(&meeting->executor, task->context);
    }
}

CULVERT_HOT CULVERT_APART bool culvert_meeting_advance(culvert_meeting_t *meeting)
{
    culvert_context_t *context = meeting->runner->task->context;
    culvert_context_lock(context);
    if (meeting->stage == CULVERT_MEETING_BUFFER_INFOS && listen_to(meeting)) {
        agree(meeting);
    }
    if (meeting->stage == CULVERT_MEETING_LAUNCH &&
        culvert_launch_status(&meeting->executor.launch) != CULVERT_PENDING) {
        give_result(meeting, culvert_launch_status(&meeting->executor.launch));
    }
    /* A note that has not left would hold up its receiver once this rank leaves MPI. */
    const bool ended = meeting->stage == CULVERT_MEETING_RESULTS && listen_to(meeting) &&
                       meeting->outbox.pending == 0;
    culvert_context_unlock(context);
    return ended;
}

void culvert_meeting_excuse(const culvert_group_t *group, uint32_t number, unsigned serial,
                            culvert_responder_t *responder)
{
    static const uint8_t went_ahead = true; /* a buffer info's first field */
    responder->answer = (culvert_note_t){envelope_of(group, number, serial, false, group->rank),
                                         &went_ahead, sizeof went_ahead};
    culvert_context_lock(group->context);
    culvert_responder_start(group->context, responder);
    culvert_context_unlock(group->context);
}

void culvert_meeting_end_excuse(const culvert_group_t *group, culvert_responder_t *responder)
{
    culvert_context_lock(group->context);
    culvert_responder_stop(responder);
    culvert_context_unlock(group->context);
}
