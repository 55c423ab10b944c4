/* Of the ranks that take turns on a GPU, one copies for all, and yet no message depends on it. */
#include "window.h"

#include <unistd.h>

#define BYTES (WINDOW * SPACING)

/* A rank's buffers for its exchanges along a chain: with the rank below, and with the one above. */
typedef struct {
    buffer_t out;
    buffer_t in[2];
} link_t;

/* With the ranks from `first` on. It returns how many kernels this one launched. */
static unsigned long long exchange(const link_t *link, int first, bool strided)
{
    MPI_Request requests[2][2][WINDOW];
    const unsigned long long before = counter(LAUNCHES);
    const int peers[] = {rank > first ? rank - 1 : MPI_PROC_NULL,
                         rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL};
    for (int side = 0; side < 2; side++) {
        buffer_write(&link->in[side], NULL, 0);
    }
    for (int side = 0; side < 2; side++) {
        post_window(&link->in[side], false, peers[side], strided, requests[side][0]);
        post_window(&link->out, true, peers[side], strided, requests[side][1]);
    }
    MPI_Waitall(4 * WINDOW, &requests[0][0][0], MPI_STATUSES_IGNORE);
    for (int side = 0; side < 2; side++) {
        if (peers[side] != MPI_PROC_NULL) {
            check_window(&link->in[side], peers[side], strided);
        }
    }
    return counter(LAUNCHES) - before;
}

/* One large message each way between neighbours, from the top down or the bottom up. */
static void pass_along(const link_t *link, int step)
{
    const int from = rank - step >= 0 && rank - step < ranks ? rank - step : MPI_PROC_NULL;
    const int to = rank + step >= 0 && rank + step < ranks ? rank + step : MPI_PROC_NULL;
    MPI_Recv(link->in[step < 0].data, BYTES, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(link->out.data, BYTES, MPI_BYTE, to, 0, WORLD);
    MPI_Barrier(WORLD);
}

/* After this every rank has heard of rank 0, which has mapped every buffer. */
static link_t link_create(memory_kind_t kind)
{
    const link_t link = {buffer_create(kind, BYTES, 104),
                         {buffer_create(kind, BYTES, 104), buffer_create(kind, BYTES, 8)}};
    buffer_fill(&link.out, BYTES, rank);
    load_kernels(&link.out, &link.in[0]);
    exchange(&link, 0, true);
    MPI_Barrier(WORLD);
    pass_along(&link, 1);
    pass_along(&link, -1);
    return link;
}

static void link_free(link_t *link)
{
    MPI_Barrier(WORLD);
    buffer_free(&link->in[1]);
    buffer_free(&link->in[0]);
    buffer_free(&link->out);
}

static void skip_under_mps(void)
{
    if (cuda_has_mps()) {
        skip("under MPS, each receiver copies");
    }
}

/* The last ranks never exchange a message with rank 0. */
static void one_rank_copies_for_all(void)
{
    skip_under_mps();
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_VMM_FD};
    for (size_t kind = 0; kind < CULVERT_COUNT_OF(kinds); kind++) {
        link_t link = link_create(kinds[kind]);
        for (int round = 0; round < 4; round++) {
            SITUATION("kind %zu, round %d", kind, round);
            const unsigned long long before = counter(LAUNCHES);
            if (round < 2) {
                exchange(&link, 0, round);
                MPI_Barrier(WORLD);
            } else {
                pass_along(&link, round == 2 ? -1 : 1);
            }
            CHECK_EQUAL(counter(LAUNCHES) > before, rank == 0);
        }
        buffer_check(&link.in[rank == 0], BYTES, rank == 0 ? 1 : rank - 1);
        CHECK(rank > 0 || counter("pml_culvert_mappings") >= 2ULL * (ranks - 1));
        link_free(&link);
        await_mappings(0);
    }
}

static void an_executor_outside_mpi_holds_nobody_up(void)
{
    int *done = shared_flags();
    link_t link = link_create(MEMORY_DEVICE);
    /* The executor must have left MPI before the others begin. */
    if (rank == 0) {
        raise_flag(&done[ranks]);
    }
    await_flag(&done[ranks]);
    for (int round = 0; rank > 0 && round < 3; round++) {
        exchange(&link, 1, round % 2);
    }
    /* Only when every buffer has been reused does the executor read the requests that timed out. */
    for (int side = 0; side < 2; side++) {
        buffer_write(&link.in[side], NULL, 0);
    }
    raise_flag(&done[rank]);
    for (int other = 0; other < ranks; other++) {
        await_flag(&done[other]);
    }
    const unsigned long long before = counter(LAUNCHES);
    MPI_Barrier(WORLD);
    MPI_Barrier(WORLD);
    CHECK_EQUAL(counter(LAUNCHES), before);
    for (int side = 0; side < 2; side++) {
        buffer_expect(&link.in[side], NULL, 0);
    }
    link_free(&link);
}

