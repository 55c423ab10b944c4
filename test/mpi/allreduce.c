/* MPI_Allreduce on device memory, against the same arithmetic done here on the host. */
#include "harness.h"

#include <float.h>
#include <math.h>

enum {
    SUM,
    PROD,
    MIN,
    MAX,
    LAND,
    LOR,
    LXOR,
    BAND,
    BOR,
    BXOR,
    OP_COUNT
};

typedef struct {
    const char *name;
    MPI_Datatype type;
    size_t bytes;
    int first_op;
    int last_op;
    void (*make)(void *element, uint64_t random);
    void (*combine)(int op, void *total, const void *next);
} element_t;

/* Every fourth is zero, for the logical operations; the others overflow at once. */
#define INTEGER(name, type)                                                                        \
    static void make_##name(void *element, uint64_t random)                                        \
    {                                                                                              \
        *(type *)element = (type)(random % 4 == 0 ? 0 : random >> 2 | random << 62);               \
    }                                                                                              \
    static void combine_##name(int op, void *total, const void *next)                              \
    {                                                                                              \
        const type a = *(type *)total;                                                             \
        const type b = *(const type *)next;                                                        \
        const uint64_t x = (uint64_t)a;                                                            \
        const uint64_t y = (uint64_t)b;                                                            \
        const uint64_t results[OP_COUNT] = {                                                       \
            x + y,  x * y,    a < b ? x : y, a < b ? y : x, a && b,                                \
            a || b, !a != !b, x & y,         x | y,         x ^ y};                                \
        *(type *)total = (type)results[op];                                                        \
    }

/* With this argument, NCCL does some of the calls. It has its own order of the ranks. */
static bool allows_any_path(void)
{
    return test_arguments[2] != NULL && strcmp(test_arguments[2], "any_path") == 0;
}

/* Full mantissas, so that rounding and the order of the ranks show. Small integers hide both. */
static long double floating_value(uint64_t random)
{
    return allows_any_path() ? 1 + random % 29
                             : ldexpl((long double)(int64_t)random, (int)(random % 8) - 66);
}

#define FLOATING(name, type, used)                                                                 \
    static void make_##name(void *element, uint64_t random)                                        \
    {                                                                                              \
        const type value = (type)floating_value(random);                                           \
        memcpy(element, &value, used);                                                             \
    }                                                                                              \
    static void combine_##name(int op, void *total, const void *next)                              \
    {                                                                                              \
        const type a = *(type *)total;                                                             \
        const type b = *(const type *)next;                                                        \
        const type results[] = {a + b, a * b, b < a ? b : a, a < b ? b : a};                       \
        memcpy(total, &results[op], used);                                                         \
    }

INTEGER(i8, int8_t)
INTEGER(i16, int16_t)
INTEGER(i32, int32_t)
INTEGER(i64, int64_t)
INTEGER(u8, uint8_t)
INTEGER(u16, uint16_t)
INTEGER(u32, uint32_t)
INTEGER(u64, uint64_t)
FLOATING(f32, float, 4)
FLOATING(f64, double, 8)
FLOATING(extended, long double, (LDBL_MANT_DIG == 64 ? 10 : sizeof(long double)))

#define ELEMENT(type, bytes, name, first, last)                                                    \
    {                                                                                              \
#type, type, bytes, first, last, make_##name, combine_##name                               \
    }
#define WHOLE(type, bytes, name)                                                                   \
    {                                                                                              \
#type, type, bytes, SUM, BXOR, make_##name, combine_##name                                 \
    }

