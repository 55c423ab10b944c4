/* Managed memory keeps its pages where they are, and small messages from it share launches. */
#include "harness.h"

#include <fcntl.h>
#include <unistd.h>

#define BYTES (3 * MIB)

static size_t pages_on_host(const buffer_t *buffer)
{
    const size_t page = (size_t)getpagesize();
    const int file = open("/proc/self/pagemap", O_RDONLY);
    size_t present = 0;
    if (file < 0) {
        skip("this kernel has no pagemap");
    }
    for (size_t done = 0; done < buffer->bytes; done += page) {
        uint64_t entry = 0;
        CHECK(pread(file, &entry, sizeof entry,
                    (off_t)(((uintptr_t)buffer->data + done) / page * sizeof entry)) > 0);
        present += entry >> 63;
    }
    close(file);
    return present;
}

static void fill(const buffer_t *buffer, bool on_host, int first)
{
    int *ints = (int *)(void *)buffer->data;
    buffer_fill_ints(buffer, BYTES / sizeof(int), first, 1);
    for (size_t i = 0; on_host && i < BYTES / sizeof(int); i++) {
        ints[i] = first + (int)i;
    }
}

static void use(int call, const buffer_t *send, const buffer_t *receive, int count)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (call == 0) {
        MPI_Sendrecv(send->data, count, MPI_INT, 1 - rank, 0, receive->data, count, MPI_INT,
                     1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    } else if (call == 1) {
        MPI_Allreduce(send->data, receive->data, count, MPI_INT, MPI_SUM, WORLD);
    } else {
        MPI_Iallreduce(send->data, receive->data, count, MPI_INT, MPI_SUM, WORLD, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Two ranks. Each has its pages on the host or on the GPU, in all four ways. */
static void pages_stay_where_they_are(void)
{
    static const int counts[] = {2, 5000, BYTES / sizeof(int)};
    buffer_t send = local_buffer(MEMORY_MANAGED, BYTES);
    buffer_t receive = local_buffer(MEMORY_MANAGED, BYTES);
    for (int variant = 0; variant < 4 * 3 * 3; variant++) {
        const bool on_host = (variant >> rank) & 1;
        const int call = variant / 4 % 3;
        const int count = counts[variant / 12];
        SITUATION("call %d of %d ints, placement %d", call, count, variant % 4);
        fill(&send, on_host, 1 + rank);
        fill(&receive, on_host, -1);
        const size_t before = pages_on_host(&send) + pages_on_host(&receive);
        CHECK_EQUAL(before, on_host ? 2 * BYTES / (size_t)getpagesize() : 0);
        use(call, &send, &receive, count);
        CHECK_EQUAL(pages_on_host(&send) + pages_on_host(&receive), before);
        const int *result = (const int *)(const void *)receive.data;
        for (int i = 0; i < count; i++) {
            CHECK_EQUAL(result[i], call == 0 ? 2 - rank + i : 3 + 2 * i);
        }
        CHECK(count == BYTES / sizeof(int) || result[count] == count - 1);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

/* A host message behind them keeps its place in the order. */
static void a_window_of_small_messages_is_batched(void)
{
    enum {
        WINDOW = 64
    };
    buffer_t buffer = local_buffer(MEMORY_MANAGED, WINDOW * sizeof(int));
    int *ints = (int *)(void *)buffer.data;
    unsigned long long fewest = WINDOW;
    for (int round = 0; round < 20; round++) {
        MPI_Request requests[WINDOW];
        int last = round;
        buffer_fill_ints(&buffer, WINDOW, rank == 0 ? round : -WINDOW, 1);
        const unsigned long long before = counter("pml_culvert_launches");
        for (int i = 0; i < WINDOW; i++) {
            if (rank == 0) {
                MPI_Isend(ints + i, 1, MPI_INT, 1, 0, WORLD, &requests[i]);
            } else {
                MPI_Irecv(ints + i, 1, MPI_INT, 0, 0, WORLD, &requests[i]);
            }
        }
        if (rank == 0) {
            MPI_Send(&(int){-round}, 1, MPI_INT, 1, 0, WORLD);
        } else {
            MPI_Recv(&last, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQUAL(last, -round);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        const unsigned long long launches = counter("pml_culvert_launches") - before;
        fewest = launches > 0 ? culvert_min(fewest, launches) : fewest;
        buffer_check_ints(&buffer, WINDOW, round, 1);
        MPI_Barrier(WORLD);
    }
    CHECK(fewest <= WINDOW / 4);
    buffer_free(&buffer);
}

/* The sender is in MPI_Finalize before its download has ended. */
static void a_freed_send_still_arrives(void)
{
    const buffer_t buffer = local_buffer(MEMORY_MANAGED, sizeof(int));
    int value = 0;
    MPI_Request request;
    buffer_fill_ints(&buffer, 1, 41, 0);
    for (int round = 0; round < 2; round++) {
        if (rank == 0) {
            MPI_Isend(buffer.data, 1, MPI_INT, 1, 0, WORLD, &request);
            CHECK_EQUAL(round == 0 ? MPI_Wait(&request, MPI_STATUS_IGNORE)
                                   : MPI_Request_free(&request),
                        MPI_SUCCESS);
        } else {
            MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQUAL(value, 41);
        }
    }
}

TEST_MAIN(CASE(a_freed_send_still_arrives, 0), CASE(pages_stay_where_they_are, 0),
          CASE(a_window_of_small_messages_is_batched, 0))
