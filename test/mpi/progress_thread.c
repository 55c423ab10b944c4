/* What goes on while a rank is outside MPI. Such a rank waits for a flag that another raises only
 * once its own call has ended, so nothing here depends on a clock. */
#include "states.h"

#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const memory_kind_t kinds[] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_IMPORTED, MEMORY_POOL};

static int *flags;

/* The rank `away` stays outside MPI until the requests of all others have completed. */
static void wait_without(int away, int count, MPI_Request *requests)
{
    static int turn;
    turn++;
    const uint64_t deadline = culvert_now() + 60 * CULVERT_SECOND;
    for (int other = 0; rank == away && other < ranks; other++) {
        while (other != rank && __atomic_load_n(&flags[other], __ATOMIC_ACQUIRE) < turn) {
            CHECK(culvert_now() < deadline);
            usleep(200);
        }
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    __atomic_store_n(&flags[rank], turn, __ATOMIC_RELEASE);
    MPI_Barrier(WORLD);
}

static void messages_advance(void)
{
    flags = shared_flags();
    const size_t bytes = 300 * KIB;
    const int before = (rank + ranks - 1) % ranks;
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        buffer_t out = buffer_create(kinds[i], bytes, 104);
        buffer_t in = buffer_create(kinds[i], bytes, 8);
        for (int away = 0; away < ranks; away++) {
            SITUATION("%s, without rank %d", memory_kind_name(kinds[i]), away);
            MPI_Request requests[2];
            buffer_fill(&out, bytes, rank + 10 * away);
            buffer_write(&in, NULL, 0);
            MPI_Irecv(in.data, (int)bytes, MPI_BYTE, before, 0, WORLD, &requests[0]);
            MPI_Isend(out.data, (int)bytes, MPI_BYTE, (rank + 1) % ranks, 0, WORLD, &requests[1]);
            wait_without(away, 2, requests);
            buffer_check(&in, bytes, before + 10 * away);
        }
        buffer_free(&in);
        buffer_free(&out);
    }
}