static const element_t elements[] = {WHOLE(MPI_INT, 4, i32),
                                     ELEMENT(MPI_FLOAT, 4, f32, SUM, MAX),
                                     ELEMENT(MPI_DOUBLE, 8, f64, SUM, MAX),
                                     ELEMENT(MPI_LONG_DOUBLE, 16, extended, SUM, MAX),
                                     WHOLE(MPI_SIGNED_CHAR, 1, i8),
                                     WHOLE(MPI_UNSIGNED_CHAR, 1, u8),
                                     WHOLE(MPI_SHORT, 2, i16),
                                     WHOLE(MPI_UNSIGNED_SHORT, 2, u16),
                                     WHOLE(MPI_UNSIGNED, 4, u32),
                                     WHOLE(MPI_LONG, 8, i64),
                                     WHOLE(MPI_UNSIGNED_LONG, 8, u64),
                                     WHOLE(MPI_LONG_LONG, 8, i64),
                                     WHOLE(MPI_UNSIGNED_LONG_LONG, 8, u64),
                                     WHOLE(MPI_INT8_T, 1, i8),
                                     WHOLE(MPI_INT16_T, 2, i16),
                                     WHOLE(MPI_INT32_T, 4, i32),
                                     WHOLE(MPI_INT64_T, 8, i64),
                                     WHOLE(MPI_UINT8_T, 1, u8),
                                     WHOLE(MPI_UINT16_T, 2, u16),
                                     WHOLE(MPI_UINT32_T, 4, u32),
                                     WHOLE(MPI_UINT64_T, 8, u64),
                                     ELEMENT(MPI_AINT, 8, i64, SUM, MAX),
                                     ELEMENT(MPI_BYTE, 1, u8, BAND, BXOR)};

static const MPI_Op ops[OP_COUNT] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                                     MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};

static char *contribution(const element_t *element, size_t count, uint64_t seed, int of_rank)
{
    char *data = memset(checked_malloc(count * element->bytes), 0, count * element->bytes);
    seed = seed * 1000 + of_rank;
    seed = next_random(&seed);
    for (size_t i = 0; i < count; i++) {
        element->make(data + i * element->bytes, next_random(&seed));
    }
    return data;
}

/* `send` is NULL in place. */
static void reduce(const buffer_t *send, const buffer_t *receive, const element_t *element, int op,
                   size_t count, MPI_Comm comm)
{
    static uint64_t seed;
    int own = 0;
    int size = 0;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    const size_t bytes = count * element->bytes;
    char *input = contribution(element, count, ++seed, own);
    char *expected = contribution(element, count, seed, 0);
    for (int other = 1; other < size; other++) {
        char *next = contribution(element, count, seed, other);
        for (size_t i = 0; i < bytes; i += element->bytes) {
            element->combine(op, expected + i, next + i);
        }
        free(next);
    }
    buffer_fill(receive, bytes, seed);
    buffer_write(send != NULL ? send : receive, input, bytes);
    path_taken("coll");
    MPI_Allreduce(send != NULL ? send->data : MPI_IN_PLACE, receive->data, (int)count,
                  element->type, ops[op], comm);
    buffer_expect(receive, expected, bytes);
    if (send != NULL) {
        buffer_expect(send, input, bytes);
    }
    free(expected);
    free(input);
}

static buffer_t shifted(buffer_t buffer, size_t bytes)
{
    buffer.data += bytes;
    buffer.bytes -= bytes;
    return buffer;
}

static void every_op_on_every_type(void)
{
    buffer_t send = buffer_create(MEMORY_DEVICE, 64 * KIB, 0);
    buffer_t receive = buffer_create(MEMORY_DEVICE, 64 * KIB, 0);
    for (const element_t *element = elements; element < elements + CULVERT_COUNT_OF(elements);
         element++) {
        for (int op = element->first_op; op <= element->last_op; op++) {
            /* Aligned alike, and then each buffer differently. */
            for (size_t skew = 0; skew < 2; skew++) {
                SITUATION("op %d on %s, skew %zu", op, element->name, skew);
                const buffer_t from = shifted(send, (3 + skew * (1 + rank)) * element->bytes);
                const buffer_t to = shifted(receive, (3 + skew * 3 * rank) * element->bytes);
                reduce((op + skew) % 2 ? &from : NULL, &to, element, op, 9000 / element->bytes + 1,
                       WORLD);
                /* Arm's long double has no kernel. */
                if (!allows_any_path() &&
                    (element->type != MPI_LONG_DOUBLE || LDBL_MANT_DIG == 64)) {
                    CHECK_PATH("coll", ranks > 1 ? "ipc" : "local");
                }
            }
        }
    }
    buffer_free(&receive);
    buffer_free(&send);
}

