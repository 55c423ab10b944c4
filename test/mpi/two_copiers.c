/* Large messages to or from host memory, of which each rank's processor copies a part. */
#include "harness.h"

#include <errno.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define LARGE (5 * MIB + 77)

static size_t fetched;
static size_t written;
static size_t most_written = SIZE_MAX;

/* These two stand in for the C library's. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t process_vm_readv(pid_t process, const struct iovec *own, unsigned long own_count,
                         const struct iovec *other, unsigned long other_count, unsigned long flags)
{
    const ssize_t bytes =
        syscall(SYS_process_vm_readv, process, own, own_count, other, other_count, flags);
    __atomic_fetch_add(&fetched, bytes > 1 ? bytes : 0, __ATOMIC_RELAXED);
    return bytes;
}

ssize_t process_vm_writev(pid_t process, const struct iovec *own, unsigned long own_count,
                          const struct iovec *other, unsigned long other_count, unsigned long flags)
{
    if (__atomic_load_n(&written, __ATOMIC_RELAXED) >= most_written) {
        errno = EPERM;
        return -1;
    }
    const ssize_t bytes =
        syscall(SYS_process_vm_writev, process, own, own_count, other, other_count, flags);
    __atomic_fetch_add(&written, bytes > 1 ? bytes : 0, __ATOMIC_RELAXED);
    return bytes;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* From rank 0 to rank 1. Returns the bytes that this rank has copied across. */
static size_t transfer(memory_kind_t from, memory_kind_t to, size_t bytes, size_t room,
                       bool blocking)
{
    static uint64_t seed;
    buffer_t own = buffer_create(rank == 0 ? from : to, rank == 0 ? bytes : room, 3 + 8 * rank);
    MPI_Request request = MPI_REQUEST_NULL;
    SITUATION("%zu bytes into %zu, blocking %d", bytes, room, blocking);
    buffer_fill(&own, own.bytes, ++seed + 1000 * (uint64_t)rank);
    __atomic_store_n(&fetched, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&written, 0, __ATOMIC_RELAXED);
    if (rank == 1) {
        const int result = MPI_Recv(own.data, (int)room, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(error_class(result), room < bytes ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        unsigned char *expected = pattern(bytes, seed);
        buffer_expect(&own, expected, room);
        free(expected);
    } else if (blocking) {
        MPI_Send(own.data, (int)bytes, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Isend(own.data, (int)bytes, MPI_BYTE, 1, 0, WORLD, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_free(&own);
    return __atomic_load_n(rank == 0 ? &written : &fetched, __ATOMIC_RELAXED);
}

static size_t total_of(size_t bytes)
{
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_UNSIGNED_LONG, MPI_SUM, WORLD);
    return bytes;
}

/* A sender that may be computing is left alone. */
static void check_that_the_receiver_fetches_for_an_isend(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    const size_t copied = transfer(MEMORY_HOST, MEMORY_HOST, LARGE, LARGE, false);
    if (total_of(copied) == 0) {
        skip("the ranks cannot attach each other's memory");
    }
    CHECK_EQUAL(copied, rank == 0 ? 0 : LARGE);
}

static void a_blocking_sender_writes_a_part(void)
{
    const size_t sizes[][2] = {{128 * KIB, 128 * KIB},
                               {300 * KIB + 1, 300 * KIB + 1},
                               {LARGE, LARGE},
                               {LARGE, 3 * MIB - 5}};
    check_that_the_receiver_fetches_for_an_isend();
    for (size_t i = 0; i < CULVERT_COUNT_OF(sizes); i++) {
        const size_t copied = transfer(MEMORY_HOST, MEMORY_HOST, sizes[i][0], sizes[i][1], true);
        CHECK(copied > 0);
        CHECK_EQUAL(total_of(copied), sizes[i][1]);
    }
}

static void the_receiver_fetches_what_cannot_be_written(void)
{
    check_that_the_receiver_fetches_for_an_isend();
    for (most_written = 0; most_written <= MIB; most_written += MIB) {
        CHECK_EQUAL(transfer(MEMORY_HOST, MEMORY_HOST, 5 * MIB, 5 * MIB, true),
                    rank == 0 ? most_written : 5 * MIB - most_written);
    }
}

static void a_receiver_on_a_gpu_fetches_a_part(void)
{
    check_that_the_receiver_fetches_for_an_isend();
    const size_t copied = transfer(MEMORY_HOST, MEMORY_DEVICE, LARGE, LARGE, true);
    CHECK(rank == 0 ? copied == 0 : copied > 0 && copied < LARGE);
    /* The other way, the receiver's stores pass its cache by. */
    transfer(MEMORY_DEVICE, MEMORY_HOST, LARGE, LARGE, true);
}

TEST_MAIN(CASE(a_blocking_sender_writes_a_part, 0),
          CASE(the_receiver_fetches_what_cannot_be_written, 0),
          CASE(a_receiver_on_a_gpu_fetches_a_part, 0))
