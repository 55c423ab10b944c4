#include "enqueue/by_scratch.h"

#include "memory/import.h"
#include "peer/attach.h"
#include "peer/expose.h"

/* Every element's size divides it. */
#define PIECE_UNIT 256
/* If a rank would read more than this from the others, each reduces only a slice of an allreduce,
 * which costs a second wait. The figure is unmeasured. */
#define MOST_READ_WHOLE (256 * UINT64_C(1024))

/* A rank's scratch begins with a word of each kind for every other rank to set. */
typedef enum {
    HAS_READ,
    HAS_LOADED,
    HAS_REDUCED,
    SIGNAL_COUNT
} signal_t;

typedef uint64_t signals_t[SIGNAL_COUNT][CULVERT_TEAM_MAX];

static culvert_reason_t fell_back(const culvert_core_t *core, culvert_reason_t reason)
{
    culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                "a stream's communicator has no scratch on the GPU (%s). Staging.",
                culvert_cause());
    return reason;
}

static culvert_reason_t allocate(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu,
                                 culvert_scratch_offer_t *offer)
{
    static const signals_t cleared;
    culvert_core_t *core = scratch->group->coll->core;
    const culvert_buffer_t zeros = culvert_host_buffer(cleared, sizeof cleared);
    culvert_buffer_t buffer;
    offer->bytes = culvert_max(core->parameters.bounce_size / 2,
                               UINT64_C(2) * PIECE_UNIT * scratch->group->size);
    culvert_status_t status = culvert_gpu_enter(gpu);
    if (status == CULVERT_OK) {
        status = culvert_virtual_allocate(gpu->device, sizeof cleared + offer->bytes,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, &scratch->own,
                                          &scratch->own_bytes);
        if (status == CULVERT_OK) {
            status = culvert_buffer_classify_in_stream(
                &core->gpus, (culvert_view_t){.base = scratch->own}, scratch->own_bytes, &buffer);
        }
        culvert_gpu_leave();
    }
    if (status != CULVERT_OK ||
        culvert_engine_copy_now(&core->engine, &buffer, &zeros, sizeof cleared) != CULVERT_OK) {
        return fell_back(core, CULVERT_REASON_NO_BOUNCE_BUFFER);
    }
    culvert_export_t *export = NULL;
    return culvert_expose(core, &buffer, &offer->remote, &export);
}

void culvert_team_scratch_offer(culvert_team_scratch_t *scratch, const culvert_group_t *group,
                                const culvert_user_stream_t *stream, culvert_scratch_offer_t *offer)
{
    const culvert_parameters_t *parameters = &group->coll->core->parameters;
    scratch->group = group;
    *offer = (culvert_scratch_offer_t){0};
    if (!group->one_node || (uint64_t)group->size > parameters->team_size) {
        offer->refusal = CULVERT_REASON_ENQUEUED_APART;
    } else if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC_BOUNCE)) {
        offer->refusal = CULVERT_REASON_SWITCHED_OFF;
    } else {
        offer->refusal = stream->kernels != NULL ? allocate(scratch, stream->gpu, offer)
                                                 : CULVERT_REASON_KERNEL_FAILED;
    }
}

static culvert_reason_t map_one(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu, int rank,
                                const culvert_scratch_offer_t *offer)
{
    const culvert_group_t *group = scratch->group;
    const uint64_t name = group->name_of(group, rank);
    culvert_view_t view = {.base = offer->remote.base};
    if (rank != group->rank &&
        culvert_attach(group->coll->p2p->peers, name, &offer->remote, gpu, &view,
                       sizeof(signals_t) + offer->bytes, &scratch->mappings[rank]) != CULVERT_OK) {
        return fell_back(group->coll->core, culvert_attach_is_refused(gpu, &offer->remote.gpu)
                                                ? CULVERT_REASON_NO_PEER_ACCESS
                                                : CULVERT_REASON_MAPPING_FAILED);
    }
    scratch->addresses[rank] = view.base;
    return CULVERT_REASON_NONE;
}

