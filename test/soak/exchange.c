/*
 * The steps of point-to-point messages. Every rank starts its ends in the order of the one plan, so
 * blocking calls cannot deadlock, and a receive with one wildcard has only one possible match.
 */
#include "message.h"

#define MOST_MESSAGES 96
#define MOST_ENDS (2 * MOST_MESSAGES)
#define LARGEST_BUFFERED (64 * KIB)
#define LARGEST_IN_WINDOW (128 * KIB)
#define FUNNELLED_PER_RANK 3

typedef struct {
    end_t ends[MOST_ENDS];
    int count;
} batch_t;

static bool is_at(const message_t *message, int own, int other)
{
    return rank == own && message->circle->peers[other] != MPI_UNDEFINED;
}

static bool receive_waits(const message_t *message)
{
    return message->receive_form == CULVERT_FORM_BLOCKING || message->probe != NO_PROBE;
}

/* Adds this rank's ends of a message, if it has any. */
static void add(worker_t *worker, batch_t *batch, const message_t *message)
{
    const bool send_first = receive_waits(message);
    for (int turn = 0; turn < 2; turn++) {
        const bool sends = (turn == 0) == send_first;
        if (sends ? is_at(message, message->source, message->target)
                  : is_at(message, message->target, message->source)) {
            end_create(worker, &batch->ends[batch->count++], message, sends);
        }
    }
}

static void choose_calls(uint64_t *plan, message_t *message)
{
    message->mode = below(plan, 2) ? STANDARD : below(plan, MODE_COUNT);
    message->send_form = below(plan, CULVERT_FORM_COUNT);
    message->receive_form = below(plan, CULVERT_FORM_COUNT);
    message->probe = below(plan, 2) ? NO_PROBE : below(plan, PROBE_COUNT);
    if (message->probe >= MATCHED_PROBE && message->receive_form == CULVERT_FORM_PERSISTENT) {
        message->receive_form = CULVERT_FORM_NON_BLOCKING;
    }
    if (message->mode == BUFFERED ? message->bytes > LARGEST_BUFFERED
                                  : message->mode == READY && receive_waits(message)) {
        message->mode = STANDARD;
    }
    if (message->source == message->target && receive_waits(message) &&
        message->send_form == CULVERT_FORM_BLOCKING) {
        message->send_form = CULVERT_FORM_NON_BLOCKING;
    }
    const int wildcard = below(plan, 4);
    message->any_source = wildcard == 0;
    message->any_tag = wildcard == 1;
}

/* One of MPI's calls that complete requests. Returns how many it completed. */
static int complete_some(int way, int count, MPI_Request *requests, int *indices,
                         MPI_Status *statuses)
{
    int done = 1;
    switch (way) {
    case 0:
        MPI_Waitany(count, requests, indices, statuses);
        return 1;
    case 1:
        MPI_Testany(count, requests, indices, &done, statuses);
        return done;
    case 2:
        MPI_Waitsome(count, requests, &done, indices, statuses);
        return done;
    case 3:
        MPI_Testsome(count, requests, &done, indices, statuses);
        return done;
    case 4:
        MPI_Testall(count, requests, &done, statuses);
        break;
    default:
        MPI_Waitall(count, requests, statuses);
    }
    for (int i = 0; i < count; i++) {
        indices[i] = i;
    }
    return done ? count : 0;
}

/* Each end is checked as soon as MPI says that it is complete. */
static void complete_all(worker_t *worker, end_t **pending, int count)
{
    const int way = below(&worker->whim, 6);
    MPI_Request requests[MOST_ENDS];
    MPI_Status statuses[MOST_ENDS];
    int indices[MOST_ENDS];
    for (int i = 0; i < count; i++) {
        requests[i] = pending[i]->request;
    }
    ANNOUNCE(worker, "completing %d requests, in way %d", count, way);
    for (int left = count; left > 0;) {
        const int done = complete_some(way, count, requests, indices, statuses);
        for (int i = 0; i < done; i++) {
            end_t *end = pending[indices[i]];
            end->request = requests[indices[i]];
            end->status = statuses[i];
            end_check(worker, end);
        }
        left -= done;
        if (done > 0 && left > 0) {
            remark(worker, "completing the last %d of %d requests, in way %d", left, count, way);
        }
    }
}

/* Later passes find their buffers mapped, and start their persistent requests again. */
static void run(worker_t *worker, batch_t *batch, int passes)
{
    for (int pass = 0; pass < passes; pass++) {
        end_t *pending[MOST_ENDS];
        int count = 0;
        for (int i = 0; i < batch->count; i++) {
            end_fill(&batch->ends[i]);
        }
        dawdle(worker);
        for (end_t *end = batch->ends; end < batch->ends + batch->count; end++) {
            end_start(worker, end);
            if (end->request != MPI_REQUEST_NULL) {
                pending[count++] = end;
            } else {
                end_check(worker, end);
            }
        }
        dawdle(worker);
        complete_all(worker, pending, count);
    }
    for (int i = 0; i < batch->count; i++) {
        end_free(&batch->ends[i]);
    }
}

static message_t plan_between_any(worker_t *worker, const circle_t *circle, size_t largest)
{
    const int source = below(&worker->plan, ranks);
    const int distance = below(&worker->plan, 8) == 0 ? 0 : 1 + below(&worker->plan, ranks - 1);
    return message_plan(worker, circle, source, (source + distance) % ranks, largest);
}