static void every_small_count_and_offset(void)
{
    static const element_t bytes = WHOLE(MPI_UINT8_T, 1, u8);
    buffer_t send = buffer_create(MEMORY_DEVICE, 16 * KIB, 0);
    buffer_t receive = buffer_create(MEMORY_DEVICE, 16 * KIB, 0);
    for (size_t count = 1; count < 9000; count += count < 200 ? 1 : 397) {
        SITUATION("%zu bytes", count);
        const buffer_t from = shifted(send, (count * 5 + rank * (count % 3)) % 131);
        const buffer_t to = shifted(receive, (count * 5 + rank * (count % 2)) % 131);
        reduce(count % 5 != 0 ? &from : NULL, &to, &bytes, SUM, count, WORLD);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

/* In place of a path: the data of some ranks is staged. */
#define PARTLY_STAGED "partly_staged"
/* Or it goes through shared scratch, whose path depends on the size. */
#define BY_SCRATCH "by_scratch"

/* Sums of integers come out the same by every algorithm. */
static void try_kinds(memory_kind_t send_kind, memory_kind_t receive_kind, const char *large_path)
{
    const size_t largest = culvert_min(parameter("bounce_size"), 4 * MIB) * 5 / 2 / sizeof(int) + 3;
    const size_t counts[] = {1, 5000, largest};
    buffer_t send = buffer_create(send_kind, largest * sizeof(int), 104);
    buffer_t receive = buffer_create(receive_kind, largest * sizeof(int), 4 * (size_t)rank);
    await_owner(&send);
    await_owner(&receive);
    for (size_t i = 0; i < CULVERT_COUNT_OF(counts); i++) {
        SITUATION("%zu from %s to %s", counts[i], memory_kind_name(send_kind),
                  memory_kind_name(receive_kind));
        reduce(&send, &receive, &elements[0], SUM, counts[i], WORLD);
        if (i > 0 && large_path != NULL && strcmp(large_path, PARTLY_STAGED) == 0) {
            int staged = strcmp(path_taken("coll"), "staged") == 0;
            MPI_Allreduce(MPI_IN_PLACE, &staged, 1, MPI_INT, MPI_LOR, WORLD);
            CHECK(staged);
        } else if (i > 0 && large_path != NULL) {
            CHECK_PATH("coll", strcmp(large_path, BY_SCRATCH) == 0
                                   ? scratch_path(counts[i] * sizeof(int))
                                   : large_path);
        }
        reduce(NULL, &receive, &elements[0], SUM, counts[i], WORLD);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

static void every_kind_of_memory(void)
{
    const char *paths[MEMORY_KIND_COUNT] = {
        [MEMORY_HOST] = "none",       [MEMORY_PINNED] = "none", [MEMORY_DEVICE] = "ipc",
        [MEMORY_SHARED_POOL] = "ipc", [MEMORY_VMM_FD] = "ipc",  [MEMORY_VMM_CHUNKS] = "ipc",
        [MEMORY_VMM_FABRIC] = "ipc",  [MEMORY_IMPORTED] = "ipc"};
    for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        if (memory_kind_works(kind)) {
            try_kinds(kind, kind, paths[kind] != NULL ? paths[kind] : BY_SCRATCH);
        }
    }
}

static void ranks_mix_kinds(void)
{
    const bool last = rank == ranks - 1;
    try_kinds(last ? MEMORY_HOST : MEMORY_DEVICE, last ? MEMORY_HOST : MEMORY_DEVICE,
              last ? "none" : "staged");
    try_kinds(last ? MEMORY_DEVICE : MEMORY_HOST, last ? MEMORY_DEVICE : MEMORY_HOST,
              last ? "staged" : "none");
    try_kinds(last ? MEMORY_HOST : MEMORY_DEVICE, MEMORY_DEVICE, PARTLY_STAGED);
    try_kinds(MEMORY_DEVICE, MEMORY_POOL, BY_SCRATCH);
    uint64_t seed = rank;
    for (int round = 0; round < 6; round++) {
        const memory_kind_t send =
            MEMORY_DEVICE + next_random(&seed) % (MEMORY_VMM_FABRIC - MEMORY_DEVICE);
        try_kinds(send, MEMORY_DEVICE + next_random(&seed) % (MEMORY_VMM_FABRIC - MEMORY_DEVICE),
                  NULL);
    }
}

/* On one GPU, that rank does the work itself. */
static void one_imported_rank_needs_no_bounce(void)
{
    const memory_kind_t kind = rank == ranks - 1 ? MEMORY_IMPORTED : MEMORY_DEVICE;
    int gpus = 0;
    CUDA(cuDeviceGetCount, &gpus);
    try_kinds(kind, kind, gpus == 1 ? "ipc" : BY_SCRATCH);
}

/* The argument is the path that the run's settings leave. */
static void falls_back(void)
{
    try_kinds(MEMORY_DEVICE, MEMORY_DEVICE, test_arguments[2]);
}

static void on_other_communicators(void)
{
    buffer_t buffer = buffer_create(MEMORY_DEVICE, 64 * KIB, 104);
    for (int round = 0; round < 20; round++) {
        MPI_Comm comm;
        MPI_Comm_split(WORLD, rank % (1 + round % 3), round % 2 ? rank : -rank, &comm);
        reduce(NULL, &buffer, &elements[1], SUM, 3000 + round, comm);
        reduce(NULL, &buffer, &elements[2], PROD, 1, comm);
        reduce(NULL, &buffer, &elements[0], MAX, 7, WORLD);
        MPI_Comm_free(&comm);
    }
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, 0, MPI_INT, MPI_SUM, WORLD);
    buffer_free(&buffer);
}

static void a_misaligned_buffer_is_staged(void)
{
    buffer_t buffer = buffer_create(MEMORY_DEVICE, 64 * KIB, 105);
    reduce(NULL, &buffer, &elements[0], SUM, 15000, WORLD);
    CHECK_PATH("coll", "staged");
    buffer_free(&buffer);
}

/* Every pair of special values, on two ranks. */
static void long_double_edges_equal_the_hosts(void)
{
    const long double values[] = {0.0L,
                                  -0.0L,
                                  1.0L,
                                  -1.0L,
                                  LDBL_MAX,
                                  -LDBL_MAX,
                                  LDBL_MIN,
                                  -LDBL_MIN / 3,
                                  LDBL_TRUE_MIN,
                                  LDBL_EPSILON / 2,
                                  0.5L,
                                  1 + LDBL_EPSILON,
                                  INFINITY,
                                  -INFINITY,
                                  NAN};
    enum {
        COUNT = CULVERT_COUNT_OF(values)
    };
    long double data[COUNT * COUNT];
    buffer_t buffer = buffer_create(MEMORY_DEVICE, sizeof data, 16);
    for (int op = SUM; op <= MAX; op++) {
        for (int i = 0; i < COUNT * COUNT; i++) {
            data[i] = values[rank == 0 ? i / COUNT : i % COUNT];
        }
        buffer_write(&buffer, data, sizeof data);
        MPI_Allreduce(MPI_IN_PLACE, buffer.data, COUNT * COUNT, MPI_LONG_DOUBLE, ops[op], WORLD);
        memory_copy(data, buffer.data, sizeof data, MEMORY_DEVICE);
        for (int i = 0; i < COUNT * COUNT; i++) {
            long double expected = values[i / COUNT];
            combine_extended(op, &expected, &values[i % COUNT]);
            SITUATION("op %d on %La and %La gave %La", op, values[i / COUNT], values[i % COUNT],
                      data[i]);
            CHECK(isnan(expected) ? isnan(data[i])
                                  : data[i] == expected && !signbit(data[i]) == !signbit(expected));
        }
    }
    buffer_free(&buffer);
}

TEST_MAIN(CASE(every_op_on_every_type, 0), CASE(every_small_count_and_offset, 0),
          CASE(every_kind_of_memory, 0), CASE(ranks_mix_kinds, 0),
          CASE(one_imported_rank_needs_no_bounce, 0), CASE(falls_back, 0),
          CASE(on_other_communicators, 0), CASE(a_misaligned_buffer_is_staged, 0),
          CASE(long_double_edges_equal_the_hosts, 0))
