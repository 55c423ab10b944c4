#include "enqueue/by_scratch.h"

typedef struct {
    culvert_emitter_t *emitter;
    const culvert_team_scratch_t *scratch;
    const culvert_enqueued_t *call;
    uintptr_t late_rank;
    int rank;
    int size;
    culvert_emitted_view_t input;
    culvert_emitted_view_t output;
    uint64_t block;  /* the bytes of one rank's part of the call */
    uint64_t offset; /* of this step's piece in a block */
    uint64_t bytes;  /* of that piece */
} step_t;

static uintptr_t word_of(const step_t *step, int owner, culvert_signal_t signal, int setter)
{
    return step->scratch->addresses[owner] +
           ((size_t)signal * CULVERT_TEAM_MAX + setter) * sizeof(uint64_t);
}

/* Each rank starts with another, so that they do not all use one port at once. */
static int nth_from_here(const step_t *step, int n)
{
    return (step->rank + n) % step->size;
}

static void tell_all(const step_t *step, culvert_signal_t signal)
{
    for (int n = 1; n < step->size; n++) {
        culvert_emit_write(step->emitter, word_of(step, nth_from_here(step, n), signal, step->rank),
                           1);
    }
}

/* A word is cleared before this rank's next signal, and that comes before it is set again. */
static void await_all(const step_t *step, culvert_signal_t signal)
{
    for (int n = 1; n < step->size; n++) {
        culvert_emit_take(step->emitter, word_of(step, step->rank, signal, nth_from_here(step, n)));
    }
}

static culvert_exchange_arguments_t barrier_of(const step_t *step)
{
    const culvert_team_scratch_t *scratch = step->scratch;
    culvert_exchange_arguments_t barrier = {
        .buffer_bytes = scratch->exchange_buffer_bytes,
        .timeout = scratch->group->coll->core->parameters.spin_timeout * CULVERT_SECOND,
        .late_rank = step->late_rank,
        .op = CULVERT_OP_COUNT,
        .rank = (uint8_t)step->rank,
        .ranks = (uint8_t)step->size,
        .one_gpu = scratch->one_gpu};
    for (int rank = 0; rank < step->size; rank++) {
        barrier.memory[rank] =
            scratch->addresses[rank] + offsetof(culvert_scratch_head_t, exchange);
    }
    return barrier;
}

static void meet(const step_t *step, culvert_signal_t signal)
{
    if (step->scratch->spins) {
        culvert_exchange_arguments_t barrier = barrier_of(step);
        culvert_emit_exchange(step->emitter, CULVERT_ELEMENT_UINT8, &barrier);
        return;
    }
    tell_all(step, signal);
    await_all(step, signal);
    culvert_emit_fence(step->emitter);
}

static culvert_emitted_view_t loaded_by(const step_t *step, int rank, uint64_t offset)
{
    const uintptr_t address = step->scratch->addresses[rank] + step->scratch->halves + offset;
    return (culvert_emitted_view_t){.place = {{.base = address}, CULVERT_SPACE_DEVICE}};
}

static culvert_emitted_view_t reduced_by(const step_t *step, int rank)
{
    return loaded_by(step, rank, step->scratch->half);
}

/* Where, in every rank's scratch, the piece for this one lies. */
static uint64_t place_for(const step_t *step, int rank)
{
    return culvert_enqueued_scatters(step->call)
               ? rank * culvert_round_up(step->bytes, CULVERT_PIECE_UNIT)
               : 0;
}

static int input_blocks(const step_t *step)
{
    return culvert_enqueued_scatters(step->call)           ? step->size
           : step->call->operands[CULVERT_INPUT].bytes > 0 ? 1
                                                           : 0;
}

static uintptr_t address_of(culvert_emitted_view_t view)
{
    return (uintptr_t)culvert_view_pointer(view.place.view);
}

static bool is_aligned(const step_t *step, culvert_emitted_view_t view)
{
    return address_of(view) % culvert_element_alignment(step->call->reduction.element) == 0;
}

/* Every rank's input lies at `offset` in its halves, but this rank's is `own`. A target of 0 is
 * none.
 */
static void reduce_to(const step_t *step, const uintptr_t targets[2], culvert_emitted_view_t own,
                      uint64_t offset, uint64_t bytes)
{
    const culvert_reduction_t *reduction = &step->call->reduction;
    culvert_reduce_arguments_t arguments = {
        .bytes = bytes,
        .op = reduction->op,
        .reduce_kind = CULVERT_REDUCE_TOTAL,
        .operands = (uint32_t)step->size,
        .operand = {{.output = targets[0]}, {.output = targets[1]}}};
    for (int rank = 0; rank < step->size; rank++) {
        arguments.operand[rank].input =
            address_of(rank == step->rank ? own : loaded_by(step, rank, offset));
    }
    culvert_emit_reduction(step->emitter, reduction->element, &arguments);
}

/* Reduces a part of the piece into this rank's second half, and into its output if it has one. Its
 * own input has not been loaded. */
