/* Every predefined operation on every type that Open MPI allows for it, by each of the kernel's
 * modes, against Open MPI's own arithmetic on the host. */
#include "harness.h"

#include <float.h>

#include <math.h>

#define BYTES (10 * KIB)

typedef enum {
    WHOLE,
    NATURAL, /* Open MPI 4.1 is wrong about the signs of two types, so their top bit is clear */
    TRUTH,
    REAL,
    COMPLEX,
    WHOLE_AT,
    REAL_AT,
    REAL_PAIR
} family_t;

typedef struct {
    const char *name;
    MPI_Datatype type;
    family_t family;
} type_t;

#define T(name, family)                                                                            \
    {                                                                                              \
#name, MPI_##name, family                                                                  \
    }
static const type_t types[] = {
    T(CHAR, WHOLE),
    T(SIGNED_CHAR, WHOLE),
    T(UNSIGNED_CHAR, WHOLE),
    T(BYTE, WHOLE),
    T(SHORT, WHOLE),
    T(UNSIGNED_SHORT, WHOLE),
    T(INT, WHOLE),
    T(UNSIGNED, WHOLE),
    T(LONG, WHOLE),
    T(UNSIGNED_LONG, NATURAL),
    T(LONG_LONG, WHOLE),
    T(UNSIGNED_LONG_LONG, WHOLE),
    T(INT8_T, WHOLE),
    T(INT16_T, WHOLE),
    T(INT32_T, WHOLE),
    T(INT64_T, WHOLE),
    T(UINT8_T, WHOLE),
    T(UINT16_T, WHOLE),
    T(UINT32_T, WHOLE),
    T(UINT64_T, WHOLE),
    T(AINT, WHOLE),
    T(OFFSET, NATURAL),
    T(COUNT, WHOLE),
    T(INTEGER, WHOLE),
    T(INTEGER1, WHOLE),
    T(INTEGER2, WHOLE),
    T(INTEGER4, WHOLE),
    T(INTEGER8, WHOLE),
    T(C_BOOL, TRUTH),
    T(CXX_BOOL, TRUTH),
    T(LOGICAL, TRUTH),
    T(LOGICAL1, TRUTH),
    T(LOGICAL2, TRUTH),
    T(LOGICAL4, TRUTH),
    T(LOGICAL8, TRUTH),
    T(FLOAT, REAL),
    T(DOUBLE, REAL),
    T(LONG_DOUBLE, REAL),
    T(REAL, REAL),
    T(DOUBLE_PRECISION, REAL),
    T(REAL4, REAL),
    T(REAL8, REAL),
    T(C_FLOAT_COMPLEX, COMPLEX),
    T(C_DOUBLE_COMPLEX, COMPLEX),
    T(C_LONG_DOUBLE_COMPLEX, COMPLEX),
    T(CXX_FLOAT_COMPLEX, COMPLEX),
    T(CXX_DOUBLE_COMPLEX, COMPLEX),
    T(CXX_LONG_DOUBLE_COMPLEX, COMPLEX),
    T(COMPLEX, COMPLEX),
    T(DOUBLE_COMPLEX, COMPLEX),
    T(COMPLEX8, COMPLEX),
    T(COMPLEX16, COMPLEX),
    T(SHORT_INT, WHOLE_AT),
    T(2INT, WHOLE_AT),
    T(LONG_INT, WHOLE_AT),
    T(2INTEGER, WHOLE_AT),
    T(FLOAT_INT, REAL_AT),
    T(DOUBLE_INT, REAL_AT),
    T(LONG_DOUBLE_INT, REAL_AT),
    T(2REAL, REAL_PAIR),
    T(2DOUBLE_PRECISION, REAL_PAIR),
#ifdef MPI_REAL16
    T(REAL16, REAL),
    T(COMPLEX32, COMPLEX),
#endif
};

static bool has_kernel(const type_t *type, MPI_Op op)
{
#ifdef __FP_FAST_FMA
    if (type->family == COMPLEX && op == MPI_PROD) {
        return false;
    }
#endif
    (void)op;
    return strcmp(type->name, "REAL16") != 0 && strcmp(type->name, "COMPLEX32") != 0 &&
           (LDBL_MANT_DIG == 64 || strstr(type->name, "LONG_DOUBLE") == NULL);
}

static const MPI_Op ops[] = {MPI_SUM,  MPI_PROD, MPI_MIN, MPI_MAX,  MPI_LAND,   MPI_LOR,
                             MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};

static void put_real(char *at, size_t bytes, long double value)
{
    if (bytes == sizeof(float)) {
        memcpy(at, &(float){(float)value}, bytes);
    } else if (bytes == sizeof(double)) {
        memcpy(at, &(double){(double)value}, bytes);
    } else {
        memcpy(at, &value, 10);
    }
}

/* With a full mantissa, so that rounding and the order of the ranks show. */
static long double fraction(uint64_t random)
{
    return ldexpl((long double)(int64_t)random, (int)(random % 4) - 64);
}

static void make(family_t family, char *at, size_t size, size_t extent, uint64_t random)
{
    const int64_t few = (int64_t)(random % 3) - 1; /* so that some are equal */
    const int place = (int)(random >> 40) % 100;
    const uint64_t whole = family == TRUTH   ? random % 2
                           : random % 4 == 0 ? 0
                                             : random >> (family == NATURAL ? 1 : 0);
    if (family <= TRUTH) {
        memcpy(at, &whole, size);
    } else if (family == REAL) {
        put_real(at, size, fraction(random));
    } else if (family == COMPLEX || family == REAL_PAIR) {
        put_real(at, size / 2, family == COMPLEX ? fraction(random) : few);
        put_real(at + size / 2, size / 2,
                 family == COMPLEX ? fraction(next_random(&random)) : place);
    } else {
        if (family == REAL_AT) {
            put_real(at, size - sizeof place, few);
        } else {
            memcpy(at, &few, size - sizeof place);
        }
        memcpy(at + extent / 2, &place, sizeof place);
    }
}

