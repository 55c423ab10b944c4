/* Enqueued messages, long runs of calls, errors, and the life of communicators and graphs. */
#include "ordered.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define INTS 20000
#define PARTS 4

static int next_rank(void)
{
    return (rank + 1) % ranks;
}

static int previous_rank(void)
{
    return (rank + ranks - 1) % ranks;
}

static void await_gate(void *flag)
{
    await_flag(flag);
}

static void check_status(const MPI_Status *status, int source, int tag, int ints)
{
    int count = -1;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK_EQUAL(status->MPI_SOURCE, source);
    CHECK_EQUAL(status->MPI_TAG, tag);
    CHECK_EQUAL(count, ints);
}

static const int part_ints[PARTS] = {INTS, 5, 0, INTS / 2};

/* Round a ring. The receives are posted in the reverse order, and are longer than their messages.
 * The last part is every second int. */
static void enqueue_ring(const ordered_t *ordered, const mirrored_t *input,
                         const mirrored_t *output, MPI_Status statuses[2 * PARTS + 1])
{
    MPI_Request requests[2 * PARTS + 1];
    MPI_Datatype every_second;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_second);
    MPI_Type_commit(&every_second);
    mirrored_upload(input, ordered);
    mirrored_upload(output, ordered);
    for (int part = PARTS - 1; part >= 0; part--) {
        SUCCEEDS(MPIX_Irecv_enqueue(output->buffer.data + sizeof(int) * INTS * part, INTS, MPI_INT,
                                    part == 1 ? MPI_ANY_SOURCE : previous_rank(), part,
                                    ordered->comm, &requests[part]));
    }
    for (int part = 0; part < PARTS; part++) {
        SUCCEEDS(MPIX_Isend_enqueue(input->buffer.data, part_ints[part],
                                    part == PARTS - 1 ? every_second : MPI_INT, next_rank(), part,
                                    ordered->comm, &requests[PARTS + part]));
    }
    MPI_Type_free(&every_second);
    SUCCEEDS(MPIX_Irecv_enqueue(output->buffer.data, INTS, MPI_INT, MPI_PROC_NULL, 0, ordered->comm,
                                &requests[2 * (size_t)PARTS]));
    SUCCEEDS(MPIX_Waitall_enqueue(2 * PARTS + 1, requests, statuses));
    CHECK(requests[0] == MPI_REQUEST_NULL);
    mirrored_download(output, ordered);
}

static void check_ring(const mirrored_t *input, const mirrored_t *output,
                       const MPI_Status *statuses)
{
    static int sent[INTS];
    const int *before = (const int *)(void *)output->before;
    const int *after = (const int *)(void *)output->after;
    MPI_Sendrecv(input->before, INTS, MPI_INT, next_rank(), 0, sent, INTS, MPI_INT, previous_rank(),
                 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < PARTS * INTS; i++) {
        const int part = i / INTS;
        const int index = i % INTS;
        CHECK_EQUAL(after[i], index >= part_ints[part]
                                  ? before[i]
                                  : sent[part == PARTS - 1 ? 2 * index : index]);
    }
    for (int part = 0; part < PARTS; part++) {
        check_status(&statuses[part], previous_rank(), part, part_ints[part]);
    }
    check_status(&statuses[2 * (size_t)PARTS], MPI_PROC_NULL, MPI_ANY_TAG, 0);
}

static void messages_are_right(void)
{
    static const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_HOST, MEMORY_POOL, MEMORY_MANAGED,
                                          MEMORY_VMM};
    const size_t kind_count = CULVERT_COUNT_OF(kinds);
    ordered_t ordered = ordered_create();
    for (size_t round = 0; round < 2 * kind_count; round++) {
        MPI_Status statuses[2 * PARTS + 1];
        mirrored_t input =
            mirrored_create(kinds[(round + rank) % kind_count], sizeof(int) * INTS, 104);
        mirrored_t output =
            mirrored_create(kinds[round % kind_count], sizeof(int) * INTS * PARTS, 4);
        ordered.captures = round >= kind_count;
        for (int run = 0; run <= 2 * ordered.captures; run++) {
            SITUATION("round %zu, run %d", round, run);
            memset(statuses, 0x55, sizeof statuses);
            mirrored_fill(&input, 100 * round + 10 * (size_t)run + rank);
            mirrored_fill(&output, run);
            if (run == 0) {
                ordered_begin(&ordered);
                enqueue_ring(&ordered, &input, &output, statuses);
                ordered_end(&ordered);
            }
            ordered_run(&ordered);
            check_ring(&input, &output, statuses);
        }
        mirrored_free(&output);
        mirrored_free(&input);
    }
    ordered_free(&ordered);
}

