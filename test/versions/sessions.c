/* MPI Sessions. The argument is "alone", "beside_the_world" or "one_after_another". */
#include "../mpi/harness.h"

#if OMPI_MAJOR_VERSION >= 5

#define BYTES (100 * KIB)

static void exchange_and_reduce(MPI_Comm comm)
{
    int inter = 0;
    int own = 0;
    int peers = 0;
    MPI_Comm_test_inter(comm, &inter);
    MPI_Comm_rank(comm, &own);
    (inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &peers);
    const int count = BYTES / sizeof(int);
    int *values = checked_malloc(BYTES);
    buffer_t input = local_buffer(MEMORY_DEVICE, BYTES);
    buffer_t output = local_buffer(MEMORY_DEVICE, BYTES);
    for (int i = 0; i < count; i++) {
        values[i] = i + own;
    }
    buffer_write(&input, values, BYTES);
    buffer_fill(&output, BYTES, 0);
    MPI_Allreduce(input.data, output.data, count, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < count; i++) {
        values[i] = peers * i + peers * (peers - 1) / 2;
    }
    buffer_expect(&output, values, BYTES);

    const int from = (own + peers - 1) % peers;
    buffer_fill(&input, BYTES, own);
    MPI_Sendrecv(input.data, BYTES, MPI_BYTE, (own + 1) % peers, 0, output.data, BYTES, MPI_BYTE,
                 from, 0, comm, MPI_STATUS_IGNORE);
    buffer_check(&output, BYTES, from);
    allocation_free(&input.allocation.own);
    allocation_free(&output.allocation.own);
    free(values);
}

static MPI_Comm comm_of(MPI_Group group, const char *name)
{
    MPI_Comm comm;
    CHECK_EQUAL(MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm),
                MPI_SUCCESS);
    return comm;
}

/* Messages with one tag are received in the opposite order, each on its own communicator. */
static void check_apart(const MPI_Comm *comms, int count)
{
    for (int i = 0; i < count; i++) {
        MPI_Send(&i, 1, MPI_INT, (rank + 1) % ranks, 0, comms[i]);
    }
    for (int i = count - 1; i >= 0; i--) {
        int got = -1;
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], MPI_STATUS_IGNORE);
        CHECK_EQUAL(got, i);
    }
}

/* Between the lower and the upper half of an even number of ranks. */
static MPI_Comm join_halves(MPI_Group all)
{
    MPI_Group halves[2];
    MPI_Comm comm;
    const int own = rank >= ranks / 2;
    MPI_Group_range_incl(all, 1, (int[][3]){{0, ranks / 2 - 1, 1}}, &halves[0]);
    MPI_Group_range_incl(all, 1, (int[][3]){{ranks / 2, ranks - 1, 1}}, &halves[1]);
    MPI_Intercomm_create_from_groups(halves[own], 0, halves[1 - own], 0, "halves", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&halves[0]);
    MPI_Group_free(&halves[1]);
    return comm;
}

static void use_a_session(bool has_world)
{
    MPI_Session session;
    MPI_Group all;
    MPI_Group self;
    CHECK_EQUAL(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_SUCCESS);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Group_from_session_pset(session, "mpi://SELF", &self);
    MPI_Group_rank(all, &rank);
    MPI_Group_size(all, &ranks);
    CHECK(cuda_start(rank));
    /* With one more on rank 0, the ranks give the next ones different indices. */
    MPI_Comm comms[] = {rank == 0 ? comm_of(self, "lone") : MPI_COMM_NULL,
                        MPI_COMM_NULL,
                        MPI_COMM_NULL,
                        MPI_COMM_NULL,
                        MPI_COMM_NULL,
                        MPI_COMM_NULL};
    comms[1] = join_halves(all);
    comms[2] = comm_of(all, "first");
    comms[3] = comm_of(all, "second");
    MPI_Comm_dup(comms[2], &comms[4]);
    MPI_Comm_dup(has_world ? WORLD : comms[3], &comms[5]);
    check_apart(&comms[2], 4);
    for (size_t i = rank != 0; i < CULVERT_COUNT_OF(comms); i++) {
        SITUATION("communicator %zu", i);
        exchange_and_reduce(comms[i]);
        MPI_Comm_free(&comms[i]);
    }
    MPI_Group_free(&all);
    MPI_Group_free(&self);
    CHECK_EQUAL(MPI_Session_finalize(&session), MPI_SUCCESS);
}

int main(int count, char **arguments)
{
    const char *way = count > 1 ? arguments[1] : "";
    if (strcmp(way, "alone") == 0) {
        use_a_session(false);
    } else if (strcmp(way, "one_after_another") == 0) {
        use_a_session(false);
        use_a_session(false);
    } else if (strcmp(way, "beside_the_world") == 0) {
        MPI_Init(&count, &arguments);
        use_a_session(true);
        exchange_and_reduce(WORLD);
        MPI_Finalize();
    } else {
        fprintf(stderr, "sessions: there is no case \"%s\"\n", way);
        return 2;
    }
    return 0;
}

#endif
