/* MPI calls give right data, and leave the application alone, whatever its GPU is doing. */
#include "states.h"

#include <unistd.h>

#define BYTES (256 * KIB)
#define SMALL 8

static const memory_kind_t kinds[] = {MEMORY_DEVICE,      MEMORY_IMPORTED, MEMORY_POOL,
                                      MEMORY_SHARED_POOL, MEMORY_MANAGED,  MEMORY_VMM,
                                      MEMORY_VMM_FD};

static int next(void)
{
    return (rank + 1) % ranks;
}

static int previous(void)
{
    return (rank + ranks - 1) % ranks;
}

static void pass_on(const void *send, void *receive, int count, MPI_Datatype type)
{
    MPI_Sendrecv(send, count, type, next(), 0, receive, count, type, previous(), 0, WORLD,
                 MPI_STATUS_IGNORE);
}

/* Buffers for one call on every path. Only work_run calls MPI with them, and it calls no CUDA. */
enum {
    SENT,
    GOT_SMALL,
    GOT_LARGE,
    GOT_STRIDED,
    GOT_FROM_HOST,
    GOT_BCAST,
    REDUCED,
    WORK_BUFFERS
};

typedef struct {
    buffer_t buffers[WORK_BUFFERS];
} work_t;

static work_t work_create(memory_kind_t kind)
{
    work_t work;
    for (int i = 0; i < WORK_BUFFERS; i++) {
        work.buffers[i] = buffer_create(kind, BYTES, 104);
        buffer_write(&work.buffers[i], NULL, 0);
    }
    buffer_fill(&work.buffers[SENT], BYTES, rank);
    return work;
}

static void work_run(const work_t *work, bool needs_kernels)
{
    static char host[BYTES];
    const buffer_t *buffers = work->buffers;
    const char *sent = buffers[SENT].data;
    MPI_Datatype swapped;
    MPI_Type_create_hindexed(2, (const int[]){512, 512}, (const MPI_Aint[]){512, 0}, MPI_BYTE,
                             &swapped);
    MPI_Type_commit(&swapped);
    pass_on(sent, buffers[GOT_SMALL].data, SMALL, MPI_BYTE);
    pass_on(sent, buffers[GOT_LARGE].data, BYTES, MPI_BYTE);
    pass_on(sent, host, BYTES, MPI_BYTE);
    pass_on(host, buffers[GOT_FROM_HOST].data, BYTES, MPI_BYTE);
    MPI_Request request;
    MPI_Ibcast(buffers[rank == 0 ? SENT : GOT_BCAST].data, BYTES, MPI_BYTE, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (needs_kernels) {
        MPI_Reduce_local(sent, buffers[REDUCED].data, SMALL, MPI_BYTE, MPI_BOR);
        pass_on(sent, buffers[GOT_STRIDED].data, BYTES / KIB, swapped);
        MPI_Allreduce(sent, buffers[REDUCED].data, BYTES, MPI_BYTE, MPI_BXOR, WORLD);
    }
    MPI_Type_free(&swapped);
    MPI_Barrier(WORLD);
}

static void check_xor_of_all(const buffer_t *buffer, uint64_t first_seed)
{
    unsigned char *expected = pattern(BYTES, first_seed);
    for (int other = 1; other < ranks; other++) {
        unsigned char *theirs = pattern(BYTES, first_seed + other);
        for (size_t i = 0; i < BYTES; i++) {
            expected[i] ^= theirs[i];
        }
        free(theirs);
    }
    buffer_expect(buffer, expected, BYTES);
    free(expected);
}

static void work_check_and_free(work_t *work)
{
    const buffer_t *buffers = work->buffers;
    buffer_check(&buffers[GOT_SMALL], SMALL, previous());
    buffer_check(&buffers[GOT_LARGE], BYTES, previous());
    buffer_check(&buffers[GOT_STRIDED], BYTES, previous());
    buffer_check(&buffers[GOT_FROM_HOST], BYTES, (previous() + ranks - 1) % ranks);
    buffer_check(&buffers[rank == 0 ? SENT : GOT_BCAST], BYTES, 0);
    check_xor_of_all(&buffers[REDUCED], 0);
    for (int i = 0; i < WORK_BUFFERS; i++) {
        buffer_free(&work->buffers[i]);
    }
}

/* Has every rank map a buffer of another, which the caller then frees. */
static buffer_t mapped_buffer(memory_kind_t kind)
{
    buffer_t buffer = local_buffer(kind, 8 * MIB);
    pass_on(buffer.data, buffer.data + 4 * MIB, 4 * MIB, MPI_BYTE);
    MPI_Barrier(WORLD);
    return buffer;
}

/* The argument is the first variant, in which Culvert sets itself up. */
static void no_call_invalidates_a_capture(void)
{
    const int first = (int)strtol(test_arguments[2], NULL, 10);
    for (int variant = first; variant < first + CAPTURE_VARIANTS; variant++) {
        capture_t capture = capture_variant(variant % CAPTURE_VARIANTS);
        work_t works[CULVERT_COUNT_OF(kinds)];
        for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
            works[i] = work_create(kinds[i]);
        }
        capture_begin(&capture);
        for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
            work_run(&works[i], true);
        }
        CHECK(capture_end(&capture));
        for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
            work_check_and_free(&works[i]);
        }
    }
}

