/* Open MPI 5's own handling of device memory, through an accelerator component. These run without
 * the shim, which would hide it. */
#include "../mpi/harness.h"

#if OMPI_MAJOR_VERSION >= 5

#include <dlfcn.h>
#include <mpi-ext.h>
#include <unistd.h>

#define BYTES (64 * KIB)

/* The argument is the answer that is expected. */
static void the_query_answers(void)
{
    CHECK_EQUAL(MPIX_Query_cuda_support(), strcmp(test_arguments[2], "yes") == 0);
}

static void pack_and_replace_work(void)
{
    static const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_IMPORTED, MEMORY_VMM_CHUNKS};
    unsigned char *packed = checked_malloc(BYTES);
    unsigned char *expected = pattern(BYTES, 1 - rank);
    MPI_Datatype every_other;
    MPI_Type_vector(8, KIB, 2 * KIB, MPI_BYTE, &every_other);
    MPI_Type_commit(&every_other);
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        SITUATION("%s memory", memory_kind_name(kinds[i]));
        buffer_t buffer = buffer_create(kinds[i], BYTES, 0);
        buffer_fill(&buffer, BYTES, rank);
        MPI_Sendrecv_replace(buffer.data, BYTES, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, WORLD,
                             MPI_STATUS_IGNORE);
        buffer_expect(&buffer, expected, BYTES);

        int position = 0;
        MPI_Pack(buffer.data, 1, every_other, packed, BYTES, &position, WORLD);
        CHECK_EQUAL(position, 8 * KIB);
        for (size_t block = 0; block < 8; block++) {
            CHECK(memcmp(packed + block * KIB, expected + 2 * block * KIB, KIB) == 0);
        }
        position = 0;
        buffer_fill(&buffer, BYTES, ranks);
        MPI_Unpack(expected, BYTES, &position, buffer.data, BYTES, MPI_BYTE, WORLD);
        buffer_expect(&buffer, expected, BYTES);
        buffer_free(&buffer);
    }
    MPI_Type_free(&every_other);
    free(packed);
    free(expected);
}

static void files_work(void)
{
    char name[64];
    snprintf(name, sizeof name, "/tmp/culvert-accelerator-%d", (int)getpid());
    MPI_File file;
    buffer_t buffer = buffer_create(MEMORY_DEVICE, BYTES, 0);
    CHECK_EQUAL(MPI_File_open(MPI_COMM_SELF, name,
                              MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                              MPI_INFO_NULL, &file),
                MPI_SUCCESS);
    buffer_fill(&buffer, BYTES, 1);
    CHECK_EQUAL(MPI_File_write_at(file, 0, buffer.data, BYTES, MPI_BYTE, MPI_STATUS_IGNORE), 0);
    buffer_fill(&buffer, BYTES, 2);
    CHECK_EQUAL(MPI_File_read_at(file, 0, buffer.data, BYTES, MPI_BYTE, MPI_STATUS_IGNORE), 0);
    buffer_check(&buffer, BYTES, 1);
    MPI_File_close(&file);
    buffer_free(&buffer);
}

/* No call of MPI's leads there with Culvert's collectives in place, so this calls Open MPI's own.
 */
static void overlapping_copies_work(void)
{
    int32_t (*copy)(MPI_Datatype type, int32_t count, char *to, char *from) =
        dlsym(RTLD_DEFAULT, "opal_datatype_copy_content_same_ddt");
    CHECK(copy != NULL);
    unsigned char *expected = pattern(BYTES, 1);
    buffer_t buffer = buffer_create(MEMORY_DEVICE, BYTES, 0);
    buffer_write(&buffer, expected, BYTES);
    CHECK_EQUAL(copy(MPI_BYTE, BYTES - 100, buffer.data + 100, buffer.data), 0);
    memmove(expected + 100, expected, BYTES - 100);
    buffer_expect(&buffer, expected, BYTES);
    buffer_free(&buffer);
    free(expected);
}

TEST_MAIN(CASE(the_query_answers, NO_GPU), CASE(pack_and_replace_work, 0), CASE(files_work, 0),
          CASE(overlapping_copies_work, 0))

#endif
