#include "p2p/tentative.h"

/* Nanoseconds. A blocking sender has nothing else to do, and loses all the time that it waits. */
#define BLOCKING_PATIENCE 4000
/* A non-blocking one is usually waiting for its own receives, from a peer that is a little late. */
#define NON_BLOCKING_PATIENCE 500000
/* Less than the context switch that a push saves. */
#define PUSH_PATIENCE 100000
/* How long progress stays to see a promised push through, and so leave no receiver waiting. */
#define PROMISE_TIME (2 * CULVERT_MILLISECOND)

#define UNWELCOME_MESSAGES 256

typedef enum {
    WELCOME_NEVER,
    WELCOME_WITH_KERNELS, /* a launch costs a context switch, so only if there is one anyway */
    WELCOME_ALWAYS
} welcome_t;

static bool is_small(const culvert_context_t *context, uint64_t bytes)
{
    return bytes <= culvert_min(context->parameters.eager_limit, CULVERT_LOCKER_BYTES);
}

static uint64_t bit_of(size_t index)
{
    return UINT64_C(1) << index % 64;
}

static size_t index_of(const culvert_transfer_t *send)
{
    return (size_t)(send->locker - send->peer->lockers_to->all);
}

/* The first, so that few pages are ever filled. CULVERT_LOCKER_COUNT if there is none. */
static unsigned free_locker(const culvert_peer_t *peer)
{
    for (unsigned word = 0; word < CULVERT_COUNT_OF(peer->lockers_held); word++) {
        for (uint64_t left = ~peer->lockers_held[word]; left != 0; left &= left - 1) {
            const unsigned index = 64 * word + (unsigned)__builtin_ctzll(left);
            if ((peer->lockers_filled[word] & bit_of(index)) == 0 ||
                culvert_locker_state(&peer->lockers_to->all[index]) != CULVERT_LOCKER_FILLED) {
                return index;
            }
        }
    }
    return CULVERT_LOCKER_COUNT;
}

static void set_deadline(culvert_transfer_t *transfer, uint64_t patience)
{
    culvert_context_t *context = transfer->peer->context;
    transfer->deadline = culvert_now() + patience;
    context->first_deadline = culvert_list_is_empty(&context->timed)
                                  ? transfer->deadline
                                  : culvert_min(context->first_deadline, transfer->deadline);
    culvert_list_append(&context->timed, &transfer->timed);
}

/* Importing pool memory blocks, for every message anew. */
static bool maps_cheaply(const culvert_peer_t *peer, const culvert_buffer_t *buffer)
{
    const culvert_parameters_t *parameters = &peer->context->parameters;
    return culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC) &&
           parameters->mapping_cache_entries > 0 && buffer->kind != CULVERT_MEMORY_POOL &&
           culvert_buffer_refusal(buffer) == CULVERT_REASON_NONE;
}

CULVERT_APART bool culvert_tentative_is_better(culvert_peer_t *peer, const culvert_request_t *send)
{
    culvert_context_t *context = peer->context;
    const culvert_buffer_t *buffer = &send->buffer;
    const welcome_t needed = buffer->view.layout != NULL || context->large_device_requests > 0
                                 ? WELCOME_WITH_KERNELS
                                 : WELCOME_ALWAYS;
    return peer->lockers_to != NULL && send->flags == 0 && send->envelope.tag >= 0 &&
           is_small(context, buffer->bytes) && maps_cheaply(peer, buffer) &&
           culvert_exports_count_use(&context->exports, buffer) >= context->parameters.eager_uses &&
           __atomic_load_n(&peer->lockers_to->welcome, __ATOMIC_RELAXED) >= needed &&
           free_locker(peer) < CULVERT_LOCKER_COUNT;
}