culvert_reason_t culvert_team_scratch_map(culvert_team_scratch_t *scratch, culvert_gpu_t *gpu,
                                          const culvert_scratch_offer_t *offers)
{
    const culvert_group_t *group = scratch->group;
    uint64_t refusal = CULVERT_REASON_NONE;
    uint64_t bytes = UINT64_MAX;
    for (int rank = 0; rank < group->size; rank++) {
        refusal = culvert_max(refusal, culvert_min(offers[rank].refusal, CULVERT_REASON_COUNT - 1));
        bytes = culvert_min(bytes, offers[rank].bytes);
    }
    scratch->half = bytes / 2 / PIECE_UNIT * PIECE_UNIT;
    for (int rank = 0; refusal == CULVERT_REASON_NONE && rank < group->size; rank++) {
        refusal = map_one(scratch, gpu, rank, &offers[rank]);
    }
    return (culvert_reason_t)refusal;
}

/* Each rank closes its own mappings, so none has to be told of the free. */
void culvert_team_scratch_close(culvert_team_scratch_t *scratch)
{
    const culvert_group_t *group = scratch->group;
    for (int rank = 0; rank < CULVERT_TEAM_MAX; rank++) {
        if (scratch->mappings[rank] != NULL) {
            culvert_mappings_discard(&group->coll->core->mappings, scratch->mappings[rank]);
        }
    }
    if (scratch->own != 0) {
        culvert_virtual_free(scratch->own, scratch->own_bytes, scratch->own_bytes);
    }
    *scratch = (culvert_team_scratch_t){.group = group};
}

typedef struct {
    culvert_emitter_t *emitter;
    const culvert_team_scratch_t *scratch;
    const culvert_enqueued_t *call;
    int rank;
    int size;
    culvert_emitted_view_t input;
    culvert_emitted_view_t output;
    uint64_t block;  /* the bytes of one rank's part of the call */
    uint64_t offset; /* of this step's piece in a block */
    uint64_t bytes;  /* of that piece */
} step_t;

static uintptr_t word_of(const step_t *step, int owner, signal_t signal, int setter)
{
    return step->scratch->addresses[owner] +
           ((size_t)signal * CULVERT_TEAM_MAX + setter) * sizeof(uint64_t);
}

/* Each rank starts with another, so that they do not all use one port at once. */
static int nth_from_here(const step_t *step, int n)
{
    return (step->rank + n) % step->size;
}

static void tell_all(const step_t *step, signal_t signal)
{
    for (int n = 1; n < step->size; n++) {
        culvert_emit_write(step->emitter, word_of(step, nth_from_here(step, n), signal, step->rank),
                           1);
    }
}

/* A word is cleared before this rank's next signal, and that comes before it is set again. */
static void await_all(const step_t *step, signal_t signal)
{
    for (int n = 1; n < step->size; n++) {
        culvert_emit_take(step->emitter, word_of(step, step->rank, signal, nth_from_here(step, n)));
    }
}

static void meet(const step_t *step, signal_t signal)
{
    tell_all(step, signal);
    await_all(step, signal);
    culvert_emit_fence(step->emitter);
}

static culvert_emitted_view_t loaded_by(const step_t *step, int rank, uint64_t offset)
{
    const uintptr_t address = step->scratch->addresses[rank] + sizeof(signals_t) + offset;
    return (culvert_emitted_view_t){.place = {{.base = address}, CULVERT_SPACE_DEVICE}};
}

static culvert_emitted_view_t reduced_by(const step_t *step, int rank)
{
    return loaded_by(step, rank, step->scratch->half);
}

/* Where, in every rank's scratch, the piece for this one lies. */
static uint64_t place_for(const step_t *step, int rank)
{
    return culvert_enqueued_scatters(step->call) ? rank * culvert_round_up(step->bytes, PIECE_UNIT)
                                                 : 0;
}

static void load(const step_t *step)
{
    const int blocks = culvert_enqueued_scatters(step->call)           ? step->size
                       : step->call->operands[CULVERT_INPUT].bytes > 0 ? 1
                                                                       : 0;
    for (int i = 0; i < blocks; i++) {
        culvert_emit_copy(step->emitter, loaded_by(step, step->rank, place_for(step, i)),
                          culvert_emitted_at(step->input, i * step->block + step->offset),
                          step->bytes);
    }
}

