/*
 * A team round through scratch that all members have mapped. Each member touches only its own
 * buffers: it loads its input into its scratch, and once all have met, it reads theirs.
 */
#include "coll/algorithms/planner.h"

/* Every element's size divides it. */
#define UNIT UINT64_C(256)
/* Up to so many bytes from all members together, each reads them all, and saves a meeting. */
#define MOST_READ_ON_GPU (UINT64_C(8) << 20)
#define MOST_READ_ON_HOST (UINT64_C(64) << 10)

typedef struct {
    culvert_schedule_t *schedule;
    const culvert_through_scratch_t *plan;
    const culvert_buffer_info_t *const *of;
    int own;
    int members;
} work_t;

static void tell(const work_t *work, int member)
{
    culvert_schedule_send(work->schedule, culvert_team_rank(work->plan->team, member),
                          culvert_site_of(culvert_view_of(work->plan->signals)), 1);
}

static void hear(const work_t *work, int member)
{
    culvert_schedule_receive(work->schedule, culvert_team_rank(work->plan->team, member),
                             culvert_site_of(culvert_view_of(work->plan->signals + 1)), 1);
}

/* Each member starts with another, so that they do not all read through one port at once. */
static int nth_from_here(const work_t *work, int n)
{
    return (work->own + n) % work->members;
}

static void meet(const work_t *work)
{
    culvert_schedule_wait(work->schedule);
    for (int n = 1; n < work->members; n++) {
        tell(work, nth_from_here(work, n));
    }
    for (int n = 1; n < work->members; n++) {
        hear(work, nth_from_here(work, n));
    }
    culvert_schedule_wait(work->schedule);
}

static culvert_site_t in_buffer(const work_t *work, int side, uint64_t offset)
{
    return culvert_site_of(
        (culvert_view_t){.base = work->of[work->own]->side[side].address + offset});
}

/* Kernels are quickest between addresses that are equal modulo 16, so data on a GPU keeps the
 * alignment of `origin`. */
static culvert_site_t in_scratch(const work_t *work, int member, uint64_t offset, uint64_t origin)
{
    const bool on_host = work->plan->on_host;
    return (culvert_site_t){
        {.base = work->plan->addresses[member] + offset + (on_host ? 0 : origin % UNIT)},
        !on_host                                              ? CULVERT_AREA_MAPPED
        : culvert_members_contain(work->plan->pinned, member) ? CULVERT_AREA_STAGING
                                                              : CULVERT_AREA_MEMORY};
}

static uint64_t padding_of(const culvert_through_scratch_t *plan)
{
    return plan->on_host ? 0 : UNIT;
}

/* Blocks. A member's scratch has a slot for each receiver, or one if they all get the same. */

typedef struct {
    uint64_t longest;
    int count;
    uint64_t stride;
    uint64_t piece;
} slots_t;

static slots_t slots_of(const culvert_through_scratch_t *plan, int from, uint64_t room)
{
    const culvert_agreement_t *agreement = plan->agreement;
    slots_t slots = {.count = 1};
    uint64_t offset = 0;
    for (int to = 0; to < agreement->members; to++) {
        const uint64_t bytes = culvert_block_bytes(agreement, from, to);
        const culvert_extent_t block = agreement->of[from]->blocks[to][CULVERT_SOURCES];
        if (bytes > 0 && slots.longest > 0 && (block.offset != offset || bytes != slots.longest)) {
            slots.count = agreement->members;
        }
        offset = bytes > 0 ? block.offset : offset;
        slots.longest = culvert_max(slots.longest, bytes);
    }
    const uint64_t padding = padding_of(plan);
    slots.stride = plan->on_host ? slots.longest : culvert_round_up(slots.longest, UNIT) + padding;
    if (slots.stride * slots.count > room) {
        slots.stride = room / slots.count / UNIT * UNIT;
    }
    slots.piece = slots.longest > 0 ? slots.stride - padding : 0;
    return slots;
}

/* Copies from the GPU to the host are made one by one, so neighbours are joined. */
static void copy_joining(const work_t *work, culvert_site_t target, culvert_site_t source,
                         uint64_t bytes)
{
    culvert_schedule_t *schedule = work->schedule;
    culvert_step_t *last = schedule->count > 0 ? &schedule->steps[schedule->count - 1] : NULL;
    if (work->plan->on_host && last != NULL && last->action == CULVERT_STEP_COPY &&
        !last->ends_round && last->target.view.base + last->bytes == target.view.base &&
        last->source.view.base + last->bytes == source.view.base) {
        last->bytes += bytes;
    } else {
        culvert_schedule_copy(schedule, target, source, bytes);
    }
}