/* Rank 0's stream is held back while it enqueues. Rank 1 has no stream, and makes ordinary calls.
 */
static void calls_return_at_once_and_match_ordinary_ones(void)
{
    int gate = 0;
    ordered_t ordered = {0};
    mirrored_t data = mirrored_create(MEMORY_DEVICE, sizeof(int) * INTS, 104);
    int *values = (int *)(void *)data.before;
    MPI_Status status;
    if (rank == 0) {
        ordered = ordered_create();
        CUDA(cuLaunchHostFunc, ordered.stream, await_gate, &gate);
        mirrored_upload(&data, &ordered);
        SUCCEEDS(MPIX_Send_enqueue(data.buffer.data, INTS, MPI_INT, 1, 3, ordered.comm));
        SUCCEEDS(MPIX_Recv_enqueue(data.buffer.data, INTS, MPI_INT, 1, MPI_ANY_TAG, ordered.comm,
                                   &status));
        mirrored_download(&data, &ordered);
        values[INTS - 1] = 41;
        MPI_Barrier(ordered.comm);
        raise_flag(&gate);
        ordered_run(&ordered);
        CHECK_EQUAL(((const int *)(void *)data.after)[INTS - 1], 42);
        check_status(&status, 1, 4, INTS);
        ordered_free(&ordered);
    } else {
        SUCCEEDS(MPIX_Stream_comm_create(WORLD, MPIX_STREAM_NULL, &ordered.comm));
        MPI_Barrier(ordered.comm);
        MPI_Recv(values, INTS, MPI_INT, 0, 3, ordered.comm, MPI_STATUS_IGNORE);
        values[INTS - 1]++;
        MPI_Send(values, INTS, MPI_INT, 0, 4, ordered.comm);
        MPI_Comm_free(&ordered.comm);
    }
    mirrored_free(&data);
}

#define CYCLE 8
#define MOST_RANKS 16

