#include "model.h"

#include "unit.h"

#define MOST_OPERATIONS 8192
#define GUARD 0xa5
#define PATIENCE 2000000

typedef struct operation {
    culvert_request_t request;
    culvert_callback_t callback;
    int rank;
    int peer; /* or CULVERT_ANY */
    bool strided;
    bool done;
    bool on_device;
    unsigned char *memory;     /* where the processor reaches the buffer */
    struct operation *partner; /* by the model */
    /* A message is delivered by the wire, and visible once all before it are. */
    bool delivered;
    bool visible;
    bool holds_credit;
    bool withdrawn; /* a receive that was cancelled, or whose peer died */
} operation_t;

static struct {
    operation_t sends[MOST_OPERATIONS];
    operation_t receives[MOST_OPERATIONS];
    int send_count;
    int receive_count;
    int arrival_order[MOST_OPERATIONS];
    int arrivals;
    uint64_t held[NETWORK_RANKS][NETWORK_RANKS];
    bool knows_of_death[NETWORK_RANKS][NETWORK_RANKS];
    bool any_died;
    model_memory_t memory;
    bool stopped[NETWORK_RANKS];
    uint64_t credit_limit;
    culvert_layout_t every_other_byte;
} model;

static unsigned char byte_of(const operation_t *send, size_t index)
{
    return (unsigned char)((size_t)(send - model.sends) * 37 + index * 11 + index / 256);
}

static bool matches(const culvert_envelope_t *wanted, int rank, const operation_t *send)
{
    const culvert_envelope_t *sent = &send->request.envelope;
    return send->peer == rank && send->partner == NULL && wanted->comm_id == sent->comm_id &&
           (wanted->source == CULVERT_ANY || wanted->source == sent->source) &&
           (wanted->tag == CULVERT_ANY ? sent->tag >= 0 : wanted->tag == sent->tag);
}

static void pair(operation_t *send, operation_t *receive)
{
    send->partner = receive;
    receive->partner = send;
    if (send->holds_credit) {
        model.held[send->peer][send->rank] -= culvert_eager_cost(send->request.bytes);
    }
}

static operation_t *first_waiting(const culvert_envelope_t *wanted, int rank)
{
    for (int i = 0; i < model.arrivals; i++) {
        if (matches(wanted, rank, &model.sends[model.arrival_order[i]])) {
            return &model.sends[model.arrival_order[i]];
        }
    }
    return NULL;
}

static void make_visible(operation_t *send)
{
    send->visible = true;
    model.arrival_order[model.arrivals++] = (int)(send - model.sends);
    for (operation_t *receive = model.receives; receive < model.receives + model.receive_count;
         receive++) {
        if (receive->partner == NULL && !receive->withdrawn &&
            matches(&receive->request.envelope, receive->rank, send)) {
            pair(send, receive);
            return;
        }
    }
}

static void on_delivery(int label, bool carries_data)
{
    operation_t *delivered = &model.sends[label];
    if (model.stopped[delivered->peer] || model.knows_of_death[delivered->peer][delivered->rank]) {
        return;
    }
    delivered->delivered = true;
    delivered->holds_credit = carries_data;
    uint64_t *held = &model.held[delivered->peer][delivered->rank];
    *held += carries_data ? culvert_eager_cost(delivered->request.bytes) : 0;
    if (*held > model.credit_limit) {
        fail_msg("the receiver holds more than the credit limit");
    }
    for (operation_t *send = model.sends; send < model.sends + model.send_count; send++) {
        if (send->rank == delivered->rank && send->peer == delivered->peer && !send->visible) {
            if (!send->delivered) {
                return;
            }
            make_visible(send);
        }
    }
}

static void on_death(int rank, int dead)
{
    model.knows_of_death[rank][dead] = true;
    model.any_died = true;
    for (operation_t *receive = model.receives; receive < model.receives + model.receive_count;
         receive++) {
        receive->withdrawn |=
            receive->rank == rank && receive->peer == dead && receive->partner == NULL;
    }
}

static culvert_runtime_t *runtime_of(int rank)
{
    return &network.nodes[rank].runtime;
}

/* The buffer is the application's again, and it overwrites it. */
static void reuse_buffer(operation_t *operation)
{
    if (!operation->on_device) {
        free(operation->memory);
    } else if (operation->memory != NULL) {
        memset(operation->memory, 0, 2 * operation->request.bytes + 1);
    }
    operation->memory = NULL;
}

static void on_complete(culvert_request_t *request)
{
    operation_t *operation = CULVERT_CONTAINER(request, operation_t, request);
    culvert_core_defer(&runtime_of(operation->rank)->core, &operation->callback);
}

