/* Ranks that are known to have no device buffers do not wait for each other to agree on that. */
#include "harness.h"

#define KEY "mpi_assert_memory_alloc_kinds"
/* Above coll_culvert_staging_limit, and eager. */
#define BYTES (2 * KIB)

/* The root finishes its calls while the other ranks are outside MPI. An agreement would hold it. */
static void check_the_root_runs_ahead(MPI_Comm comm)
{
    static int round;
    static int *flags;
    flags = flags != NULL ? flags : shared_flags();
    buffer_t data = local_buffer(MEMORY_HOST, BYTES);
    /* The first call brings the news. */
    MPI_Bcast(data.data, BYTES, MPI_BYTE, 0, comm);
    if (rank != 0) {
        await_flag(&flags[round]);
    }
    for (int call = 0; call < 8; call++) {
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
    check_the_root_runs_ahead(WORLD);
    check_the_root_runs_ahead(copy);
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
        check_the_root_runs_ahead(comm);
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

TEST_MAIN(CASE(the_job_needs_no_agreement, NO_GPU),
          CASE(an_assertion_by_all_ranks_ends_the_agreement, 0),
          CASE(one_rank_without_it_keeps_the_agreement, 0))
