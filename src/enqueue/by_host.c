#include "enqueue/by_host.h"

#include <stdlib.h>

static culvert_enqueued_t *call_of(culvert_link_t *link)
{
    return CULVERT_CONTAINER(link, culvert_enqueued_t, host_link);
}

static void release_stream(const culvert_enqueued_t *call)
{
    /* Release: the stream goes on to read the shadow and the result. */
    __atomic_store_n(call->block->word, 1, __ATOMIC_RELEASE);
}

void culvert_handover_queue_open(culvert_handover_queue_t *queue, culvert_coll_t *coll)
{
    *queue = (culvert_handover_queue_t){.coll = coll, .mutex = PTHREAD_MUTEX_INITIALIZER};
    culvert_list_init(&queue->handed);
    culvert_list_init(&queue->running);
}

static void set_wakes(culvert_handover_queue_t *queue, bool wakes)
{
    pthread_mutex_lock(&queue->mutex);
    queue->wakes = wakes;
    pthread_mutex_unlock(&queue->mutex);
}

culvert_status_t culvert_handover_queue_need_thread(culvert_handover_queue_t *queue)
{
    culvert_progress_thread_t *thread = &queue->coll->core->progress_thread;
    if (!queue->wakes) {
        culvert_progress_thread_need(thread);
        set_wakes(queue, thread->running);
    }
    return queue->wakes ? CULVERT_OK
                        : CULVERT_FAIL(CULVERT_ERROR_UNSUPPORTED,
                                       "it needs the progress thread, and there is none. Check "
                                       "pml_culvert_progress_thread");
}

void culvert_handover_queue_lose_thread(culvert_handover_queue_t *queue)
{
    set_wakes(queue, false);
}

void culvert_handover_queue_close(culvert_handover_queue_t *queue)
{
    pthread_mutex_lock(&queue->mutex);
    queue->closed = true;
    culvert_list_splice(&queue->running, &queue->handed);
    for (culvert_link_t *link; (link = culvert_list_pop(&queue->running)) != NULL;) {
        release_stream(call_of(link));
    }
    pthread_mutex_unlock(&queue->mutex);
}

void culvert_hand_to_host(void *argument)
{
    culvert_enqueued_t *call = argument;
    culvert_handover_queue_t *queue = call->host->queue;
    pthread_mutex_lock(&queue->mutex);
    if (queue->closed) {
        release_stream(call);
    } else {
        culvert_list_append(&queue->handed, &call->host_link);
        __atomic_store_n(&queue->has_handed, true, __ATOMIC_RELAXED);
    }
    if (queue->wakes) {
        culvert_progress_thread_wake(&queue->coll->core->progress_thread);
    }
    pthread_mutex_unlock(&queue->mutex);
}

static void end(culvert_enqueued_t *call, culvert_status_t status)
{
    culvert_host_side_t *side = call->host;
    if (side->queue->closed) {
        return;
    }
    if (status != CULVERT_OK && side->failure == CULVERT_OK) {
        side->failure = status;
        side->failed_call = call->name;
    }
    culvert_list_remove(&call->host_link);
    release_stream(call);
}

static void on_message_ended(culvert_request_t *request)
{
    end(CULVERT_CONTAINER(request, culvert_enqueued_t, request), request->status);
}

/* A failure completes the request too. */
static void start_message(culvert_enqueued_t *call)
{
    const bool sends = call->kind == CULVERT_ENQUEUED_SEND;
    const culvert_stream_operand_t *operand =
        &call->operands[sends ? CULVERT_INPUT : CULVERT_OUTPUT];
    culvert_request_t *request = &call->request;
    request->view = culvert_view_of(operand->shadow);
    request->bytes = operand->bytes;
    request->flags |= CULVERT_REQUEST_IN_STREAM;
    request->host_reason = CULVERT_REASON_HOST_END;
    request->on_complete = on_message_ended;
    (sends ? culvert_send : culvert_receive)(call->host->queue->coll->p2p, request);
}

/* Returns how many. */
static int add_blocks(culvert_block_t *blocks, const void *shadow, int count, uint64_t bytes)
{
    for (int i = 0; i < count; i++) {
        blocks[i] = (culvert_block_t){culvert_view_of((const char *)shadow + i * bytes), bytes, i};
    }
    return count;
}