static void reduce_for_all(const step_t *step, culvert_elements_t part, uint64_t offset)
{
    const culvert_emitted_view_t input = culvert_emitted_at(step->input, step->offset + part.first);
    const culvert_emitted_view_t output =
        culvert_emitted_at(step->output, step->offset + part.first);
    const culvert_emitted_view_t result = reduced_by(step, step->rank);
    const bool keeps = step->call->operands[CULVERT_OUTPUT].bytes > 0;
    const bool is_direct = keeps && is_aligned(step, output);
    culvert_emit_copy(step->emitter, result, input, is_aligned(step, input) ? 0 : part.count);
    reduce_to(step, (const uintptr_t[]){address_of(result), is_direct ? address_of(output) : 0},
              is_aligned(step, input) ? input : result, offset, part.count);
    culvert_emit_copy(step->emitter, output, result, keeps && !is_direct ? part.count : 0);
}

/* Each rank has the GPU once: it fetches the last result, runs its own work, and offers its input.
 * An offer also says that the last result has been fetched. */
static void reduce_by_executor(const step_t *step)
{
    if (step->rank == 0) {
        await_all(step, CULVERT_HAS_OFFERED);
        reduce_for_all(step, (culvert_elements_t){0, step->bytes}, step->scratch->half);
        tell_all(step, CULVERT_HAS_REDUCED);
        return;
    }
    culvert_emit_copy(step->emitter, reduced_by(step, step->rank),
                      culvert_emitted_at(step->input, step->offset), step->bytes);
    culvert_emit_write(step->emitter, word_of(step, 0, CULVERT_HAS_OFFERED, step->rank), 1);
    culvert_emit_take(step->emitter, word_of(step, step->rank, CULVERT_HAS_REDUCED, 0));
    culvert_emit_copy(step->emitter, culvert_emitted_at(step->output, step->offset),
                      reduced_by(step, 0),
                      step->call->operands[CULVERT_OUTPUT].bytes > 0 ? step->bytes : 0);
    culvert_emit_fence(step->emitter);
}

static culvert_elements_t slice_of(const step_t *step, int rank)
{
    const uint64_t share =
        culvert_round_up(culvert_divide_up(step->bytes, step->size), CULVERT_PIECE_UNIT);
    return culvert_overlap((culvert_elements_t){rank * share, share},
                           (culvert_elements_t){0, step->bytes});
}

/* Its two meetings keep each half from being written while it is read. */
static void reduce_by_slices(const step_t *step)
{
    for (int n = 1; n < step->size; n++) {
        const culvert_elements_t slice = slice_of(step, nth_from_here(step, n));
        culvert_emit_copy(step->emitter, loaded_by(step, step->rank, slice.first),
                          culvert_emitted_at(step->input, step->offset + slice.first), slice.count);
    }
    meet(step, CULVERT_HAS_LOADED);
    reduce_for_all(step, slice_of(step, step->rank), slice_of(step, step->rank).first);
    meet(step, CULVERT_HAS_REDUCED);
    for (int n = 1; step->call->operands[CULVERT_OUTPUT].bytes > 0 && n < step->size; n++) {
        const int rank = nth_from_here(step, n);
        const culvert_elements_t slice = slice_of(step, rank);
        culvert_emit_copy(step->emitter,
                          culvert_emitted_at(step->output, step->offset + slice.first),
                          reduced_by(step, rank), slice.count);
    }
}

static void reduce_whole(const step_t *step)
{
    const culvert_emitted_view_t output = culvert_emitted_at(step->output, step->offset);
    const culvert_emitted_view_t result =
        is_aligned(step, output) ? output : reduced_by(step, step->rank);
    const uint64_t place = place_for(step, step->rank);
    reduce_to(step, (const uintptr_t[]){address_of(result), 0}, loaded_by(step, step->rank, place),
              place, step->bytes);
    culvert_emit_copy(step->emitter, output, result, is_aligned(step, output) ? 0 : step->bytes);
}

static void gather(const step_t *step)
{
    for (int n = 0; n < step->size; n++) {
        const int rank = nth_from_here(step, n);
        culvert_emit_copy(step->emitter,
                          culvert_emitted_at(step->output, rank * step->block + step->offset),
                          loaded_by(step, rank, place_for(step, step->rank)), step->bytes);
    }
}

/* Each rank reads all that its output needs. */
static void load_and_read(const step_t *step)
{
    const culvert_enqueued_t *call = step->call;
    for (int i = 0; i < input_blocks(step); i++) {
        culvert_emit_copy(step->emitter, loaded_by(step, step->rank, place_for(step, i)),
                          culvert_emitted_at(step->input, i * step->block + step->offset),
                          step->bytes);
    }
    meet(step, CULVERT_HAS_LOADED);
    if (call->operands[CULVERT_OUTPUT].bytes == 0) {
        return;
    }
    if (call->kind == CULVERT_ENQUEUED_BCAST) {
        culvert_emit_copy(step->emitter, culvert_emitted_at(step->output, step->offset),
                          loaded_by(step, call->root, 0), step->bytes);
    } else {
        (culvert_enqueued_reduces(call) ? reduce_whole : gather)(step);
    }
}

