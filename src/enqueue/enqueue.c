#include "enqueue/enqueue.h"

#include "enqueue/by_nccl.h"

#include <string.h>

#define PART_ALIGNMENT 256
/* A write to the host holds a stream up for about 3 us. */
#define CALLS_PER_TICKET 32

/* The shadows. */

/* Whether the host may leave some bytes of the output as they were, which must then stay so. */
static bool keeps_output(const culvert_enqueued_t *call)
{
    return call->kind == CULVERT_ENQUEUED_RECEIVE || call->reduction.layout != NULL;
}

static bool is_loaded(const culvert_enqueued_t *call, int side)
{
    return call->operands[side].shadow != NULL && (side == CULVERT_INPUT || keeps_output(call));
}

static uint64_t run_bytes(const culvert_stream_operand_t *operand)
{
    const culvert_layout_t *layout = operand->view.layout;
    return !operand->on_host && layout != NULL && layout->run_count > 1
               ? layout->run_count * sizeof(culvert_run_t)
               : 0;
}

/* A host function. Until now, the block may have been an earlier call's. */
static void fill_block(void *argument)
{
    const culvert_enqueued_t *call = argument;
    for (int side = 0; side < CULVERT_OPERANDS; side++) {
        const culvert_stream_operand_t *operand = &call->operands[side];
        if (operand->runs != NULL) {
            memcpy(operand->runs, operand->view.layout->runs, run_bytes(operand));
        } else if (operand->on_host && is_loaded(call, side)) {
            culvert_view_copy(culvert_view_of(operand->shadow), operand->view, operand->bytes);
        }
    }
}

static bool needs_filling(const culvert_enqueued_t *call, int side)
{
    const culvert_stream_operand_t *operand = &call->operands[side];
    return operand->runs != NULL || (operand->on_host && is_loaded(call, side));
}

static bool has_host_output(const culvert_enqueued_t *call)
{
    return call->operands[CULVERT_OUTPUT].on_host && call->operands[CULVERT_OUTPUT].bytes > 0;
}

/* A host function too. */
static void conclude(void *argument)
{
    const culvert_enqueued_t *call = argument;
    const culvert_stream_operand_t *output = &call->operands[CULVERT_OUTPUT];
    if (has_host_output(call)) {
        culvert_view_copy(output->view, culvert_view_of(output->shadow), output->bytes);
    }
    if (call->on_ended != NULL) {
        call->on_ended(call);
    }
}

/* With no `data`, it only counts. */
static void *take_part(char *data, uint64_t *used, uint64_t bytes)
{
    void *part = data != NULL && bytes > 0 ? data + *used : NULL;
    *used += culvert_round_up(bytes, PART_ALIGNMENT);
    return part;
}

static uint64_t lay_out(culvert_enqueued_t *call, char *data)
{
    uint64_t used = 0;
    for (int side = 0; side < CULVERT_OPERANDS; side++) {
        culvert_stream_operand_t *operand = &call->operands[side];
        operand->is_shadowed = call->host != NULL || operand->on_host ||
                               (call->by_nccl && culvert_nccl_needs_shadow(call, side));
        operand->shadow = take_part(data, &used, operand->is_shadowed ? operand->bytes : 0);
        operand->runs = take_part(data, &used, run_bytes(operand));
    }
    return used;
}

/* Planning, with the lock held. */

static culvert_status_t classify(culvert_stream_comm_t *comm, culvert_stream_operand_t *operand)
{
    culvert_buffer_t buffer;
    const culvert_status_t status = culvert_buffer_classify_in_stream(
        &comm->group.coll->core->gpus, operand->view, operand->bytes, &buffer);
    operand->on_host = buffer.gpu == NULL;
    if (status != CULVERT_OK || operand->on_host || buffer.kind == CULVERT_MEMORY_MANAGED) {
        return status;
    }
    if (buffer.kind == CULVERT_MEMORY_MIXED) {
        return CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                            "on a stream, one datatype cannot join host and device memory");
    }
    return buffer.gpu == comm->stream.gpu
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_BUFFER,
                              "a buffer belongs to another GPU or context than the stream");
}

