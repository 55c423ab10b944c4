#include "message.h"

/* Every MPI has tags up to this, and a round needs fewer. */
#define TAG_LIMIT 32767
#define MOST_SPREAD 4

message_t message_plan(worker_t *worker, const circle_t *circle, int source, int target,
                       size_t largest)
{
    message_t message = {.circle = circle, .source = source, .target = target};
    CHECK(worker->next_tag < TAG_LIMIT);
    message.tag = worker->next_tag++;
    message.bytes = below(&worker->plan, 40) == 0 ? 0 : random_size(&worker->plan, largest);
    message.derived = message.bytes > 0 && below(&worker->plan, 3) == 0;
    message.seed = next_random(&worker->plan);
    return message;
}

static shape_t random_shape(uint64_t *seed, const end_t *end, size_t bytes)
{
    MPI_Datatype type;
    if (end->message.derived) {
        type = random_type(seed, end->unit, below(seed, 3));
    } else {
        MPI_Type_dup(end->unit, &type);
    }
    shape_t shape = shape_of(type, (int)bytes);
    shape.span = shape.count > 0 ? shape.span : 0;
    return shape;
}

static void free_shapes(end_t *end)
{
    MPI_Type_free(&end->from.type);
    MPI_Type_free(&end->to.type);
}

/* Both ends draw the same two shapes. Sparse ones carry less, so that they fit in memory. */
static void choose_shapes(end_t *end)
{
    const MPI_Datatype units[] = {MPI_BYTE, MPI_SHORT, MPI_FLOAT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX};
    uint64_t seed = end->message.seed;
    end->unit = units[below(&seed, CULVERT_COUNT_OF(units))];
    for (size_t bytes = end->message.bytes;; bytes = culvert_divide_up(bytes, 2)) {
        end->from = random_shape(&seed, end, bytes);
        const size_t slack = below(&seed, 4) == 0 ? random_size(&seed, KIB) : 0;
        end->to = random_shape(&seed, end, end->from.bytes + slack);
        if (culvert_max(end->from.span, end->to.span) <= MOST_SPREAD * options.largest) {
            return;
        }
        free_shapes(end);
    }
}

static const shape_t *shape_at(const end_t *end)
{
    return end->sends ? &end->from : &end->to;
}

static int unit_bytes(const end_t *end)
{
    int bytes = 0;
    MPI_Type_size(end->unit, &bytes);
    return bytes;
}

void end_create(worker_t *worker, end_t *end, const message_t *message, bool sends)
{
    *end = (end_t){.message = *message, .sends = sends, .request = MPI_REQUEST_NULL};
    choose_shapes(end);
    end->buffer = shelf_take(worker, shape_at(end)->span, unit_bytes(end));
}

void end_fill(end_t *end)
{
    const uint64_t seed = ++end->message.seed;
    buffer_fill(&end->buffer, end->buffer.bytes, end->sends ? seed : ~seed);
}

void *end_address(const end_t *end)
{
    return end->buffer.data - shape_at(end)->low;
}

int end_peer(const end_t *end)
{
    return end->message.circle->peers[end->sends ? end->message.target : end->message.source];
}

static void describe(worker_t *worker, const end_t *end)
{
    static const char *const modes[] = {"standard", "synchronous", "buffered", "ready"};
    static const char *const probes[] = {"plain", "MPI_Probe", "MPI_Iprobe", "MPI_Mprobe",
                                         "MPI_Improbe"};
    const message_t *message = &end->message;
    remark(worker, "a %s %s %s of %d bytes%s in %s memory, from rank %d%s to %d, tag %d%s, on %s",
           culvert_form_name(end->sends ? message->send_form : message->receive_form),
           end->sends ? modes[message->mode] : probes[message->probe],
           end->sends ? "send" : "receive", end->from.bytes,
           message->derived ? " of a derived type" : "", memory_kind_name(end->buffer.kind),
           message->source, message->any_source ? " (any)" : "", message->target, message->tag,
           message->any_tag ? " (any)" : "", message->circle->name);
}

/* A ready send may start only once its receive has. The word goes the other way, in its place in
 * the order of all messages, so no wildcard can take it. */
static bool needs_word(const end_t *end)
{
    return end->message.mode == READY && end->message.source != end->message.target;
}

static void start_send(end_t *end)
{
    static __typeof__(MPI_Send) *const blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    static __typeof__(MPI_Isend) *const others[][MODE_COUNT] = {
        [CULVERT_FORM_NON_BLOCKING] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend},
        [CULVERT_FORM_PERSISTENT] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
                                     MPI_Rsend_init}};
    const message_t *message = &end->message;
    MPI_Comm comm = message->circle->comm;
    if (needs_word(end)) {
        MPI_Recv(NULL, 0, MPI_BYTE, end_peer(end), TAG_LIMIT, comm, MPI_STATUS_IGNORE);
    }
    if (message->send_form == CULVERT_FORM_BLOCKING) {
        blocking[message->mode](end_address(end), end->from.count, end->from.type, end_peer(end),
                                message->tag, comm);
    } else if (end->request == MPI_REQUEST_NULL) {
        others[message->send_form][message->mode](end_address(end), end->from.count, end->from.type,
                                                  end_peer(end), message->tag, comm, &end->request);
    }
    if (message->send_form == CULVERT_FORM_PERSISTENT) {
        MPI_Start(&end->request);
    }
}

