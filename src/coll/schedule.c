#include "coll/schedule.h"

#include "base/util.h"

#include <stdlib.h>

#define FIRST_CAPACITY 10

static const culvert_site_t nowhere = {.area = CULVERT_AREA_NONE};

static CULVERT_APART bool grow(culvert_schedule_t *schedule)
{
    const size_t capacity = culvert_max(FIRST_CAPACITY, 2 * schedule->capacity);
    culvert_step_t *steps = realloc(schedule->steps, capacity * sizeof *steps);
    if (steps == NULL) {
        schedule->out_of_memory = true;
        return false;
    }
    schedule->steps = steps;
    schedule->capacity = capacity;
    return true;
}

/* NULL without memory. */
static culvert_step_t *append(culvert_schedule_t *schedule, culvert_action_t action)
{
    if (schedule->count == schedule->capacity && !grow(schedule)) {
        return NULL;
    }
    schedule->messages += action <= CULVERT_STEP_RECEIVE;
    schedule->most_messages = culvert_max(schedule->most_messages, schedule->messages);
    schedule->operands += action == CULVERT_STEP_OPERAND;
    schedule->most_operands = culvert_max(schedule->most_operands, schedule->operands);
    return &schedule->steps[schedule->count++];
}

static void count_launch(culvert_schedule_t *schedule, const culvert_step_t *step)
{
    if (culvert_step_is_mapped_copy(step) || culvert_step_is_staging_copy(step)) {
        schedule->launched_copies++;
        schedule->most_launched_copies =
            culvert_max(schedule->most_launched_copies, schedule->launched_copies);
    }
}

void culvert_schedule_add(culvert_schedule_t *schedule, const culvert_step_t *step)
{
    culvert_step_t *added = step->bytes > 0 || step->action == CULVERT_STEP_TEAM_COPY
                                ? append(schedule, step->action)
                                : NULL;
    if (added != NULL) {
        *added = *step;
        count_launch(schedule, step);
    }
}

static inline void set_site(culvert_site_t *to, const culvert_site_t *from)
{
    culvert_view_set(&to->view, from->view.base, from->view.layout, from->view.position);
    to->area = from->area;
}

/* Field by field, since small collectives of host buffers spend much of their time here. NULL if no
 * step was added. */
static inline culvert_step_t *add_step(culvert_schedule_t *schedule, culvert_action_t action,
                                       const culvert_site_t *target, const culvert_site_t *source,
                                       uint64_t bytes)
{
    culvert_step_t *step = bytes > 0 ? append(schedule, action) : NULL;
    if (step != NULL) {
        step->action = action;
        step->reduce_kind = CULVERT_REDUCE_TOTAL;
        step->ends_round = false;
        step->ends_reduction = false;
        step->peer = 0;
        step->bytes = bytes;
        set_site(&step->source, source);
        set_site(&step->target, target);
        count_launch(schedule, step);
    }
    return step;
}

void culvert_schedule_send(culvert_schedule_t *schedule, int peer, culvert_site_t source,
                           uint64_t bytes)
{
    culvert_step_t *step = add_step(schedule, CULVERT_STEP_SEND, &nowhere, &source, bytes);
    if (step != NULL) {
        step->peer = peer;
    }
}

void culvert_schedule_receive(culvert_schedule_t *schedule, int peer, culvert_site_t target,
                              uint64_t bytes)
{
    culvert_step_t *step = add_step(schedule, CULVERT_STEP_RECEIVE, &target, &nowhere, bytes);
    if (step != NULL) {
        step->peer = peer;
    }
}

void culvert_schedule_copy(culvert_schedule_t *schedule, culvert_site_t target,
                           culvert_site_t source, uint64_t bytes)
{
    if (target.area != source.area || target.view.base != source.view.base ||
        target.view.layout != source.view.layout || target.view.position != source.view.position) {
        add_step(schedule, CULVERT_STEP_COPY, &target, &source, bytes);
    }
}

void culvert_schedule_operand(culvert_schedule_t *schedule, culvert_reduce_kind_t reduce_kind,
                              culvert_site_t target, culvert_site_t source, uint64_t bytes)
{
    culvert_step_t *step = add_step(schedule, CULVERT_STEP_OPERAND, &target, &source, bytes);
    if (step != NULL) {
        step->reduce_kind = reduce_kind;
    }
}

void culvert_schedule_reduce(culvert_schedule_t *schedule, culvert_site_t target,
                             culvert_site_t left, culvert_site_t right, uint64_t bytes)
{
    add_step(schedule, CULVERT_STEP_OPERAND, &nowhere, &left, bytes);
    culvert_step_t *last = add_step(schedule, CULVERT_STEP_OPERAND, &target, &right, bytes);
    if (last != NULL) {
        last->ends_reduction = true;
    }
}

void culvert_schedule_wait(culvert_schedule_t *schedule)
{
    if (schedule->count > 0) {
        schedule->steps[schedule->count - 1].ends_round = true;
    }
    schedule->messages = 0;
    schedule->operands = 0;
    schedule->launched_copies = 0;
}

culvert_site_t culvert_schedule_scratch(culvert_schedule_t *schedule, uint64_t offset,
                                        uint64_t bytes)
{
    schedule->scratch_bytes = culvert_max(schedule->scratch_bytes, offset + bytes);
    return (culvert_site_t){{.base = offset}, CULVERT_AREA_SCRATCH};
}

culvert_site_t culvert_schedule_slot(culvert_schedule_t *schedule,
                                     const culvert_reduction_t *reduction, int index,
                                     uint64_t count)
{
    const culvert_room_t room = culvert_reduction_room(reduction, count);
    culvert_site_t slot;
    schedule->scratch_bytes = culvert_max(schedule->scratch_bytes, (index + 1) * room.bytes);
    culvert_view_set(&slot.view, index * room.bytes + room.origin, reduction->layout, 0);
    slot.area = CULVERT_AREA_SCRATCH;
    return slot;
}

culvert_status_t culvert_schedule_finish(culvert_schedule_t *schedule)
{
    culvert_schedule_wait(schedule);
    return schedule->out_of_memory ? CULVERT_OUT_OF_MEMORY("a collective's schedule") : CULVERT_OK;
}

void culvert_schedule_clear(culvert_schedule_t *schedule)
{
    *schedule = (culvert_schedule_t){.steps = schedule->steps, .capacity = schedule->capacity};
}

void culvert_schedule_free(culvert_schedule_t *schedule)
{
    free(schedule->steps);
    *schedule = (culvert_schedule_t){0};
}