/* All ranks of a collective find the same. */
static culvert_reason_t refuse_scratch(const culvert_stream_comm_t *comm,
                                       const culvert_enqueued_t *call)
{
    if (culvert_enqueued_is_message(call)) {
        return CULVERT_REASON_ENQUEUED_MESSAGE;
    }
    if (comm->scratch_refusal != CULVERT_REASON_NONE || !culvert_enqueued_reduces(call)) {
        return comm->scratch_refusal;
    }
    return !call->reduction.has_kernel      ? CULVERT_REASON_NO_KERNEL
           : call->reduction.layout != NULL ? CULVERT_REASON_NOT_CONTIGUOUS
                                            : CULVERT_REASON_NONE;
}

static culvert_status_t find_sequence(culvert_stream_comm_t *comm, culvert_sequence_t **sequence)
{
    if (comm->broken) {
        return CULVERT_FAIL(CULVERT_ERROR_CUDA,
                            "the driver has refused an earlier call on this communicator");
    }
    const uint64_t late =
        __atomic_load_n(&culvert_stream_comm_news(comm)->late_rank, __ATOMIC_RELAXED);
    if (late != 0) {
        return CULVERT_FAIL(CULVERT_ERROR_PEER,
                            "rank %u did not join an earlier collective within "
                            "pml_culvert_spin_timeout, so its results and all later ones are wrong",
                            (unsigned)late - 1);
    }
    const culvert_status_t status =
        culvert_sequence_of_capture(&comm->stream, &comm->graphs, sequence);
    *sequence = *sequence != NULL ? *sequence : &comm->direct;
    return status;
}

static void count(const culvert_stream_comm_t *comm, const culvert_enqueued_t *call,
                  culvert_reason_t refusal)
{
    const culvert_stream_operand_t *input = &call->operands[CULVERT_INPUT];
    const culvert_stream_operand_t *output = &call->operands[CULVERT_OUTPUT];
    const bool uses_host = (input->on_host && input->bytes > 0) || has_host_output(call);
    culvert_route_t route = {.path = CULVERT_PATH_IPC_BOUNCE};
    if (refusal != CULVERT_REASON_NONE || uses_host) {
        route.path = input->on_host && output->on_host ? CULVERT_PATH_HOST : CULVERT_PATH_STAGED;
        route.refused[CULVERT_PATH_IPC_BOUNCE] =
            refusal != CULVERT_REASON_NONE ? refusal : CULVERT_REASON_HOST_END;
    }
    culvert_stats_call(comm->group.coll->p2p->stats, CULVERT_TRAFFIC_ENQUEUED, call->name, &route,
                       culvert_max(input->bytes, output->bytes));
}

static culvert_status_t plan(culvert_stream_comm_t *comm, culvert_enqueued_t *call)
{
    const culvert_reason_t refusal = refuse_scratch(comm, call);
    call->by_nccl = culvert_enqueued_suits_nccl(comm, call);
    call->host =
        refusal != CULVERT_REASON_NONE && !call->by_nccl && !call->no_peer ? &comm->host : NULL;
    call->block = NULL;
    culvert_status_t status = find_sequence(comm, &call->sequence);
    for (int side = 0; status == CULVERT_OK && side < CULVERT_OPERANDS; side++) {
        status = classify(comm, &call->operands[side]);
    }
    if (status != CULVERT_OK || (call->host != NULL && (status = culvert_handover_queue_need_thread(
                                                            &comm->layer->queue)) != CULVERT_OK)) {
        return status;
    }
    const uint64_t bytes = lay_out(call, NULL);
    if (bytes > 0 || call->host != NULL) {
        status = culvert_pinned_block_take(&call->sequence->free_blocks, &comm->layer->spare_blocks,
                                           comm->stream.gpu, bytes, &call->block);
        if (status != CULVERT_OK) {
            return status;
        }
        lay_out(call, (char *)call->block->word + CULVERT_BLOCK_HEAD_BYTES);
    }
    call->sequence->unwaited++;
    if (!call->by_nccl) {
        count(comm, call, refusal);
    }
    return CULVERT_OK;
}