static void on_sent(culvert_callback_t *callback)
{
    operation_t *send = CULVERT_CONTAINER(callback, operation_t, callback);
    const culvert_request_t *request = &send->request;
    assert_false(send->done);
    send->done = true;
    if (request->status != CULVERT_OK) {
        assert_true(network.nodes[send->peer].dead);
    } else if (request->flags & CULVERT_REQUEST_SYNCHRONOUS) {
        assert_true(send->partner != NULL || model.stopped[send->peer]);
    }
    reuse_buffer(send);
}

static void check_data(const operation_t *receive)
{
    const operation_t *send = receive->partner;
    const culvert_request_t *request = &receive->request;
    const size_t bytes = culvert_min(send->request.bytes, request->bytes);
    const size_t step = receive->strided ? 2 : 1;
    assert_int_equal(request->status,
                     bytes < send->request.bytes ? CULVERT_ERROR_TRUNCATED : CULVERT_OK);
    if (request->match.source != send->rank || request->match.tag != send->request.envelope.tag ||
        request->match.bytes != bytes) {
        fail_msg("a receive got another message than the model's");
    }
    for (size_t i = 0; i <= request->bytes * step; i++) {
        const size_t index = step == 1 ? i : i / 2;
        if (receive->memory[i] !=
            (index * step == i && index < bytes ? byte_of(send, index) : GUARD)) {
            fail_msg("a receive got another message than the model's, at byte %zu", i);
        }
    }
}

static void on_received(culvert_callback_t *callback)
{
    operation_t *receive = CULVERT_CONTAINER(callback, operation_t, callback);
    const culvert_request_t *request = &receive->request;
    assert_false(receive->done);
    receive->done = true;
    if (receive->partner == NULL) {
        if (!receive->withdrawn) {
            fail_msg("a receive got another message than the model's, which has none for it");
        }
        assert_true(request->cancelled || request->status == CULVERT_ERROR_WIRE);
    } else if (request->status != CULVERT_ERROR_WIRE ||
               /* A device message also fails if its executor dies during the copy. */
               !(network.nodes[receive->partner->rank].dead ||
                 (receive->on_device && model.any_died))) {
        check_data(receive);
    }
    reuse_buffer(receive);
}

static void prepare(operation_t *operation, int rank, int peer, size_t bytes, bool strided)
{
    *operation = (operation_t){.rank = rank, .peer = peer, .strided = strided};
    void *address = NULL;
    operation->on_device = model.memory != MODEL_HOST;
    operation->memory = operation->on_device
                            ? device_allocate(model.memory, rank, 2 * bytes + 1, &address)
                            : (address = malloc(2 * bytes + 1));
    assert_non_null(operation->memory);
    memset(operation->memory, GUARD, 2 * bytes + 1);
    operation->request = (culvert_request_t){
        .view = {.base = (uintptr_t)address, .layout = strided ? &model.every_other_byte : NULL},
        .bytes = bytes,
        .host_reason = CULVERT_REASON_HOST_END,
        .on_complete = on_complete,
        .peer = peer == CULVERT_ANY ? CULVERT_ANY_PEER : (uint64_t)peer};
}

int model_send(int from, int to, uint32_t comm_id, int tag, size_t bytes, unsigned flags,
               bool strided)
{
    assert_true(model.send_count < MOST_OPERATIONS);
    const int number = model.send_count++;
    operation_t *send = &model.sends[number];
    prepare(send, from, to, bytes, strided);
    for (size_t i = 0; i < bytes; i++) {
        send->memory[strided ? 2 * i : i] = byte_of(send, i);
    }
    send->request.envelope = (culvert_envelope_t){comm_id, from, tag};
    send->request.flags = flags;
    send->callback.call = on_sent;
    if (from == to) {
        make_visible(send);
    }
    network.label = number;
    culvert_runtime_t *sender = runtime_of(from);
    culvert_core_lock(&sender->core);
    if (flags == 0 && !strided && number % 2 == 0 &&
        culvert_send_at_once(&sender->p2p, (uint64_t)to, &send->request.envelope,
                             culvert_view_pointer(send->request.view), bytes)) {
        on_sent(&send->callback);
    } else {
        culvert_send(&sender->p2p, &send->request);
    }
    culvert_core_unlock(&sender->core);
    return number;
}