static void check_status(const end_t *end, const MPI_Status *status)
{
    int elements = 0;
    MPI_Get_elements(status, end->unit, &elements);
    CHECK_EQUAL(status->MPI_SOURCE, end_peer(end));
    CHECK_EQUAL(status->MPI_TAG, end->message.tag);
    CHECK_EQUAL(elements * unit_bytes(end), end->from.bytes);
}

/* Returns the message if the probe takes it, or else MPI_MESSAGE_NULL. */
static MPI_Message probe(const end_t *end, int source, int tag)
{
    MPI_Comm comm = end->message.circle->comm;
    MPI_Message matched = MPI_MESSAGE_NULL;
    MPI_Status status;
    for (int found = 0; !found;) {
        switch (end->message.probe) {
        case PROBE:
            found = MPI_Probe(source, tag, comm, &status) == MPI_SUCCESS;
            break;
        case POLLED_PROBE:
            MPI_Iprobe(source, tag, comm, &found, &status);
            break;
        case MATCHED_PROBE:
            found = MPI_Mprobe(source, tag, comm, &matched, &status) == MPI_SUCCESS;
            break;
        case POLLED_MATCHED_PROBE:
            MPI_Improbe(source, tag, comm, &found, &matched, &status);
            break;
        default:
            return MPI_MESSAGE_NULL;
        }
    }
    check_status(end, &status);
    return matched;
}

static void start_receive(end_t *end)
{
    const message_t *message = &end->message;
    const int source = message->any_source ? MPI_ANY_SOURCE : end_peer(end);
    const int tag = message->any_tag ? MPI_ANY_TAG : message->tag;
    const int count = end->to.count;
    MPI_Comm comm = message->circle->comm;
    MPI_Message matched = probe(end, source, tag);
    if (matched != MPI_MESSAGE_NULL && message->receive_form == CULVERT_FORM_BLOCKING) {
        MPI_Mrecv(end_address(end), count, end->to.type, &matched, &end->status);
    } else if (matched != MPI_MESSAGE_NULL) {
        MPI_Imrecv(end_address(end), count, end->to.type, &matched, &end->request);
    } else if (message->receive_form == CULVERT_FORM_BLOCKING) {
        MPI_Recv(end_address(end), count, end->to.type, source, tag, comm, &end->status);
    } else if (end->request == MPI_REQUEST_NULL) {
        (message->receive_form == CULVERT_FORM_PERSISTENT ? MPI_Recv_init : MPI_Irecv)(
            end_address(end), count, end->to.type, source, tag, comm, &end->request);
    }
    if (message->receive_form == CULVERT_FORM_PERSISTENT) {
        MPI_Start(&end->request);
    }
    if (needs_word(end)) {
        MPI_Send(NULL, 0, MPI_BYTE, end_peer(end), TAG_LIMIT, comm);
    }
}

void end_start(worker_t *worker, end_t *end)
{
    describe(worker, end);
    add_remark_to_digest(worker);
    (end->sends ? start_send : start_receive)(end);
}

static void plant_wrong_byte(const buffer_t *buffer)
{
    unsigned char byte = 0;
    memory_copy(&byte, buffer->data + buffer->bytes / 2, 1, buffer->kind);
    byte ^= 1;
    memory_copy(buffer->data + buffer->bytes / 2, &byte, 1, buffer->kind);
}

void end_check(worker_t *worker, end_t *end)
{
    describe(worker, end);
    if (end->request != MPI_REQUEST_NULL) {
        show_completion_to_tsan();
    }
    const buffer_t *buffer = &end->buffer;
    if (end->sends) {
        buffer_check(buffer, buffer->bytes, end->message.seed);
        /* If the send has completed too soon, this is what its receiver gets. */
        buffer_write(buffer, NULL, 0);
        return;
    }
    if (options.plant == PLANT_BYTE && buffer->kind == MEMORY_DEVICE) {
        plant_wrong_byte(buffer);
    }
    check_status(end, &end->status);
    unsigned char *image = expected_image(&end->from, &end->to, end->message.seed);
    buffer_expect(buffer, image, buffer->bytes);
    free(image);
    worker->operations++;
    worker->bytes += end->from.bytes;
}

void end_free(end_t *end)
{
    if (end->request != MPI_REQUEST_NULL) {
        MPI_Request_free(&end->request);
    }
    free_shapes(end);
}
