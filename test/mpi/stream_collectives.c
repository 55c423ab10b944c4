/* Enqueued collectives give what the ordinary ones give on host memory, gaps included. */
#include "ordered.h"

/* Of the widest element. With +small, so many take several steps through the scratch. */
#define LARGE 2500
#define WIDEST_EXTENT 32

typedef enum {
    BCAST,
    ALLGATHER,
    ALLTOALL,
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    KIND_COUNT
} kind_t;

typedef struct {
    kind_t kind;
    bool in_place;
    int count;
    int root;
    MPI_Datatype type;
    MPI_Op op;
} call_t;

#define CALL(name, ...)                                                                            \
    (comm == WORLD ? MPI_##name(__VA_ARGS__, comm) : MPIX_##name##_enqueue(__VA_ARGS__, comm))

/* On MPI_COMM_WORLD it is the ordinary call. */
static int make(const call_t *call, const void *input, void *output, MPI_Comm comm)
{
    const int count = call->count;
    const bool in_place = call->in_place && (call->kind != REDUCE || rank == call->root);
    input = in_place ? MPI_IN_PLACE : input;
    switch (call->kind) {
    case BCAST:
        return CALL(Bcast, output, count, call->type, call->root);
    case ALLGATHER:
        return CALL(Allgather, input, count, call->type, output, count, call->type);
    case ALLTOALL:
        return CALL(Alltoall, input, count, call->type, output, count, call->type);
    case ALLREDUCE:
        return CALL(Allreduce, input, output, count, call->type, call->op);
    case REDUCE:
        return CALL(Reduce, input, output, count, call->type, call->op, call->root);
    default:
        return CALL(Reduce_scatter_block, input, output, count, call->type, call->op);
    }
}

/* Plain, strided or irregular; or for a reduction, plain, a pair with padding, or 16-bit floats. */
static void choose_type(call_t *call, int shape)
{
    if (call->kind >= ALLREDUCE) {
        call->type = (const MPI_Datatype[]){MPI_INT, MPI_SHORT_INT, MPIX_BFLOAT16}[shape];
        call->op = (const MPI_Op[]){MPI_SUM, MPI_MINLOC, MPI_MAX}[shape];
        return;
    }
    if (shape < 2) {
        MPI_Type_vector(2, 1, 1 + 2 * shape, MPI_INT, &call->type);
    } else {
        MPI_Type_indexed(3, (const int[]){1, 2, 1}, (const int[]){7, 0, 3}, MPI_INT, &call->type);
    }
    MPI_Type_commit(&call->type);
}

static void check_call(ordered_t *ordered, call_t call, int shape, const mirrored_t *input,
                       const mirrored_t *output)
{
    static uint64_t seed;
    const size_t bytes = output->buffer.bytes;
    char *expected = checked_malloc(bytes);
    for (int run = 0; run <= ordered->captures; run++) {
        mirrored_fill(input, ++seed * ranks + rank);
        mirrored_fill(output, ++seed * ranks + rank);
        choose_type(&call, shape);
        SUCCEEDS(make(&call, input->before, memcpy(expected, output->before, bytes), WORLD));
        if (run == 0) {
            ordered_begin(ordered);
            mirrored_upload(input, ordered);
            mirrored_upload(output, ordered);
            SUCCEEDS(make(&call, input->buffer.data, output->buffer.data, ordered->comm));
            mirrored_download(input, ordered);
            mirrored_download(output, ordered);
            ordered_end(ordered);
        }
        if (call.kind < ALLREDUCE) {
            MPI_Type_free(&call.type);
        }
        ordered_run(ordered);
        /* Open MPI's own call uses the rest of a buffer in place as its scratch. */
        if (call.kind == REDUCE_SCATTER && call.in_place) {
            MPI_Aint start = 0;
            MPI_Aint extent = 0;
            MPI_Type_get_extent(call.type, &start, &extent);
            const size_t kept = call.count * extent;
            memcpy(expected + kept, output->before + kept, bytes - kept);
        }
        CHECK(memcmp(output->after, expected, bytes) == 0);
        CHECK(memcmp(input->after, input->before, bytes) == 0);
    }
    free(expected);
}

static memory_kind_t kind_for(int turn)
{
    const memory_kind_t kind = turn % MEMORY_KIND_COUNT;
    const bool is_lent = kind == MEMORY_IMPORTED || kind == MEMORY_VMM_IMPORTED;
    return !memory_kind_works(kind) || (is_lent && (ranks == 1 || test_arguments[2] != NULL))
               ? MEMORY_DEVICE
               : kind;
}

/* The ranks mix the kinds of memory. With an argument, they cannot import from each other. */
static void every_call_is_right(void)
{
    ordered_t ordered = ordered_create();
    for (int round = 0; round < MEMORY_KIND_COUNT; round++) {
        const size_t bytes = (size_t)LARGE * WIDEST_EXTENT * ranks;
        /* The odd offset leaves no element aligned. */
        mirrored_t input = mirrored_create(kind_for(round + rank), bytes, 104);
        mirrored_t output = mirrored_create(kind_for(round + 5 * rank), bytes,
                                            round % 4 == 3 ? 1 : 4 * (size_t)rank);
        for (int variant = 0; variant < KIND_COUNT * 3; variant++) {
            const int turn = round + variant / KIND_COUNT;
            const call_t call = {.kind = variant % KIND_COUNT,
                                 .in_place = turn % 2,
                                 .count = turn / 2 % 3 == 0 ? 3 * (round > 0) : LARGE - round,
                                 .root = turn % ranks};
            ordered.captures = (turn / 2 + variant) % 2;
            SITUATION("round %d, call %d, shape %d, %d elements, in place %d, captured %d", round,
                      call.kind, variant / KIND_COUNT, call.count, call.in_place, ordered.captures);
            check_call(&ordered, call, variant / KIND_COUNT, &input, &output);
        }
        mirrored_free(&output);
        mirrored_free(&input);
    }
    ordered_free(&ordered);
}

/* Beyond some size, each rank reduces a slice. The run has no progress thread. */
static void device_collectives_need_no_host(void)
{
    const int counts[] = {1, 100003};
    ordered_t ordered = ordered_create();
    mirrored_t input = mirrored_create(MEMORY_POOL, sizeof(int) * counts[1] * ranks, 104);
    mirrored_t output = mirrored_create(MEMORY_IMPORTED, input.buffer.bytes, 4);
    for (int variant = 0; variant < 4 * 3; variant++) {
        const call_t call = {.kind = ALLREDUCE + variant % 3,
                             .in_place = variant / 3 == 3,
                             .count = counts[variant / 3 % 2]};
        ordered.captures = variant / 3 >= 2;
        SITUATION("variant %d", variant);
        check_call(&ordered, call, 0, &input, &output);
    }
    SUCCEEDS(MPIX_Send_enqueue(input.buffer.data, 1, MPI_INT, MPI_PROC_NULL, 0, ordered.comm));
    CHECK(!is_simulated() || sim_calls("cuLaunchHostFunc") == 0);
    CHECK_EQUAL(error_class(MPIX_Send_enqueue(input.buffer.data, 1, MPI_INT, 0, 0, ordered.comm)),
                MPI_ERR_OTHER);
    mirrored_free(&output);
    mirrored_free(&input);
    ordered_free(&ordered);
}

/* The argument is a driver function that fails on the last rank as the communicator is made. */
static void one_rank_fails_and_all_stage(void)
{
    if (rank == ranks - 1) {
        sim_fail(test_arguments[2], (unsigned)strtoul(test_arguments[3], NULL, 10), 1,
                 CUDA_ERROR_UNKNOWN);
    }
    ordered_t ordered = ordered_create();
    mirrored_t input = mirrored_create(MEMORY_DEVICE, (size_t)WIDEST_EXTENT * 100 * ranks, 104);
    mirrored_t output = mirrored_create(MEMORY_DEVICE, input.buffer.bytes, 104);
    for (int variant = 0; variant < KIND_COUNT * 3; variant++) {
        const unsigned long before = sim_calls("cuLaunchHostFunc");
        check_call(&ordered, (call_t){.kind = variant % KIND_COUNT, .count = 100},
                   variant / KIND_COUNT, &input, &output);
        CHECK(sim_calls("cuLaunchHostFunc") > before);
    }
    mirrored_free(&output);
    mirrored_free(&input);
    ordered_free(&ordered);
}

TEST_MAIN(CASE(every_call_is_right, 0), CASE(device_collectives_need_no_host, 0),
          CASE(one_rank_fails_and_all_stage, 0))