void model_receive(int rank, uint32_t comm_id, int source, int tag, size_t room, bool strided)
{
    assert_true(model.receive_count < MOST_OPERATIONS);
    operation_t *receive = &model.receives[model.receive_count++];
    prepare(receive, rank, source, room, strided);
    receive->request.envelope = (culvert_envelope_t){comm_id, source, tag};
    receive->callback.call = on_received;
    operation_t *send = first_waiting(&receive->request.envelope, rank);
    if (send != NULL) {
        pair(send, receive);
    }
    receive->withdrawn =
        send == NULL && source != CULVERT_ANY && model.knows_of_death[rank][source];
    culvert_core_lock(&runtime_of(rank)->core);
    culvert_receive(&runtime_of(rank)->p2p, &receive->request);
    culvert_core_unlock(&runtime_of(rank)->core);
}

void model_probe(int rank, uint32_t comm_id, int source, int tag)
{
    const culvert_envelope_t wanted = {comm_id, source, tag};
    const operation_t *send = first_waiting(&wanted, rank);
    culvert_match_t match;
    const culvert_status_t status =
        culvert_probe(&runtime_of(rank)->p2p, wanted, CULVERT_ANY_PEER, &match, NULL);
    if (status != (send != NULL ? CULVERT_OK : CULVERT_PENDING) ||
        (send != NULL && (match.source != send->rank || match.bytes != send->request.bytes))) {
        fail_msg("a probe got another message than the model's");
    }
}

void model_cancel(int rank)
{
    for (int i = model.receive_count - 1; i >= 0; i--) {
        operation_t *receive = &model.receives[i];
        if (receive->rank == rank && !receive->done) {
            receive->withdrawn = receive->partner == NULL;
            culvert_core_lock(&runtime_of(rank)->core);
            culvert_cancel(&receive->request);
            culvert_core_unlock(&runtime_of(rank)->core);
            assert_int_equal(receive->request.cancelled, receive->withdrawn);
            return;
        }
    }
}

void model_use_memory(model_memory_t memory)
{
    model.memory = memory;
}

bool model_send_is_complete(int message)
{
    return model.sends[message].done;
}

void model_stop(int rank)
{
    model.stopped[rank] = true;
}

static bool is_settled(void)
{
    for (operation_t *send = model.sends; send < model.sends + model.send_count; send++) {
        const bool receiver_lives = !network.nodes[send->peer].dead;
        const bool sender_lives = !network.nodes[send->rank].dead;
        if (send->visible && send->partner == NULL && receiver_lives) {
            const culvert_envelope_t *sent = &send->request.envelope;
            model_receive(send->peer, sent->comm_id, sent->source, sent->tag, send->request.bytes,
                          false);
            return false;
        }
        if ((sender_lives && !send->done) || (sender_lives && receiver_lives && !send->visible) ||
            (receiver_lives && send->partner != NULL && !send->partner->done)) {
            return false;
        }
    }
    return true;
}

void model_settle(void)
{
    for (int step = 0; !is_settled(); step++) {
        if (step == PATIENCE) {
            fail_msg("it hangs");
        }
        for (int turn = 0; turn < 4 * NETWORK_RANKS; turn++) {
            if (!network.nodes[turn % NETWORK_RANKS].dead) {
                culvert_progress(runtime_of(turn % NETWORK_RANKS));
            }
        }
    }
    for (const operation_t *receive = model.receives;
         receive < model.receives + model.receive_count; receive++) {
        assert_true(receive->done || !receive->withdrawn || network.nodes[receive->rank].dead);
    }
}

void model_open(uint64_t seed, const culvert_parameters_t *parameters, uint64_t first_count)
{
    static const culvert_run_t one_byte = {.length = 1, .count = {1, 1}};
    model.send_count = model.receive_count = model.arrivals = 0;
    model.any_died = false;
    model.memory = MODEL_HOST;
    memset(model.held, 0, sizeof model.held);
    memset(model.knows_of_death, 0, sizeof model.knows_of_death);
    memset(model.stopped, 0, sizeof model.stopped);
    model.credit_limit = parameters->eager_credit;
    assert_int_equal(culvert_layout_init(&model.every_other_byte, &one_byte, 1, 2), CULVERT_OK);
    network_open(seed, parameters);
    network.on_delivery = on_delivery;
    network.on_death = on_death;
    if (first_count > 0) {
        network_start_counters(first_count);
    }
}

void model_close(void)
{
    network_close();
    for (int i = 0; i < model.send_count; i++) {
        reuse_buffer(&model.sends[i]);
    }
    for (int i = 0; i < model.receive_count; i++) {
        reuse_buffer(&model.receives[i]);
    }
    device_free_all();
}