/* In each step one rank takes the sum of all. At the end of a cycle, all pass their value on. */
static void enqueue_cycle(const ordered_t *ordered, unsigned *value)
{
    MPI_Request request;
    for (int step = 0; step < CYCLE; step++) {
        SUCCEEDS(MPIX_Reduce_enqueue(step % ranks == rank ? MPI_IN_PLACE : value, value, 1,
                                     MPI_UNSIGNED, MPI_SUM, step % ranks, ordered->comm));
    }
    SUCCEEDS(MPIX_Irecv_enqueue(value + 1, 1, MPI_UNSIGNED, previous_rank(), 0, ordered->comm,
                                &request));
    SUCCEEDS(MPIX_Send_enqueue(value, 1, MPI_UNSIGNED, next_rank(), 0, ordered->comm));
    SUCCEEDS(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    CUDA(cuMemcpyAsync, (uintptr_t)value, (uintptr_t)(value + 1), sizeof *value, ordered->stream);
}

static unsigned value_after(long cycles, unsigned first)
{
    unsigned values[MOST_RANKS + 1] = {0};
    CHECK(ranks <= MOST_RANKS);
    for (int i = 0; i < ranks; i++) {
        values[i] = first + i;
    }
    for (long step = 0; step < cycles * CYCLE; step++) {
        unsigned sum = 0;
        for (int i = 0; i < ranks; i++) {
            sum += values[i];
        }
        values[step % CYCLE % ranks] = sum;
        if (step % CYCLE == CYCLE - 1) {
            memmove(values + 1, values, ranks * sizeof *values);
            values[0] = values[ranks];
        }
    }
    return values[rank];
}

typedef struct {
    ordered_t ordered;
    buffer_t buffer;
    unsigned first;
} chain_t;

static void advance_chain(const chain_t *chain)
{
    if (chain->ordered.graph != NULL) {
        CUDA(cuGraphLaunch, chain->ordered.graph, chain->ordered.stream);
    } else {
        enqueue_cycle(&chain->ordered, (unsigned *)(void *)chain->buffer.data);
    }
}

/* A launch that finds its queue full can keep other threads out of the driver, and another rank may
 * be waiting for one of those. */
static void *advance_on_thread(void *argument)
{
    CHECK(cuda_start(rank));
    for (long cycle = strtol(test_arguments[2], NULL, 10); cycle > 0; cycle--) {
        advance_chain(argument);
        if (cycle % 4 == 0) {
            CUDA(cuStreamSynchronize, ((const chain_t *)argument)->ordered.stream);
        }
    }
    return NULL;
}

/* The argument is the number of cycles. One stream has them enqueued, which overfills its queue,
 * and the other replays a graph. */
static void run_two_chains(bool threaded)
{
    const long cycles = strtol(test_arguments[2], NULL, 10);
    chain_t chains[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        chains[i] = (chain_t){ordered_create(), local_buffer(MEMORY_DEVICE, 8), 1 + 100 * i};
        buffer_fill_ints(&chains[i].buffer, 1, (int)chains[i].first + rank, 0);
    }
    chains[1].ordered.captures = true;
    ordered_begin(&chains[1].ordered);
    advance_chain(&chains[1]);
    ordered_end(&chains[1].ordered);
    for (long turn = 0; !threaded && turn < 2 * cycles; turn++) {
        advance_chain(&chains[turn % 2]);
    }
    for (int i = 0; threaded && i < 2; i++) {
        CHECK_EQUAL(pthread_create(&threads[i], NULL, advance_on_thread, &chains[i]), 0);
    }
    for (int i = 0; threaded && i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < 2; i++) {
        unsigned value = 0;
        CUDA(cuStreamSynchronize, chains[i].ordered.stream);
        memory_copy(&value, chains[i].buffer.data, sizeof value, MEMORY_DEVICE);
        CHECK_EQUAL(value, value_after(cycles, chains[i].first));
        ordered_free(&chains[i].ordered);
    }
}

static void two_streams_run_for_long(void)
{
    run_two_chains(false);
}

static void two_threads_enqueue(void)
{
    run_two_chains(true);
}

/* Communicators and graphs come and go with their calls still pending. */
static void resources_are_given_back(void)
{
    buffer_t buffer = local_buffer(MEMORY_DEVICE, 8);
    unsigned long pinned = 0;
    buffer_fill_ints(&buffer, 1, 1 + rank, 0);
    for (int round = 0; round < 6; round++) {
        int gate = 0;
        ordered_t ordered = ordered_create();
        CUDA(cuLaunchHostFunc, ordered.stream, await_gate, &gate);
        for (int graph = 0; graph < 2; graph++) {
            ordered.captures = graph;
            ordered_begin(&ordered);
            enqueue_cycle(&ordered, (unsigned *)(void *)buffer.data);
            ordered_end(&ordered);
        }
        CUDA(cuGraphLaunch, ordered.graph, ordered.stream);
        ordered_free(&ordered);
        raise_flag(&gate);
        CUDA(cuCtxSynchronize);
        /* A thread of the driver's tells that the graph is gone, perhaps a little later. */
        for (int tries = 0; counter("pml_culvert_mappings") > 0; tries++) {
            MPIX_Stream unused;
            CHECK(tries < 10000);
            SUCCEEDS(MPIX_Stream_create(MPI_INFO_NULL, &unused));
            SUCCEEDS(MPIX_Stream_free(&unused));
            usleep(1000);
        }
        if (is_simulated()) {
            pinned = round == 0 ? sim_calls("cuMemHostRegister") : pinned;
            CHECK_EQUAL(sim_calls("cuMemHostRegister"), pinned);
        }
    }
    unsigned value = 0;
    memory_copy(&value, buffer.data, sizeof value, MEMORY_DEVICE);
    CHECK_EQUAL(value, value_after(12, 1));
    buffer_free(&buffer);
}

static void pause_a_moment(void *unused)
{
    (void)unused;
    usleep(100000);
}

/* Rank 0 is in MPI_Finalize before its stream gets to the calls. */
static void finalize_serves_pending_calls(void)
{
    const ordered_t ordered = ordered_create();
    const buffer_t buffer = local_buffer(MEMORY_DEVICE, 8);
    unsigned value = 0;
    buffer_fill_ints(&buffer, 1, 1 + rank, 0);
    CUDA(cuLaunchHostFunc, ordered.stream, pause_a_moment, NULL);
    enqueue_cycle(&ordered, (unsigned *)(void *)buffer.data);
    if (rank > 0) {
        ordered_run(&ordered);
        memory_copy(&value, buffer.data, sizeof value, MEMORY_DEVICE);
        CHECK_EQUAL(value, value_after(1, 1));
    }
}

/* A command test runs this. The other ranks' streams are waiting for the one that dies. */
static void a_rank_is_killed(void)
{
    ordered_t ordered = ordered_create();
    const buffer_t buffer = local_buffer(MEMORY_DEVICE, 8);
    enqueue_cycle(&ordered, (unsigned *)(void *)buffer.data);
    ordered_run(&ordered);
    if (rank == 1) {
        usleep(300000);
        raise(SIGKILL);
    }
    enqueue_cycle(&ordered, (unsigned *)(void *)buffer.data);
    ordered_run(&ordered);
}

#define FAILS(call, class) CHECK_EQUAL(error_class(call), class)

// NOLINTNEXTLINE(readability-non-const-parameter): MPI sets the signature.
static void own_operation(void *input, void *output, int *count, MPI_Datatype *type)
{
    (void)input, (void)output, (void)count, (void)type;
}

static void check_bad_streams(void)
{
    MPI_Info info;
    MPIX_Stream stream = MPIX_STREAM_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "hipStream_t");
    FAILS(MPIX_Stream_create(info, &stream), MPI_ERR_INFO_VALUE);
    MPI_Info_set(info, "type", "cudaStream_t");
    FAILS(MPIX_Stream_create(info, &stream), MPI_ERR_INFO_VALUE);
    MPI_Info_set(info, "value", "0x7f00aabbccdd00");
    FAILS(MPIX_Stream_create(info, &stream), MPI_ERR_INFO_VALUE);
    FAILS(MPIX_Stream_free(&stream), MPI_ERR_ARG);
    MPI_Info_free(&info);
}

