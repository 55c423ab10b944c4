/* The soak's rounds, and its verdict. */
#include "soak.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#define BUFFERED_SEND_ROOM (32 * MIB)

static worker_t workers[MOST_THREADS];

static void *work(void *worker)
{
    CHECK(cuda_start(rank));
    worker_run(worker);
    return NULL;
}

static void run_workers(void)
{
    pthread_t threads[MOST_THREADS];
    const size_t count = options.threads;
    watchdog_note(MAIN_SLOT, NULL);
    for (size_t i = 1; i < count; i++) {
        CHECK_EQUAL(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    worker_run(&workers[0]);
    for (size_t i = 1; i < count; i++) {
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
    }
}

static void plant_leaks(void)
{
    memset(checked_malloc(32 * MIB), 1, 32 * MIB); /* NOLINT(clang-analyzer-unix.Malloc) */
    allocation_create(MEMORY_DEVICE, 128 * MIB);
    for (int i = 0; i < 128; i++) {
        CHECK(open("/dev/null", O_RDONLY) >= 0);
        CHECK(mmap(NULL, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    }
}

static void run_round(uint64_t round)
{
    watchdog_note(MAIN_SLOT, "preparing a round");
    int room_bytes = (int)(BUFFERED_SEND_ROOM * options.threads);
    void *room = checked_malloc(room_bytes);
    MPI_Buffer_attach(room, room_bytes);
    for (size_t i = 0; i < options.threads; i++) {
        worker_prepare(&workers[i], round);
    }
    if (options.spare > 0) {
        ballast_load(options.spare);
    }
    run_workers();
    watchdog_note(MAIN_SLOT, "clearing up after a round");
    faults_end();
    ballast_drop();
    for (size_t i = 0; i < options.threads; i++) {
        worker_clear(&workers[i]);
    }
    MPI_Buffer_detach(&room, &room_bytes);
    free(room);
    if (options.plant == PLANT_LEAKS) {
        plant_leaks();
    }
}

/* How much of the run is over, from 0 to 1, by rank 0's clock. */
static double share_done(uint64_t rounds, double start)
{
    double share = options.rounds > 0 ? (double)rounds / (double)options.rounds
                                      : (MPI_Wtime() - start) / (double)options.seconds;
    MPI_Bcast(&share, 1, MPI_DOUBLE, 0, WORLD);
    return share;
}

/* The first third is the warm-up. Returns how many rounds there were. */
static uint64_t run_rounds(void)
{
    const double start = MPI_Wtime();
    uint64_t rounds = 0;
    do {
        run_round(options.first_round + rounds++);
    } while (share_done(rounds, start) < 1.0 / 3);
    footprint_mark();
    while (share_done(rounds, start) < 1) {
        run_round(options.first_round + rounds++);
    }
    return rounds;
}

static void summarise(uint64_t rounds)
{
    struct {
        uint64_t operations, bytes, digest, failures;
    } all = {.failures = faults_end()};
    for (size_t i = 0; i < options.threads; i++) {
        all.operations += workers[i].operations;
        all.bytes += workers[i].bytes;
        all.digest += workers[i].digest;
    }
    MPI_Allreduce(MPI_IN_PLACE, &all, sizeof all / sizeof(uint64_t), MPI_UINT64_T, MPI_SUM, WORLD);
    if (rank == 0) {
        printf("# soak: %" PRIu64 " rounds, %" PRIu64 " operations, %" PRIu64 " MiB right, %" PRIu64
               " driver calls made to fail, digest %016" PRIx64 "\n",
               rounds, all.operations, all.bytes / MIB, all.failures, all.digest);
    }
    CHECK(all.failures > 0 || !options.faults);
}

static void start(void)
{
    harness_start(options.threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED);
    if (ranks < 2 || ranks > MOST_RANKS) {
        tool_abort("it needs 2 to %d ranks, not %d", MOST_RANKS, ranks);
    }
    if (!cuda_start(rank)) {
        tool_abort("there is no GPU. Use culvert-run --sim");
    }
    if (options.faults && !is_simulated()) {
        skip("only the simulated driver can be made to fail");
    }
    MPI_Bcast(&options.seed, 1, MPI_UINT64_T, 0, WORLD);
    if (rank == 0) {
        printf("# soak: seed %" PRIu64 ", on %d ranks of %s GPU\n", options.seed, ranks,
               is_simulated() ? "a simulated" : "a real");
        fflush(stdout);
    }
}

int main(int count, char **arguments)
{
    options_parse(count, arguments);
    start();
    watchdog_start();
    shelf_survey();
    for (size_t i = 0; i < options.threads; i++) {
        workers[i].index = (int)i;
        MPI_Comm_dup(WORLD, &workers[i].home);
    }
    summarise(run_rounds());
    const bool steady = footprint_check();
    watchdog_note(MAIN_SLOT, "in MPI_Finalize");
    for (size_t i = 0; i < options.threads; i++) {
        MPI_Comm_free(&workers[i].home);
    }
    const int result = harness_finish();
    watchdog_stop();
    return steady ? result : EXIT_FAILURE;
}