/* From rank 1 to rank 2. Returns whether this rank launched a kernel meanwhile. */
static bool send_past_the_executor(const link_t *link, int *received, bool leaves)
{
    const unsigned long long before = counter(LAUNCHES);
    buffer_write(&link->in[0], NULL, 0);
    MPI_Barrier(WORLD);
    path_taken("pml");
    if (rank == 1) {
        MPI_Send(link->out.data, BYTES, MPI_BYTE, 2, 0, WORLD);
    } else if (rank == 2) {
        MPI_Recv(link->in[0].data, BYTES, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        buffer_check(&link->in[0], BYTES, 1);
        CHECK_PATH("pml", "ipc");
        raise_flag(received);
    }
    while (rank == 0 && leaves && counter(LAUNCHES) == before) {
        int found = 0;
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
        usleep(100);
    }
    if (leaves) {
        await_flag(received);
    }
    MPI_Barrier(WORLD);
    return counter(LAUNCHES) > before;
}

/* Its sends have no credit, so they look for some, and find the delegated copy. It then leaves MPI.
 */
static void a_sending_executor_holds_nobody_up(void)
{
    int *flags = shared_flags();
    link_t link = link_create(MEMORY_DEVICE);
    MPI_Request requests[64];
    static char word;
    buffer_write(&link.in[0], NULL, 0);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        raise_flag(&flags[0]);
        for (size_t i = 0; i < CULVERT_COUNT_OF(requests); i++) {
            usleep(1000);
            MPI_Isend(&word, 1, MPI_CHAR, 1, 1, WORLD, &requests[i]);
        }
        await_flag(&flags[1]);
        MPI_Waitall(CULVERT_COUNT_OF(requests), requests, MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        await_flag(&flags[0]);
        MPI_Send(link.out.data, BYTES, MPI_BYTE, 2, 0, WORLD);
        for (size_t i = 0; i < CULVERT_COUNT_OF(requests); i++) {
            MPI_Recv(&word, 1, MPI_CHAR, 0, 1, WORLD, MPI_STATUS_IGNORE);
        }
    } else {
        MPI_Recv(link.in[0].data, BYTES, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        buffer_check(&link.in[0], BYTES, 1);
        raise_flag(&flags[1]);
    }
    link_free(&link);
}

/* The simulated GPU is made slower than the executor attends. The argument is a call that fails. */
static void an_executor_may_leave_during_a_copy(void)
{
    skip_under_mps();
    int *received = shared_flags();
    link_t link = link_create(MEMORY_DEVICE);
    if (test_arguments[2] != NULL) {
        sim_fail(test_arguments[2], 0, ~0U, CUDA_ERROR_UNKNOWN);
    }
    for (int round = 0; round < 2; round++) {
        CHECK_EQUAL(send_past_the_executor(&link, &received[round], true), rank == 0);
    }
    link_free(&link);
}

static void the_receiver_copies_if_the_executor_fails(void)
{
    const char *const calls[] = {"cuIpcOpenMemHandle", "cuLaunchKernel", "cuMemcpyAsync"};
    int *received = shared_flags();
    link_t link = link_create(MEMORY_DEVICE);
    buffer_t known = link.in[0];
    for (int mapping = 0; mapping < 2; mapping++) {
        /* Rank 0 has not mapped this one yet. */
        link.in[0] = buffer_create(MEMORY_DEVICE, BYTES, 104);
        for (size_t i = 0; i < CULVERT_COUNT_OF(calls); i++) {
            sim_fail(calls[i], 0, rank == 0 && (i == 0) == mapping ? ~0U : 0, CUDA_ERROR_UNKNOWN);
        }
        const bool launched = send_past_the_executor(&link, received, false);
        CHECK(rank == 0 || launched == (rank == 2));
        buffer_free(&link.in[0]);
    }
    sim_fail(calls[0], 0, 0, CUDA_SUCCESS);
    link.in[0] = known;
    CHECK_EQUAL(send_past_the_executor(&link, received, false), rank == 0);
    link_free(&link);
}

TEST_MAIN(CASE(one_rank_copies_for_all, 0), CASE(an_executor_outside_mpi_holds_nobody_up, 0),
          CASE(a_sending_executor_holds_nobody_up, 0), CASE(an_executor_may_leave_during_a_copy, 0),
          CASE(the_receiver_copies_if_the_executor_fails, 0))
