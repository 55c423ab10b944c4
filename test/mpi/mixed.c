/*
 * Collectives and messages at once, on every kind of memory, against results that the host works
 * out. The argument is a seed. All ranks draw the same calls from it, and each draws its own
 * buffers, pauses and order of waiting.
 */
#include "calls.h"

#include <unistd.h>

#define ROUNDS 40
#define CALLS 6
#define MESSAGES 12
#define MOST_WORDS 2500
#define MOST_BYTES (200 * KIB)

typedef struct {
    int from;
    int to;
    size_t bytes;
    uint64_t seed;
    MPI_Request requests[2];
} message_t;

static uint64_t common; /* the state of the generator that all ranks share */
static uint64_t own;
static buffer_t call_buffers[CALLS][2];
static buffer_t message_buffers[MESSAGES][2];

static buffer_t random_buffer(size_t bytes)
{
    memory_kind_t kind = MEMORY_HOST;
    /* Half of the time all ranks have one kind, so that executors get their turn. */
    uint64_t *state = below(&common, 2) ? &common : &own;
    do {
        kind = (memory_kind_t)below(state, MEMORY_KIND_COUNT);
    } while (!memory_kind_works(kind));
    return buffer_create(kind, bytes, 8 * (size_t)below(&own, 20));
}

static void draw_call(call_t *call, int index, const MPI_Comm comms[2])
{
    do {
        *call = (call_t){.send = &call_buffers[index][0], .receive = &call_buffers[index][1]};
        call->collective = &collectives[below(&common, (int)collective_count)];
        call->form = (culvert_form_t)below(&common, CULVERT_FORM_COUNT);
        call->comm = comms[below(&common, 2)];
        call->root = below(&common, ranks);
        call->in_place = below(&common, 3) == 0;
        call->gaps = below(&common, 5) == 0;
        call->count = 3 + below(&common, below(&common, 3) ? MOST_WORDS - 3 : 8);
        call->seed = next_random(&common) >> 32;
    } while (!call_is_possible(call));
}

static void start_message(message_t *message, int index)
{
    const buffer_t *buffers = message_buffers[index];
    message->from = below(&common, ranks);
    message->to = below(&common, ranks);
    message->bytes = 1 + (size_t)below(&common, MOST_BYTES >> 3 * below(&common, 5));
    message->seed = next_random(&common);
    message->requests[0] = message->requests[1] = MPI_REQUEST_NULL;
    if (rank == message->from) {
        buffer_fill(&buffers[0], message->bytes, message->seed);
        (below(&own, 4) ? MPI_Isend : MPI_Issend)(buffers[0].data, (int)message->bytes, MPI_BYTE,
                                                  message->to, index, WORLD, &message->requests[0]);
    }
    if (rank == message->to) {
        buffer_write(&buffers[1], NULL, 0);
        MPI_Irecv(buffers[1].data, MOST_BYTES, MPI_BYTE, message->from, index, WORLD,
                  &message->requests[1]);
    }
}

static void check_message(message_t *message, int index)
{
    MPI_Waitall(2, message->requests, MPI_STATUSES_IGNORE);
    if (rank == message->from) {
        buffer_write(&message_buffers[index][0], NULL, 0);
    }
    if (rank == message->to) {
        buffer_check(&message_buffers[index][1], message->bytes, message->seed);
    }
}

static void run_round(const MPI_Comm comms[2])
{
    call_t calls[CALLS];
    message_t messages[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        start_message(&messages[i], i);
        if (i % 2 == 0) {
            draw_call(&calls[i / 2], i / 2, comms);
            call_start(&calls[i / 2]);
        }
        if (below(&own, 16) == 0) {
            usleep((unsigned)below(&own, 2000));
        }
    }
    const int first = below(&own, CALLS + MESSAGES);
    for (int i = 0; i < CALLS + MESSAGES; i++) {
        const int index = (first + 7 * i) % (CALLS + MESSAGES);
        if (index < CALLS) {
            call_check(&calls[index]);
            call_free(&calls[index]);
        } else {
            check_message(&messages[index - CALLS], index - CALLS);
        }
    }
}

static void replace_buffers(bool frees, bool creates)
{
    for (int i = 0; i < 2 * (CALLS + MESSAGES); i++) {
        const bool for_call = i < 2 * CALLS;
        buffer_t *buffer =
            for_call ? &call_buffers[i / 2][i % 2] : &message_buffers[i / 2 - CALLS][i % 2];
        if (frees) {
            buffer_free(buffer);
        }
        if (creates) {
            *buffer = random_buffer(for_call ? call_bytes(MOST_WORDS, true, ranks) : MOST_BYTES);
        }
    }
}

static void random_calls_match_the_host(void)
{
    MPI_Comm comms[] = {WORLD, MPI_COMM_NULL};
    MPI_Cart_create(WORLD, 1, &ranks, &(int){1}, 0, &comms[1]);
    common = strtoull(test_arguments[2], NULL, 10);
    own = ~common * (uint64_t)(rank + 1);
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 8 == 0) {
            replace_buffers(round > 0, true);
        }
        run_round(comms);
    }
    replace_buffers(true, false);
    MPI_Comm_free(&comms[1]);
}

TEST_MAIN(CASE(random_calls_match_the_host, 0))