static void emit_step(const step_t *step)
{
    const culvert_team_scratch_t *scratch = step->scratch;
    const bool is_total =
        culvert_enqueued_reduces(step->call) && !culvert_enqueued_scatters(step->call);
    const bool by_slices =
        is_total && step->size > 1 &&
        step->bytes * step->size > culvert_min(CULVERT_MOST_READ_WHOLE, scratch->half);
    if (is_total && scratch->has_executor) {
        reduce_by_executor(step);
    } else if (scratch->spins && by_slices) {
        reduce_by_slices(step);
    } else if (scratch->spins) {
        load_and_read(step);
        meet(step, CULVERT_HAS_READ);
    } else {
        await_all(step, CULVERT_HAS_READ);
        culvert_emit_fence(step->emitter);
        (by_slices ? reduce_by_slices : load_and_read)(step);
        tell_all(step, CULVERT_HAS_READ);
    }
}

static bool fits_exchange(const step_t *step)
{
    const culvert_enqueued_t *call = step->call;
    const uint64_t parts = culvert_enqueued_scatters(call) ? step->size : 1;
    const uint64_t room =
        step->scratch->exchange_buffer_bytes / parts / CULVERT_VECTOR_BYTES * CULVERT_VECTOR_BYTES;
    return step->scratch->spins && step->block > 0 &&
           (!culvert_enqueued_reduces(call) ||
            call->reduction.element <= CULVERT_ELEMENT_FLOAT64) &&
           step->block <= room * CULVERT_EXCHANGE_MAX_BLOCKS &&
           step->block * step->size <= culvert_min(CULVERT_MOST_READ_WHOLE, step->scratch->half);
}

/* A buffer with gaps is packed in a half, since the other ranks' may have none. */
static void emit_exchange(const step_t *step)
{
    const culvert_enqueued_t *call = step->call;
    const uint64_t output_bytes = call->operands[CULVERT_OUTPUT].bytes;
    const bool packs = step->input.place.view.layout != NULL;
    const bool unpacks = step->output.place.view.layout != NULL;
    const culvert_emitted_view_t input = packs ? loaded_by(step, step->rank, 0) : step->input;
    const culvert_emitted_view_t output = unpacks ? reduced_by(step, step->rank) : step->output;
    const bool reduces = culvert_enqueued_reduces(call);
    culvert_exchange_arguments_t exchange = barrier_of(step);
    exchange.input = address_of(input);
    exchange.output = output_bytes > 0 ? address_of(output) : 0;
    exchange.bytes = step->block;
    exchange.op = reduces ? call->reduction.op : CULVERT_OP_COUNT;
    exchange.parts = (uint8_t)input_blocks(step);
    exchange.part = culvert_enqueued_scatters(call) ? exchange.rank : 0;
    exchange.first = call->kind == CULVERT_ENQUEUED_BCAST ? (uint8_t)call->root : 0;
    exchange.end = call->kind == CULVERT_ENQUEUED_BCAST ? exchange.first + 1 : exchange.ranks;
    culvert_emit_copy(step->emitter, input, step->input,
                      packs ? call->operands[CULVERT_INPUT].bytes : 0);
    culvert_emit_exchange(step->emitter, reduces ? call->reduction.element : CULVERT_ELEMENT_UINT8,
                          &exchange);
    culvert_emit_copy(step->emitter, step->output, output, unpacks ? output_bytes : 0);
}

static step_t step_of(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch)
{
    return (step_t){.emitter = emitter,
                    .scratch = scratch,
                    .rank = scratch->group->rank,
                    .size = scratch->group->size};
}

void culvert_emit_scratch_start(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch)
{
    const step_t step = step_of(emitter, scratch);
    tell_all(&step, CULVERT_HAS_READ);
}

void culvert_emit_by_scratch(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch,
                             const culvert_enqueued_t *call, uintptr_t late_rank)
{
    step_t step = step_of(emitter, scratch);
    const uint64_t piece = culvert_enqueued_scatters(call)
                               ? scratch->half / step.size / CULVERT_PIECE_UNIT * CULVERT_PIECE_UNIT
                               : scratch->half;
    step.call = call;
    step.late_rank = late_rank;
    step.input = culvert_operand_view(&call->operands[CULVERT_INPUT]);
    step.output = culvert_operand_view(&call->operands[CULVERT_OUTPUT]);
    step.block = culvert_enqueued_block_bytes(call, step.size);
    if (fits_exchange(&step)) {
        emit_exchange(&step);
        return;
    }
    for (; step.offset < step.block; step.offset += step.bytes) {
        step.bytes = culvert_min(piece, step.block - step.offset);
        emit_step(&step);
    }
}