void culvert_tentative_offer(culvert_transfer_t *transfer, culvert_message_body_t *body)
{
    culvert_peer_t *peer = transfer->peer;
    const culvert_context_t *context = peer->context;
    const culvert_request_t *send = transfer->request;
    const bool blocking = send->on_complete == NULL;
    const bool small = send->flags == 0 && is_small(context, send->bytes) &&
                       culvert_paths_contain(context->parameters.paths, CULVERT_PATH_EAGER);
    /* A push costs a header more, and on a one-way stream one rank does all copies anyway. */
    const bool may_push = !blocking && peer->exchanging_for > 0 && transfer->buffer.gpu->sliced &&
                          context->parameters.one_executor && context->launcher.name < peer->name;
    peer->exchanging_for -= peer->exchanging_for > 0;
    const unsigned index =
        peer->lockers_to != NULL && (small || may_push) ? free_locker(peer) : CULVERT_LOCKER_COUNT;
    if (index == CULVERT_LOCKER_COUNT) {
        return;
    }
    body->locker = index + 1;
    body->flags |= may_push ? CULVERT_READY_MAY_PUSH : 0;
    peer->lockers_held[index / 64] |= bit_of(index);
    peer->lockers_filled[index / 64] &= ~bit_of(index);
    transfer->locker = &peer->lockers_to->all[index];
    culvert_locker_set(transfer->locker, transfer->entry.key, CULVERT_LOCKER_OPEN);
    if (small) {
        set_deadline(transfer, blocking ? BLOCKING_PATIENCE : NON_BLOCKING_PATIENCE);
    }
}

bool culvert_tentative_promise(culvert_transfer_t *transfer)
{
    culvert_context_t *context = transfer->peer->context;
    if (transfer->locker == NULL || transfer->out.promised ||
        !culvert_locker_change(transfer->locker, transfer->entry.key, CULVERT_LOCKER_ASKED,
                               CULVERT_LOCKER_PUSHING)) {
        return false;
    }
    transfer->out.promised = true;
    context->promises++;
    context->promise_deadline = culvert_now() + PROMISE_TIME;
    return true;
}

void culvert_tentative_end(culvert_transfer_t *transfer)
{
    culvert_peer_t *peer = transfer->peer;
    culvert_list_remove(&transfer->timed);
    if (transfer->is_send) {
        const size_t index = index_of(transfer);
        peer->lockers_held[index / 64] &= ~bit_of(index);
        peer->context->promises -= transfer->out.promised;
    }
}

static culvert_lockers_t *lockers_from(culvert_peer_t *peer)
{
    culvert_wire_t *wire = peer->context->wire;
    if (peer->lockers_from == NULL && wire->ops->lockers_from != NULL) {
        peer->lockers_from = wire->ops->lockers_from(wire, peer->name);
    }
    return peer->lockers_from;
}

CULVERT_APART culvert_status_t culvert_tentative_take(const culvert_arrival_t *arrival,
                                                      const void **data)
{
    const culvert_message_body_t *body = &arrival->header.message;
    culvert_lockers_t *lockers = lockers_from(arrival->peer);
    culvert_locker_t *locker = lockers != NULL ? &lockers->all[body->locker - 1] : NULL;
    *data = NULL;
    if (locker != NULL &&
        culvert_locker_change(locker, body->id, CULVERT_LOCKER_OPEN, CULVERT_LOCKER_TAKEN)) {
        return CULVERT_OK;
    }
    if (locker == NULL || body->bytes > CULVERT_LOCKER_BYTES ||
        !culvert_locker_change(locker, body->id, CULVERT_LOCKER_FILLED, CULVERT_LOCKER_FILLED)) {
        return CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "its sender has given it up");
    }
    *data = lockers->data[body->locker - 1];
    return CULVERT_OK;
}

void culvert_tentative_empty(const culvert_arrival_t *arrival)
{
    const culvert_message_body_t *body = &arrival->header.message;
    culvert_locker_set(&arrival->peer->lockers_from->all[body->locker - 1], body->id,
                       CULVERT_LOCKER_FREE);
}