static void plan_wait(culvert_stream_comm_t *comm, culvert_enqueued_t *call)
{
    culvert_sequence_t *sequence = call->sequence;
    sequence->unwaited--;
    call->ticket = sequence == &comm->direct ? ++comm->last_ticket : 0;
    culvert_list_append(&sequence->calls, &call->link);
    if (call->block != NULL) {
        culvert_list_append(&sequence->free_blocks, &call->block->link);
    }
}

/* Emitting, without it. */

static void emit_start(culvert_emitter_t *emitter, const culvert_stream_comm_t *comm,
                       culvert_enqueued_t *call)
{
    if (call->no_peer) {
        return;
    }
    if (needs_filling(call, CULVERT_INPUT) || needs_filling(call, CULVERT_OUTPUT)) {
        culvert_emit_host_function(emitter, fill_block, call);
    }
    if (call->host == NULL && !call->by_nccl) {
        culvert_emit_by_scratch(emitter, &comm->scratch, call,
                                (uintptr_t)&culvert_stream_comm_news(comm)->late_rank);
        return;
    }
    for (int side = 0; side < CULVERT_OPERANDS; side++) {
        const culvert_stream_operand_t *operand = &call->operands[side];
        if (!operand->on_host && is_loaded(call, side)) {
            culvert_emit_copy(emitter, culvert_shadow_view(operand), culvert_operand_view(operand),
                              operand->bytes);
        }
    }
    if (call->by_nccl) {
        culvert_emit_by_nccl(emitter, comm, call);
    } else {
        culvert_emit_host_function(emitter, culvert_hand_to_host, call);
    }
}

/* The first ticket is written, which tries the stream's memory operations. */
static void emit_ticket(culvert_emitter_t *emitter, culvert_stream_comm_t *comm, uint64_t ticket)
{
    if (ticket % CALLS_PER_TICKET == 1) {
        culvert_emit_write(emitter, (uintptr_t)&culvert_stream_comm_news(comm)->ticket, ticket);
    } else if (ticket != 0 && culvert_emitter_flush(emitter) &&
               (emitter->status = CULVERT_CUDA(cuEventRecord, comm->event, comm->stream.handle)) ==
                   CULVERT_OK) {
        __atomic_store_n(&comm->event_ticket, ticket, __ATOMIC_RELEASE);
    }
}

static void emit_wait(culvert_emitter_t *emitter, culvert_stream_comm_t *comm,
                      culvert_enqueued_t *call)
{
    const culvert_stream_operand_t *output = &call->operands[CULVERT_OUTPUT];
    if (call->host != NULL) {
        culvert_emit_take(emitter, (uintptr_t)call->block->word);
    }
    if (output->is_shadowed && !output->on_host) {
        culvert_emit_copy(emitter, culvert_operand_view(output), culvert_shadow_view(output),
                          output->bytes);
    }
    if (has_host_output(call) || call->on_ended != NULL) {
        culvert_emit_host_function(emitter, conclude, call);
    }
    emit_ticket(emitter, comm, call->ticket);
}

/* What was only captured has not run, and so leaves the communicator usable. */
static culvert_status_t end_emitting(culvert_emitter_t *emitter, culvert_stream_comm_t *comm,
                                     bool captured)
{
    const culvert_status_t status = culvert_emitter_end(emitter);
    if (status != CULVERT_OK && !captured) {
        culvert_core_lock(comm->group.coll->core);
        comm->broken = true;
        culvert_core_unlock(comm->group.coll->core);
    }
    return status;
}