static void mappings_are_closed_during_a_capture(void)
{
    const memory_kind_t shared[] = {MEMORY_DEVICE, MEMORY_VMM_FD, MEMORY_SHARED_POOL};
    for (int variant = 0; variant < CAPTURE_VARIANTS; variant++) {
        capture_t capture = capture_variant(variant);
        buffer_t buffers[CULVERT_COUNT_OF(shared)];
        for (size_t i = 0; i < CULVERT_COUNT_OF(shared); i++) {
            buffers[i] = mapped_buffer(shared[i]);
        }
        for (size_t i = 0; i < CULVERT_COUNT_OF(shared); i++) {
            buffer_free(&buffers[i]);
        }
        capture_begin(&capture);
        await_mappings(0);
        CHECK(capture_end(&capture));
    }
}

/* No synchronisation follows. */
static void upload(const buffer_t *buffer, size_t bytes, uint64_t seed)
{
    unsigned char *data = pattern(bytes, seed);
    CUDA(cuMemcpyHtoD, (uintptr_t)buffer->data, data, bytes);
    free(data);
}

/* With the argument "graph", the application has made one, so that the context flag stays unset. */
static void an_upload_has_ended_before_mpi_uses_its_buffer(void)
{
    if (test_arguments[2] != NULL) {
        capture_t capture = capture_variant(0);
        capture_begin(&capture);
        CHECK(capture_end(&capture));
    }
    for (size_t kind = CULVERT_COUNT_OF(kinds); kind-- > 0;) {
        buffer_t send = buffer_create(kinds[kind], BYTES, 104);
        buffer_t receive = buffer_create(kinds[kind], BYTES, 104);
        for (uint64_t seed = 0; seed < 96; seed += 8) {
            SITUATION("%s, seed %d", memory_kind_name(kinds[kind]), (int)seed);
            const size_t bytes = seed % 3 == 0 ? SMALL : BYTES;
            buffer_write(&receive, NULL, 0);
            MPI_Barrier(WORLD);
            upload(&receive, bytes, ~seed);
            upload(&send, bytes, seed + rank);
            if (seed % 3 == 2) {
                MPI_Allreduce(send.data, receive.data, BYTES, MPI_BYTE, MPI_BXOR, WORLD);
                check_xor_of_all(&receive, seed);
            } else {
                pass_on(send.data, receive.data, (int)bytes, MPI_BYTE);
                buffer_check(&receive, bytes, seed + previous());
            }
        }
        buffer_free(&receive);
        buffer_free(&send);
    }
}

/* The GPU's work ends only after the MPI calls, the first of their kind, have returned. */
static void no_message_waits_for_a_busy_gpu(void)
{
    work_t works[2 * CULVERT_COUNT_OF(kinds)];
    for (size_t i = 0; i < CULVERT_COUNT_OF(works); i++) {
        SITUATION("%s, stream %zu", memory_kind_name(kinds[i / 2]), i % 2);
        hold_t hold;
        works[i] = work_create(kinds[i / 2]);
        hold_begin(&hold, i % 2 == 0);
        work_run(&works[i], i > 1);
        hold_end(&hold);
        /* The first call that needs the kernels loads them, which waits. */
        work_run(&works[i], true);
    }
    for (size_t i = 0; i < CULVERT_COUNT_OF(works); i++) {
        work_check_and_free(&works[i]);
    }
}

