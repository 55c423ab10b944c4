/* The shim's calls, but for MPI-IO. */
#include "shapes.h"

#include <mpi-ext.h>

#define EXTERNAL "external32"
#define LEAD 5 /* bytes before the packed data */

static const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_HOST, MEMORY_POOL, MEMORY_MANAGED,
                                      MEMORY_VMM_CHUNKS};

static void replace(void *data, shape_t shape, bool blocking)
{
    const int next = (rank + 1) % ranks;
    MPI_Status status;
    if (blocking) {
        MPI_Sendrecv_replace(data, shape.count, shape.type, next, 7, MPI_ANY_SOURCE, 7, WORLD,
                             &status);
    } else {
#if OMPI_MAJOR_VERSION >= 5
        MPI_Request request;
        MPI_Isendrecv_replace(data, shape.count, shape.type, next, 7, MPI_ANY_SOURCE, 7, WORLD,
                              &request);
        MPI_Wait(&request, &status);
#endif
    }
    int count = 0;
    MPI_Get_count(&status, shape.type, &count);
    CHECK_EQUAL(count, shape.count);
    CHECK_EQUAL(status.MPI_SOURCE, (rank + ranks - 1) % ranks);
}

static void replaces(void)
{
    for (int form = 0; form < (OMPI_MAJOR_VERSION >= 5 ? 2 : 1); form++) {
        for (shape_name_t name = 0; name < SHAPE_COUNT; name++) {
            SITUATION("replacing shape %d in form %d", name, form);
            shape_t shape = shape_create(name);
            twins_t twins =
                twins_create(kinds[(name + rank) % CULVERT_COUNT_OF(kinds)], shape.span, rank);
            replace(twins.buffer.data, shape, form == 0);
            replace(twins.host, shape, true);
            twins_finish(&twins);
            MPI_Type_free(&shape.type);
        }
    }
}

typedef enum {
    PACK,
    UNPACK,
    PACK_EXTERNAL,
    UNPACK_EXTERNAL,
    PACKING_COUNT
} packing_t;

/* The position after it, or the error's class as a negative number. */
static int convert(packing_t packing, void *data, shape_t shape, void *packed, int capacity)
{
    int position = LEAD;
    MPI_Aint wide = LEAD;
    int result = 0;
    if (packing == PACK) {
        result = MPI_Pack(data, shape.count, shape.type, packed, capacity, &position, WORLD);
    } else if (packing == UNPACK) {
        result = MPI_Unpack(packed, capacity, &position, data, shape.count, shape.type, WORLD);
    } else if (packing == PACK_EXTERNAL) {
        result =
            MPI_Pack_external(EXTERNAL, data, shape.count, shape.type, packed, capacity, &wide);
    } else {
        result =
            MPI_Unpack_external(EXTERNAL, packed, capacity, &wide, data, shape.count, shape.type);
    }
    return result != MPI_SUCCESS ? -error_class(result) : position + (int)wide - LEAD;
}

static void check_packing(packing_t packing, shape_name_t name, memory_kind_t data_kind,
                          memory_kind_t packed_kind)
{
    SITUATION("packing %d of shape %d in %s memory, packed in %s", packing, name,
              memory_kind_name(data_kind), memory_kind_name(packed_kind));
    shape_t shape = shape_create(name);
    const int end = LEAD + (int)shape.bytes;
    twins_t data = twins_create(data_kind, shape.span, 1);
    twins_t packed = twins_create(packed_kind, end, 2);
    CHECK_EQUAL(convert(packing, data.buffer.data, shape, packed.buffer.data, end - 1),
                -MPI_ERR_TRUNCATE);
    CHECK_EQUAL(convert(packing, data.buffer.data, shape, packed.buffer.data, end), end);
    CHECK_EQUAL(convert(packing, data.host, shape, packed.host, end), end);
    MPI_Type_free(&shape.type);
    CHECK_EQUAL(convert(packing, data.buffer.data, shape, packed.buffer.data, end), -MPI_ERR_TYPE);
    twins_finish(&data);
    twins_finish(&packed);
}

