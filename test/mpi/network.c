/* Between two nodes. Rank 0 and the last rank are on different ones. test/rigs/ runs these. */
#include "exposure.h"

#include "culvert/culvert.h"

#include <unistd.h>

#define BYTES (100 * KIB + 13)

static int partner(void)
{
    return ranks - 1 - rank;
}

/* As the counters spell it. */
static const char *forecast(const buffer_t *buffer, size_t bytes)
{
    static culvert_answer_t answer;
    CHECK_EQUAL(culvert_query_path(buffer->data, bytes, partner(), WORLD, &answer), MPI_SUCCESS);
    const bool rdma = strncmp(answer.path, "rdma", 4) == 0;
    CHECK(rdma == (answer.ports[0] != '\0') && rdma == (strcmp(answer.registration, "none") != 0));
    CHECK(strstr(answer.why, "not by ipc: the ranks are on different nodes") != NULL &&
          strstr(answer.why, "GPUDirect RDMA") != NULL);
    for (char *dash = answer.path; (dash = strchr(dash, '-')) != NULL;) {
        *dash = '_';
    }
    return answer.path;
}

/* Both ways at once. */
static void swap(const buffer_t *send, const buffer_t *receive, size_t bytes, const char *path)
{
    static uint64_t seed;
    SITUATION("%zu bytes from %s to %s", bytes, memory_kind_name(send->kind),
              memory_kind_name(receive->kind));
    seed += ranks;
    buffer_fill(send, bytes, seed + rank);
    buffer_fill(receive, bytes, 0);
    path_taken("pml");
    MPI_Sendrecv(send->data, (int)bytes, MPI_BYTE, partner(), 0, receive->data, (int)bytes,
                 MPI_BYTE, partner(), 0, WORLD, MPI_STATUS_IGNORE);
    buffer_check(receive, bytes, seed + partner());
    CHECK_PATH("pml", path);
}

