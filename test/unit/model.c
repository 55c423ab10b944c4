#include "model.h"

#include "unit.h"

#define MOST_OPERATIONS 8192
#define GUARD 0xa5
#define PATIENCE 2000000

typedef struct operation {
    culvert_request_t request;
    int rank;
    int peer; /* or CULVERT_ANY */
    bool strided;
    bool done;
    unsigned char *memory;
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
    bool mourns[NETWORK_RANKS][NETWORK_RANKS];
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
    if (model.stopped[delivered->peer] || model.mourns[delivered->peer][delivered->rank]) {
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
    model.mourns[rank][dead] = true;
    for (operation_t *receive = model.receives; receive < model.receives + model.receive_count;
         receive++) {
        receive->withdrawn |=
            receive->rank == rank && receive->peer == dead && receive->partner == NULL;
    }
}

static void on_sent(culvert_request_t *request)
{
    operation_t *send = CULVERT_CONTAINER(request, operation_t, request);
    assert_false(send->done);
    send->done = true;
    if (request->status != CULVERT_OK) {
        assert_true(network.nodes[send->peer].dead);
    } else if (request->flags & CULVERT_REQUEST_SYNCHRONOUS) {
        assert_true(send->partner != NULL || model.stopped[send->peer]);
    }
    /* The buffer may be reused now. */
    free(send->memory);
    send->memory = NULL;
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
        if (receive->memory[i] !=
            (i % step == 0 && i / step < bytes ? byte_of(send, i / step) : GUARD)) {
            fail_msg("a receive got another message than the model's, at byte %zu", i);
        }
    }
}

static void on_received(culvert_request_t *request)
{
    operation_t *receive = CULVERT_CONTAINER(request, operation_t, request);
    assert_false(receive->done);
    receive->done = true;
    if (receive->partner == NULL) {
        if (!receive->withdrawn) {
            fail_msg("a receive got another message than the model's, which has none for it");
        }
        assert_true(request->cancelled || request->status == CULVERT_ERROR_WIRE);
    } else if (request->status != CULVERT_ERROR_WIRE ||
               !network.nodes[receive->partner->rank].dead) {
        check_data(receive);
    }
    free(receive->memory);
    receive->memory = NULL;
}

static void prepare(operation_t *operation, int rank, int peer, size_t bytes, bool strided)
{
    *operation = (operation_t){.rank = rank, .peer = peer, .strided = strided};
    operation->memory = malloc(2 * bytes + 1);
    assert_non_null(operation->memory);
    memset(operation->memory, GUARD, 2 * bytes + 1);
    operation->request =
        (culvert_request_t){.view = {.base = (uintptr_t)operation->memory,
                                     .layout = strided ? &model.every_other_byte : NULL},
                            .bytes = bytes,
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
    send->request.on_complete = on_sent;
    if (from == to) {
        make_visible(send);
    }
    network.label = number;
    culvert_context_t *sender = &network.nodes[from].context;
    if (flags == 0 && !strided && number % 2 == 0 &&
        culvert_send_at_once(sender, (uint64_t)to, &send->request.envelope, send->memory, bytes)) {
        on_sent(&send->request);
    } else {
        culvert_send(sender, &send->request);
    }
    return number;
}

void model_receive(int rank, uint32_t comm_id, int source, int tag, size_t room, bool strided)
{
    assert_true(model.receive_count < MOST_OPERATIONS);
    operation_t *receive = &model.receives[model.receive_count++];
    prepare(receive, rank, source, room, strided);
    receive->request.envelope = (culvert_envelope_t){comm_id, source, tag};
    receive->request.on_complete = on_received;
    operation_t *send = first_waiting(&receive->request.envelope, rank);
    if (send != NULL) {
        pair(send, receive);
    }
    receive->withdrawn = send == NULL && source != CULVERT_ANY && model.mourns[rank][source];
    culvert_receive(&network.nodes[rank].context, &receive->request);
}

void model_probe(int rank, uint32_t comm_id, int source, int tag)
{
    const culvert_envelope_t wanted = {comm_id, source, tag};
    const operation_t *send = first_waiting(&wanted, rank);
    culvert_match_t match;
    const culvert_status_t status =
        culvert_probe(&network.nodes[rank].context, wanted, CULVERT_ANY_PEER, &match, NULL);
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
            culvert_cancel(&network.nodes[rank].context, &receive->request);
            assert_int_equal(receive->request.cancelled, receive->withdrawn);
            return;
        }
    }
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
                culvert_context_progress(&network.nodes[turn % NETWORK_RANKS].context);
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
    memset(model.held, 0, sizeof model.held);
    memset(model.mourns, 0, sizeof model.mourns);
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
        free(model.sends[i].memory);
    }
    for (int i = 0; i < model.receive_count; i++) {
        free(model.receives[i].memory);
    }
}
