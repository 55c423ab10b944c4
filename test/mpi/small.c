/* Small device messages: they share launches, and being mapped never makes them wait for a peer. */
#include "window.h"

/* After this the kernels are loaded, and each rank has told the other that mapping is welcome. */
static void warm_up(const buffer_t *out, const buffer_t *in)
{
    buffer_write(in, NULL, 0);
    load_kernels(out, in);
    for (int i = 0; i < 3; i++) {
        MPI_Sendrecv(out->data, 8, MPI_BYTE, 1 - rank, 0, in->data, 8, MPI_BYTE, 1 - rank, 0, WORLD,
                     MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    path_taken("pml");
}

/* Rank 0 is outside MPI all the while, so rank 1 has to pull. With any patience for it, a message
 * that is no delegated copy, such as a new buffer's first, might be launched before the others. */
static void pending_messages_share_one_launch(void)
{
    int *flags = shared_flags();
    buffer_t out = buffer_create(MEMORY_DEVICE, WINDOW * SPACING, 112);
    buffer_t in = buffer_create(MEMORY_DEVICE, WINDOW * SPACING, 16);
    buffer_fill(&out, out.bytes, rank);
    for (int strided = 0; strided < 2; strided++) {
        warm_up(&out, &in);
        buffer_write(&in, NULL, 0);
        MPI_Request requests[WINDOW];
        const unsigned long long before = counter(LAUNCHES);
        if (rank == 0) {
            post_window(&out, true, 1, strided, requests);
            await_flag(&flags[strided]);
        } else {
            MPI_Probe(0, WINDOW - 1, WORLD, MPI_STATUS_IGNORE);
            post_window(&in, false, 0, strided, requests);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        raise_flag(&flags[strided]);
        if (test_arguments[2] == NULL) {
            CHECK_EQUAL(counter(LAUNCHES) - before, rank);
        }
        CHECK_PATH("pml", rank == 1 ? "ipc" : "none");
        if (rank == 1) {
            check_window(&in, 0, strided);
        }
    }
    buffer_free(&in);
    buffer_free(&out);
}

static void messages_to_self_share_one_launch(void)
{
    buffer_t out = buffer_create(MEMORY_DEVICE, WINDOW * SPACING, 104);
    buffer_t in = buffer_create(MEMORY_DEVICE, WINDOW * SPACING, 8);
    buffer_fill(&out, out.bytes, rank);
    warm_up(&out, &in);
    buffer_write(&in, NULL, 0);
    MPI_Request requests[2 * WINDOW];
    const unsigned long long before = counter(LAUNCHES);
    post_window(&in, false, rank, true, requests);
    post_window(&out, true, rank, true, requests + WINDOW);
    MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
    CHECK_EQUAL(counter(LAUNCHES) - before, 1);
    check_window(&in, rank, true);
    buffer_free(&in);
    buffer_free(&out);
}

/* There are more messages than mailboxes, and the last few are never received. */
static void a_mapped_send_needs_no_receiver(void)
{
    enum {
        COUNT = 300,
        BYTES = 1000
    };
    int *sent = shared_flags();
    buffer_t out = buffer_create(MEMORY_DEVICE, BYTES, 104);
    buffer_t in = buffer_create(MEMORY_DEVICE, BYTES, 104);
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int round = 0; round < 2; round++) {
        warm_up(&out, &in);
        for (int i = 0; rank == 0 && i < COUNT; i++) {
            MPI_Request request;
            buffer_fill(&out, BYTES, i);
            if (i % 2 == 0) {
                MPI_Send(out.data, BYTES, MPI_BYTE, 1, i, comm);
            } else {
                MPI_Isend(out.data, BYTES, MPI_BYTE, 1, i, comm, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            }
        }
        if (rank == 0) {
            raise_flag(&sent[round]);
        }
        await_flag(&sent[round]);
        for (int i = COUNT - 1; rank == 1 && i >= 10 * round; i--) {
            MPI_Recv(in.data, BYTES, MPI_BYTE, 0, i, comm, MPI_STATUS_IGNORE);
            buffer_check(&in, BYTES, i);
        }
        CHECK_PATH("pml", rank == 1 ? "eager" : "none");
    }
    MPI_Comm_free(&comm);
    buffer_free(&in);
    buffer_free(&out);
}

static void pause_for(uint64_t nanoseconds)
{
    for (const uint64_t end = culvert_now() + nanoseconds; culvert_now() < end;) {
    }
}

/* The receive comes about when the sender gives up, and the sender then changes its buffer. */
static void a_late_receive_gets_what_was_sent(void)
{
    enum {
        BYTES = 4000
    };
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_DEVICE, MEMORY_POOL, MEMORY_HOST};
    buffer_t out = buffer_create(MEMORY_DEVICE, BYTES, 104);
    uint64_t state = rank;
    for (size_t kind = 0; kind < CULVERT_COUNT_OF(kinds); kind++) {
        buffer_t device = buffer_create(MEMORY_DEVICE, BYTES, 104);
        buffer_t in = buffer_create(kinds[kind], BYTES, 104);
        warm_up(&out, &device);
        buffer_write(&in, NULL, 0);
        for (int i = 0; i < 200; i++) {
            buffer_fill(&out, BYTES, i);
            MPI_Barrier(WORLD);
            if (rank == i % 2) {
                MPI_Send(out.data, BYTES, MPI_BYTE, 1 - rank, 0, WORLD);
                buffer_write(&out, NULL, 0);
            } else {
                pause_for(i < 2 ? 0 : next_random(&state) % 20000);
                MPI_Recv(in.data, BYTES, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
                buffer_check(&in, BYTES, i);
            }
        }
        buffer_free(&in);
        buffer_free(&device);
    }
    buffer_free(&out);
}

/* Whoever is to lose stays outside MPI until the other's call has completed. */
static void each_side_can_win_the_mailbox(void)
{
    int *done = shared_flags();
    buffer_t out = buffer_create(MEMORY_DEVICE, 4000, 104);
    buffer_t in = buffer_create(MEMORY_DEVICE, 4000, 104);
    warm_up(&out, &in);
    for (int round = 0; round < 8; round++) {
        const bool sender_wins = round % 2;
        MPI_Request request;
        buffer_fill(&out, out.bytes, round);
        buffer_write(&in, NULL, 0);
        MPI_Barrier(WORLD);
        path_taken("pml");
        if (rank == 0) {
            MPI_Isend(out.data, (int)out.bytes, MPI_BYTE, 1, 0, WORLD, &request);
        }
        if (sender_wins != (rank == 0)) {
            await_flag(&done[round]);
        }
        if (rank == 0) {
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            buffer_write(&out, NULL, 0);
        } else {
            MPI_Recv(in.data, (int)in.bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            buffer_check(&in, in.bytes, round);
            CHECK_PATH("pml", sender_wins ? "eager" : "ipc");
        }
        raise_flag(&done[round]);
    }
    buffer_free(&in);
    buffer_free(&out);
}

static void a_buffer_is_mapped_after_its_eager_uses(void)
{
    int *received = shared_flags();
    buffer_t own = buffer_create(MEMORY_DEVICE, 100, 104);
    path_taken("pml");
    for (size_t use = 0; use <= parameter("eager_uses"); use++) {
        if (rank == 0) {
            MPI_Request request;
            MPI_Isend(own.data, 100, MPI_BYTE, 1, 0, WORLD, &request);
            await_flag(&received[use]);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(own.data, 100, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            raise_flag(&received[use]);
            CHECK_PATH("pml", use < parameter("eager_uses") ? "eager" : test_arguments[2]);
        }
    }
    buffer_free(&own);
}

/* A host program is seldom asked. Once a device buffer has shown, it stays on the GPU. */
static void small_rooted_collectives_learn_of_device_buffers(void)
{
    buffer_t device = buffer_create(MEMORY_DEVICE, 64, 104);
    int word = 0;
    for (int i = 0; i < 100; i++) {
        MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
    }
    int staged = 0;
    for (int i = 0; i < 200; i++) {
        buffer_fill(&device, device.bytes, rank + i);
        MPI_Bcast(device.data, (int)device.bytes, MPI_BYTE, i % ranks, WORLD);
        buffer_check(&device, device.bytes, i % ranks + i);
        if (strcmp(path_taken("coll"), "ipc") != 0) {
            CHECK_EQUAL(staged++, i);
        }
        word = rank == 0 ? i : -1;
        if (i % 5 < 2) {
            MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
            CHECK_EQUAL(word, i);
        }
    }
    CHECK(staged > 0 && staged < 100);
    buffer_free(&device);
}

TEST_MAIN(CASE(pending_messages_share_one_launch, 0), CASE(messages_to_self_share_one_launch, 0),
          CASE(a_mapped_send_needs_no_receiver, 0), CASE(a_late_receive_gets_what_was_sent, 0),
          CASE(each_side_can_win_the_mailbox, 0), CASE(a_buffer_is_mapped_after_its_eager_uses, 0),
          CASE(small_rooted_collectives_learn_of_device_buffers, 0))