static void swap_kinds(memory_kind_t from, memory_kind_t to, size_t bytes, const char *path)
{
    buffer_t send = buffer_create(from, bytes, 104);
    buffer_t receive = buffer_create(to, bytes, 7);
    swap(&send, &receive, bytes, path);
    if (from == to && test_arguments[5] == NULL) {
        CHECK(strcmp(forecast(&send, bytes), path) == 0);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

static void swap_with_gaps(const char *path)
{
    enum {
        BLOCKS = 5000
    };
    buffer_t spread = local_buffer(MEMORY_DEVICE, 8 * (size_t)BLOCKS);
    buffer_t packed = local_buffer(MEMORY_DEVICE, 4 * (size_t)BLOCKS);
    MPI_Datatype type;
    MPI_Type_vector(BLOCKS, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    buffer_fill(&spread, 8 * (size_t)BLOCKS, rank);
    buffer_fill(&packed, 4 * (size_t)BLOCKS, 0);
    path_taken("pml");
    MPI_Sendrecv(spread.data, 1, type, partner(), 0, packed.data, BLOCKS, MPI_INT, partner(), 0,
                 WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(packed.data, BLOCKS, MPI_INT, partner(), 0, spread.data, 1, type, partner(), 0,
                 WORLD, MPI_STATUS_IGNORE);
    CHECK_PATH("pml", path);
    buffer_check(&spread, 8 * (size_t)BLOCKS, rank);
    int *expected = (int *)pattern(8 * (size_t)BLOCKS, partner());
    for (size_t i = 0; i < BLOCKS; i++) {
        expected[i] = expected[2 * i];
    }
    buffer_expect(&packed, expected, 4 * (size_t)BLOCKS);
    free(expected);
    MPI_Type_free(&type);
    buffer_free(&packed);
    buffer_free(&spread);
}

/* It is registered once, and not for longer than it lives. */
static void check_cache(const char *path)
{
    const unsigned long long made = counter("pml_culvert_registrations_made");
    for (int round = 1; round <= 2; round++) {
        buffer_t buffers[] = {local_buffer(MEMORY_DEVICE, BYTES),
                              local_buffer(MEMORY_DEVICE, BYTES)};
        swap(&buffers[0], &buffers[1], BYTES, path);
        swap(&buffers[1], &buffers[0], 9 * KIB, path);
        CHECK_EQUAL(counter("pml_culvert_registrations_made") - made, 2 * round);
        buffer_free(&buffers[1]);
        buffer_free(&buffers[0]);
    }
    /* Only Culvert's own two buffers stay. */
    for (const uint64_t start = culvert_now(); counter("pml_culvert_registrations") > 2;
         usleep(1000)) {
        int waiting = 0;
        CHECK(culvert_now() - start < 20 * CULVERT_SECOND);
        MPI_Iprobe(0, 0, WORLD, &waiting, MPI_STATUS_IGNORE);
    }
}

/* The arguments are the paths of a buffer that can be registered, of one that cannot, and of a
 * large one. With a fourth, the query cannot know them. */
static void put_and_accumulate(const char *path)
{
    const int count = 5000;
    exposure_t exposure = exposure_create(MEMORY_DEVICE, count * sizeof(int), false);
    buffer_t origin = local_buffer(MEMORY_DEVICE, count * sizeof(int));
    SITUATION("one-sided calls");
    buffer_fill_ints(&origin, count, rank, 1);
    buffer_fill_ints(&exposure.buffer, count, -1, 0);
    path_taken("osc");
    epoch_open(&exposure, STYLE_FENCE);
    SUCCEEDS(MPI_Put(origin.data, count, MPI_INT, partner(), 0, count, MPI_INT, exposure.window));
    SUCCEEDS(MPI_Win_fence(0, exposure.window));
    CHECK_PATH("osc", path);
    SUCCEEDS(MPI_Accumulate(origin.data, count, MPI_INT, partner(), 0, count, MPI_INT, MPI_SUM,
                            exposure.window));
    epoch_close(&exposure, STYLE_FENCE);
    buffer_check_ints(&exposure.buffer, count, 2 * partner(), 2);
    buffer_free(&origin);
    exposure_free(&exposure);
}

static void takes_the_expected_paths(void)
{
    const char *direct = test_arguments[2];
    const char *indirect = test_arguments[3];
    counter("pml_culvert_registrations_made");
    counter("pml_culvert_staged_bytes");
    swap_kinds(MEMORY_DEVICE, MEMORY_DEVICE, BYTES, direct);
    swap_kinds(MEMORY_POOL, MEMORY_VMM, BYTES, direct);
    /* With the settings of +small, the last would leave a part of one byte. */
    swap_kinds(MEMORY_IMPORTED, MEMORY_IMPORTED, BYTES, indirect);
    swap_kinds(MEMORY_MANAGED, MEMORY_DEVICE, 64 * KIB + 1, indirect);
    swap_kinds(MEMORY_DEVICE, MEMORY_IMPORTED, 64 * KIB + 1, indirect);
    swap_with_gaps(indirect);
    buffer_t large[] = {local_buffer(MEMORY_DEVICE, 5 * MIB), local_buffer(MEMORY_DEVICE, 5 * MIB)};
    /* If the NIC cannot take the whole allocation, it still takes the part round a small message.
     */
    swap(&large[0], &large[1], BYTES, direct);
    if (strcmp(direct, test_arguments[4]) != 0) {
        swap(&large[0], &large[1], 4 * MIB + BYTES, test_arguments[4]);
    }
    buffer_free(&large[1]);
    buffer_free(&large[0]);
    if (strcmp(direct, "staged") != 0 && strcmp(direct, indirect) != 0) {
        check_cache(direct);
        CHECK(!is_simulated() || sim_calls("flushToAllDevices") > 0);
        CHECK_EQUAL(counter("pml_culvert_staged_bytes"), 0);
    }
    swap_kinds(MEMORY_HOST, MEMORY_DEVICE, BYTES, "staged");
    put_and_accumulate(direct);
}

/* Real drivers and the simulated one must agree on this. */
static void the_query_says_which_buffers_are_dmabufs(void)
{
    for (memory_kind_t kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        if (memory_kind_works(kind)) {
            SITUATION("%s", memory_kind_name(kind));
            buffer_t buffer = buffer_create(kind, 5 * MIB, 104);
            culvert_answer_t answer = {0};
            CHECK_EQUAL(culvert_query_path(buffer.data, 5 * MIB, partner(), WORLD, &answer),
                        MPI_SUCCESS);
            CHECK_EQUAL(answer.exports_dmabuf,
                        kind >= MEMORY_DEVICE && kind != MEMORY_IMPORTED && kind != MEMORY_MANAGED);
            CHECK_EQUAL(culvert_query_path(buffer.data, 8, partner(), WORLD, &answer), MPI_SUCCESS);
            CHECK(strcmp(answer.path, "eager") == 0 && answer.why[0] == '\0');
            CHECK_EQUAL(culvert_query_path(buffer.data, 8, rank, WORLD, &answer), MPI_SUCCESS);
            CHECK(strcmp(answer.path, "local") == 0);
            CHECK_EQUAL(culvert_query_path(buffer.data, 8, ranks, WORLD, &answer), MPI_ERR_RANK);
            CHECK(strstr(answer.why, "has no rank") != NULL);
            buffer_free(&buffer);
        }
    }
}

/* Rank 0 makes the file that the argument names, and the rig then cuts the link. Neither rank can
 * finalize after that. */
static void a_cut_link_is_an_error(void)
{
    buffer_t buffer = local_buffer(MEMORY_DEVICE, 32 * MIB);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int result = MPI_SUCCESS;
    for (int round = 0; result == MPI_SUCCESS; round++) {
        result = rank == 0
                     ? MPI_Send(buffer.data, 32 * MIB, MPI_BYTE, 1, 0, WORLD)
                     : MPI_Recv(buffer.data, 32 * MIB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        FILE *file = round == 1 && rank == 0 ? fopen(test_arguments[2], "w") : NULL;
        CHECK(file == NULL || fclose(file) == 0);
    }
    printf("rank %d got the error class %d\n", rank, error_class(result));
    fflush(stdout);

    pause();
}

TEST_MAIN(CASE(takes_the_expected_paths, 0), CASE(the_query_says_which_buffers_are_dmabufs, 0),
          CASE(a_cut_link_is_an_error, 0))
