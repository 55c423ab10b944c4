#include "harness.h"

#include "base/quantity.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define SKIPPED 77
#define MOST_COUNTERS 64
#define PATIENCE (30 * CULVERT_SECOND)

int rank;
int ranks;
char **test_arguments;
_Thread_local char situation[256];

static MPI_T_pvar_session session;

int harness_main(int count, char **arguments, const test_case_t *cases, size_t case_count)
{
    const test_case_t *chosen = NULL;
    for (size_t i = 0; count > 1 && i < case_count; i++) {
        chosen = strcmp(cases[i].name, arguments[1]) == 0 ? &cases[i] : chosen;
    }
    if (chosen == NULL) {
        for (size_t i = 0; i < case_count; i++) {
            puts(cases[i].name);
        }
        return count > 1;
    }
    test_arguments = arguments;
    harness_start(chosen->needs & THREADS ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    if (!(chosen->needs & NO_GPU)) {
        CHECK(cuda_start(rank));
    }
    chosen->run();
    return harness_finish();
}

void harness_start(int thread_level)
{
    int provided = 0;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK_EQUAL(provided, thread_level);
}

int harness_finish(void)
{
    if (session != NULL) {
        MPI_T_pvar_session_free(&session);
        MPI_T_finalize();
    }
    int finished = 0;
    MPI_Finalized(&finished);
    return finished ? 0 : MPI_Finalize();
}

void check_equal(long long actual, long long expected, const char *what, const char *file, int line)
{
    if (actual != expected) {
        tool_abort("rank %d: %s:%d: %s is %lld, not %lld (%s)", rank, file, line, what, actual,
                   expected, situation);
    }
}

void skip(const char *reason)
{
    if (rank == 0) {
        printf("skipped: %s\n", reason);
    }
    MPI_Finalize();
    exit(SKIPPED);
}

void *checked_malloc(size_t bytes)
{
    void *memory = malloc(bytes + 1);
    CHECK(memory != NULL);
    return memory;
}

int error_class(int code)
{
    int class = 0;
    MPI_Error_class(code, &class);
    return class;
}

uint64_t next_random(uint64_t *state)
{
    /* SplitMix64. */
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

int below(uint64_t *state, int limit)
{
    return (int)(next_random(state) % (uint64_t)limit);
}

int open_files(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder != NULL);
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

void show_completion_to_tsan(void)
{
#ifdef __SANITIZE_THREAD__
    int waiting = 0;
    MPI_Iprobe(0, 0, MPI_COMM_SELF, &waiting, MPI_STATUS_IGNORE);
#endif
}

static void start_tools(void)
{
    int level = 0;
    if (session == NULL) {
        /* Open MPI makes the level that is asked for here the whole library's. */
        MPI_Query_thread(&level);
        CHECK_EQUAL(MPI_T_init_thread(level, &level), MPI_SUCCESS);
        CHECK_EQUAL(MPI_T_pvar_session_create(&session), MPI_SUCCESS);
    }
}

/* A counter reads 0 the first time. */
unsigned long long counter(const char *name)
{
    static struct {
        char name[64];
        MPI_T_pvar_handle handle;
    } known[MOST_COUNTERS];
    size_t i = 0;
    while (known[i].name[0] != '\0' && strcmp(known[i].name, name) != 0) {
        i++;
    }
    start_tools();
    const int classes[] = {MPI_T_PVAR_CLASS_COUNTER, MPI_T_PVAR_CLASS_AGGREGATE,
                           MPI_T_PVAR_CLASS_LEVEL};
    for (size_t class = 0; known[i].name[0] == '\0' && class < CULVERT_COUNT_OF(classes);
         class ++) {
        int index = 0;
        int count = 0;
        if (MPI_T_pvar_get_index(name, classes[class], &index) == MPI_SUCCESS) {
            CHECK_EQUAL(MPI_T_pvar_handle_alloc(session, index, NULL, &known[i].handle, &count), 0);
            snprintf(known[i].name, sizeof known[i].name, "%s", name);
        }
    }
    unsigned long long value = 0;
    if (known[i].name[0] == '\0' ||
        MPI_T_pvar_read(session, known[i].handle, &value) != MPI_SUCCESS) {
        tool_abort("there is no performance variable %s", name);
    }
    return value;
}

size_t parameter(const char *name)
{
    char full[64];
    char text[2048];
    int index = 0;
    int count = 0;
    uint64_t value = 0;
    MPI_T_cvar_handle handle;
    snprintf(full, sizeof full, "pml_culvert_%s", name);
    start_tools();
    CHECK_EQUAL(MPI_T_cvar_get_index(full, &index), MPI_SUCCESS);
    CHECK_EQUAL(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count), MPI_SUCCESS);
    CHECK_EQUAL(MPI_T_cvar_read(handle, text), MPI_SUCCESS);
    MPI_T_cvar_handle_free(&handle);
    CHECK(culvert_parse_bytes(text, &value));
    return value;
}

const char *path_taken(const char *framework)
{
    static const char *const paths[] = {"local",        "eager",       "host",
                                        "ipc",          "ipc_bounce",  "rdma_dmabuf",
                                        "rdma_peermem", "rdma_bounce", "staged"};
    static unsigned long long before[3][CULVERT_COUNT_OF(paths)];
    const char *taken = "none";
    for (size_t i = 0; i < CULVERT_COUNT_OF(paths); i++) {
        char name[64];
        snprintf(name, sizeof name, "%s_culvert_%s_operations", framework, paths[i]);
        unsigned long long *last = &before[(framework[0] == 'c') + 2 * (framework[0] == 'o')][i];
        const unsigned long long now = counter(name);
        if (now != *last) {
            taken = strcmp(taken, "none") == 0 ? paths[i] : "several";
        }
        *last = now;
    }
    return taken;
}

const char *scratch_path(size_t bytes)
{
    const bool is_posing = getenv("LD_AUDIT") != NULL;
    return !is_posing && cuda_takes_turns(ranks) && bytes <= 2 * parameter("pipeline_size")
               ? "staged"
               : "ipc_bounce";
}

void check_path(const char *framework, const char *expected, const char *file, int line)
{
    const char *taken = path_taken(framework);
    if (strcmp(taken, expected) != 0) {
        tool_abort("rank %d: %s:%d: the path was %s, not %s (%s)", rank, file, line, taken,
                   expected, situation);
    }
}

static void *sim_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver != NULL ? dlsym(driver, name) : NULL;
}

