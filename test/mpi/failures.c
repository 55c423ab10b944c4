/* A failure either falls back or reaches the error handler. It never hangs or gives wrong data. */
#include "harness.h"

#include "cuda/driver.h"

#include <limits.h>

#define BYTES (200 * KIB)

#define FUNCTION_NAME(name) #name,
static const char *const functions[] = {CULVERT_DRIVER_FUNCTIONS(FUNCTION_NAME) "cuCtxRecordEvent",
                                        "cuCtxSetFlags"};

typedef struct {
    const char *function;
    int rank;
    unsigned after;
    CUresult error;
} fault_t;

/* The test's own driver calls must not be the ones to fail. */
static void arm(const fault_t *fault, bool on)
{
    sim_fail(fault->function, fault->after, on && rank == fault->rank, fault->error);
}

static bool failed_anywhere(int result)
{
    int failed = result != MPI_SUCCESS;
    MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_LOR, WORLD);
    return failed;
}

/* A call that fails as it starts leaves the other rank waiting, as a call that was never made does.
 * So the two tell each other, and tidy up as a careful program would. */
static bool send_once(const fault_t *fault, const buffer_t *own, int count, MPI_Datatype type,
                      int sender)
{
    MPI_Request requests[2];
    int result = MPI_SUCCESS;
    int theirs = MPI_SUCCESS;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(&theirs, 1, MPI_INT, 1 - rank, 1, comm, &requests[1]);
    arm(fault, true);
    if (rank == sender) {
        result = MPI_Isend(own->data, count, type, 1 - rank, 0, comm, &requests[0]);
    } else {
        result = MPI_Irecv(own->data, count, type, sender, 0, comm, &requests[0]);
    }
    for (int done = result != MPI_SUCCESS, told = 0; !done;) {
        result = MPI_Test(&requests[0], &done, MPI_STATUS_IGNORE);
        if (!done && !told && MPI_Test(&requests[1], &told, MPI_STATUS_IGNORE) == MPI_SUCCESS &&
            told && theirs != MPI_SUCCESS) {
            MPI_Cancel(&requests[0]);
        }
    }
    arm(fault, false);
    MPI_Send(&result, 1, MPI_INT, 1 - rank, 1, comm);
    for (int told = 0; !told;) {
        static char sink[BYTES];
        int waiting = 0;
        MPI_Test(&requests[1], &told, MPI_STATUS_IGNORE);
        MPI_Iprobe(1 - rank, 0, comm, &waiting, MPI_STATUS_IGNORE);
        if (waiting) {
            MPI_Recv(sink, sizeof sink, MPI_BYTE, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        }
    }
    MPI_Comm_free(&comm);
    return result == MPI_SUCCESS && theirs == MPI_SUCCESS;
}

/* Returns whether it succeeded, which it may only with the right data. */
static bool try_work(const fault_t *fault, int work, memory_kind_t kind, MPI_Datatype irregular)
{
    buffer_t own = local_buffer(work == 2 && rank == 0 ? MEMORY_HOST : kind, BYTES);
    const size_t bytes = work == 0 ? 8 : BYTES;
    const int sender = work % 2;
    bool succeeded = false;
    buffer_fill(&own, bytes, rank);
    if (work < 5) {
        succeeded = work == 4 ? send_once(fault, &own, BYTES / 64, irregular, sender)
                              : send_once(fault, &own, (int)bytes, MPI_BYTE, sender);
    } else {
        arm(fault, true);
        const int result = MPI_Allreduce(MPI_IN_PLACE, own.data, BYTES, MPI_BYTE, MPI_BXOR, WORLD);
        arm(fault, false);
        succeeded = !failed_anywhere(result);
    }
    unsigned char *expected = pattern(bytes, work < 5 ? sender : 0);
    unsigned char *other = pattern(bytes, 1);
    for (size_t i = 0; work == 5 && i < bytes; i++) {
        expected[i] ^= other[i];
    }
    if (succeeded) {
        buffer_expect(&own, expected, bytes);
    }
    free(other);
    free(expected);
    buffer_free(&own);
    return succeeded;
}

/* Without these no copy is possible, or the buffer cannot even be told from host memory. */
static bool may_fail(const char *function)
{
    static const char *const vital[] = {"cuPointerGetAttributes", "cuCtxGetId",  "cuCtxPushCurrent",
                                        "cuCtxGetDevice",         "cuDeviceGet", "cuDeviceGetUuid",
                                        "cuMemcpyAsync"};
    for (size_t i = 0; i < CULVERT_COUNT_OF(vital); i++) {
        if (strcmp(vital[i], function) == 0) {
            return true;
        }
    }
    return false;
}

/* Each attempt has a new context, so that Culvert has to set everything up again. */
static void each_driver_call_fails_in_turn(void)
{
    const memory_kind_t kinds[] = {MEMORY_DEVICE, MEMORY_POOL, MEMORY_VMM_FD, MEMORY_SHARED_POOL};
    MPI_Datatype irregular;
    MPI_Type_indexed(3, (const int[]){1, 4, 3}, (const int[]){7, 0, 4}, MPI_UINT64_T, &irregular);
    MPI_Type_commit(&irregular);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    const int first = (int)strtol(test_arguments[2], NULL, 10);
    int errors = 0;
    for (size_t index = 0; index < CULVERT_COUNT_OF(functions); index++) {
        /* The first would leave our context current, and cannot fail after a push. */
        if (strcmp(functions[index], "cuCtxPopCurrent") == 0 ||
            strcmp(functions[index], "cuGetErrorName") == 0) {
            continue;
        }
        for (int variant = 0; variant < 6 * 2 * 2; variant++) {
            const fault_t fault = {functions[index], variant / 6 % 2,
                                   variant / 12 * (1 + variant % 3),
                                   index % 2 ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY};
            SITUATION("%s fails on rank %d after %u calls, work %d", fault.function, fault.rank,
                      fault.after, variant % 6);
            CUDA(cuDevicePrimaryCtxReset, cuda_device());
            CHECK(cuda_start(rank));
            const bool succeeded = try_work(&fault, variant % 6, kinds[first], irregular);
            CHECK(succeeded || may_fail(fault.function));
            errors += !succeeded;
        }
    }
    CHECK(errors > 0);
    MPI_Type_free(&irregular);
}

static void a_buffer_that_overruns_its_allocation_is_an_error(void)
{
    allocation_t small = allocation_create(MEMORY_DEVICE, 64 * KIB);
    buffer_t whole = local_buffer(MEMORY_DEVICE, BYTES);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    buffer_fill(&whole, BYTES, 3);
    CHECK_EQUAL(error_class(MPI_Send(small.data, BYTES, MPI_BYTE, 1 - rank, 0, WORLD)),
                MPI_ERR_BUFFER);
    if (rank == 0) {
        CHECK_EQUAL(MPI_Send(whole.data, BYTES, MPI_BYTE, 1, 0, WORLD), MPI_SUCCESS);
        CHECK_EQUAL(MPI_Send(whole.data, 64 * KIB, MPI_BYTE, 1, 0, WORLD), MPI_SUCCESS);
    } else {
        CHECK_EQUAL(
            error_class(MPI_Recv(small.data, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE)),
            MPI_ERR_BUFFER);
        /* A count that is too large does no harm if the message fits. */
        CHECK_EQUAL(MPI_Recv(small.data, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE),
                    MPI_SUCCESS);
    }
    CHECK_EQUAL(error_class(MPI_Allreduce(MPI_IN_PLACE, rank == 0 ? small.data : whole.data, BYTES,
                                          MPI_BYTE, MPI_BOR, WORLD)),
                rank == 0 ? MPI_ERR_BUFFER : MPI_ERR_OTHER);
    buffer_check(&whole, BYTES, 3);
    CHECK_EQUAL(MPI_Allreduce(MPI_IN_PLACE, whole.data, BYTES, MPI_BYTE, MPI_BOR, WORLD),
                MPI_SUCCESS);
    buffer_check(&whole, BYTES, 3);
    buffer_free(&whole);
    allocation_free(&small);
}

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm, (void)code;
    handled++;
}

