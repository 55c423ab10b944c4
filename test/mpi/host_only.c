/* Ranks with host buffers do not wait for each other to agree on that. */
#include "harness.h"

#define KEY "mpi_assert_memory_alloc_kinds"
/* Above coll_culvert_staging_limit, and eager. */
#define BYTES (2 * KIB)

#define CALLS 8
/* After so many, the next vote is more than CALLS away. */
#define CALLS_TO_SETTLE 60

/* The root finishes its calls while the other ranks are outside MPI. Returns how many control
 * messages it sent for them. */
static unsigned long long run_ahead(MPI_Comm comm, int calls_before)
{
    static int round;
    static int *flags;
    flags = flags != NULL ? flags : shared_flags();
    buffer_t data = local_buffer(MEMORY_HOST, BYTES);
    for (int call = 0; call < calls_before; call++) {
        MPI_Bcast(data.data, BYTES, MPI_BYTE, 0, comm);
    }
    const unsigned long long before = counter("pml_culvert_control_messages");
    if (rank != 0) {
        await_flag(&flags[round]);
    }
    for (int call = 0; call < CALLS; call++) {
        MPI_Request request = MPI_REQUEST_NULL;
        buffer_fill(&data, BYTES, call + 100 * rank);
        if (call % 2 == 0) {
            MPI_Bcast(data.data, BYTES, MPI_BYTE, 0, comm);
        } else {
            MPI_Ibcast(data.data, BYTES, MPI_BYTE, 0, comm, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        buffer_check(&data, BYTES, call);
    }
    if (rank == 0) {
        raise_flag(&flags[round]);
    }
    round++;
    buffer_free(&data);
    return counter("pml_culvert_control_messages") - before;
}

/* The first call brings the news. */
static void check_there_is_no_agreement(MPI_Comm comm)
{
    CHECK_EQUAL(run_ahead(comm, 1), 0);
}

static void the_root_runs_ahead_of_the_agreement(void)
{
    CHECK(run_ahead(WORLD, CALLS_TO_SETTLE) >= CALLS);
}

/* A communicator is freed while such messages are under way, and the next has its id. */
static void any_ranks_may_have_host_buffers(void)
{
    enum {
        COUNT = 10000
    };
    const unsigned everyone = (1U << ranks) - 1;
    for (unsigned on_device = 0; on_device <= everyone; on_device++) {
        const memory_kind_t kind = on_device >> rank & 1 ? MEMORY_DEVICE : MEMORY_HOST;
        buffer_t data[] = {local_buffer(kind, COUNT * sizeof(int)),
                           local_buffer(kind, COUNT * sizeof(int))};
        const int root = (int)on_device % ranks;
        char first[BYTES] = {0};
        MPI_Request request;
        MPI_Comm comm;
        SITUATION("device buffers on the ranks %#x", on_device);
        MPI_Comm_dup(WORLD, &comm);
        MPI_Bcast(first, BYTES, MPI_BYTE, 0, comm);
        buffer_fill_ints(&data[0], COUNT, rank, 1);
        buffer_fill_ints(&data[1], COUNT, rank, 1);
        path_taken("coll");
        MPI_Iscan(MPI_IN_PLACE, data[0].data, COUNT, MPI_INT, MPI_SUM, comm, &request);
        MPI_Bcast(data[1].data, COUNT, MPI_INT, root, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm);
        if (on_device == everyone) {
            CHECK_PATH("coll", "ipc");
        }
        buffer_check_ints(&data[0], COUNT, rank * (rank + 1) / 2, rank + 1);
        buffer_check_ints(&data[1], COUNT, root, 1);
        buffer_free(&data[0]);
        buffer_free(&data[1]);
    }
}

/* Until a vote has found that, the device ranks follow the root through the host. */
static void a_host_root_among_device_ranks_is_soon_not_staged_whole(void)
{
    buffer_t data = local_buffer(rank == 0 ? MEMORY_HOST : MEMORY_DEVICE, 64 * KIB);
    char first[BYTES] = {0};
    MPI_Bcast(first, BYTES, MPI_BYTE, 0, WORLD);
    const unsigned long long before = counter("coll_culvert_open_mpi_calls");
    for (int call = 0; call < 30; call++) {
        buffer_fill(&data, data.bytes, call + 100 * rank);
        MPI_Bcast(data.data, (int)data.bytes, MPI_BYTE, 0, WORLD);
        buffer_check(&data, data.bytes, call);
    }
    CHECK_EQUAL(counter("coll_culvert_open_mpi_calls") - before, rank == 0 ? 0 : 7);
    buffer_free(&data);
}

static void check_device_data(MPI_Comm comm, const char *path)
{
    buffer_t data = buffer_create(MEMORY_DEVICE, 64 * KIB, 0);
    buffer_fill(&data, data.bytes, rank);
    path_taken("coll");
    MPI_Bcast(data.data, (int)data.bytes, MPI_BYTE, 0, comm);
    buffer_check(&data, data.bytes, 0);
    CHECK_PATH("coll", path);
    buffer_free(&data);
}

static void the_job_needs_no_agreement(void)
{
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    check_there_is_no_agreement(WORLD);
    check_there_is_no_agreement(copy);
    MPI_Comm_free(&copy);
}

static MPI_Comm asserting(const char *kinds, bool later)
{
    MPI_Info info;
    MPI_Comm comm;
    MPI_Info_create(&info);
    if (kinds != NULL) {
        MPI_Info_set(info, KEY, kinds);
    }
    if (later) {
        MPI_Comm_dup(WORLD, &comm);
        MPI_Comm_set_info(comm, info);
    } else {
        MPI_Comm_dup_with_info(WORLD, info, &comm);
    }
    MPI_Info_free(&info);
    return comm;
}

static void an_assertion_by_all_ranks_ends_the_agreement(void)
{
    /* Open MPI 4's MPI_Comm_set_info drops so long a key. */
    for (int later = 0; later < (OMPI_MAJOR_VERSION >= 5 ? 2 : 1); later++) {
        MPI_Comm comm = asserting(rank == 0 ? "system" : "mpi:alloc_mem, System,cuda:host", later);
        check_there_is_no_agreement(comm);
        /* A false assertion costs only speed. */
        check_device_data(comm, "staged");
        MPI_Comm_free(&comm);
    }
}

static void one_rank_without_it_keeps_the_agreement(void)
{
    const char *const others[] = {NULL, "system,cuda", "cuda:managed", "unheard_of"};
    char data[BYTES] = {0};
    for (size_t i = 0; i < CULVERT_COUNT_OF(others); i++) {
        MPI_Comm comm = asserting(rank == 0 ? "system" : others[i], i % 2);
        MPI_Bcast(data, BYTES, MPI_BYTE, 0, comm);
        check_device_data(comm, "ipc");
        MPI_Comm_free(&comm);
    }
}

TEST_MAIN(CASE(the_root_runs_ahead_of_the_agreement, 0), CASE(any_ranks_may_have_host_buffers, 0),
          CASE(a_host_root_among_device_ranks_is_soon_not_staged_whole, 0),
          CASE(the_job_needs_no_agreement, NO_GPU),
          CASE(an_assertion_by_all_ranks_ends_the_agreement, 0),
          CASE(one_rank_without_it_keeps_the_agreement, 0))