static culvert_elements_t piece_of(const work_t *work, const slots_t *slots, int from, int to,
                                   uint64_t index)
{
    return culvert_overlap(
        (culvert_elements_t){index * slots->piece, slots->piece},
        (culvert_elements_t){0, culvert_block_bytes(work->plan->agreement, from, to)});
}

static culvert_site_t slot_for(const work_t *work, const slots_t *slots, int from, int to)
{
    const culvert_buffer_info_t *info = work->of[from];
    return in_scratch(work, from, slots->count > 1 ? to * slots->stride : 0,
                      info->side[CULVERT_SOURCES].address +
                          info->blocks[to][CULVERT_SOURCES].offset);
}

static culvert_site_t own_block(const work_t *work, int member, int side, culvert_elements_t piece)
{
    return in_buffer(work, side, work->of[work->own]->blocks[member][side].offset + piece.first);
}

/* Through the host, a member's block for itself takes the same way as the others, since a copy
 * within the GPU would cost a context switch. */
static void load_blocks(const work_t *work, const slots_t *slots, uint64_t index)
{
    bool loaded = false;
    for (int to = 0; to < work->members; to++) {
        const culvert_elements_t piece = piece_of(work, slots, work->own, to, index);
        const culvert_site_t source = own_block(work, to, CULVERT_SOURCES, piece);
        if (to == work->own && !work->plan->on_host) {
            culvert_schedule_add(
                work->schedule,
                &(culvert_step_t){.action = CULVERT_STEP_COPY,
                                  .bytes = piece.count,
                                  .source = {source.view, CULVERT_AREA_MAPPED},
                                  .target = own_block(work, to, CULVERT_TARGETS, piece)});
        } else if (piece.count > 0 && (slots->count > 1 || !loaded)) {
            copy_joining(work, slot_for(work, slots, work->own, to), source, piece.count);
            loaded = true;
        }
    }
}

static void move_blocks(const work_t *work)
{
    slots_t slots[CULVERT_TEAM_MAX];
    uint64_t pieces = 0;
    for (int from = 0; from < work->members; from++) {
        slots[from] = slots_of(work->plan, from, work->plan->bytes[from]);
        if (slots[from].longest > 0) {
            pieces = culvert_max(pieces, culvert_divide_up(slots[from].longest, slots[from].piece));
        }
    }
    for (uint64_t index = 0; index < pieces; index++) {
        load_blocks(work, &slots[work->own], index);
        meet(work);
        for (int n = !work->plan->on_host; n < work->members; n++) {
            const int from = nth_from_here(work, n);
            const culvert_elements_t piece = piece_of(work, &slots[from], from, work->own, index);
            culvert_schedule_copy(work->schedule, own_block(work, from, CULVERT_TARGETS, piece),
                                  slot_for(work, &slots[from], from, work->own), piece.count);
        }
        meet(work);
    }
}

/* Reductions. Their elements have no gaps, so all ranges are in bytes. */

static uint64_t input_bytes(const culvert_through_scratch_t *plan)
{
    return plan->agreement->of[0]->count * plan->reduction->size;
}

/* The part of the input for which a member wants the result. */
static culvert_elements_t kept_by(const work_t *work, int member)
{
    const uint64_t size = work->plan->reduction->size;
    const culvert_buffer_info_t *info = work->of[member];
    return (culvert_elements_t){work->plan->agreement->scatters ? info->first * size : 0,
                                info->kept * size};
}

static culvert_site_t loaded_by(const work_t *work, int member, uint64_t offset)
{
    return in_scratch(work, member, offset, work->of[0]->side[CULVERT_SOURCES].address);
}

static culvert_site_t output_at(const work_t *work, uint64_t offset)
{
    const culvert_elements_t kept = kept_by(work, work->own);
    return kept.count > 0 ? in_buffer(work, CULVERT_TARGETS, offset - kept.first) : CULVERT_NOWHERE;
}

static void add_operand(const work_t *work, culvert_site_t output, culvert_site_t input,
                        uint64_t bytes, bool is_last)
{
    culvert_schedule_add(work->schedule, &(culvert_step_t){.action = CULVERT_STEP_OPERAND,
                                                           .reduce_kind = CULVERT_REDUCE_TOTAL,
                                                           .ends_reduction = is_last,
                                                           .bytes = bytes,
                                                           .source = input,
                                                           .target = output});
}

static culvert_elements_t piece_at(const work_t *work, uint64_t first, uint64_t bytes)
{
    return culvert_overlap((culvert_elements_t){first, bytes},
                           (culvert_elements_t){0, input_bytes(work->plan)});
}