static void a_call_that_fails_at_once_reaches_the_handler(void)
{
    allocation_t small = allocation_create(MEMORY_DEVICE, 64 * KIB);
    MPI_Errhandler handler;
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    for (int variant = 0; variant < 3 * 2; variant++) {
        SITUATION("variant %d", variant);
        MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        int index = 0;
        int result = variant % 3 == 0 ? MPI_Isend(small.data, BYTES, MPI_BYTE, 0, 0, comm, requests)
                     : variant % 3 == 1
                         ? MPI_Send_init(small.data, BYTES, MPI_BYTE, 0, 0, comm, requests)
                         : MPI_Iallreduce(MPI_IN_PLACE, small.data, BYTES, MPI_BYTE, MPI_BOR, comm,
                                          requests);
        if (result == MPI_SUCCESS && variant % 3 == 1) {
            result = MPI_Startall(1, requests);
        }
        if (result == MPI_SUCCESS) {
            result = variant < 3 ? MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
                                 : MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        }
        CHECK(result != MPI_SUCCESS);
        CHECK_EQUAL(handled, variant + 1);
    }
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
    allocation_free(&small);
}

static void a_call_that_fails_at_once_reaches_the_handler_with_threads(void)
{
    a_call_that_fails_at_once_reaches_the_handler();
}

static void full_device_memory_falls_back(void)
{
    buffer_t own = local_buffer(MEMORY_POOL, BYTES);
    sim_fail("cuMemAlloc", 0, UINT_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    sim_fail("cuMemCreate", 0, UINT_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    buffer_fill(&own, BYTES, rank);
    path_taken("pml");
    CHECK(send_once(&(fault_t){"cuMemHostRegister", 0, 0, CUDA_ERROR_OUT_OF_MEMORY}, &own, BYTES,
                    MPI_BYTE, 0));
    CHECK_EQUAL(counter("pml_culvert_staged_operations"), rank);
    MPI_Allreduce(MPI_IN_PLACE, own.data, BYTES, MPI_BYTE, MPI_BAND, WORLD);
    buffer_check(&own, BYTES, 0);
    buffer_free(&own);
}

/* test/commands/tools.sh checks what this prints before the job ends. */
static void a_broken_driver_is_fatal(void)
{
    buffer_t own = local_buffer(MEMORY_DEVICE, 8);
    sim_fail("cuMemcpyAsync", 0, UINT_MAX, CUDA_ERROR_ILLEGAL_ADDRESS);
    if (rank == 1) {
        MPI_Send(own.data, 8, MPI_BYTE, 0, 42, WORLD);
    } else {
        MPI_Recv(own.data, 8, MPI_BYTE, 1, 42, WORLD, MPI_STATUS_IGNORE);
    }
}

TEST_MAIN(CASE(each_driver_call_fails_in_turn, 0),
          CASE(a_buffer_that_overruns_its_allocation_is_an_error, 0),
          CASE(a_call_that_fails_at_once_reaches_the_handler, 0),
          CASE(a_call_that_fails_at_once_reaches_the_handler_with_threads, THREADS),
          CASE(full_device_memory_falls_back, 0), CASE(a_broken_driver_is_fatal, 0))