/* The first block is on the host, so only a look at every block finds the device. */
static void packs_from_bottom(void)
{
    SITUATION("packing from MPI_BOTTOM");
    static int on_host = 42;
    twins_t device = twins_create(MEMORY_DEVICE, sizeof(int), 3);
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(&on_host, &addresses[0]);
    MPI_Get_address(device.buffer.data, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    int packed[2];
    int position = 0;
    CHECK_EQUAL(MPI_Pack(MPI_BOTTOM, 1, both, packed, sizeof packed, &position, WORLD), 0);
    CHECK(packed[0] == on_host && memcmp(&packed[1], device.host, sizeof(int)) == 0);
    MPI_Type_free(&both);
    twins_finish(&device);
}

static void handle_errors_by(MPI_Errhandler handler)
{
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

static void packs(void)
{
    handle_errors_by(MPI_ERRORS_RETURN);
    for (packing_t packing = 0; packing < PACKING_COUNT; packing++) {
        for (shape_name_t name = 0; name < SHAPE_COUNT; name++) {
            const memory_kind_t other = kinds[2 + name % 3];
            check_packing(packing, name, MEMORY_DEVICE, MEMORY_HOST);
            check_packing(packing, name, MEMORY_HOST, MEMORY_DEVICE);
            check_packing(packing, name, other, MEMORY_DEVICE);
        }
    }
    packs_from_bottom();
    handle_errors_by(MPI_ERRORS_ARE_FATAL);
}

static void replaces_and_packs(void)
{
    replaces();
    packs();
}

static const void *handled_by;

static void on_comm_error(MPI_Comm *comm, int *code, ...)
{
    (void)code;
    handled_by = *comm;
}

static void on_window_error(MPI_Win *window, int *code, ...)
{
    (void)code;
    handled_by = *window;
}

static void check_refusal(const char *call, int code, const void *handler)
{
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    SITUATION("%.200s", call);
    CHECK_EQUAL(error_class(code), MPI_ERR_BUFFER);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "device memory") != NULL);
    CHECK(handled_by == handler);
    handled_by = NULL;
}

#define REFUSED(handler, call) check_refusal(#call, call, handler)
#define ONE 1, MPI_INT

static void refuses_accesses(void *device, MPI_Win window)
{
    int host[2] = {0};
    MPI_Request request;
    REFUSED(window, MPI_Put(device, ONE, 0, 0, ONE, window));
    REFUSED(window, MPI_Get(device, ONE, 0, 0, ONE, window));
    REFUSED(window, MPI_Accumulate(device, ONE, 0, 0, ONE, MPI_SUM, window));
    REFUSED(window, MPI_Get_accumulate(device, ONE, host, ONE, 0, 0, ONE, MPI_SUM, window));
    REFUSED(window, MPI_Get_accumulate(host, ONE, device, ONE, 0, 0, ONE, MPI_SUM, window));
    REFUSED(window, MPI_Fetch_and_op(device, host, MPI_INT, 0, 0, MPI_SUM, window));
    REFUSED(window, MPI_Fetch_and_op(host, device, MPI_INT, 0, 0, MPI_NO_OP, window));
    REFUSED(window, MPI_Compare_and_swap(device, host, host + 1, MPI_INT, 0, 0, window));
    REFUSED(window, MPI_Compare_and_swap(host, device, host + 1, MPI_INT, 0, 0, window));
    REFUSED(window, MPI_Compare_and_swap(host, host + 1, device, MPI_INT, 0, 0, window));
    REFUSED(window, MPI_Rput(device, ONE, 0, 0, ONE, window, &request));
    REFUSED(window, MPI_Rget(device, ONE, 0, 0, ONE, window, &request));
    REFUSED(window, MPI_Raccumulate(device, ONE, 0, 0, ONE, MPI_SUM, window, &request));
    REFUSED(window,
            MPI_Rget_accumulate(host, ONE, device, ONE, 0, 0, ONE, MPI_SUM, window, &request));
    CHECK(request == MPI_REQUEST_NULL);
    REFUSED(window, MPI_Win_attach(window, device, sizeof(int)));
}

/* The window is as good as before, and MPI_NO_OP does not look at its origin. */
static void allows_host_accesses(const void *device, MPI_Win window)
{
    const int sent = 77 + rank;
    int fetched = 0;
    SITUATION("host memory in one-sided calls");
    CHECK_EQUAL(MPI_Put(&sent, ONE, (rank + 1) % ranks, 0, ONE, window), 0);
    CHECK_EQUAL(MPI_Win_flush_all(window), 0);
    CHECK_EQUAL(
        MPI_Fetch_and_op(device, &fetched, MPI_INT, (rank + 1) % ranks, 0, MPI_NO_OP, window), 0);
    CHECK_EQUAL(MPI_Win_flush_all(window), 0);
    CHECK_EQUAL(fetched, sent);
}

