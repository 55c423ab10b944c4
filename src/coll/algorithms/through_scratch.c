/*
 * A team round through scratch that all members have mapped. Each member touches only its own
 * buffers: it loads its input into its scratch, and once all have met, it reads theirs.
 */
#include "coll/algorithms/planner.h"

#define UNIT CULVERT_PIECE_UNIT
#define MOST_READ_ON_HOST (UINT64_C(64) << 10)
/* Larger scratch is free again when the call ends, which takes one more meeting. */
#define MOST_KEPT (UINT64_C(2) << 20)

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

/* Blocks. Those that a member sends lie in a row, or in one place if they are all the same. The row
 * passes through its scratch a piece at a time. On the host the scratch holds two pieces, so that
 * one is downloaded while the other is uploaded. */

typedef struct {
    uint64_t bytes;
    uint64_t piece;
    bool is_one_block;
    uint64_t places[CULVERT_TEAM_MAX]; /* of the block for each member */
} row_t;

/* Through the host, a member's block for itself takes the same way as the others, since a copy
 * within the GPU would cost a context switch. */
static uint64_t bytes_in_row(const culvert_through_scratch_t *plan, int from, int to)
{
    return plan->on_host || to != from ? culvert_block_bytes(plan->agreement, from, to) : 0;
}

static bool sends_one_block(const culvert_through_scratch_t *plan, int from)
{
    culvert_extent_t first = {0};
    for (int to = 0; to < plan->agreement->members; to++) {
        const culvert_extent_t block = plan->agreement->of[from]->blocks[to][CULVERT_SOURCES];
        if (bytes_in_row(plan, from, to) == 0) {
            continue;
        }
        if (first.bytes > 0 && (block.offset != first.offset || block.bytes != first.bytes)) {
            return false;
        }
        first = block;
    }
    return true;
}

static void place_blocks(const culvert_through_scratch_t *plan, int from, int first, row_t *row)
{
    const culvert_buffer_info_t *info = plan->agreement->of[from];
    row->bytes = 0;
    for (int n = 0; n < plan->agreement->members; n++) {
        const int to = (first + n) % plan->agreement->members;
        const uint64_t bytes = bytes_in_row(plan, from, to);
        const uint64_t origin =
            info->side[CULVERT_SOURCES].address + info->blocks[to][CULVERT_SOURCES].offset;
        const uint64_t end = row->is_one_block ? 0 : row->bytes;
        row->places[to] = plan->on_host ? end : culvert_round_up(end, UNIT) + origin % UNIT;
        row->bytes = bytes > 0 ? row->places[to] + bytes : row->bytes;
    }
}

/* Each row starts with another receiver, so that every piece keeps all members busy. One that fits
 * scratch on the host is in the order of the buffer, and so can be one copy. */