static void a_busy_default_stream_is_waited_for_once(void)
{
    buffer_t buffers[26];
    hold_t hold;
    for (size_t i = 0; i < CULVERT_COUNT_OF(buffers); i++) {
        buffers[i] = local_buffer(i % 2 ? MEMORY_POOL : MEMORY_DEVICE, SMALL);
    }
    hold_begin(&hold, true);
    const unsigned long before = sim_calls("cuStreamIsCapturing");
    for (size_t i = 0; i < CULVERT_COUNT_OF(buffers); i += 2) {
        pass_on(buffers[i].data, buffers[i + 1].data, SMALL, MPI_BYTE);
    }
    CHECK_EQUAL(sim_calls("cuStreamIsCapturing") - before, 1);
    hold_end(&hold);
    for (size_t i = 0; i < CULVERT_COUNT_OF(buffers); i++) {
        buffer_free(&buffers[i]);
    }
}

/* The free comes after the other ranks' work has begun. Work that begins while a mapping is being
 * closed does hold up device calls, as docs/usage.md says. */
static void a_peers_free_blocks_no_call_beside_a_busy_gpu(void)
{
    for (int variant = 0; variant < 2 * ranks; variant++) {
        const bool frees = variant / 2 == rank;
        const bool on_default_stream = variant % 2;
        work_t work = work_create(MEMORY_DEVICE);
        work_run(&work, true);
        buffer_t buffer = mapped_buffer(MEMORY_DEVICE);
        char text[2][256] = {""};
        hold_t hold;
        if (frees) {
            MPI_Barrier(WORLD);
            buffer_free(&buffer);
            hold_begin(&hold, on_default_stream);
        } else {
            hold_begin(&hold, on_default_stream);
            MPI_Barrier(WORLD);
        }
        for (int round = 0; round < 20; round++) {
            pass_on(text[0], text[1], sizeof text[0], MPI_CHAR);
            usleep(10000);
        }
        work_run(&work, true);
        hold_end(&hold);
        if (!frees) {
            buffer_free(&buffer);
        }
        work_check_and_free(&work);
        await_mappings(0);
    }
}

typedef struct {
    buffer_t host[2];
    buffer_t device;
    int sum;
    int device_result;
} from_stream_t;

static void communicate_from_stream(void *argument)
{
    from_stream_t *call = argument;
    pass_on(call->host[0].data, call->host[1].data, SMALL, MPI_BYTE);
    pass_on(call->host[0].data, call->host[1].data, BYTES, MPI_BYTE);
    call->sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &call->sum, 1, MPI_INT, MPI_SUM, WORLD);
    call->device_result = MPI_Send(call->device.data, SMALL, MPI_BYTE, next(), 1, WORLD);
}