/* These fill the ring, and use up the credit. The first makes the connection. */
static void a_receiver_does_not_wait_for_its_sender(void)
{
    flags = shared_flags();
    enum {
        COUNT = 300
    };
    static const size_t sizes[] = {40000, 16000, 8000};
    MPI_Request requests[COUNT];
    for (size_t i = 0; i < CULVERT_COUNT_OF(sizes); i++) {
        const size_t bytes = sizes[i];
        buffer_t data = local_buffer(MEMORY_HOST, COUNT * bytes);
        buffer_fill(&data, data.bytes, rank);
        for (size_t j = 0; rank == 0 && j < COUNT; j++) {
            requests[j] = MPI_REQUEST_NULL;
            if (bytes <= parameter("eager_limit")) {
                MPI_Send(data.data + j * bytes, (int)bytes, MPI_BYTE, 1, 0, WORLD);
            } else {
                MPI_Isend(data.data + j * bytes, (int)bytes, MPI_BYTE, 1, 0, WORLD, &requests[j]);
            }
        }
        usleep(rank == 1 ? 50000 : 0);
        for (size_t j = 0; rank == 1 && j < COUNT; j++) {
            MPI_Recv(data.data + j * bytes, (int)bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        wait_without(0, rank == 0 ? COUNT : 0, requests);
        buffer_check(&data, data.bytes, 0);
        buffer_free(&data);
    }
}

static void check_sums(const buffer_t *buffer, size_t count, int first)
{
    buffer_check_ints(buffer, count, first * ranks + ranks * (ranks - 1) / 2, ranks);
}

static void collectives_advance(void)
{
    flags = shared_flags();
    const int count = 50000;
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        buffer_t out = buffer_create(kinds[i], count * sizeof(int), 104);
        buffer_t sums = buffer_create(kinds[i], count * sizeof(int), 104);
        buffer_t shared = buffer_create(kinds[i], count * sizeof(int), 104);
        for (int away = 0; away < ranks; away++) {
            SITUATION("%s, without rank %d", memory_kind_name(kinds[i]), away);
            MPI_Request requests[2];
            buffer_fill_ints(&out, count, away + rank, 1);
            buffer_write(&sums, NULL, 0);
            buffer_fill(&shared, shared.bytes, rank + away);
            MPI_Iallreduce(out.data, sums.data, count, MPI_INT, MPI_SUM, WORLD, &requests[0]);
            MPI_Ibcast(shared.data, count, MPI_INT, away, WORLD, &requests[1]);
            wait_without(away, 2, requests);
            check_sums(&sums, count, away);
            buffer_check(&shared, shared.bytes, away + away);
        }
        buffer_free(&shared);
        buffer_free(&sums);
        buffer_free(&out);
    }
}

static pthread_t main_thread;

static void add_on_main_thread(void *in, void *in_out, int *count, MPI_Datatype *type)
{
    CHECK(pthread_equal(pthread_self(), main_thread) && *type == MPI_INT);
    for (int i = 0; i < *count; i++) {
        ((int *)in_out)[i] += ((const int *)in)[i];
    }
}

/* The ranks start at different times, so that each one's thread finds the other's data. */
static void some_work_is_left_to_the_application(void)
{
    const int count = 50000;
    const unsigned long imports = sim_calls("cuMemPoolImportPointer");
    buffer_t host = buffer_create(MEMORY_HOST, count * sizeof(int), 0);
    buffer_t pooled = buffer_create(MEMORY_SHARED_POOL, count * sizeof(int), 0);
    buffer_t message = buffer_create(MEMORY_SHARED_POOL, MIB, 0);
    MPI_Request requests[3];
    MPI_Op op;
    main_thread = pthread_self();
    MPI_Op_create(add_on_main_thread, 1, &op);
    buffer_fill_ints(&host, count, rank, 1);
    buffer_fill_ints(&pooled, count, rank, 1);
    buffer_fill(&message, MIB, rank);
    path_taken("pml");
    path_taken("coll");
    MPI_Barrier(WORLD);
    usleep(rank * 100000);
    MPI_Iallreduce(MPI_IN_PLACE, host.data, count, MPI_INT, op, WORLD, &requests[0]);
    MPI_Iallreduce(MPI_IN_PLACE, pooled.data, count, MPI_INT, MPI_SUM, WORLD, &requests[1]);
    if (rank == 0) {
        MPI_Irecv(message.data, MIB, MPI_BYTE, 1, 0, WORLD, &requests[2]);
    } else {
        MPI_Isend(message.data, MIB, MPI_BYTE, 0, 0, WORLD, &requests[2]);
    }
    const unsigned long before_pause = sim_calls("cuMemPoolImportPointer");
    usleep(400000);
    CHECK_EQUAL(sim_calls("cuMemPoolImportPointer"), before_pause);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(rank == 1 || sim_calls("cuMemPoolImportPointer") > imports);
    CHECK_PATH("pml", rank == 0 ? "ipc" : "none");
    CHECK_PATH("coll", "ipc");
    check_sums(&host, count, 0);
    check_sums(&pooled, count, 0);
    buffer_check(&message, MIB, 1);
    MPI_Op_free(&op);
    buffer_free(&message);
    buffer_free(&pooled);
    buffer_free(&host);
}

/* There are more exports than one sweep of the application's checks. */
static void freed_memory_is_unmapped(void)
{
    enum {
        COUNT = 200
    };
    allocation_t all[COUNT];
    int *unmapped = shared_flags();
    for (int i = 0; i < COUNT; i++) {
        all[i] = allocation_create(MEMORY_DEVICE, 16 * KIB);
        MPI_Bcast(all[i].data, 16 * KIB, MPI_BYTE, 0, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, all[i].data, 16 * KIB, MPI_BYTE, MPI_BOR, WORLD);
    }
    MPI_Barrier(WORLD);
    CHECK(rank > 0 || counter("pml_culvert_mappings") >= COUNT);
    MPI_Barrier(WORLD);
    for (int i = 0; i < COUNT; i++) {
        allocation_free(&all[i]);
    }
    for (int waits = 0; counter("pml_culvert_mappings") > 0; waits++) {
        CHECK(waits < 3000);
        usleep(10000);
    }
    raise_flag(&unmapped[rank]);
    await_flag(&unmapped[0]);
}

/* A number from the progress thread's status in /proc, or 0 if there is no such thread. */
static unsigned long long status_of_thread(const char *field, int base)
{
    unsigned long long value = 0;
    glob_t found;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[4096] = "";
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (file != NULL && fread(text, 1, sizeof text - 1, file) > 0 &&
            strstr(text, "culvert-advance") != NULL) {
            const char *line = strstr(text, field);
            value = line != NULL ? strtoull(line + strlen(field), NULL, base) : ULLONG_MAX;
        }
        CHECK(file == NULL || fclose(file) == 0);
    }
    globfree(&found);
    return value;
}

static void check_that_it_has_ended(void)
{
    CHECK_EQUAL(status_of_thread("\nPid:", 10), 0);
}

