/* Calls and types that Open MPI has only since 5.0. */
#include "../mpi/harness.h"

#if OMPI_MAJOR_VERSION >= 5

#include <mpi-ext.h>

#define PARTITIONS 4

static const memory_kind_t kinds[] = {MEMORY_HOST, MEMORY_DEVICE, MEMORY_IMPORTED};

static void transfer_partitions(MPI_Request *request)
{
    MPI_Start(request);
    for (int partition = PARTITIONS - 1; partition >= 0; partition--) {
        if (rank == 0) {
            CHECK_EQUAL(MPI_Pready(partition, *request), MPI_SUCCESS);
        }
        for (int arrived = rank == 0; !arrived;) {
            CHECK_EQUAL(MPI_Parrived(*request, partition, &arrived), MPI_SUCCESS);
        }
    }
    CHECK_EQUAL(MPI_Wait(request, MPI_STATUS_IGNORE), MPI_SUCCESS);
}

static void check_partitioned(memory_kind_t kind, size_t each)
{
    SITUATION("%s memory, %zu bytes in each partition", memory_kind_name(kind), each);
    buffer_t buffer = buffer_create(kind, PARTITIONS * each, 0);
    MPI_Request request;
    if (rank == 0) {
        MPI_Psend_init(buffer.data, PARTITIONS, each, MPI_BYTE, 1, 7, WORLD, MPI_INFO_NULL,
                       &request);
    } else {
        MPI_Precv_init(buffer.data, PARTITIONS, each, MPI_BYTE, 0, 7, WORLD, MPI_INFO_NULL,
                       &request);
    }
    for (uint64_t round = 1; round <= 3; round++) {
        buffer_fill(&buffer, buffer.bytes, rank == 0 ? round : 0);
        transfer_partitions(&request);
        buffer_check(&buffer, buffer.bytes, round);
    }
    MPI_Request_free(&request);
    buffer_free(&buffer);
}

static void partitioned_calls_work(void)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        check_partitioned(kinds[i], 24);
        check_partitioned(kinds[i], 100 * KIB);
    }
}

static void isendrecv_works(void)
{
    const int bytes = 100 * KIB;
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        buffer_t sent = buffer_create(kinds[i], bytes, 0);
        buffer_t received = buffer_create(kinds[i], bytes, 0);
        MPI_Request request;
        buffer_fill(&sent, bytes, rank);
        buffer_fill(&received, bytes, ranks);
        MPI_Isendrecv(sent.data, bytes, MPI_BYTE, 1 - rank, 0, received.data, bytes, MPI_BYTE,
                      1 - rank, 0, WORLD, &request);
        CHECK_EQUAL(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
        buffer_check(&received, bytes, 1 - rank);
        buffer_free(&sent);
        buffer_free(&received);
    }
}

#if defined MPIX_C_FLOAT16 && defined __FLT16_MAX__

/* Small multiples of a half, whose sums are exact in any order. */
static float term(int of_rank, size_t index)
{
    return (float)((index * 7 + (size_t)of_rank * 13) % 61) / 2 - 15;
}

static void check_halves(memory_kind_t kind, size_t count, MPI_Op op)
{
    SITUATION("%s memory, %zu elements", memory_kind_name(kind), count);
    const size_t bytes = count * sizeof(_Float16);
    _Float16 *values = checked_malloc(bytes);
    buffer_t input = buffer_create(kind, bytes, 0);
    buffer_t output = buffer_create(kind, bytes, 0);
    for (size_t i = 0; i < count; i++) {
        values[i] = (_Float16)term(rank, i);
    }
    buffer_write(&input, values, bytes);
    buffer_fill(&output, bytes, 1);
    MPI_Allreduce(input.data, output.data, (int)count, MPIX_C_FLOAT16, op, WORLD);
    for (size_t i = 0; i < count; i++) {
        float result = term(0, i);
        for (int other = 1; other < ranks; other++) {
            const float next = term(other, i);
            result = op == MPI_SUM ? result + next : result > next ? result : next;
        }
        values[i] = (_Float16)result;
    }
    buffer_expect(&output, values, bytes);
    buffer_free(&input);
    buffer_free(&output);
    free(values);
}

#endif

static void half_precision_reduces(void)
{
#if defined MPIX_C_FLOAT16 && defined __FLT16_MAX__
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        for (size_t count = 3; count < 100 * KIB; count *= 151) {
            check_halves(kinds[i], count, MPI_SUM);
            check_halves(kinds[i], count, MPI_MAX);
        }
    }
#else
    skip("this Open MPI or this compiler has no half precision");
#endif
}

TEST_MAIN(CASE(partitioned_calls_work, 0), CASE(isendrecv_works, 0),
          CASE(half_precision_reduces, 0))

#endif
