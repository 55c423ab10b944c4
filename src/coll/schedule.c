#include "coll/schedule.h"

#include "base/util.h"

#include <stdlib.h>

#define FIRST_CAPACITY 10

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

void culvert_schedule_add(culvert_schedule_t *schedule, const culvert_step_t *step)
{
    culvert_step_t *added = step->bytes > 0 || step->action == CULVERT_STEP_TEAM_COPY
                                ? append(schedule, step->action)
                                : NULL;
    if (added != NULL) {
        *added = *step;
        schedule->mapped_copies += culvert_step_is_mapped_copy(step);
        schedule->most_mapped_copies =
            culvert_max(schedule->most_mapped_copies, schedule->mapped_copies);
    }
}

/* Field by field, since small collectives of host buffers spend much of their time here. */
static void add_message(culvert_schedule_t *schedule, culvert_action_t action, int peer,
                        culvert_site_t site, uint64_t bytes)
{
    culvert_step_t *step = bytes > 0 ? append(schedule, action) : NULL;
    if (step != NULL) {
        culvert_site_t *used = action == CULVERT_STEP_SEND ? &step->source : &step->target;
        step->action = action;
        step->ends_round = false;
        step->peer = peer;
        step->bytes = bytes;
        step->source.area = CULVERT_AREA_NONE;
        step->target.area = CULVERT_AREA_NONE;
        used->area = site.area;
        culvert_view_set(&used->view, site.view.base, site.view.layout, site.view.position);
    }
}

void culvert_schedule_send(culvert_schedule_t *schedule, int peer, culvert_site_t source,
                           uint64_t bytes)
{
    add_message(schedule, CULVERT_STEP_SEND, peer, source, bytes);
}

void culvert_schedule_receive(culvert_schedule_t *schedule, int peer, culvert_site_t target,
                              uint64_t bytes)
{
    add_message(schedule, CULVERT_STEP_RECEIVE, peer, target, bytes);
}

void culvert_schedule_copy(culvert_schedule_t *schedule, culvert_site_t target,
                           culvert_site_t source, uint64_t bytes)
{
    if (target.area != source.area || target.view.base != source.view.base ||
        target.view.layout != source.view.layout || target.view.position != source.view.position) {
        culvert_schedule_add(schedule, &(culvert_step_t){.action = CULVERT_STEP_COPY,
                                                         .bytes = bytes,
                                                         .source = source,
                                                         .target = target});
    }
}

void culvert_schedule_operand(culvert_schedule_t *schedule, culvert_reduce_kind_t reduce_kind,
                              culvert_site_t target, culvert_site_t source, uint64_t bytes)
{
    culvert_schedule_add(schedule, &(culvert_step_t){.action = CULVERT_STEP_OPERAND,
                                                     .reduce_kind = reduce_kind,
                                                     .bytes = bytes,
                                                     .source = source,
                                                     .target = target});
}

void culvert_schedule_reduce(culvert_schedule_t *schedule, culvert_site_t target,
                             culvert_site_t left, culvert_site_t right, uint64_t bytes)
{
    culvert_schedule_operand(schedule, CULVERT_REDUCE_TOTAL, CULVERT_NOWHERE, left, bytes);
    culvert_schedule_add(schedule, &(culvert_step_t){.action = CULVERT_STEP_OPERAND,
                                                     .reduce_kind = CULVERT_REDUCE_TOTAL,
                                                     .ends_reduction = true,
                                                     .bytes = bytes,
                                                     .source = right,
                                                     .target = target});
}

void culvert_schedule_wait(culvert_schedule_t *schedule)
{
    if (schedule->count > 0) {
        schedule->steps[schedule->count - 1].ends_round = true;
    }
    schedule->messages = 0;
    schedule->operands = 0;
    schedule->mapped_copies = 0;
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
    culvert_site_t slot = culvert_schedule_scratch(schedule, index * room.bytes, room.bytes);
    slot.view.base += room.origin;
    slot.view.layout = reduction->layout;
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