static void reduce_to(const step_t *step, culvert_emitted_view_t target, uint64_t offset,
                      uint64_t bytes)
{
    const culvert_reduction_t *reduction = &step->call->reduction;
    culvert_reduce_arguments_t arguments = {.bytes = bytes,
                                            .op = reduction->op,
                                            .reduce_kind = CULVERT_REDUCE_TOTAL,
                                            .operands = (uint32_t)step->size};
    for (int rank = 0; rank < step->size; rank++) {
        arguments.operand[rank].input = loaded_by(step, rank, offset).place.view.base;
    }
    arguments.operand[0].output = (uintptr_t)culvert_view_pointer(target.place.view);
    culvert_emit_reduction(step->emitter, reduction->element, &arguments);
}

static void reduce_whole(const step_t *step)
{
    const culvert_emitted_view_t output = culvert_emitted_at(step->output, step->offset);
    const culvert_emitted_view_t own = reduced_by(step, step->rank);
    const bool aligned = (uintptr_t)culvert_view_pointer(output.place.view) %
                             culvert_element_alignment(step->call->reduction.element) ==
                         0;
    reduce_to(step, aligned ? output : own, place_for(step, step->rank), step->bytes);
    culvert_emit_copy(step->emitter, output, own, aligned ? 0 : step->bytes);
}

static culvert_elements_t slice_of(const step_t *step, int rank)
{
    const uint64_t share = culvert_round_up(culvert_divide_up(step->bytes, step->size), PIECE_UNIT);
    return culvert_overlap((culvert_elements_t){rank * share, share},
                           (culvert_elements_t){0, step->bytes});
}

static void reduce_by_slices(const step_t *step)
{
    const culvert_elements_t own = slice_of(step, step->rank);
    reduce_to(step, reduced_by(step, step->rank), own.first, own.count);
    meet(step, HAS_REDUCED);
    for (int n = 0; n < step->size; n++) {
        const int rank = nth_from_here(step, n);
        const culvert_elements_t slice = slice_of(step, rank);
        culvert_emit_copy(step->emitter,
                          culvert_emitted_at(step->output, step->offset + slice.first),
                          reduced_by(step, rank), slice.count);
    }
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

static void store(const step_t *step)
{
    const culvert_enqueued_t *call = step->call;
    if (call->operands[CULVERT_OUTPUT].bytes == 0) {
        return;
    }
    if (call->kind == CULVERT_ENQUEUED_BCAST) {
        culvert_emit_copy(step->emitter, culvert_emitted_at(step->output, step->offset),
                          loaded_by(step, call->root, 0), step->bytes);
    } else if (!culvert_enqueued_reduces(call)) {
        gather(step);
    } else if (call->kind == CULVERT_ENQUEUED_ALLREDUCE && step->size > 2 &&
               step->bytes * (step->size - 1) > MOST_READ_WHOLE) {
        reduce_by_slices(step);
    } else {
        reduce_whole(step);
    }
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
    tell_all(&step, HAS_READ);
}

void culvert_emit_by_scratch(culvert_emitter_t *emitter, const culvert_team_scratch_t *scratch,
                             const culvert_enqueued_t *call)
{
    step_t step = step_of(emitter, scratch);
    const uint64_t piece = culvert_enqueued_scatters(call)
                               ? scratch->half / step.size / PIECE_UNIT * PIECE_UNIT
                               : scratch->half;
    step.call = call;
    step.input = culvert_operand_view(&call->operands[CULVERT_INPUT]);
    step.output = culvert_operand_view(&call->operands[CULVERT_OUTPUT]);
    step.block = culvert_enqueued_block_bytes(call, step.size);
    for (; step.offset < step.block; step.offset += step.bytes) {
        step.bytes = culvert_min(piece, step.block - step.offset);
        await_all(&step, HAS_READ);
        culvert_emit_fence(emitter);
        load(&step);
        meet(&step, HAS_LOADED);
        store(&step);
        tell_all(&step, HAS_READ);
    }
}