bool is_simulated(void)
{
    return sim_symbol("culvert_sim_fail") != NULL;
}

void await_mappings(unsigned long long most)
{
    const double deadline = MPI_Wtime() + 20;
    for (int waiting = 1; waiting;) {
        CHECK(MPI_Wtime() < deadline);
        waiting = counter("pml_culvert_mappings") > most;
        MPI_Allreduce(MPI_IN_PLACE, &waiting, 1, MPI_INT, MPI_LOR, WORLD);
    }
}

void sim_fail(const char *function, unsigned after, unsigned count, CUresult error)
{
    void (*fail)(const char *, unsigned, unsigned, CUresult) = sim_symbol("culvert_sim_fail");
    if (fail == NULL) {
        skip("only the simulated driver can be made to fail");
    }
    fail(function, after, count, error);
}

unsigned long sim_calls(const char *function)
{
    unsigned long (*calls)(const char *) = sim_symbol("culvert_sim_calls");
    if (calls == NULL) {
        skip("only the simulated driver counts its calls");
    }
    return calls(function);
}

int *shared_flags(void)
{
    char path[64] = "";
    int file = -1;
    if (rank == 0) {
        file = memfd_create("flags", 0);
        CHECK(file >= 0 && ftruncate(file, 4096) == 0);
        snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    }
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    file = rank == 0 ? file : open(path, O_RDWR);
    int *flags = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(flags != MAP_FAILED);
    MPI_Barrier(WORLD);
    close(file);
    return flags;
}

void await_flag(const int *flag)
{
    const uint64_t deadline = culvert_now() + PATIENCE;
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {
        CHECK(culvert_now() < deadline);
        usleep(200);
    }
}

void raise_flag(int *flag)
{
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
}