static void load_piece(const work_t *work, culvert_elements_t piece)
{
    if (piece.first > 0 || !work->plan->is_preloaded) {
        culvert_schedule_copy(work->schedule, loaded_by(work, work->own, 0),
                              in_buffer(work, CULVERT_SOURCES, piece.first), piece.count);
        meet(work);
    }
}

/* Each member makes all of its own result. */
static void reduce_whole(const work_t *work, uint64_t room)
{
    const culvert_reduce_kind_t kind = work->plan->reduce_kind;
    const int inputs =
        kind >= CULVERT_REDUCE_SCAN ? work->own + (kind == CULVERT_REDUCE_SCAN) : work->members;
    for (uint64_t first = 0; first < input_bytes(work->plan); first += room) {
        const culvert_elements_t piece = piece_at(work, first, room);
        const culvert_elements_t part = culvert_overlap(piece, kept_by(work, work->own));
        const culvert_site_t output = output_at(work, part.first);
        load_piece(work, piece);
        if (inputs == 1) {
            culvert_schedule_copy(work->schedule, output, loaded_by(work, 0, 0), part.count);
        }
        for (int member = 0; inputs > 1 && member < inputs; member++) {
            const bool is_last = member == inputs - 1;
            add_operand(work, is_last ? output : CULVERT_NOWHERE,
                        loaded_by(work, member, part.first - first), part.count, is_last);
        }
        meet(work);
    }
}

static uint64_t share_of(const work_t *work, uint64_t room)
{
    const uint64_t whole = culvert_divide_up(input_bytes(work->plan), work->members);
    return culvert_min(culvert_round_up(whole, UNIT), room / work->members / UNIT * UNIT);
}

/* Each member reduces a slice of each piece, and leaves it in its own scratch for the others. They
 * fetch it in the launch that loads the next piece. */
static void reduce_slices_on_gpu(const work_t *work, uint64_t room)
{
    const uint64_t share = share_of(work, room);
    const uint64_t own_place = work->own * share;
    const bool keeps = work->of[work->own]->kept > 0;
    for (uint64_t first = 0; first < input_bytes(work->plan); first += work->members * share) {
        for (int n = 1; n < work->members; n++) {
            const uint64_t place = nth_from_here(work, n) * share;
            culvert_schedule_copy(work->schedule, loaded_by(work, work->own, place),
                                  in_buffer(work, CULVERT_SOURCES, first + place),
                                  piece_at(work, first + place, share).count);
        }
        meet(work);
        for (int member = 0; member < work->members; member++) {
            const bool is_own = member == work->own;
            add_operand(work,
                        is_own                             ? output_at(work, first + own_place)
                        : member == nth_from_here(work, 1) ? loaded_by(work, work->own, own_place)
                                                           : CULVERT_NOWHERE,
                        is_own ? in_buffer(work, CULVERT_SOURCES, first + own_place)
                               : loaded_by(work, member, own_place),
                        piece_at(work, first + own_place, share).count,
                        member == work->members - 1);
        }
        meet(work);
        for (int n = 1; keeps && n < work->members; n++) {
            const int member = nth_from_here(work, n);
            const uint64_t place = member * share;
            culvert_schedule_copy(work->schedule, output_at(work, first + place),
                                  loaded_by(work, member, place),
                                  piece_at(work, first + place, share).count);
        }
    }
    meet(work);
}

/* The same, but results go to everyone's scratch, so that a piece crosses PCIe in two copies. */
static void reduce_slices_on_host(const work_t *work, uint64_t room)
{
    const uint64_t share = share_of(work, room);
    const uint64_t own_place = work->own * share;
    const culvert_site_t scratch = loaded_by(work, work->own, 0);
    for (uint64_t first = 0; first < input_bytes(work->plan); first += work->members * share) {
        const uint64_t bytes = piece_at(work, first, work->members * share).count;
        load_piece(work, (culvert_elements_t){first, bytes});
        for (int member = 0; member < work->members; member++) {
            const culvert_site_t slice = loaded_by(work, member, own_place);
            add_operand(work, work->of[member]->kept > 0 ? slice : CULVERT_NOWHERE, slice,
                        piece_at(work, first + own_place, share).count,
                        member == work->members - 1);
        }
        meet(work);
        culvert_schedule_copy(work->schedule, output_at(work, first), scratch,
                              work->of[work->own]->kept > 0 ? bytes : 0);
        culvert_schedule_wait(work->schedule);
    }
}