static void it_starts_late_and_keeps_to_itself(void)
{
    flags = shared_flags();
    static char data[2][MIB];
    MPI_Request request;
    int status = 0;
    MPI_Barrier(WORLD);
    CHECK_EQUAL(status_of_thread("\nPid:", 10), 0);
    MPI_Irecv(data[0], MIB, MPI_BYTE, 1 - rank, 0, WORLD, &request);
    const bool is_on = parameter("progress_thread");
    CHECK_EQUAL(status_of_thread("\nPid:", 10) != 0, is_on);

    const pid_t child = fork();
    if (child == 0) {
        _exit(7);
    }
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    if (rank == 0) {
        MPI_Send(data[1], MIB, MPI_BYTE, 1, 0, WORLD);
    }
    wait_without(is_on ? 1 : -1, rank, &request);
    if (rank == 1) {
        MPI_Send(data[1], MIB, MPI_BYTE, 0, 0, WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    const unsigned long long wanted = 1ULL << (SIGINT - 1) | 1ULL << (SIGALRM - 1);
    CHECK_EQUAL(status_of_thread("\nSigBlk:", 16) & wanted, is_on ? wanted : 0);
    usleep(100000);
    const uint64_t start = culvert_now();
    const unsigned long long sleeps = status_of_thread("\nvoluntary_ctxt_switches:", 10);
    usleep(1000000);
    CHECK(status_of_thread("\nvoluntary_ctxt_switches:", 10) - sleeps <=
          10 * (culvert_now() - start) / CULVERT_SECOND);
    CHECK(atexit(check_that_it_has_ended) == 0);
}

/* Short pauses between calls make the lock change hands all the time. */
static void the_lock_changes_hands(void)
{
    enum {
        COUNT = 5000
    };
    uint64_t random = (uint64_t)rank + 1;
    buffer_t sums = buffer_create(MEMORY_HOST, COUNT * sizeof(int), 0);
    buffer_t out = buffer_create(MEMORY_DEVICE, 20 * KIB, 0);
    buffer_t in = buffer_create(MEMORY_DEVICE, 20 * KIB, 0);
    for (int round = 0; round < 300; round++) {
        MPI_Request requests[3];
        int small = round;
        buffer_fill_ints(&sums, COUNT, round + rank, 1);
        buffer_fill(&out, out.bytes, round + rank);
        buffer_write(&in, NULL, 0);
        MPI_Iallreduce(MPI_IN_PLACE, sums.data, COUNT, MPI_INT, MPI_SUM, WORLD, &requests[0]);
        usleep(below(&random, 100));
        MPI_Irecv(in.data, (int)in.bytes, MPI_BYTE, 1 - rank, 0, WORLD, &requests[1]);
        MPI_Isend(out.data, (int)out.bytes, MPI_BYTE, 1 - rank, 0, WORLD, &requests[2]);
        usleep(below(&random, 300));
        MPI_Allreduce(MPI_IN_PLACE, &small, 1, MPI_INT, MPI_SUM, WORLD);
        usleep(below(&random, 100));
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        CHECK_EQUAL(small, 2 * round);
        check_sums(&sums, COUNT, round);
        buffer_check(&in, in.bytes, round + 1 - rank);
    }
    buffer_free(&in);
    buffer_free(&out);
    buffer_free(&sums);
}

static void the_lock_changes_hands_as_a_mutex(void)
{
    the_lock_changes_hands();
}

/* The GPU is chosen after MPI_Init, so the kernels are not loaded. */
static void no_first_call_waits_for_a_busy_gpu(void)
{
    const int count = 50000;
    hold_t hold;
    MPI_Datatype strided;
    MPI_Type_vector(count / 4, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    CHECK(cuda_start(0));
    buffer_t data = buffer_create(MEMORY_DEVICE, count * sizeof(int), 0);
    buffer_t packed = buffer_create(MEMORY_DEVICE, count * sizeof(int), 0);
    path_taken("coll");
    for (int busy = 1; busy >= 0; busy--) {
        buffer_fill_ints(&data, count, rank, 1);
        buffer_write(&packed, NULL, 0);
        hold_begin(&hold, false);
        if (!busy) {
            hold_end(&hold);
            usleep(20000);
        }
        MPI_Allreduce(MPI_IN_PLACE, data.data, count, MPI_INT, MPI_SUM, WORLD);
        CHECK_PATH("coll", busy ? "staged" : "ipc");
        MPI_Sendrecv(data.data, 1, strided, 1 - rank, 0, packed.data, count / 4, MPI_INT, 1 - rank,
                     0, WORLD, MPI_STATUS_IGNORE);
        if (busy) {
            hold_end(&hold);
        }
        check_sums(&data, count, 0);
        buffer_check_ints(&packed, count / 4, 1, 4);
    }
    buffer_free(&packed);
    buffer_free(&data);
    MPI_Type_free(&strided);
}

TEST_MAIN(CASE(messages_advance, 0), CASE(a_receiver_does_not_wait_for_its_sender, NO_GPU),
          CASE(collectives_advance, 0), CASE(some_work_is_left_to_the_application, 0),
          CASE(freed_memory_is_unmapped, 0), CASE(it_starts_late_and_keeps_to_itself, NO_GPU),
          CASE(the_lock_changes_hands, 0), CASE(the_lock_changes_hands_as_a_mutex, THREADS),

          CASE(no_first_call_waits_for_a_busy_gpu, NO_GPU))
