/*
 * What the MPI tests share. They are plain MPI programs, which run on a real GPU as on the
 * simulated one. Each program holds cases, and its first argument names one. test/mpi/cases/ lists
 * the runs.
 */
#ifndef CULVERT_TEST_HARNESS_H
#define CULVERT_TEST_HARNESS_H

#include "base/util.h"
#include "tools/common/allocation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define WORLD MPI_COMM_WORLD

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0                                                                         \
                 : tool_abort("rank %d: %s:%d: %s is false (%s)", rank, __FILE__, __LINE__,        \
                              #condition, situation))
#define CHECK_EQUAL(actual, expected)                                                              \
    check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
/* Says what is being tried, for the message of a later failure. */
#define SITUATION(...) snprintf(situation, sizeof situation, __VA_ARGS__)

enum {
    NO_GPU = 1, /* the case starts CUDA itself, or not at all */
    THREADS = 2
};

typedef struct {
    const char *name;
    void (*run)(void);
    unsigned needs;
} test_case_t;

#define CASE(function, needs)                                                                      \
    {                                                                                              \
#function, function, needs                                                                 \
    }
#define TEST_MAIN(...)                                                                             \
    int main(int count, char **arguments)                                                          \
    {                                                                                              \
        static const test_case_t cases[] = {__VA_ARGS__};                                          \
        return harness_main(count, arguments, cases, CULVERT_COUNT_OF(cases));                     \
    }

extern int rank;
extern int ranks;
extern char **test_arguments; /* the program, the case, and whatever follows */
extern _Thread_local char situation[256];

int harness_main(int count, char **arguments, const test_case_t *cases, size_t case_count);
/* What that does round a case, for a program with a main of its own. */
void harness_start(int thread_level);
int harness_finish(void);
void check_equal(long long actual, long long expected, const char *what, const char *file,
                 int line);
/* Every rank calls it. */
__attribute__((noreturn)) void skip(const char *reason);
void *checked_malloc(size_t bytes);
int error_class(int code);
uint64_t next_random(uint64_t *state);
int below(uint64_t *state, int limit);
int open_files(void);
/* Waiting for a persistent request runs no code of Culvert's, so TSan sees the order only by this.
 */
void show_completion_to_tsan(void);

/* One of Culvert's MPI_T variables, such as "pml_culvert_ipc_operations". */
unsigned long long counter(const char *name);
/* Every rank calls it. It returns once none has more than so many mappings open. */
void await_mappings(unsigned long long most);
/* One of its parameters, as a number. */
size_t parameter(const char *name);
/* The one path that this rank's receives ("pml"), collectives ("coll") or one-sided calls ("osc")
 * took since the last call: "none" or "several" otherwise. */
const char *path_taken(const char *framework);
/* The path of a reduction of so many bytes through shared scratch, with a rank on each GPU in turn.
 */
const char *scratch_path(size_t bytes);
#define CHECK_PATH(framework, expected) check_path(framework, expected, __FILE__, __LINE__)
void check_path(const char *framework, const char *expected, const char *file, int line);

/* The simulated driver's controls. They skip the case on a real one. */
void sim_fail(const char *function, unsigned after, unsigned count, CUresult error);
unsigned long sim_calls(const char *function);
bool is_simulated(void);

/* A signal between ranks of one node that needs no MPI call, for tests of progress. */
int *shared_flags(void);
void await_flag(const int *flag);
void raise_flag(int *flag);

/* A buffer with guard bytes round it. */
typedef struct {
    shared_allocation_t allocation;
    memory_kind_t kind;
    char *data;
    size_t bytes;
} buffer_t;

/* Every rank of MPI_COMM_WORLD calls these two together. */
buffer_t buffer_create(memory_kind_t kind, size_t bytes, size_t offset);
void buffer_free(buffer_t *buffer);
/* Every rank calls it. It returns once the owner is known of each rank's buffer that is imported.
 */
void await_owner(const buffer_t *buffer);
/* For one rank alone; not for the imported kinds. */
buffer_t local_buffer(memory_kind_t kind, size_t bytes);
/* One that begins `start` bytes into memory that stays the caller's, and takes up
 * `offset + bytes + GUARD_BYTES` of it. */
buffer_t buffer_within(const allocation_t *memory, size_t start, size_t bytes, size_t offset);

/* `bytes` of data, and guard bytes everywhere else. */
void buffer_write(const buffer_t *buffer, const void *data, size_t bytes);
void buffer_expect(const buffer_t *buffer, const void *data, size_t bytes);
/* The same, with data that follows from a seed. */
void buffer_fill(const buffer_t *buffer, size_t bytes, uint64_t seed);
void buffer_check(const buffer_t *buffer, size_t bytes, uint64_t seed);
/* The same, with ints that rise by `step`. */
void buffer_fill_ints(const buffer_t *buffer, size_t count, int first, int step);
void buffer_check_ints(const buffer_t *buffer, size_t count, int first, int step);
#define GUARD_BYTE 0xee
#define GUARD_BYTES 256
/* The caller frees it. */
unsigned char *pattern(size_t bytes, uint64_t seed);

#endif
