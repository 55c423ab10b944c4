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

#define ONE 1, MPI_INT

/* The buffer has room for one message, and the second attachment is of host memory. */
static void attaches_device_memory(void)
{
    const memory_kind_t rooms[] = {MEMORY_DEVICE, MEMORY_HOST, MEMORY_MANAGED};
    const int bytes = 40 * KIB;
    buffer_t message = local_buffer(MEMORY_DEVICE, bytes);
    handle_errors_by(MPI_ERRORS_RETURN);
    for (size_t i = 0; i < CULVERT_COUNT_OF(rooms); i++) {
        buffer_t room = local_buffer(rooms[i], bytes + KIB);
        void *detached = NULL;
        int detached_bytes = 0;
        CHECK_EQUAL(MPI_Buffer_attach(room.data, (int)room.bytes), MPI_SUCCESS);
        CHECK(MPI_Buffer_attach(message.data, bytes) != MPI_SUCCESS);
        buffer_fill(&message, bytes, i);
        CHECK_EQUAL(MPI_Bsend(message.data, bytes, MPI_BYTE, (rank + 1) % ranks, 0, WORLD),
                    MPI_SUCCESS);
        buffer_fill(&message, bytes, 99);
        MPI_Recv(message.data, bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        buffer_check(&message, bytes, i);
        CHECK_EQUAL(MPI_Buffer_detach(&detached, &detached_bytes), MPI_SUCCESS);
        CHECK(detached == room.data && detached_bytes == (int)room.bytes);
        buffer_free(&room);
    }
    buffer_free(&message);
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
          CASE(attaches_device_memory, 0), CASE(a_failed_copy_is_an_error, 0),
          CASE(prints_support, NO_GPU))