static void set_welcome(culvert_peer_t *peer, welcome_t welcome)
{
    culvert_lockers_t *lockers = lockers_from(peer);
    /* The sender reads it for every message, so it is written only to change it. */
    if (lockers != NULL && __atomic_load_n(&lockers->welcome, __ATOMIC_RELAXED) != welcome) {
        __atomic_store_n(&lockers->welcome, welcome, __ATOMIC_RELAXED);
    }
}

CULVERT_APART void culvert_tentative_note_eager(culvert_peer_t *peer,
                                                const culvert_buffer_t *buffer)
{
    const culvert_context_t *context = peer->context;
    /* Copy engines need no context switch. Kernels need none only if one process runs them all. */
    const uint64_t crowd =
        culvert_max((uint64_t)context->gpus.visible, context->parameters.one_executor ? 2 : 1);
    const bool switches = buffer->gpu->sliced && context->launcher.node_size > crowd;
    peer->unwelcome_for -= peer->unwelcome_for > 0;
    set_welcome(peer, peer->unwelcome_for > 0 || !maps_cheaply(peer, buffer) ? WELCOME_NEVER
                      : switches                                             ? WELCOME_WITH_KERNELS
                                                                             : WELCOME_ALWAYS);
}

void culvert_tentative_note_unmapped(culvert_peer_t *peer)
{
    peer->unwelcome_for = UNWELCOME_MESSAGES;
    set_welcome(peer, WELCOME_NEVER);
}

void culvert_tentative_ask(culvert_transfer_t *transfer)
{
    culvert_locker_set(transfer->locker, transfer->their_id, CULVERT_LOCKER_ASKED);
    set_deadline(transfer, PUSH_PATIENCE);
}

/* If the download fails, the message is left to its receiver, like a large one. */
static bool fill(culvert_transfer_t *transfer)
{
    culvert_peer_t *peer = transfer->peer;
    const size_t index = index_of(transfer);
    const culvert_buffer_t room =
        culvert_host_buffer(peer->lockers_to->data[index], transfer->buffer.bytes);
    if (culvert_locker_state(transfer->locker) != CULVERT_LOCKER_OPEN ||
        culvert_engine_copy_now(&peer->context->engine, &room, &transfer->buffer, room.bytes) !=
            CULVERT_OK ||
        !culvert_locker_change(transfer->locker, transfer->entry.key, CULVERT_LOCKER_OPEN,
                               CULVERT_LOCKER_FILLED)) {
        return false;
    }
    peer->lockers_filled[index / 64] |= bit_of(index);
    culvert_transfer_finish(transfer, CULVERT_OK);
    return true;
}

static bool pull_instead(culvert_transfer_t *transfer)
{
    if (!culvert_locker_change(transfer->locker, transfer->their_id, CULVERT_LOCKER_ASKED,
                               CULVERT_LOCKER_TAKEN)) {
        return false;
    }
    culvert_incoming_pull(transfer);
    return true;
}

CULVERT_APART unsigned culvert_tentative_progress(culvert_context_t *context)
{
    const uint64_t now = culvert_now();
    if (now < context->first_deadline) {
        return 0;
    }
    unsigned taken_back = 0;
    /* Once a sender has proved to be away, all its messages are pulled, and so share a launch. */
    const culvert_peer_t *away = NULL;
    context->first_deadline = UINT64_MAX;
    CULVERT_LIST_EACH(link, &context->timed) {
        culvert_transfer_t *transfer = CULVERT_CONTAINER(link, culvert_transfer_t, timed);
        if (now < transfer->deadline && (transfer->is_send || transfer->peer != away)) {
            context->first_deadline = culvert_min(context->first_deadline, transfer->deadline);
            continue;
        }
        culvert_list_remove(link);
        const bool taken = transfer->is_send ? fill(transfer) : pull_instead(transfer);
        away = taken && !transfer->is_send ? transfer->peer : away;
        taken_back += taken;
        culvert_transfer_settle(transfer);
    }
    return taken_back;
}
