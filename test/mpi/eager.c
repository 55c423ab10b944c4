/* The eager protocol's promises: no replies, a bounded receiver, and matching in constant time. */
#include "harness.h"

#define COST (sizeof(uint64_t) + 64)
#define CONTROL "pml_culvert_control_messages"

static void only_batched_credits_come_back(void)
{
    enum {
        COUNT = 100000,
        BATCH = 1000
    };
    const unsigned long long before = counter(CONTROL);
    path_taken("pml");
    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t value = i;
        if (rank == 0) {
            MPI_Send(&value, 1, MPI_UINT64_T, 1, 0, WORLD);
        } else {
            MPI_Recv(&value, 1, MPI_UINT64_T, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQUAL(value, i);
        }
        /* This keeps the sender within its credit, and is eager itself. */
        if (i % BATCH == 0) {
            MPI_Barrier(WORLD);
        }
    }
    const unsigned long long replies = counter(CONTROL) - before;
    CHECK_PATH("pml", rank == 1 ? "eager" : "none");
    CHECK_EQUAL(replies, rank == 1 ? COUNT * COST / (parameter("eager_credit") / 4) : 0);
}

static void a_small_send_needs_no_receiver(void)
{
    int *sent = shared_flags();
    buffer_t own = buffer_create(MEMORY_DEVICE, parameter("eager_limit"), 104);
    buffer_fill(&own, own.bytes, rank);
    if (rank == 0) {
        MPI_Send(own.data, (int)own.bytes, MPI_BYTE, 1, 0, WORLD);
        raise_flag(sent);
    } else {
        await_flag(sent);
        MPI_Recv(own.data, (int)own.bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    buffer_check(&own, own.bytes, 0);
    buffer_free(&own);
}

static void unmatched_sends(int count)
{
    for (uint64_t i = 0; rank == 0 && i < (uint64_t)count; i++) {
        MPI_Send(&i, 1, MPI_UINT64_T, 1, (int)(i % 7), WORLD);
    }
    MPI_Barrier(WORLD);
    for (uint64_t i = 0; rank == 1 && i < (uint64_t)count; i++) {
        uint64_t value = 0;
        MPI_Recv(&value, 1, MPI_UINT64_T, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(value, i);
    }
}

/* Rank 0 posts them all, and the other ranks send in the opposite order. */
static void posted_receives(int count)
{
    MPI_Request *requests = checked_malloc(count * sizeof(MPI_Request));
    int *values = checked_malloc(count * sizeof(int));
    for (int i = 0; rank == 0 && i < count; i++) {
        MPI_Irecv(&values[i], 1, MPI_INT, 1 + i % (ranks - 1), i, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = count - 1; i >= 0; i--) {
        if (rank == 1 + i % (ranks - 1)) {
            MPI_Send(&i, 1, MPI_INT, 0, i, WORLD);
        }
    }
    MPI_Waitall(rank == 0 ? count : 0, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; rank == 0 && i < count; i++) {
        CHECK_EQUAL(values[i], i);
    }
    free(values);
    free(requests);
}

/* The times are shown and not judged. Quadratic matching would take hours, and so time out. */
static void at_two_scales(void (*run)(int count))
{
    const int largest =
        test_arguments[2] != NULL ? (int)strtol(test_arguments[2], NULL, 10) : 1000000;
    for (int count = largest / 10; count <= largest; count *= 10) {
        MPI_Barrier(WORLD);
        const double start = MPI_Wtime();
        run(count);
        MPI_Barrier(WORLD);
        if (rank == 0) {
            printf("# %d messages: %.3f s\n", count, MPI_Wtime() - start);
        }
    }
}

static void a_million_unmatched_sends(void)
{
    at_two_scales(unmatched_sends);
    const unsigned long long held = counter("pml_culvert_held_bytes_peak");
    CHECK(held <= parameter("eager_credit") / COST * sizeof(uint64_t));
    CHECK(rank != 1 || held > parameter("eager_credit") / COST);
}

static void a_million_posted_receives(void)
{
    at_two_scales(posted_receives);
}

/* The sender is in MPI_Finalize before the first receive. */
static void finalize_serves_the_backlog(void)
{
    enum {
        COUNT = 2000
    };
    for (int i = 0; rank == 0 && i < COUNT; i++) {
        MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 1 && i < COUNT - 10; i++) {
        int value = -1;
        MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(value, i);
    }
}

/* The case's settings make a wait for a silent peer far longer than a test may take. */
static void finalize_drops_what_is_unmatched(void)
{
    static char data[2][MIB];
    MPI_Request request;
    MPI_Isend(data[0], MIB, MPI_BYTE, (rank + 1) % ranks, 1, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Irecv(data[1], MIB, MPI_BYTE, MPI_ANY_SOURCE, 2, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Send(data[0], 8, MPI_BYTE, (rank + 2) % ranks, 3, WORLD);
    CHECK_EQUAL(MPI_Finalize(), MPI_SUCCESS);
}

static void one_driver_query_for_each_host_buffer(void)
{
    static char data[2][64 * KIB];
    const unsigned long before = sim_calls("cuPointerGetAttributes");
    for (int bytes = 1; bytes <= (int)sizeof data[0]; bytes *= 256) {
        MPI_Sendrecv(memset(data[0], 0, bytes), bytes, MPI_BYTE, 1 - rank, 0, data[1], bytes,
                     MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK_EQUAL(sim_calls("cuPointerGetAttributes") - before, 6);
    MPI_Request request;
    MPI_Allgather(data[0], 8, MPI_BYTE, data[1], 8, MPI_BYTE, WORLD);
    CHECK_EQUAL(sim_calls("cuPointerGetAttributes") - before, 8);
    MPI_Iallreduce(data[0], data[1], 8, MPI_BYTE, MPI_BOR, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQUAL(sim_calls("cuPointerGetAttributes") - before, 10);
    /* What a call has learnt ends with it. */
    MPI_Sendrecv(data[0], 8, MPI_BYTE, 1 - rank, 0, data[1], 8, MPI_BYTE, 1 - rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK_EQUAL(sim_calls("cuPointerGetAttributes") - before, 12);
}

TEST_MAIN(CASE(only_batched_credits_come_back, NO_GPU), CASE(a_small_send_needs_no_receiver, 0),
          CASE(a_million_unmatched_sends, NO_GPU), CASE(a_million_posted_receives, NO_GPU),
          CASE(finalize_serves_the_backlog, NO_GPU), CASE(finalize_drops_what_is_unmatched, NO_GPU),
          CASE(one_driver_query_for_each_host_buffer, 0))
