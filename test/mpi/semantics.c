/* MPI's rules for point-to-point calls, on host and device memory in every mix. Two ranks. */
#include "harness.h"

#include <unistd.h>

#define LARGEST (300 * KIB)

/* Rank 0 sends from `own`, and rank 1 receives into it. */
typedef void scenario_t(const buffer_t *own, int bytes);

/* With any argument after the case's name, only on the host. */
static void in_every_mix(scenario_t *scenario)
{
    static const memory_kind_t kinds[] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_POOL};
    static const int sizes[] = {8, 5000, LARGEST};
    const bool host_only = test_arguments[2] != NULL;
    CHECK(host_only || cuda_start(rank));
    for (size_t mix = 0; mix < (host_only ? 1 : 9); mix++) {
        buffer_t own = local_buffer(kinds[rank == 0 ? mix / 3 : mix % 3], LARGEST);
        for (size_t i = 0; i < CULVERT_COUNT_OF(sizes); i++) {
            SITUATION("%d bytes in mix %zu", sizes[i], mix);
            buffer_fill(&own, rank == 0 ? sizes[i] : 0, 1);
            scenario(&own, sizes[i]);
            MPI_Barrier(WORLD);
        }
        buffer_free(&own);
    }
}

static void receive_and_check(const buffer_t *own, int bytes, uint64_t seed, MPI_Comm comm)
{
    MPI_Status status;
    int count = -1;
    buffer_write(own, NULL, 0);
    MPI_Recv(own->data, (int)own->bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_EQUAL(count, bytes);
    CHECK_EQUAL(status.MPI_SOURCE, 0);
    CHECK_EQUAL(status.MPI_TAG, 5);
    buffer_check(own, bytes, seed);
}

static void synchronous(const buffer_t *own, int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int done = 0;
    if (rank == 0) {
        MPI_Issend(own->data, bytes, MPI_BYTE, 1, 5, WORLD, &request);
    }
    for (int i = 0; i < 3; i++) {
        MPI_Barrier(WORLD);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(rank == 1 || !done);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Ssend(own->data, bytes, MPI_BYTE, 1, 5, WORLD);
    } else {
        receive_and_check(own, bytes, 1, WORLD);
        receive_and_check(own, bytes, 1, WORLD);
    }
}

static void buffered(const buffer_t *own, int bytes)
{
    int room = 3 * (bytes + MPI_BSEND_OVERHEAD);
    void *attached = checked_malloc(room);
    MPI_Buffer_attach(attached, room);
    if (rank == 0) {
        MPI_Request request;
        MPI_Bsend(own->data, bytes, MPI_BYTE, 1, 5, WORLD);
        buffer_fill(own, bytes, 2);
        MPI_Ibsend(own->data, bytes, MPI_BYTE, 1, 5, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Bsend_init(own->data, bytes, MPI_BYTE, 1, 5, WORLD, &request);
        buffer_fill(own, bytes, 3);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
        buffer_write(own, NULL, 0);
    }
    MPI_Barrier(WORLD);
    for (int seed = 1; rank == 1 && seed <= 3; seed++) {
        receive_and_check(own, bytes, seed, WORLD);
    }
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

static void ready(const buffer_t *own, int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) {
        MPI_Irecv(own->data, bytes, MPI_BYTE, 0, 5, WORLD, &request);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Rsend(own->data, bytes, MPI_BYTE, 1, 5, WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_check(own, bytes, 1);
}

static void persistent(const buffer_t *own, int bytes)
{
    MPI_Request request;
    if (rank == 0) {
        MPI_Send_init(own->data, bytes, MPI_BYTE, 1, 5, WORLD, &request);
    } else {
        MPI_Recv_init(own->data, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    }
    for (int seed = 10; seed < 14; seed++) {
        buffer_fill(own, bytes, rank == 0 ? seed : 0);
        MPI_Startall(1, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_check(own, bytes, seed);
    }
    MPI_Request_free(&request);
}

static void probed(const buffer_t *own, int bytes)
{
    for (int way = 0; way < 4; way++) {
        MPI_Status status;
        MPI_Message message = MPI_MESSAGE_NULL;
        MPI_Request request;
        int found = 0;
        if (rank == 0) {
            MPI_Send(own->data, bytes - way, MPI_BYTE, 1, 5, WORLD);
            continue;
        }
        while (way == 1 && !found) {
            MPI_Iprobe(0, MPI_ANY_TAG, WORLD, &found, &status);
        }
        while (way == 3 && !found) {
            MPI_Improbe(MPI_ANY_SOURCE, 5, WORLD, &found, &message, &status);
        }
        if (way == 0) {
            MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        } else if (way == 2) {
            MPI_Mprobe(0, 5, WORLD, &message, &status);
        }
        MPI_Get_count(&status, MPI_BYTE, &found);
        CHECK_EQUAL(found, bytes - way);
        buffer_write(own, NULL, 0);
        if (way < 2) {
            receive_and_check(own, found, 1, WORLD);
        } else if (way == 2) {
            MPI_Mrecv(own->data, found, MPI_BYTE, &message, &status);
        } else {
            MPI_Imrecv(own->data, found, MPI_BYTE, &message, &request);
            MPI_Wait(&request, &status);
        }
        CHECK(message == MPI_MESSAGE_NULL && status.MPI_TAG == 5);
        buffer_check(own, found, 1);
    }
}

static void cancelled(const buffer_t *own, int bytes)
{
    MPI_Request request;
    MPI_Status status;
    int was_cancelled = 0;
    if (rank == 1) {
        MPI_Irecv(own->data, bytes, MPI_BYTE, 0, 5, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &was_cancelled);
        CHECK(was_cancelled);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Send(own->data, bytes, MPI_BYTE, 1, 5, WORLD);
        return;
    }
    /* Too late: it matches as it is posted. */
    MPI_Probe(0, 5, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(own->data, bytes, MPI_BYTE, 0, 5, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &was_cancelled);
    CHECK(!was_cancelled);
    buffer_check(own, bytes, 1);
}

static void truncated(const buffer_t *own, int bytes)
{
    const int rooms[] = {0, 3, bytes / 2, bytes - 1};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (size_t i = 0; i < CULVERT_COUNT_OF(rooms); i++) {
        if (rank == 0) {
            CHECK_EQUAL(MPI_Ssend(own->data, bytes, MPI_BYTE, 1, 5, WORLD), MPI_SUCCESS);
            CHECK_EQUAL(MPI_Send(own->data, bytes, MPI_BYTE, 1, 5, WORLD), MPI_SUCCESS);
            continue;
        }
        MPI_Request request;
        buffer_write(own, NULL, 0);
        CHECK_EQUAL(
            error_class(MPI_Recv(own->data, rooms[i], MPI_BYTE, 0, 5, WORLD, MPI_STATUS_IGNORE)),
            MPI_ERR_TRUNCATE);
        MPI_Irecv(own->data, rooms[i], MPI_BYTE, 0, 5, WORLD, &request);
        CHECK_EQUAL(error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
        buffer_check(own, rooms[i], 1);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void empty_and_absolute(const buffer_t *own, int bytes)
{
    MPI_Aint address = 0;
    MPI_Datatype absolute;
    MPI_Get_address(own->data, &address);
    MPI_Type_create_hindexed(1, &bytes, &address, MPI_BYTE, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Sendrecv(own->data, bytes, MPI_BYTE, MPI_PROC_NULL, 0, own->data + bytes, 0, MPI_BYTE,
                 MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) {
        MPI_Send(own->data, 0, MPI_BYTE, 1, 5, WORLD);
        MPI_Ssend(NULL, 0, absolute, 1, 5, WORLD);
        MPI_Send(MPI_BOTTOM, 1, absolute, 1, 5, WORLD);
    } else {
        receive_and_check(own, 0, 0, WORLD);
        receive_and_check(own, 0, 0, WORLD);
        MPI_Recv(MPI_BOTTOM, 1, absolute, 0, 5, WORLD, MPI_STATUS_IGNORE);
        buffer_check(own, bytes, 1);
    }
    MPI_Type_free(&absolute);
}

/* The type swaps the two halves, at both ends. */
static void freed_in_flight(const buffer_t *own, int bytes)
{
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_create_hindexed(2, (const int[]){bytes / 2, bytes / 2},
                             (const MPI_Aint[]){bytes / 2, 0}, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    if (rank == 0) {
        MPI_Isend(own->data, 1, type, 1, 5, comm, &request);
        MPI_Request_free(&request);
    } else {
        MPI_Irecv(own->data, 1, type, 0, 5, comm, &request);
    }
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_check(own, bytes, 1);
}

static void between_groups(const buffer_t *own, int bytes)
{
    MPI_Comm inter;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 9, &inter);
    if (rank == 0) {
        MPI_Send(own->data, bytes, MPI_BYTE, 0, 5, inter);
    } else {
        receive_and_check(own, bytes, 1, inter);
    }
    MPI_Comm_free(&inter);
}

static void receives_truncate(void)
{
    in_every_mix(truncated);
}

static void send_modes(void)
{
    in_every_mix(synchronous);
    in_every_mix(buffered);
    in_every_mix(ready);
    in_every_mix(persistent);
}

static void probes_and_cancels(void)
{
    in_every_mix(probed);
    in_every_mix(cancelled);
}

static void unusual_arguments(void)
{
    in_every_mix(empty_and_absolute);
    in_every_mix(freed_in_flight);
    in_every_mix(between_groups);
}

static void order_holds_across_protocols_and_kinds(void)
{
    enum {
        COUNT = 120
    };
    const memory_kind_t kinds[] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_POOL};
    buffer_t buffers[COUNT];
    MPI_Request requests[COUNT];
    size_t sizes[COUNT];
    uint64_t seed = 1;
    uint64_t own_seed = rank;
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = 8 + next_random(&seed) % (i % 3 == 0 ? 100 * KIB : KIB);
        buffers[i] = local_buffer(kinds[next_random(&own_seed) % 3], sizes[i]);
        buffer_fill(&buffers[i], sizes[i], rank == 0 ? i : -1);
    }
    /* The first half is posted before it is sent, and the second after. */
    for (int i = 0; i < COUNT; i++) {
        if (i == (rank == 0 ? 0 : COUNT / 2)) {
            MPI_Barrier(WORLD);
        }
        if (rank == 0) {
            MPI_Isend(buffers[i].data, (int)sizes[i], MPI_BYTE, 1, i % 2, WORLD, &requests[i]);
            continue;
        }
        if (i == COUNT / 2) {
            MPI_Barrier(WORLD);
        }
        MPI_Irecv(buffers[i].data, (int)sizes[i], MPI_BYTE, i % 5 ? 0 : MPI_ANY_SOURCE,
                  i % 7 ? MPI_ANY_TAG : i % 2, WORLD, &requests[i]);
    }
    if (rank == 0) {
        MPI_Barrier(WORLD);
    }
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT; i++) {
        buffer_check(&buffers[i], sizes[i], i);
        buffer_free(&buffers[i]);
    }
}

/* Rank 0 sends as soon as it has each communicator, and leaves one message unreceived on it. */
static void communicator_ids_are_reused(void)
{
    for (int round = 0; round < 200; round++) {
        MPI_Comm comm;
        MPI_Request request;
        int value = round;
        MPI_Comm_idup(WORLD, &comm, &request);
        for (int done = 0; !done; usleep(rank * 100)) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        if (rank == 0) {
            MPI_Send(&value, 1, MPI_INT, 1, 0, comm);
            MPI_Send(&(int){-1}, 1, MPI_INT, 1, 0, comm);
        } else {
            MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
            CHECK_EQUAL(value, round);
        }
        MPI_Barrier(comm);
        MPI_Comm_free(&comm);
    }
}

static void one_sided_calls_work(void)
{
    enum {
        COUNT = 20000
    };
    for (int allocated = 0; allocated < 2; allocated++) {
        static int storage[COUNT];
        static int mine[COUNT];
        int *exposed = storage;
        MPI_Win window;
        if (allocated) {
            MPI_Win_allocate(sizeof storage, sizeof(int), MPI_INFO_NULL, WORLD, &exposed, &window);
        } else {
            MPI_Win_create(exposed, sizeof storage, sizeof(int), MPI_INFO_NULL, WORLD, &window);
        }
        for (int i = 0; i < COUNT; i++) {
            mine[i] = i + rank;
        }
        MPI_Win_fence(0, window);
        MPI_Put(mine, COUNT, MPI_INT, 1 - rank, 0, COUNT, MPI_INT, window);
        MPI_Win_fence(0, window);
        MPI_Accumulate(mine, COUNT, MPI_INT, 1 - rank, 0, COUNT, MPI_INT, MPI_SUM, window);
        MPI_Win_fence(0, window);
        CHECK_EQUAL(exposed[COUNT - 1], 2 * (COUNT - 1 + 1 - rank));
        MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, window);
        MPI_Get(mine, COUNT, MPI_INT, 1 - rank, 0, COUNT, MPI_INT, window);
        MPI_Win_unlock(1 - rank, window);
        CHECK_EQUAL(mine[7], 2 * (7 + rank));
        MPI_Win_free(&window);
    }
}

static void file_calls_work(void)
{
    char path[256];
    snprintf(path, sizeof path, "%s/culvert-test-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp",
             getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    MPI_File file;
    CHECK_EQUAL(MPI_File_open(WORLD, path,
                              MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                              MPI_INFO_NULL, &file),
                MPI_SUCCESS);
    buffer_t own = local_buffer(MEMORY_HOST, MIB);
    buffer_fill(&own, MIB, rank);
    MPI_File_write_at_all(file, rank * (MPI_Offset)MIB, own.data, MIB, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_read_at_all(file, (1 - rank) * (MPI_Offset)MIB, own.data, MIB, MPI_BYTE,
                         MPI_STATUS_IGNORE);
    buffer_check(&own, MIB, 1 - rank);
    MPI_File_close(&file);
    buffer_free(&own);
}

TEST_MAIN(CASE(send_modes, NO_GPU), CASE(probes_and_cancels, NO_GPU),
          CASE(receives_truncate, NO_GPU), CASE(unusual_arguments, NO_GPU),
          CASE(order_holds_across_protocols_and_kinds, 0),
          CASE(communicator_ids_are_reused, NO_GPU), CASE(one_sided_calls_work, NO_GPU),
          CASE(file_calls_work, NO_GPU))