/* From the second round on, a device message is under way meanwhile. */
static void host_buffers_work_in_a_host_function(void)
{
    const memory_kind_t host_kinds[] = {MEMORY_PINNED, MEMORY_HOST, MEMORY_PINNED};
    CUstream stream = NULL;
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (size_t round = 0; round < CULVERT_COUNT_OF(host_kinds); round++) {
        const memory_kind_t kind = host_kinds[round];
        from_stream_t call = {.host = {local_buffer(kind, BYTES), local_buffer(kind, BYTES)},
                              .device = local_buffer(MEMORY_DEVICE, BYTES)};
        buffer_t arrived = local_buffer(MEMORY_DEVICE, BYTES);
        MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        buffer_fill(&call.host[0], BYTES, rank);
        buffer_fill(&call.device, BYTES, rank);
        buffer_write(&call.host[1], NULL, 0);
        buffer_write(&arrived, NULL, 0);
        if (round > 0) {
            MPI_Irecv(arrived.data, BYTES, MPI_BYTE, previous(), 2, WORLD, &requests[0]);
            MPI_Isend(call.device.data, BYTES, MPI_BYTE, next(), 2, WORLD, &requests[1]);
        }
        CUDA(cuLaunchHostFunc, stream, communicate_from_stream, &call);
        CUDA(cuStreamSynchronize, stream);
        CHECK_EQUAL(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
        buffer_check(&call.host[1], BYTES, previous());
        buffer_check(&arrived, round > 0 ? BYTES : 0, previous());
        CHECK_EQUAL(call.sum, ranks);
        CHECK_EQUAL(error_class(call.device_result), MPI_ERR_BUFFER);
        buffer_free(&arrived);
        buffer_free(&call.device);
        buffer_free(&call.host[1]);
        buffer_free(&call.host[0]);
    }
    CUDA(cuStreamDestroy, stream);
}

static void a_full_gpu_gets_a_slower_path(void)
{
    static ballast_t ballast;
    const memory_kind_t tried[] = {MEMORY_DEVICE, MEMORY_POOL, MEMORY_VMM_FD};
    work_t works[2][CULVERT_COUNT_OF(tried)];
    for (size_t i = 0; i < 2 * CULVERT_COUNT_OF(tried); i++) {
        works[i % 2][i / 2] = work_create(tried[i / 2]);
    }
    MPI_Barrier(WORLD);
    ballast_take(&ballast);
    for (int round = 0; round < 2; round++) {
        MPI_Barrier(WORLD);
        for (size_t i = 0; i < CULVERT_COUNT_OF(tried); i++) {
            work_run(&works[round][i], true);
        }
        ballast_free(&ballast);
    }
    for (size_t i = 0; i < 2 * CULVERT_COUNT_OF(tried); i++) {
        work_check_and_free(&works[i % 2][i / 2]);
    }
}

/* Each quarter of the host array is pinned or not, in every combination. */
static void a_partly_pinned_array_works_everywhere(void)
{
    const size_t quarter = BYTES / 4;
    char *host = aligned_alloc(quarter, BYTES);
    buffer_t device = local_buffer(MEMORY_DEVICE, BYTES);
    CHECK(host != NULL);
    for (unsigned pinned = 1; pinned < 16; pinned++) {
        SITUATION("quarters %x", pinned);
        for (size_t i = 0; i < 4; i++) {
            if (pinned >> i & 1) {
                CUDA(cuMemHostRegister, host + i * quarter, quarter, 0);
            }
        }
        buffer_fill(&device, BYTES, pinned);
        for (int step = 0; step < 3; step++) {
            for (int up = 0; up < 2; up++) {
                char *from = up ? host : device.data;
                char *to = up ? device.data : host;
                up ? buffer_write(&device, NULL, 0) : (void)memset(host, 0, BYTES);
                if (step == 0) {
                    pass_on(from, to, BYTES, MPI_BYTE);
                } else if (step == 1) {
                    MPI_Gather(from, BYTES, MPI_BYTE, to, BYTES, MPI_BYTE, 0, MPI_COMM_SELF);
                } else {
                    MPI_Allreduce(from, to, BYTES, MPI_BYTE, MPI_BOR, WORLD);
                }
            }
            buffer_check(&device, BYTES, pinned);
        }
        for (size_t i = 0; i < 4; i++) {
            if (pinned >> i & 1) {
                CUDA(cuMemHostUnregister, host + i * quarter);
            }
        }
    }
    buffer_free(&device);
    free(host);
}

/* test/commands/sites.sh runs it under compute-sanitizer, and with drivers that fall short. */
static void every_path_on_every_kind(void)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(kinds); i++) {
        work_t work = work_create(kinds[i]);
        work_run(&work, true);
        work_run(&work, true);
        work_check_and_free(&work);
    }
}

TEST_MAIN(CASE(no_call_invalidates_a_capture, 0), CASE(mappings_are_closed_during_a_capture, 0),
          CASE(an_upload_has_ended_before_mpi_uses_its_buffer, 0),
          CASE(no_message_waits_for_a_busy_gpu, 0),
          CASE(a_busy_default_stream_is_waited_for_once, 0),
          CASE(a_peers_free_blocks_no_call_beside_a_busy_gpu, 0),
          CASE(host_buffers_work_in_a_host_function, THREADS),
          CASE(a_full_gpu_gets_a_slower_path, 0), CASE(a_partly_pinned_array_works_everywhere, 0),
          CASE(every_path_on_every_kind, 0))
