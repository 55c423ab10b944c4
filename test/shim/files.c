/* MPI-IO on device memory. The files are written and checked with POSIX calls. */
#include "shapes.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* X(name, arguments): those of both directions. */
#define HERE file, data, count, type
#define THERE file, offset, data, count, type
#define BLOCKING(verb, X)                                                                          \
    X(verb, HERE)                                                                                  \
    X(verb##_at, THERE) X(verb##_all, HERE) X(verb##_at_all, THERE) X(verb##_ordered, HERE)
#define NON_BLOCKING(verb, X)                                                                      \
    X(i##verb, HERE) X(i##verb##_at, THERE) X(i##verb##_all, HERE) X(i##verb##_at_all, THERE)
#define SPLIT(verb, X) X(verb##_all, HERE) X(verb##_at_all, THERE) X(verb##_ordered, HERE)

/* Each rank's data goes to, or comes from, `offset`. With `frees_type`, the call frees it as early
 * as MPI allows. */
static bool frees_type;
typedef int access_t(MPI_File file, MPI_Offset offset, void *data, int count, MPI_Datatype type,
                     MPI_Status *status);

#define DEFINE(name, start, end)                                                                   \
    static int call_##name(MPI_File file, MPI_Offset offset, void *data, int count,                \
                           MPI_Datatype type, MPI_Status *status)                                  \
    {                                                                                              \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        (void)request, (void)offset;                                                               \
        const int result = start;                                                                  \
        CHECK(!frees_type || MPI_Type_free(&type) == MPI_SUCCESS);                                 \
        return result != MPI_SUCCESS ? result : (end);                                             \
    }
#define DEFINE_BLOCKING(name, ...) DEFINE(name, MPI_File_##name(__VA_ARGS__, status), MPI_SUCCESS)
#define DEFINE_NON_BLOCKING(name, ...)                                                             \
    DEFINE(name, MPI_File_##name(__VA_ARGS__, &request), MPI_Wait(&request, status))
#define DEFINE_SPLIT(name, ...)                                                                    \
    DEFINE(name##_begin, MPI_File_##name##_begin(__VA_ARGS__),                                     \
           MPI_File_##name##_end(file, data, status))
#define DEFINE_ALL(verb)                                                                           \
    BLOCKING(verb, DEFINE_BLOCKING)                                                                \
    NON_BLOCKING(verb, DEFINE_NON_BLOCKING)                                                        \
    SPLIT(verb, DEFINE_SPLIT)                                                                      \
    DEFINE_BLOCKING(verb##_shared, HERE) DEFINE_NON_BLOCKING(i##verb##_shared, HERE)
DEFINE_ALL(read)
DEFINE_ALL(write)

typedef struct {
    const char *name;
    access_t *access;
} call_t;

#define ENTRY(name, ...) {#name, call_##name},
#define SPLIT_ENTRY(name, ...) ENTRY(name##_begin)
#define ENTRIES(verb)                                                                              \
    BLOCKING(verb, ENTRY)                                                                          \
    NON_BLOCKING(verb, ENTRY) SPLIT(verb, SPLIT_ENTRY) ENTRY(verb##_shared) ENTRY(i##verb##_shared)
static const call_t reads[] = {ENTRIES(read)};
static const call_t writes[] = {ENTRIES(write)};

static char path[256];
static int descriptor;
static MPI_File shared_file;

static void open_file(void)
{
    const char *folder = getenv("TMPDIR");
    if (rank == 0) {
        snprintf(path, sizeof path, "%s/shim-test-XXXXXX", folder != NULL ? folder : "/tmp");
        CHECK(close(mkstemp(path)) == 0);
    }
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    CHECK((descriptor = open(path, O_RDWR)) >= 0);
    CHECK_EQUAL(MPI_File_open(WORLD, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                              &shared_file),
                MPI_SUCCESS);
}

static void close_file(void)
{
    close(descriptor);
    CHECK_EQUAL(MPI_File_close(&shared_file), MPI_SUCCESS);
}

/* Makes the call for the rank's own part of the file, and returns the bytes in its status. */
static MPI_Count access_part(const call_t *call, void *data, memory_kind_t kind, shape_t shape,
                             int unit)
{
    const MPI_Offset offset = rank * (MPI_Offset)shape.bytes / unit;
    const bool in_turns = strstr(call->name, "shared") != NULL;
    MPI_Datatype type = shape.type;
    MPI_Status status;
    MPI_Count moved = 0;
    /* On the host, that crashes ompio when it converts to external32. */
    frees_type = kind != MEMORY_HOST;
    CHECK(!frees_type || MPI_Type_dup(shape.type, &type) == MPI_SUCCESS);
    CHECK_EQUAL(MPI_File_seek(shared_file, offset, MPI_SEEK_SET), MPI_SUCCESS);
    CHECK_EQUAL(MPI_File_seek_shared(shared_file, 0, MPI_SEEK_SET), MPI_SUCCESS);
    for (int turn = 0; turn < (in_turns ? ranks : 1); turn++) {
        MPI_Barrier(WORLD);
        if (!in_turns || turn == rank) {
            CHECK_EQUAL(call->access(shared_file, offset, data, shape.count, type, &status), 0);
        }
    }
    MPI_Barrier(WORLD);
    MPI_Get_elements_x(&status, MPI_BYTE, &moved);
    return moved;
}

static void resize_file(size_t bytes)
{
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || ftruncate(descriptor, (off_t)bytes) == 0);
    MPI_Barrier(WORLD);
}

static unsigned char *read_own_part(size_t bytes)
{
    unsigned char *part = checked_malloc(bytes);
    CHECK_EQUAL(pread(descriptor, part, bytes, (off_t)(rank * bytes)), bytes);
    return part;
}

static void check_write(const call_t *call, memory_kind_t kind, shape_t shape, int unit)
{
    twins_t data = twins_create(kind, shape.span, rank);
    resize_file(0);
    const MPI_Count moved = access_part(call, data.host, MEMORY_HOST, shape, unit);
    unsigned char *expected = read_own_part(shape.bytes);
    resize_file(0);
    CHECK_EQUAL(access_part(call, data.buffer.data, kind, shape, unit), moved);
    unsigned char *written = read_own_part(shape.bytes);
    CHECK(memcmp(written, expected, shape.bytes) == 0);
    free(expected);
    free(written);
    twins_finish(&data);
}

static void check_read(const call_t *call, memory_kind_t kind, shape_t shape, int unit)
{
    twins_t data = twins_create(kind, shape.span, 100 + rank);
    unsigned char *before = pattern(shape.span, 100 + rank);
    const MPI_Count moved = access_part(call, data.host, MEMORY_HOST, shape, unit);
    CHECK(memcmp(before, data.host, shape.span) != 0);
    CHECK_EQUAL(access_part(call, data.buffer.data, kind, shape, unit), moved);
    free(before);
    twins_finish(&data);
}

static void set_view(MPI_Datatype elementary, const char *representation)
{
    CHECK_EQUAL(
        MPI_File_set_view(shared_file, 0, elementary, elementary, representation, MPI_INFO_NULL),
        MPI_SUCCESS);
}

static bool is_romio(void)
{
    return test_arguments[2] != NULL && strcmp(test_arguments[2], "romio") == 0;
}

static bool is_non_blocking(size_t index)
{
    return reads[index].name[0] == 'i';
}

static bool is_collective(size_t index)
{
    return strstr(reads[index].name, "all") != NULL || strstr(reads[index].name, "ordered") != NULL;
}

static void check_both(size_t index, shape_t shape, int unit)
{
    /* Open MPI's ROMIO lacks these, and crashes in them on any buffer. */
    if (is_romio() && is_non_blocking(index) && is_collective(index)) {
        return;
    }
    /* The last rank of three or more brings host memory to the collective calls. */
    const memory_kind_t kind = rank == 0 ? MEMORY_DEVICE : rank == 1 ? MEMORY_POOL : MEMORY_HOST;
    SITUATION("MPI_File_%s of %zu bytes", writes[index].name, shape.bytes);
    check_write(&writes[index], kind, shape, unit);
    SITUATION("MPI_File_%s of %zu bytes", reads[index].name, shape.bytes);
    check_read(&reads[index], kind, shape, unit);
}

static void every_call_on_every_shape(void)
{
    /* ROMIO cannot take the pairs apart, on any buffer. */
    for (shape_name_t name = 0; name < (is_romio() ? SHAPE_PAIRS : SHAPE_COUNT); name++) {
        shape_t shape = shape_create(name);
        for (size_t i = 0; i < CULVERT_COUNT_OF(reads); i++) {
            check_both(i, shape, 1);
        }
        MPI_Type_free(&shape.type);
    }
}

static void external32_is_converted(void)
{
    shape_t shape = shape_create(SHAPE_STRIDED);
    set_view(MPI_DOUBLE, "external32");
    for (size_t i = 0; i < CULVERT_COUNT_OF(reads); i++) {
        check_both(i, shape, sizeof(double));
    }
    set_view(MPI_BYTE, "native");
    MPI_Type_free(&shape.type);
}

/* The file ends within the last rank's part. */
static void check_short_read(size_t index, shape_t shape)
{
    SITUATION("a short MPI_File_%s of %zu bytes", reads[index].name, shape.bytes);
    resize_file(ranks * shape.bytes - shape.bytes / 3);
    twins_t data = twins_create(MEMORY_DEVICE, shape.span, 200 + rank);
    char *packed = checked_malloc(shape.bytes);
    MPI_Pack(data.host, shape.count, shape.type, packed, (int)shape.bytes, &(int){0}, WORLD);
    const ssize_t present = pread(descriptor, packed, shape.bytes, (off_t)(rank * shape.bytes));
    MPI_Unpack(packed, (int)shape.bytes, &(int){0}, data.host, shape.count, shape.type, WORLD);
    const MPI_Count moved = access_part(&reads[index], data.buffer.data, MEMORY_DEVICE, shape, 1);
    /* ROMIO's non-blocking reads count what was asked for. */
    CHECK(moved == present || is_non_blocking(index));
    free(packed);
    twins_finish(&data);
}

static void short_reads_leave_the_rest(void)
{
    for (shape_name_t name = SHAPE_PLAIN; name <= SHAPE_STRIDED; name++) {
        shape_t shape = shape_create(name);
        check_both(0, shape, 1);
        for (size_t i = 0; i < CULVERT_COUNT_OF(reads); i++) {
            /* Past the end, and on any buffer, a collective read delivers what happens to be in
             * Open MPI's own memory, and ompio's non-blocking one never completes. */
            if (!is_collective(i) && (is_romio() || !is_non_blocking(i))) {
                check_short_read(i, shape);
            }
        }
        MPI_Type_free(&shape.type);
    }
}

/* One element that is larger than a piece, in a view whose unit does not divide the piece. */
static void large_accesses_are_cut_up(void)
{
    const int rows = 700;
    const int row = 3 * 1024;
    MPI_Datatype triple;
    shape_t shape = {
        .count = 1, .bytes = sizeof(int) * rows * row, .span = sizeof(int) * rows * (row + 1)};
    MPI_Type_vector(rows, row, row + 1, MPI_INT, &shape.type);
    MPI_Type_commit(&shape.type);
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    set_view(triple, "native");
    check_both(0, shape, 3 * sizeof(int));
    check_both(1, shape, 3 * sizeof(int));
    set_view(MPI_BYTE, "native");
    check_short_read(0, shape);
    MPI_Type_free(&triple);
    MPI_Type_free(&shape.type);
}

static void errors_reach_the_caller(void)
{
    twins_t data = twins_create(MEMORY_DEVICE, KIB, 1);
    MPI_File file;
    MPI_Request request;
    SITUATION("reading a file that is open for writing");
    CHECK_EQUAL(MPI_File_open(WORLD, path, MPI_MODE_WRONLY, MPI_INFO_NULL, &file), MPI_SUCCESS);
    const int expected = error_class(MPI_File_read(file, data.host, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(expected != MPI_SUCCESS);
    CHECK_EQUAL(error_class(MPI_File_read(file, data.buffer.data, 1, MPI_INT, MPI_STATUS_IGNORE)),
                expected);
    CHECK_EQUAL(error_class(MPI_File_iread(file, data.buffer.data, 1, MPI_INT, &request)),
                expected);
    MPI_File_close(&file);
    twins_finish(&data);
}

static void reads_and_writes(void)
{
    open_file();
    every_call_on_every_shape();
    external32_is_converted();
    short_reads_leave_the_rest();
    large_accesses_are_cut_up();
    errors_reach_the_caller();
    close_file();
}

/* Open MPI waits for a request in another way then. */
static void reads_and_writes_with_locks(void)
{
    open_file();
    every_call_on_every_shape();
    close_file();
}

static size_t peak_resident_bytes(void)
{
    struct rusage usage;
    CHECK_EQUAL(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_maxrss * KIB;
}

/* It writes one row many times, since simulated device memory is resident too. */
static void host_memory_is_bounded(void)
{
    const int repeats = 64;
    buffer_t row = local_buffer(MEMORY_DEVICE, MIB);
    MPI_Datatype repeated;
    MPI_Type_create_hvector(repeats, MIB, 0, MPI_BYTE, &repeated);
    MPI_Type_commit(&repeated);
    buffer_fill(&row, MIB, 1);
    open_file();
    const size_t before = peak_resident_bytes();
    CHECK_EQUAL(MPI_File_write(shared_file, row.data, 1, repeated, MPI_STATUS_IGNORE), 0);
    CHECK(peak_resident_bytes() - before < repeats * MIB / 2);
    CHECK_EQUAL(lseek(descriptor, 0, SEEK_END), repeats * MIB);
    close_file();
    MPI_Type_free(&repeated);
    buffer_free(&row);
}

TEST_MAIN(CASE(reads_and_writes, 0), CASE(reads_and_writes_with_locks, THREADS),
          CASE(host_memory_is_bounded, 0))