culvert_status_t culvert_enqueue_first(culvert_stream_comm_t *comm)
{
    culvert_core_t *core = comm->group.coll->core;
    culvert_sequence_t *sequence = NULL;
    culvert_core_lock(core);
    culvert_status_t status = find_sequence(comm, &sequence);
    if (status == CULVERT_OK && sequence != &comm->direct) {
        status = CULVERT_FAIL(CULVERT_ERROR_ARGUMENT, "the stream is being captured");
    }
    comm->last_ticket += status == CULVERT_OK;
    culvert_core_unlock(core);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_emitter_t emitter;
    if (comm->scratch_refusal == CULVERT_REASON_NONE) {
        culvert_emitter_begin(&emitter, &comm->stream);
        culvert_emit_scratch_start(&emitter, &comm->scratch);
        if (culvert_emitter_end(&emitter) != CULVERT_OK) {
            culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                        "a stream cannot write to the other ranks' scratch (%s). Staging.",
                        culvert_cause());
            comm->scratch_refusal = CULVERT_REASON_MAPPING_FAILED;
        }
    }
    culvert_emitter_begin(&emitter, &comm->stream);
    emit_ticket(&emitter, comm, comm->last_ticket);
    return end_emitting(&emitter, comm, false);
}

culvert_status_t culvert_enqueue(culvert_stream_comm_t *comm, culvert_enqueued_t *call, bool waits)
{
    culvert_core_t *core = comm->group.coll->core;
    culvert_core_lock(core);
    culvert_stream_comm_collect(comm);
    const culvert_status_t status = plan(comm, call);
    if (status != CULVERT_OK) {
        culvert_core_defer(core, &call->released);
    } else if (waits) {
        plan_wait(comm, call);
    }
    culvert_core_unlock(core);
    if (status != CULVERT_OK) {
        return status;
    }
    const bool captured = call->sequence != &comm->direct;
    culvert_emitter_t emitter;
    culvert_emitter_begin(&emitter, &comm->stream);
    emit_start(&emitter, comm, call);
    if (waits) {
        emit_wait(&emitter, comm, call);
    }
    const culvert_status_t emitted = end_emitting(&emitter, comm, captured);
    if (emitted != CULVERT_OK && !waits) {
        culvert_core_lock(core);
        plan_wait(comm, call);
        culvert_core_unlock(core);
    }
    return emitted;
}

culvert_status_t culvert_enqueue_wait(culvert_stream_comm_t *comm, culvert_enqueued_t *call)
{
    culvert_core_t *core = comm->group.coll->core;
    culvert_sequence_t *sequence = NULL;
    culvert_core_lock(core);
    culvert_status_t status = find_sequence(comm, &sequence);
    if (status == CULVERT_OK && sequence != call->sequence) {
        status = CULVERT_FAIL(CULVERT_ERROR_ARGUMENT,
                              "a request and its wait must be in one capture, or both in none");
    }
    if (status == CULVERT_OK) {
        plan_wait(comm, call);
    }
    culvert_core_unlock(core);
    if (status != CULVERT_OK) {
        return status;
    }
    culvert_emitter_t emitter;
    culvert_emitter_begin(&emitter, &comm->stream);
    emit_wait(&emitter, comm, call);
    return end_emitting(&emitter, comm, sequence != &comm->direct);
}

culvert_status_t culvert_enqueue_collect_failure(culvert_stream_comm_t *comm)
{
    culvert_core_t *core = comm->group.coll->core;
    culvert_core_lock(core);
    const culvert_status_t status = comm->host.failure;
    if (status != CULVERT_OK) {
        culvert_record_cause("an earlier %s %s", comm->host.failed_call,
                             status == CULVERT_ERROR_TRUNCATED ? "was truncated" : "has failed");
    }
    comm->host.failure = CULVERT_OK;
    culvert_core_unlock(core);
    return status;
}