static void check_bad_arguments(void *data, MPI_Comm comm)
{
    MPI_Op own;
    MPI_Op_create(own_operation, 1, &own);
    FAILS(MPIX_Send_enqueue(data, 1, MPI_INT, 0, 0, MPI_COMM_SELF), MPI_ERR_COMM);
    FAILS(MPIX_Send_enqueue(data, -1, MPI_INT, 0, 0, comm), MPI_ERR_COUNT);
    FAILS(MPIX_Send_enqueue(data, 1, MPI_DATATYPE_NULL, 0, 0, comm), MPI_ERR_TYPE);
    FAILS(MPIX_Send_enqueue(data, 1, MPI_INT, ranks, 0, comm), MPI_ERR_RANK);
    FAILS(MPIX_Send_enqueue(data, 1, MPI_INT, 0, MPI_ANY_TAG, comm), MPI_ERR_TAG);
    FAILS(MPIX_Send_enqueue(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER);
    FAILS(MPIX_Send_enqueue(data, 10 * MIB, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER);
    FAILS(MPIX_Bcast_enqueue(data, 1, MPI_INT, ranks, comm), MPI_ERR_ROOT);
    FAILS(MPIX_Allreduce_enqueue(MPI_IN_PLACE, data, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP);
    FAILS(MPIX_Allreduce_enqueue(MPI_IN_PLACE, data, 1, MPIX_BFLOAT16, MPI_BAND, comm), MPI_ERR_OP);
    FAILS(MPIX_Allreduce_enqueue(MPI_IN_PLACE, data, 1, MPI_INT, own, comm), MPI_ERR_OP);
    FAILS(MPIX_Allreduce_enqueue(data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    FAILS(MPIX_Alltoall_enqueue(data, 1, MPI_CHAR, data, 1, MPI_INT, comm), MPI_ERR_TRUNCATE);
    MPI_Op_free(&own);
}

static void errors_are_named_and_leave_the_stream_running(void)
{
    ordered_t ordered = ordered_create();
    buffer_t buffer = local_buffer(MEMORY_DEVICE, 64);
    int *data = (int *)(void *)buffer.data;
    MPI_Request request;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    check_bad_streams();
    check_bad_arguments(data, ordered.comm);

    /* The message is too long. That shows at the next call, once, and that call is still made. */
    int gate = 0;
    buffer_fill_ints(&buffer, 4, rank, 0);
    CUDA(cuLaunchHostFunc, ordered.stream, await_gate, &gate);
    SUCCEEDS(MPIX_Irecv_enqueue(data + 2, 1, MPI_INT, previous_rank(), 0, ordered.comm, &request));
    SUCCEEDS(MPIX_Send_enqueue(data, 2, MPI_INT, next_rank(), 0, ordered.comm));
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    ordered.captures = true;
    ordered_begin(&ordered);
    FAILS(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    ordered_end(&ordered);
    SUCCEEDS(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    raise_flag(&gate);
    ordered_run(&ordered);
    FAILS(MPIX_Allreduce_enqueue(MPI_IN_PLACE, data, 4, MPI_INT, MPI_MAX, ordered.comm),
          MPI_ERR_TRUNCATE);
    SUCCEEDS(MPIX_Bcast_enqueue(data, 4, MPI_INT, 0, ordered.comm));
    ordered_run(&ordered);
    buffer_check_ints(&buffer, 4, ranks - 1, 0);
    buffer_free(&buffer);
    ordered_free(&ordered);
}

static void need_spinning_kernels(void)
{
    if (cuda_takes_turns(ranks)) {
        skip("it needs MPS, or a GPU for each rank");
    }
}

static void a_small_collective_is_one_launch(void)
{
    need_spinning_kernels();
    ordered_t ordered = ordered_create();
    buffer_t buffer = local_buffer(MEMORY_POOL, 64 * KIB);
    buffer_fill_ints(&buffer, 16 * KIB, rank, 1);
    const unsigned long long launches = counter("pml_culvert_launches");
    const unsigned long words = is_simulated() ? sim_calls("cuStreamBatchMemOp") : 0;
    SUCCEEDS(MPIX_Allreduce_enqueue(MPI_IN_PLACE, buffer.data, 16 * KIB, MPI_INT, MPI_SUM,
                                    ordered.comm));
    CHECK_EQUAL(counter("pml_culvert_launches"), launches + 1);
    CHECK(!is_simulated() || sim_calls("cuStreamBatchMemOp") == words);
    ordered_run(&ordered);
    buffer_check_ints(&buffer, 16 * KIB, ranks * (ranks - 1) / 2, ranks);
    buffer_free(&buffer);
    ordered_free(&ordered);
}

/* The last rank never joins. Only the first of the calls waits for it. */
static void a_kernel_gives_up_on_an_absent_rank(void)
{
    need_spinning_kernels();
    ordered_t ordered = ordered_create();
    buffer_t buffer = local_buffer(MEMORY_DEVICE, 4);
    for (int call = 0; rank < ranks - 1 && call < 500; call++) {
        const int code = MPIX_Bcast_enqueue(buffer.data, 1, MPI_INT, 0, ordered.comm);
        CHECK(code == MPI_SUCCESS || call > 0);
    }
    ordered_run(&ordered);
    if (rank < ranks - 1) {
        FAILS(MPIX_Bcast_enqueue(buffer.data, 1, MPI_INT, 0, ordered.comm), MPI_ERR_OTHER);
    }
    MPI_Barrier(WORLD);
    buffer_free(&buffer);
    ordered_free(&ordered);
}

/* One rank. After a refusal in the middle of a call, the stream is left with no wait in it. */
static void a_refused_call_leaves_no_wait(void)
{
    static const char *const functions[] = {"cuMemcpyAsync", "cuLaunchHostFunc",
                                            "cuStreamBatchMemOp"};
    buffer_t buffer = local_buffer(MEMORY_DEVICE, 8);
    for (size_t i = 0; i < CULVERT_COUNT_OF(functions); i++) {
        ordered_t ordered = ordered_create();
        sim_fail(functions[i], 0, 1, CUDA_ERROR_UNKNOWN);
        FAILS(MPIX_Send_enqueue(buffer.data, 1, MPI_INT, 0, 0, ordered.comm), MPI_ERR_OTHER);
        FAILS(MPIX_Send_enqueue(buffer.data, 1, MPI_INT, 0, 0, ordered.comm), MPI_ERR_OTHER);
        ordered_run(&ordered);
        ordered_free(&ordered);
    }
    buffer_free(&buffer);
}

TEST_MAIN(CASE(messages_are_right, 0), CASE(calls_return_at_once_and_match_ordinary_ones, 0),
          CASE(two_streams_run_for_long, 0), CASE(two_threads_enqueue, THREADS),
          CASE(resources_are_given_back, 0), CASE(finalize_serves_pending_calls, 0),
          CASE(errors_are_named_and_leave_the_stream_running, 0),
          CASE(a_small_collective_is_one_launch, 0), CASE(a_kernel_gives_up_on_an_absent_rank, 0),
          CASE(a_refused_call_leaves_no_wait, 0), CASE(a_rank_is_killed, 0))