static void refuses_device_memory(void)
{
    twins_t device = twins_create(MEMORY_DEVICE, KIB, 4);
    MPI_Errhandler handler;
    MPI_Comm comm;
    MPI_Comm_create_errhandler(on_comm_error, &handler);
    handle_errors_by(handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(WORLD, &comm);

    /* Open MPI's own error shows whose handler serves this call. */
    CHECK(MPI_Buffer_attach(NULL, 1) != MPI_SUCCESS && handled_by != NULL);
    const void *without_handle = handled_by;
    handled_by = NULL;
    REFUSED(without_handle, MPI_Buffer_attach(device.buffer.data, KIB));
    int bytes = 0;
    void *detached = NULL;
    char attached[KIB];
    CHECK_EQUAL(MPI_Buffer_attach(attached, sizeof attached), 0);
    CHECK(MPI_Buffer_detach(&detached, &bytes) == MPI_SUCCESS && detached == attached);

    MPI_Win window;
    int *base = NULL;
    REFUSED(comm, MPI_Win_create(device.buffer.data, KIB, 1, MPI_INFO_NULL, comm, &window));
    CHECK(window == MPI_WIN_NULL);
    CHECK_EQUAL(MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, &base, &window), 0);
    MPI_Win_create_errhandler(on_window_error, &handler);
    MPI_Win_set_errhandler(window, handler);
    MPI_Errhandler_free(&handler);
    MPI_Win_lock_all(0, window);
    refuses_accesses(device.buffer.data, window);
    allows_host_accesses(device.buffer.data, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Comm_free(&comm);
    twins_finish(&device);
}

static void a_refusal_is_fatal(void)
{
    MPI_Buffer_attach(local_buffer(MEMORY_DEVICE, KIB).data, KIB);
}

static void a_failed_copy_is_an_error(void)
{
    shape_t shape = shape_create(SHAPE_PLAIN);
    twins_t data = twins_create(MEMORY_DEVICE, shape.span, 5);
    char *packed = checked_malloc(LEAD + shape.bytes);
    MPI_File file;
    handle_errors_by(MPI_ERRORS_RETURN);
    CHECK_EQUAL(MPI_File_open(MPI_COMM_SELF, "/dev/null", MPI_MODE_WRONLY, MPI_INFO_NULL, &file),
                0);
    sim_fail("cuMemcpyAsync", 0, 4, CUDA_ERROR_UNKNOWN);
    CHECK_EQUAL(convert(PACK, data.buffer.data, shape, packed, LEAD + shape.bytes), -MPI_ERR_OTHER);
    CHECK_EQUAL(convert(PACK_EXTERNAL, data.buffer.data, shape, packed, LEAD + shape.bytes),
                -MPI_ERR_OTHER);
    CHECK_EQUAL(MPI_Sendrecv_replace(data.buffer.data, shape.count, shape.type, rank, 0, rank, 0,
                                     WORLD, MPI_STATUS_IGNORE),
                MPI_ERR_OTHER);
    CHECK_EQUAL(MPI_File_write(file, data.buffer.data, shape.count, shape.type, MPI_STATUS_IGNORE),
                MPI_ERR_OTHER);
    MPI_File_close(&file);
    MPI_Type_free(&shape.type);
    twins_finish(&data);
    free(packed);
}

static int support_before_init;

__attribute__((constructor)) static void ask_early(void)
{
    support_before_init = MPIX_Query_cuda_support();
}

/* It uses only the host, so that it runs under any PML and with no driver. */
static void prints_support(void)
{
    int value = rank;
    MPI_Sendrecv_replace(&value, ONE, (rank + 1) % ranks, 0, MPI_ANY_SOURCE, 0, WORLD,
                         MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, (rank + ranks - 1) % ranks);
    printf("support: %d before MPI_Init, %d after\n", support_before_init,
           MPIX_Query_cuda_support());
}

TEST_MAIN(CASE(replaces_and_packs, 0), CASE(replaces, 0), CASE(packs, 0),
          CASE(refuses_device_memory, 0), CASE(a_refusal_is_fatal, 0),
          CASE(a_failed_copy_is_an_error, 0), CASE(prints_support, NO_GPU))