static void lay_out(const culvert_through_scratch_t *plan, int from, uint64_t room, row_t *row)
{
    row->is_one_block = sends_one_block(plan, from);
    place_blocks(plan, from, plan->on_host ? 0 : from + 1, row);
    row->piece = row->bytes;
    if (row->bytes > room) {
        row->piece = room / (plan->on_host ? 2 : 1) / UNIT * UNIT;
        place_blocks(plan, from, from + 1, row);
    }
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

/* One block in its sender's row. */
typedef struct {
    int from;
    int to;
    uint64_t place;
    uint64_t piece;
} block_t;

/* Copies as much of the block as is in one piece: into its sender's scratch, or out of it. */
static void move_part(const work_t *work, block_t block, uint64_t index, bool loads)
{
    const culvert_elements_t piece = {index * block.piece, block.piece};
    const culvert_elements_t part = culvert_overlap(
        piece, (culvert_elements_t){block.place, bytes_in_row(work->plan, block.from, block.to)});
    const uint64_t half = work->plan->on_host ? index % 2 * block.piece : 0;
    const int side = loads ? CULVERT_SOURCES : CULVERT_TARGETS;
    const culvert_extent_t own = work->of[work->own]->blocks[loads ? block.to : block.from][side];
    const culvert_site_t buffer = in_buffer(work, side, own.offset + part.first - block.place);
    const culvert_site_t scratch = in_scratch(work, block.from, half + part.first - piece.first, 0);
    if (part.count > 0) {
        copy_joining(work, loads ? scratch : buffer, loads ? buffer : scratch, part.count);
    }
}

static void load_blocks(const work_t *work, const row_t *row, uint64_t index)
{
    for (int to = 0; to < work->members; to++) {
        move_part(work, (block_t){work->own, to, row->places[to], row->piece}, index, true);
        if (row->is_one_block && bytes_in_row(work->plan, work->own, to) > 0) {
            return;
        }
    }
}

static void open_blocks(const work_t *work)
{
    const culvert_extent_t *own = work->of[work->own]->blocks[work->own];
    row_t row;
    lay_out(work->plan, work->own, work->plan->bytes[work->own], &row);
    load_blocks(work, &row, 0);
    if (!work->plan->on_host) {
        culvert_schedule_add(
            work->schedule,
            &(culvert_step_t){
                .action = CULVERT_STEP_COPY,
                .bytes = culvert_block_bytes(work->plan->agreement, work->own, work->own),
                .source = {in_buffer(work, CULVERT_SOURCES, own[CULVERT_SOURCES].offset).view,
                           CULVERT_AREA_MAPPED},
                .target = in_buffer(work, CULVERT_TARGETS, own[CULVERT_TARGETS].offset)});
    }
}

static void move_blocks(const work_t *work)
{
    block_t incoming[CULVERT_TEAM_MAX];
    row_t row = {0};
    uint64_t pieces = 0;
    /* The member's own row comes last, and stays. */
    for (int n = 1; n <= work->members; n++) {
        const int from = nth_from_here(work, n);
        lay_out(work->plan, from, work->plan->bytes[from], &row);
        incoming[n - 1] = (block_t){from, work->own, row.places[work->own], row.piece};
        pieces =
            row.bytes > 0 ? culvert_max(pieces, culvert_divide_up(row.bytes, row.piece)) : pieces;
    }
    for (uint64_t index = 0; index < pieces; index++) {
        const bool is_last = index + 1 == pieces;
        if (!is_last && work->plan->on_host) {
            load_blocks(work, &row, index + 1);
        }
        for (int n = 0; n < work->members; n++) {
            move_part(work, incoming[n], index, false);
        }
        if (!is_last && !work->plan->on_host) {
            meet(work);
            load_blocks(work, &row, index + 1);
        }
        if (!is_last) {
            meet(work);
        }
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

/* The first is in the opening. */
static void load_piece(const work_t *work, culvert_elements_t piece)
{
    if (piece.first > 0) {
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
        if (first > 0) {
            meet(work);
        }
        load_piece(work, piece);
        if (inputs == 1) {
            culvert_schedule_copy(work->schedule, output, loaded_by(work, 0, 0), part.count);
        }
        for (int member = 0; inputs > 1 && member < inputs; member++) {
            const bool is_last = member == inputs - 1;
            add_operand(work, is_last ? output : CULVERT_NOWHERE,
                        loaded_by(work, member, part.first - first), part.count, is_last);
        }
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
}

static bool is_small(const culvert_through_scratch_t *plan, bool on_host)
{
    return input_bytes(plan) * plan->agreement->members <=
           (on_host ? MOST_READ_ON_HOST : CULVERT_MOST_READ_WHOLE);
}

typedef void reduce_t(const work_t *work, uint64_t room);

static reduce_t *choose_reduce(const culvert_through_scratch_t *plan)
{
    const bool switches = plan->takes_turns && !plan->on_host;
    const bool is_total = plan->reduce_kind == CULVERT_REDUCE_TOTAL;
    /* A chain would round 16-bit floats at every link. */
    if (is_total && switches && plan->agreement->one_gpu && !plan->reduction->is_half) {
        return reduce_in_chain;
    }
    if (!is_total || switches || is_small(plan, plan->on_host)) {
        return reduce_whole;
    }
    return plan->on_host ? reduce_slices_on_host : reduce_slices_on_gpu;
}

static uint64_t room_of(const culvert_through_scratch_t *plan, int member)
{
    return (plan->bytes[member] - padding_of(plan)) / UNIT * UNIT;
}

uint64_t culvert_scratch_wanted(const culvert_through_scratch_t *plan, int member)
{
    if (plan->agreement->reduces) {
        return culvert_round_up(input_bytes(plan), UNIT * plan->agreement->members) +
               padding_of(plan);
    }
    row_t row;
    lay_out(plan, member, UINT64_MAX, &row);
    return row.bytes;
}

bool culvert_prefers_messages(const culvert_through_scratch_t *plan)
{
    return plan->agreement->reduces && plan->reduce_kind != CULVERT_REDUCE_TOTAL &&
           !plan->takes_turns && !is_small(plan, false);
}

static work_t work_of(culvert_schedule_t *schedule, const culvert_through_scratch_t *plan)
{
    return (work_t){schedule, plan, plan->agreement->of, plan->team->own, plan->team->size};
}

/* A reduction's first piece is no longer than what is loaded here. */
void culvert_plan_scratch_opening(culvert_schedule_t *schedule,
                                  const culvert_through_scratch_t *plan)
{
    const work_t work = work_of(schedule, plan);
    if (!plan->agreement->reduces) {
        open_blocks(&work);
    } else if (plan->on_host || choose_reduce(plan) == reduce_whole) {
        culvert_schedule_copy(schedule, loaded_by(&work, work.own, 0),
                              in_buffer(&work, CULVERT_SOURCES, 0),
                              culvert_min(input_bytes(plan), room_of(plan, work.own)));
    }
}

bool culvert_plan_through_scratch(culvert_schedule_t *schedule,
                                  const culvert_through_scratch_t *plan)
{
    const work_t work = work_of(schedule, plan);
    reduce_t *reduce = plan->agreement->reduces ? choose_reduce(plan) : NULL;
    uint64_t room = UINT64_MAX;
    bool may_keep = true;
    for (int member = 0; member < work.members; member++) {
        room = culvert_min(room, room_of(plan, member));
        may_keep &= plan->bytes[member] <= MOST_KEPT;
    }
    if (reduce != NULL) {
        reduce(&work, room);
    } else {
        move_blocks(&work);
    }
    const bool ends_reading_others = reduce != reduce_slices_on_host;
    if (ends_reading_others && !may_keep) {
        meet(&work);
    }
    culvert_schedule_wait(schedule);
    return ends_reading_others && may_keep;
}