/* One member's turn on a piece of a chain, of which each member's scratch holds a part. */
static void add_to_total(const work_t *work, uint64_t first, uint64_t room)
{
    for (int holder = 0; holder < work->members; holder++, first += room) {
        const uint64_t bytes = piece_at(work, first, room).count;
        const culvert_site_t total = loaded_by(work, holder, 0);
        const culvert_site_t input = in_buffer(work, CULVERT_SOURCES, first);
        if (work->own == 0) {
            culvert_schedule_copy(work->schedule, total, input, bytes);
        } else {
            add_operand(work, total, total, bytes, false);
            add_operand(work,
                        work->own == work->members - 1 ? output_at(work, first) : CULVERT_NOWHERE,
                        input, bytes, true);
        }
    }
    culvert_schedule_wait(work->schedule);
}

static void fetch_total(const work_t *work, uint64_t first, uint64_t room)
{
    for (int holder = 0; work->of[work->own]->kept > 0 && holder < work->members;
         holder++, first += room) {
        culvert_schedule_copy(work->schedule, output_at(work, first), loaded_by(work, holder, 0),
                              piece_at(work, first, room).count);
    }
    culvert_schedule_wait(work->schedule);
}

/* For the fewest context switches, the members add to one total in turn, and it fills the scratch
 * of them all. Member 0 is the last to fetch it, and so still has the GPU when the next piece
 * starts. */
static void reduce_in_chain(const work_t *work, uint64_t room)
{
    const int own = work->own;
    const int last = work->members - 1;
    for (uint64_t first = 0; first < input_bytes(work->plan); first += work->members * room) {
        if (own > 0) {
            hear(work, own - 1);
            culvert_schedule_wait(work->schedule);
        }
        add_to_total(work, first, room);
        if (own == last) {
            for (int member = 0; member < last; member++) {
                tell(work, member);
            }
            continue;
        }
        tell(work, own + 1);
        for (int member = own == 0 ? 1 : last; member <= last; member++) {
            hear(work, member);
        }
        culvert_schedule_wait(work->schedule);
        fetch_total(work, first, room);
        if (own > 0) {
            tell(work, 0);
        }
    }
    meet(work);
}

static bool is_small(const culvert_through_scratch_t *plan)
{
    return input_bytes(plan) * plan->agreement->members <=
           (plan->on_host ? MOST_READ_ON_HOST : MOST_READ_ON_GPU);
}

static void reduce(const work_t *work)
{
    const culvert_through_scratch_t *plan = work->plan;
    const bool switches = plan->takes_turns && !plan->on_host;
    const bool is_total = plan->reduce_kind == CULVERT_REDUCE_TOTAL;
    uint64_t room = UINT64_MAX;
    for (int member = 0; member < work->members; member++) {
        room = culvert_min(room, (plan->bytes[member] - padding_of(plan)) / UNIT * UNIT);
    }
    /* A chain would round 16-bit floats at every link. */
    if (is_total && switches && plan->agreement->one_gpu && !plan->reduction->is_half) {
        reduce_in_chain(work, room);
    } else if (!is_total || switches || is_small(plan)) {
        reduce_whole(work, room);
    } else {
        (plan->on_host ? reduce_slices_on_host : reduce_slices_on_gpu)(work, room);
    }
}

uint64_t culvert_scratch_wanted(const culvert_through_scratch_t *plan, int member)
{
    if (plan->agreement->reduces) {
        return culvert_round_up(input_bytes(plan), UNIT * plan->agreement->members) +
               padding_of(plan);
    }
    const slots_t slots = slots_of(plan, member, UINT64_MAX);
    return slots.longest > 0 ? slots.stride * slots.count : 0;
}

culvert_step_t culvert_first_scratch_copy(const culvert_through_scratch_t *plan)
{
    const work_t work = {NULL, plan, plan->agreement->of, plan->team->own, plan->team->size};
    if (!plan->agreement->reduces || !(plan->on_host || (!plan->takes_turns && is_small(plan)))) {
        return (culvert_step_t){0};
    }
    return (culvert_step_t){
        .bytes = culvert_min(input_bytes(plan), plan->bytes[work.own] - padding_of(plan)),
        .source = in_buffer(&work, CULVERT_SOURCES, 0),
        .target = loaded_by(&work, work.own, 0)};
}

bool culvert_prefers_messages(const culvert_through_scratch_t *plan)
{
    return plan->agreement->reduces && plan->reduce_kind != CULVERT_REDUCE_TOTAL &&
           !plan->takes_turns && !is_small(plan);
}

void culvert_plan_through_scratch(culvert_schedule_t *schedule,
                                  const culvert_through_scratch_t *plan)
{
    const work_t work = {schedule, plan, plan->agreement->of, plan->team->own, plan->team->size};
    (plan->agreement->reduces ? reduce : move_blocks)(&work);
}