void step_exchange(worker_t *worker)
{
    batch_t batch = {.count = 0};
    const circle_t *circles[2];
    circles[0] = random_circle(worker);
    circles[1] = random_circle(worker);
    for (int left = 1 + below(&worker->plan, 4 * ranks); left > 0; left--) {
        message_t message = plan_between_any(worker, circles[left % 2], options.largest);
        choose_calls(&worker->plan, &message);
        add(worker, &batch, &message);
    }
    run(worker, &batch, 1 + below(&worker->plan, 3));
}

/* Many transfers pending at once, with one tag, so that only their order tells them apart. */
void step_window(worker_t *worker)
{
    batch_t batch = {.count = 0};
    const circle_t *circle = random_circle(worker);
    const size_t largest = culvert_min(options.largest, LARGEST_IN_WINDOW);
    const message_t first = plan_between_any(worker, circle, largest);
    const bool one_pair = below(&worker->plan, 2);
    const bool one_size = below(&worker->plan, 2);
    const culvert_form_t form =
        below(&worker->plan, 3) == 0 ? CULVERT_FORM_PERSISTENT : CULVERT_FORM_NON_BLOCKING;
    for (int left = 8 + below(&worker->plan, MOST_MESSAGES - 7); left > 0; left--) {
        message_t message = one_pair
                                ? message_plan(worker, circle, first.source, first.target, largest)
                                : plan_between_any(worker, circle, largest);
        message.tag = first.tag;
        message.bytes = one_size ? first.bytes : message.bytes;
        message.derived = one_size ? first.derived : message.derived;
        message.send_form = message.receive_form = form;
        add(worker, &batch, &message);
    }
    run(worker, &batch, 1 + below(&worker->plan, 2));
}

/* MPI_Sendrecv round all ranks. */
void step_shift(worker_t *worker)
{
    const circle_t *circle = &worker->circles[below(&worker->plan, WHOLE_CIRCLES)];
    const int distance = below(&worker->plan, ranks);
    end_t send = {0};
    end_t receive = {0};
    for (int source = 0; source < ranks; source++) {
        const message_t message =
            message_plan(worker, circle, source, (source + distance) % ranks, options.largest);
        if (rank == message.source) {
            end_create(worker, &send, &message, true);
        }
        if (rank == message.target) {
            end_create(worker, &receive, &message, false);
        }
    }
    for (int passes = 1 + below(&worker->plan, 3); passes > 0; passes--) {
        end_fill(&send);
        end_fill(&receive);
        ANNOUNCE(worker, "MPI_Sendrecv to the rank %d ahead, on %s", distance, circle->name);
        MPI_Sendrecv(end_address(&send), send.from.count, send.from.type, end_peer(&send),
                     send.message.tag, end_address(&receive), receive.to.count, receive.to.type,
                     end_peer(&receive), receive.message.tag, circle->comm, &receive.status);
        end_check(worker, &send);
        end_check(worker, &receive);
    }
    end_free(&receive);
    end_free(&send);
}

/* Takes whatever comes first, which must be the earliest that its sender has left. */
static void receive_from_anyone(worker_t *worker, batch_t *batch, const circle_t *circle)
{
    MPI_Message matched;
    MPI_Status status;
    ANNOUNCE(worker, "a probe with both wildcards, on %s", circle->name);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, circle->comm, &matched, &status);
    end_t *end = batch->ends;
    while (end < batch->ends + batch->count &&
           (end->from.type == MPI_DATATYPE_NULL || end_peer(end) != status.MPI_SOURCE)) {
        end++;
    }
    CHECK(end < batch->ends + batch->count);
    end_fill(end);
    MPI_Mrecv(end_address(end), end->to.count, end->to.type, &matched, &end->status);
    end_check(worker, end);
    end_free(end);
}

/* All send to one rank, which names neither source nor tag. */
void step_funnel(worker_t *worker)
{
    batch_t batch = {.count = 0};
    const circle_t *circle = random_circle(worker);
    const int target = below(&worker->plan, ranks);
    for (int i = 0; i < FUNNELLED_PER_RANK * ranks; i++) {
        message_t message = message_plan(worker, circle, i % ranks, target, options.largest);
        message.send_form = below(&worker->plan, CULVERT_FORM_COUNT);
        if (message.source != target) {
            add(worker, &batch, &message);
        }
    }
    if (rank != target) {
        run(worker, &batch, 1);
    }
    for (int i = 0; rank == target && i < batch.count; i++) {
        receive_from_anyone(worker, &batch, circle);
    }
    /* So that no message of a later step can match. */
    ANNOUNCE(worker, "a barrier on %s", circle->name);
    MPI_Barrier(circle->comm);
}

void step_cancel(worker_t *worker)
{
    message_t message = message_plan(worker, random_circle(worker), 0, rank, options.largest);
    message.any_source = true;
    message.receive_form = CULVERT_FORM_NON_BLOCKING;
    end_t end;
    int cancelled = 0;
    end_create(worker, &end, &message, false);
    end_fill(&end);
    end_start(worker, &end);
    MPI_Cancel(&end.request);
    MPI_Wait(&end.request, &end.status);
    MPI_Test_cancelled(&end.status, &cancelled);
    CHECK(cancelled);
    buffer_check(&end.buffer, end.buffer.bytes, ~end.message.seed);
    end_free(&end);
}
