/*
 * What each process holds between rounds, and whether that has grown since the warm-up. A pool may
 * still reach a new peak later, so each measure has an allowance. That does not depend on the
 * length of the run, so a longer run finds a smaller leak.
 */
#include "soak.h"

#include <malloc.h>
#include <unistd.h>

#define SETTLING_TURNS 20
#define MOST_SETTLINGS 50

/* A sanitizer has its own allocator, and keeps freed memory. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

static long long heap_kib(void)
{
#if __GLIBC_PREREQ(2, 33)
    const struct mallinfo2 heap = mallinfo2();
#else
    const struct mallinfo heap = mallinfo();
#endif
    return (long long)((heap.uordblks + heap.hblkhd) / KIB);
}

static long long resident_kib(void)
{
    malloc_trim(0);
    FILE *file = fopen("/proc/self/statm", "r");
    char line[128];
    CHECK(file != NULL && fgets(line, sizeof line, file) != NULL);
    fclose(file);
    return strtoll(line + strcspn(line, " "), NULL, 10) * getpagesize() / (long long)KIB;
}

/* On a real GPU this counts all processes. */
static long long device_kib(void)
{
    size_t free_bytes = 0;
    size_t total = 0;
    CUDA(cuMemGetInfo, &free_bytes, &total);
    return (long long)((total - free_bytes) / KIB);
}

static long long descriptors(void)
{
    return open_files();
}

static long long address_ranges(void)
{
    FILE *file = fopen("/proc/self/maps", "r");
    CHECK(file != NULL);
    long long lines = 0;
    for (int letter; (letter = getc(file)) != EOF;) {
        lines += letter == '\n';
    }
    fclose(file);
    return lines;
}

static long long peer_mappings(void)
{
    return (long long)counter("pml_culvert_mappings");
}

enum {
    HEAP,
    RESIDENT,
    DEVICE,
    DESCRIPTORS,
    ADDRESS_RANGES,
    PEER_MAPPINGS,
    MEASURE_COUNT
};

static const struct {
    const char *name;
    long long (*read)(void);
    bool hidden_by_sanitizers;
} measures[MEASURE_COUNT] = {{"heap KiB", heap_kib, true},
                             {"resident KiB", resident_kib, true},
                             {"device KiB", device_kib, false},
                             {"descriptors", descriptors, false},
                             {"address ranges", address_ranges, true},
                             {"peer mappings", peer_mappings, false}};

static long long marked[MEASURE_COUNT];

static long long allowance(int measure)
{
    /* A bounce buffer may be made or mapped late, and a real driver loads kernels as they are used.
     */
    const size_t device = ranks * culvert_round_up(parameter("bounce_size"), 2 * MIB) +
                          (is_simulated() ? 0 : 64 * MIB);
    const size_t pinned = parameter("pinned_limit");
    const long long allowances[MEASURE_COUNT] = {
        [HEAP] = 4 * KIB,
        [RESIDENT] = (long long)(16 * KIB + pinned / KIB),
        [DEVICE] = (long long)(device / KIB),
        [DESCRIPTORS] = 4 + 2 * ranks,
        [ADDRESS_RANGES] = (long long)(64 + pinned / parameter("pipeline_size")),
        [PEER_MAPPINGS] = ranks - 1};
    return allowances[measure];
}

static bool is_measured(int measure)
{
    return !SANITIZED || !measures[measure].hidden_by_sanitizers;
}

/* Ranks learn only inside MPI that their peers have freed memory. */
static void settle_and_read(long long *values)
{
    watchdog_note(MAIN_SLOT, "measuring the footprint");
    for (int turn = 0; turn < SETTLING_TURNS; turn++) {
        usleep(3000);
        MPI_Barrier(WORLD);
    }
    for (int i = 0; i < MEASURE_COUNT; i++) {
        values[i] = is_measured(i) ? measures[i].read() : 0;
    }
    MPI_Barrier(WORLD);
}

void footprint_mark(void)
{
    /* MPI_T allocates when it is first used. */
    peer_mappings();
    settle_and_read(marked);
}

/* Gives the most that any rank has grown by, and says whether that is allowed. */
static bool read_growth(long long *growth)
{
    settle_and_read(growth);
    for (int i = 0; i < MEASURE_COUNT; i++) {
        growth[i] -= marked[i];
    }
    MPI_Allreduce(MPI_IN_PLACE, growth, MEASURE_COUNT, MPI_LONG_LONG, MPI_MAX, WORLD);
    bool allowed = true;
    for (int i = 0; i < MEASURE_COUNT; i++) {
        allowed &= growth[i] <= allowance(i);
    }
    return allowed;
}

static void print_growth(const long long *growth)
{
    const char *before = "# soak: growth since the warm-up:";
    for (int i = 0; i < MEASURE_COUNT; i++) {
        if (is_measured(i)) {
            printf("%s %s %lld", before, measures[i].name, growth[i]);
            before = ",";
        }
    }
    putchar('\n');
    for (int i = 0; i < MEASURE_COUNT; i++) {
        if (growth[i] > allowance(i)) {
            printf("soak: %s grew by %lld, and only %lld is allowed\n", measures[i].name, growth[i],
                   allowance(i));
        }
    }
    fflush(stdout);
}

bool footprint_check(void)
{
    long long growth[MEASURE_COUNT];
    bool steady = false;
    /* Culvert may put off closing a mapping for a second. A leak stays however long one waits. */
    for (int attempt = 0; !steady && attempt < MOST_SETTLINGS; attempt++) {
        steady = read_growth(growth);
    }
    if (rank == 0) {
        print_growth(growth);
    }
    return steady;
}