static void describe_moves(culvert_host_side_t *side, const culvert_enqueued_t *call,
                           uint64_t bytes)
{
    const int size = side->group->size;
    const void *input = call->operands[CULVERT_INPUT].shadow;
    const void *output = call->operands[CULVERT_OUTPUT].shadow;
    culvert_collective_t *collective = &side->collective;
    if (call->kind == CULVERT_ENQUEUED_BCAST) {
        collective->receive_count = add_blocks(
            side->blocks + size, side->group->rank == call->root ? input : output, 1, bytes);
        return;
    }
    collective->uniform = call->kind == CULVERT_ENQUEUED_ALLTOALL;
    collective->send_count = add_blocks(side->blocks, input, collective->uniform ? size : 1, bytes);
    collective->receive_count = add_blocks(side->blocks + size, output, size, bytes);
}

static void describe_reduction(culvert_host_side_t *side, const culvert_enqueued_t *call,
                               uint64_t bytes)
{
    const int size = side->group->size;
    const culvert_stream_operand_t *output = &call->operands[CULVERT_OUTPUT];
    const culvert_layout_t *layout = call->reduction.layout;
    side->collective.send_count = 1;
    side->collective.receive_count = 1;
    side->blocks[0] =
        (culvert_block_t){.view = {(uintptr_t)call->operands[CULVERT_INPUT].shadow, layout, 0},
                          .bytes = culvert_enqueued_scatters(call) ? size * bytes : bytes};
    side->blocks[size] = (culvert_block_t){.view = {(uintptr_t)output->shadow, layout, 0},
                                           .bytes = output->bytes > 0 ? bytes : 0};
}

static culvert_call_facts_t describe(culvert_host_side_t *side, const culvert_enqueued_t *call)
{
    const int size = side->group->size;
    const bool reduces = culvert_enqueued_reduces(call);
    const uint64_t bytes =
        reduces ? call->count * call->reduction.size : culvert_enqueued_block_bytes(call, size);
    side->collective = (culvert_collective_t){.name = call->name,
                                              .kind = culvert_enqueued_collective(call),
                                              .root = call->root,
                                              .sends = side->blocks,
                                              .receives = side->blocks + size,
                                              .reduction = call->reduction};
    (reduces ? describe_reduction : describe_moves)(side, call, bytes);
    return (culvert_call_facts_t){.form = CULVERT_FORM_NON_BLOCKING,
                                  .sized = true,
                                  .bytes = bytes,
                                  .has_team_round = true,
                                  .reduces_halves = call->reduction.is_half};
}

static void on_collective_ended(culvert_completion_t *completion, culvert_status_t status)
{
    end(CULVERT_CONTAINER(completion, culvert_host_side_t, operation.completion)->current, status);
}

/* An operation cannot be closed from within its completion, so the next one does that. */
static void close_last(culvert_host_side_t *side)
{
    if (side->is_open) {
        culvert_operation_close(&side->operation);
    }
    side->is_open = false;
}

static culvert_status_t start_collective(culvert_host_side_t *side, culvert_enqueued_t *call)
{
    close_last(side);
    if (side->blocks == NULL &&
        (side->blocks = calloc(2 * (size_t)side->group->size, sizeof *side->blocks)) == NULL) {
        return CULVERT_ERROR_NO_MEMORY;
    }
    const culvert_call_facts_t facts = describe(side, call);
    side->current = call;
    side->is_open = true;
    const culvert_status_t status =
        culvert_operation_open(&side->operation, side->group, &side->collective, &facts,
                               culvert_group_approach(side->group, &facts));
    side->operation.completion.done = on_collective_ended;
    return status != CULVERT_OK ? status : culvert_operation_start(&side->operation);
}

static culvert_link_t *take_handed(culvert_handover_queue_t *queue)
{
    pthread_mutex_lock(&queue->mutex);
    culvert_link_t *link = culvert_list_pop(&queue->handed);
    __atomic_store_n(&queue->has_handed, link != NULL, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&queue->mutex);
    return link;
}

CULVERT_APART unsigned culvert_handover_queue_progress(culvert_handover_queue_t *queue)
{
    unsigned started = 0;
    for (culvert_link_t *link; (link = take_handed(queue)) != NULL; started++) {
        culvert_enqueued_t *call = call_of(link);
        culvert_status_t status = CULVERT_OK;
        culvert_list_append(&queue->running, link);
        if (culvert_enqueued_is_message(call)) {
            start_message(call);
        } else if ((status = start_collective(call->host, call)) != CULVERT_OK) {
            end(call, status);
        }
    }
    return started;
}

void culvert_host_side_close(culvert_host_side_t *side)
{
    close_last(side);
    culvert_operation_free(&side->operation);
    free(side->blocks);
}