typedef struct {
    const type_t *type;
    MPI_Op op;
    int size;
    MPI_Aint extent;
    int count; /* the same multiple of the ranks on all */
    uint64_t seed;
} trial_t;

static char *input_of(const trial_t *trial, int of_rank)
{
    char *data = memset(checked_malloc(BYTES), 0, BYTES);
    uint64_t seed = (trial->seed * 100 + of_rank) << 20;
    for (int i = 0; i < trial->count; i++) {
        make(trial->type->family, data + i * trial->extent, trial->size, trial->extent,
             next_random(&seed));
    }
    return data;
}

/* Puts a part of the total of the first ranks in `output`, and leaves its padding as it is. */
static void expect(const trial_t *trial, int inputs, int first, int count, void *output)
{
    char *total = input_of(trial, 0);
    for (int other = 1; other < inputs; other++) {
        char *next = input_of(trial, other);
        MPI_Reduce_local(total, next, trial->count, trial->type->type, trial->op);
        free(total);
        total = next;
    }
    MPI_Sendrecv(total + first * trial->extent, count, trial->type->type, 0, 0, output, count,
                 trial->type->type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    free(total);
}

static void try_mode(const trial_t *trial, int mode, const buffer_t *send, const buffer_t *receive)
{
    MPI_Datatype type = trial->type->type;
    const int share = trial->count / ranks;
    char *input = input_of(trial, rank);
    unsigned char *expected = pattern(BYTES, 1);
    buffer_write(send, input, BYTES);
    buffer_write(receive, expected, BYTES);
    path_taken("coll");
    if (mode == 0) {
        MPI_Allreduce(send->data, receive->data, trial->count, type, trial->op, WORLD);
        expect(trial, ranks, 0, trial->count, expected);
    } else if (mode == 1) {
        MPI_Reduce_scatter_block(send->data, receive->data, share, type, trial->op, WORLD);
        expect(trial, ranks, rank * share, share, expected);
    } else {
        (mode == 2 ? MPI_Scan : MPI_Exscan)(send->data, receive->data, trial->count, type,
                                            trial->op, WORLD);
        expect(trial, rank + (mode == 2), 0, rank + (mode == 2) > 0 ? trial->count : 0, expected);
    }
    buffer_expect(receive, expected, BYTES);
    if (has_kernel(trial->type, trial->op) && send->kind == MEMORY_DEVICE) {
        CHECK_PATH("coll", "ipc");
    }
    free(expected);
    free(input);
}

static bool is_allowed(const trial_t *trial)
{
    _Alignas(16) char zeros[2][32] = {0};
    return trial->size > 0 &&
           MPI_Reduce_local(zeros[0], zeros[1], 1, trial->type->type, trial->op) == MPI_SUCCESS;
}

/* With an argument, on memory that cannot be mapped. */
static void every_allowed_pair(void)
{
    const memory_kind_t kind = test_arguments[2] != NULL ? MEMORY_POOL : MEMORY_DEVICE;
    buffer_t send = buffer_create(kind, BYTES + 64, 0);
    buffer_t receive = buffer_create(kind, BYTES + 64, 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    unsigned pairs = 0;
    for (size_t i = 0; i < CULVERT_COUNT_OF(types) * CULVERT_COUNT_OF(ops); i++) {
        trial_t trial = {.type = &types[i / CULVERT_COUNT_OF(ops)],
                         .op = ops[i % CULVERT_COUNT_OF(ops)],
                         .seed = i};
        MPI_Aint lower = 0;
        MPI_Type_size(trial.type->type, &trial.size);
        MPI_Type_get_extent(trial.type->type, &lower, &trial.extent);
        if (!is_allowed(&trial)) {
            continue;
        }
        trial.count = (int)(BYTES / trial.extent / ranks) * ranks;
        /* Each type meets every mode, with buffers that are aligned alike and that are not. */
        const size_t alignment =
            culvert_min(trial.extent / (trial.type->family >= COMPLEX ? 2 : 1), 16);
        for (unsigned pass = 0; pass < (trial.type->family >= COMPLEX ? 4 : 2); pass++) {
            const int mode = (int)(pass == 0 ? 0 : 1 + (pairs + pass) % 3);
            buffer_t to = receive;
            to.data += alignment * ((pairs / 3 + pass) % 2 ? 1 + rank % 3 : 0);
            SITUATION("operation %zu on %s, mode %d", i % CULVERT_COUNT_OF(ops), trial.type->name,
                      mode);
            try_mode(&trial, mode, &send, &to);
        }
        /* These have a kernel of their own, for buffers that are aligned alike. */
        if (trial.op == MPI_SUM || trial.op == MPI_MIN || trial.op == MPI_MAX) {
            buffer_t from = send;
            buffer_t to = receive;
            from.data += alignment + (size_t)16 * (rank % 3);
            to.data += alignment;
            SITUATION("operation %zu on %s, alike", i % CULVERT_COUNT_OF(ops), trial.type->name);
            try_mode(&trial, 0, &from, &to);
        }
        pairs++;
    }
    CHECK(pairs > 300);
    buffer_free(&receive);
    buffer_free(&send);
}

TEST_MAIN(CASE(every_allowed_pair, 0))
