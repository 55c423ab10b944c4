/* What one-sided calls promise besides their data: atomicity, order, progress and errors. */
#include "exposure.h"
#include "states.h"

#define LARGE 9001 /* ints */
#define ONE 1, MPI_INT
#define ALL LARGE, MPI_INT

static const memory_kind_t window_kinds[] = {MEMORY_DEVICE, MEMORY_IMPORTED, MEMORY_POOL,
                                             MEMORY_SHARED_POOL};

/* Every ticket is drawn once. */
static void draw_tickets(const exposure_t *exposure, int count)
{
    int *tickets = checked_malloc(count * sizeof(int));
    int *drawn = tool_allocate((size_t)ranks * count * sizeof(int));
    const int one = 1;
    buffer_fill_ints(&exposure->buffer, 1, 0, 0);
    epoch_open(exposure, STYLE_LOCK_ALL);
    for (int i = 0; i < count; i++) {
        SUCCEEDS(MPI_Fetch_and_op(&one, &tickets[i], MPI_INT, 0, exposure->starts[0], MPI_SUM,
                                  exposure->window));
    }
    epoch_close(exposure, STYLE_LOCK_ALL);
    for (int i = 0; i < count; i++) {
        CHECK(tickets[i] > (i > 0 ? tickets[i - 1] : -1) && tickets[i] < ranks * count);
        drawn[tickets[i]]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, drawn, ranks * count, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < ranks * count; i++) {
        CHECK_EQUAL(drawn[i], 1);
    }
    free(drawn);
    free(tickets);
}

/* Large accumulates of both forms meet small ones and swaps, on the same elements. */
static void add_from_all(const exposure_t *exposure, int turns)
{
    buffer_t ones = buffer_create(rank % 3 == 0   ? MEMORY_DEVICE
                                  : rank % 3 == 1 ? MEMORY_POOL
                                                  : MEMORY_HOST,
                                  LARGE * sizeof(int), 0);
    int *fetched = checked_malloc(LARGE * sizeof(int));
    const MPI_Aint start = exposure->starts[0];
    buffer_fill_ints(&ones, LARGE, 1, 0);
    buffer_fill_ints(&exposure->buffer, LARGE, 0, 0);
    epoch_open(exposure, STYLE_LOCK_ALL);
    for (int turn = 0; turn < turns; turn++) {
        SUCCEEDS(MPI_Accumulate(ones.data, ALL, 0, start, ALL, MPI_SUM, exposure->window));
        SUCCEEDS(MPI_Accumulate(ones.data, ONE, 0, start, ONE, MPI_SUM, exposure->window));
        SUCCEEDS(MPI_Get_accumulate(ones.data, ALL, fetched, ALL, 0, start, ALL, MPI_SUM,
                                    exposure->window));
        SUCCEEDS(MPI_Win_flush(0, exposure->window));
        for (int seen = fetched[0], expected = -1; seen != expected;) {
            const int less = (expected = seen) - 1;
            SUCCEEDS(
                MPI_Compare_and_swap(&less, &expected, &seen, MPI_INT, 0, start, exposure->window));
            SUCCEEDS(MPI_Win_flush(0, exposure->window));
        }
    }
    epoch_close(exposure, STYLE_LOCK_ALL);
    buffer_check_ints(&exposure->buffer, LARGE, rank == 0 ? 2 * turns * ranks : 0, 0);
    free(fetched);
    buffer_free(&ones);
}

/* Writers add to two ints by get and put. A reader never finds those two apart. */
static void take_turns(const exposure_t *exposure, int turns)
{
    const MPI_Aint start = exposure->starts[0];
    buffer_fill_ints(&exposure->buffer, 2, 0, 0);
    MPI_Barrier(WORLD);
    for (int turn = 0; turn < 2 * turns; turn++) {
        const bool writes = (turn + rank) % 2 == 0;
        int values[2];
        SUCCEEDS(writes || turn % 4 < 2
                     ? MPI_Win_lock(writes ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0,
                                    exposure->window)
                     : MPI_Win_lock_all(0, exposure->window));
        for (int i = 0; i < 2; i++) {
            SUCCEEDS(MPI_Get(&values[i], ONE, 0, start + i * sizeof(int), ONE, exposure->window));
            SUCCEEDS(MPI_Win_flush(0, exposure->window));
            values[i]++;
            SUCCEEDS(MPI_Put(&values[i], writes, MPI_INT, 0, start + i * sizeof(int), writes,
                             MPI_INT, exposure->window));
            /* Lets the other ranks run. */
            SUCCEEDS(MPI_Win_sync(exposure->window));
        }
        SUCCEEDS(writes || turn % 4 < 2 ? MPI_Win_unlock(0, exposure->window)
                                        : MPI_Win_unlock_all(exposure->window));
        CHECK_EQUAL(values[0], values[1]);
    }
    MPI_Barrier(WORLD);
    buffer_check_ints(&exposure->buffer, 2, rank == 0 ? turns * ranks : 0, 0);
}

static void all_ranks_contend(void)
{
    for (size_t i = 0; i < CULVERT_COUNT_OF(window_kinds); i++) {
        exposure_t exposure = exposure_create(window_kinds[i], LARGE * sizeof(int), i == 3);
        SITUATION("a window of %s memory", memory_kind_name(window_kinds[i]));
        draw_tickets(&exposure, 300);
        add_from_all(&exposure, 6);
        take_turns(&exposure, 15);
        exposure_free(&exposure);
    }
}

/* A small accumulate must not pass a large one, whose data is slower. */
static void accumulates_keep_their_order(void)
{
    exposure_t exposure = exposure_create(MEMORY_DEVICE, LARGE * sizeof(int), false);
    buffer_t threes = buffer_create(MEMORY_POOL, LARGE * sizeof(int), 0);
    const int two = 2;
    int fetched[3];
    buffer_fill_ints(&threes, LARGE, 3, 0);
    buffer_fill_ints(&exposure.buffer, LARGE, 100, 0);
    epoch_open(&exposure, STYLE_LOCK);
    const MPI_Op ops[] = {MPI_REPLACE, MPI_SUM, MPI_MIN};
    for (int i = 0; i < 3; i++) {
        SUCCEEDS(MPI_Accumulate(threes.data, ALL, next_rank(), 0, ALL, ops[i], exposure.window));
        SUCCEEDS(MPI_Fetch_and_op(&two, &fetched[i], MPI_INT, next_rank(), 0, MPI_PROD,
                                  exposure.window));
    }
    epoch_close(&exposure, STYLE_LOCK);
    CHECK(fetched[0] == 3 && fetched[1] == 9 && fetched[2] == 3);
    buffer_free(&threes);
    exposure_free(&exposure);
}

static void work_on_last_rank(const exposure_t *exposure, const buffer_t *origin)
{
    const int target = ranks - 1;
    const MPI_Aint start = exposure->starts[target];
    int fetched = -1;
    buffer_fill_ints(origin, LARGE, 0, 1);
    SUCCEEDS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, exposure->window));
    SUCCEEDS(MPI_Put(origin->data, ALL, target, start, ALL, exposure->window));
    SUCCEEDS(MPI_Win_flush(target, exposure->window));
    SUCCEEDS(MPI_Accumulate(origin->data, ALL, target, start, ALL, MPI_SUM, exposure->window));
    SUCCEEDS(MPI_Fetch_and_op(origin->data, &fetched, MPI_INT, target, start + 3 * sizeof(int),
                              MPI_SUM, exposure->window));
    SUCCEEDS(MPI_Win_flush(target, exposure->window));
    SUCCEEDS(MPI_Get(origin->data, ALL, target, start, ALL, exposure->window));
    SUCCEEDS(MPI_Win_unlock(target, exposure->window));
    CHECK_EQUAL(fetched, 6);
    buffer_check_ints(origin, LARGE, 0, 2);
}

/* The target makes no MPI call meanwhile, and its GPU is busy or capturing. */
static void a_target_need_not_be_in_mpi(void)
{
    int *flags = shared_flags();
    for (size_t i = 0; i < 3 * CULVERT_COUNT_OF(window_kinds); i++) {
        const memory_kind_t origin_kinds[] = {MEMORY_DEVICE, MEMORY_SHARED_POOL, MEMORY_HOST};
        exposure_t exposure = exposure_create(window_kinds[i / 3], LARGE * sizeof(int), i % 5 == 4);
        buffer_t origin = buffer_create(origin_kinds[i % 3], LARGE * sizeof(int), 0);
        SITUATION("a window of %s memory, from %s", memory_kind_name(exposure.buffer.kind),
                  memory_kind_name(origin.kind));
        buffer_fill_ints(&exposure.buffer, LARGE, -1, 0);
        MPI_Barrier(WORLD);
        if (rank == 0) {
            await_flag(&flags[2 * i]);
            work_on_last_rank(&exposure, &origin);
            raise_flag(&flags[2 * i + 1]);
        } else if (rank == ranks - 1) {
            capture_t capture = capture_variant((int)i);
            hold_t hold;
            i % 2 == 0 ? hold_begin(&hold, false) : capture_begin(&capture);
            raise_flag(&flags[2 * i]);
            await_flag(&flags[2 * i + 1]);
            i % 2 == 0 ? hold_end(&hold) : CHECK(capture_end(&capture));
            buffer_check_ints(&exposure.buffer, LARGE, 0, 2);
        }
        buffer_free(&origin);
        exposure_free(&exposure);
    }
}

static void a_full_gpu_is_no_obstacle(void)
{
    exposure_t exposure = exposure_create(MEMORY_POOL, LARGE * sizeof(int), false);
    buffer_t origin = buffer_create(MEMORY_POOL, LARGE * sizeof(int), 0);
    ballast_t ballast;
    buffer_fill_ints(&exposure.buffer, LARGE, -1, 0);
    MPI_Barrier(WORLD);
    ballast_take(&ballast);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        work_on_last_rank(&exposure, &origin);
    }
    MPI_Barrier(WORLD);
    ballast_free(&ballast);
    buffer_check_ints(&exposure.buffer, LARGE, rank == ranks - 1 ? 0 : -1,
                      rank == ranks - 1 ? 2 : 0);
    buffer_free(&origin);
    exposure_free(&exposure);
}

#define THREAD_COUNT 3
#define THREAD_TURNS 40

static void *add_in_thread(void *argument)
{
    const exposure_t *exposure = argument;
    const int one = 1;
    for (int turn = 0, last = -1; turn < THREAD_TURNS; turn++) {
        int fetched = -1;
        MPI_Request request;
        SUCCEEDS(
            MPI_Raccumulate(&one, ONE, next_rank(), 0, ONE, MPI_SUM, exposure->window, &request));
        SUCCEEDS(
            MPI_Fetch_and_op(&one, &fetched, MPI_INT, next_rank(), 0, MPI_SUM, exposure->window));
        SUCCEEDS(MPI_Win_flush(next_rank(), exposure->window));
        SUCCEEDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK(fetched > last + 1);
        last = fetched;
    }
    return NULL;
}

static void threads_share_a_window(void)
{
    exposure_t exposure = exposure_create(MEMORY_DEVICE, sizeof(int), false);
    pthread_t threads[THREAD_COUNT];
    buffer_fill_ints(&exposure.buffer, 1, 0, 0);
    epoch_open(&exposure, STYLE_LOCK_ALL);
    for (int i = 0; i < THREAD_COUNT; i++) {
        CHECK_EQUAL(pthread_create(&threads[i], NULL, add_in_thread, &exposure), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], NULL);
    }
    epoch_close(&exposure, STYLE_LOCK_ALL);
    buffer_check_ints(&exposure.buffer, 1, 2 * THREAD_COUNT * THREAD_TURNS, 0);
    exposure_free(&exposure);
}

static void refuses_bad_epochs(const exposure_t *exposure, void *data)
{
    MPI_Win window = exposure->window;
    const int target = next_rank();
    const MPI_Aint start = exposure->starts[target];
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Put(data, ONE, target, start, ONE, window));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_unlock(target, window));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(window));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_flush(target, window));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_flush_local_all(window));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_complete(window));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_wait(window));
    for (style_t style = STYLE_GROUPS; style <= STYLE_LOCK; style++) {
        epoch_open(exposure, style);
        FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Put(data, ONE, rank, exposure->starts[rank], ONE, window));
        FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window));
        FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, window));
        FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, window));
        FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, window));
        epoch_close(exposure, style);
    }
    epoch_open(exposure, STYLE_FENCE);
    epoch_close(exposure, STYLE_FENCE);
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Accumulate(data, ONE, target, start, ONE, MPI_SUM, window));
}

/* Only the target knows a dynamic window's regions, so that error comes with the completion. */
#define OUT_OF_RANGE(call)                                                                         \
    do {                                                                                           \
        FAILS_WITH(exposure->dynamic ? MPI_SUCCESS : MPI_ERR_RMA_RANGE, call);                     \
        FAILS_WITH(exposure->dynamic ? MPI_ERR_RMA_RANGE : MPI_SUCCESS,                            \
                   MPI_Win_flush(target, window));                                                 \
    } while (0)

static void refuses_bad_accesses(const exposure_t *exposure, void *data)
{
    MPI_Win window = exposure->window;
    const int target = next_rank();
    const MPI_Aint start = exposure->starts[target];
    MPI_Datatype backwards;
    MPI_Request request;
    int fetched = 0;
    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    epoch_open(exposure, STYLE_LOCK);
    OUT_OF_RANGE(MPI_Put(data, ALL, target, start + 1, ALL, window));
    OUT_OF_RANGE(MPI_Get(data, ALL, target, start + 4, ALL, window));
    OUT_OF_RANGE(MPI_Accumulate(data, ALL, target, start + 4, ALL, MPI_SUM, window));
    OUT_OF_RANGE(MPI_Put(data, 2, MPI_INT, target, start, 1, backwards, window));
    OUT_OF_RANGE(MPI_Fetch_and_op(data, &fetched, MPI_INT, target, start + LARGE * sizeof(int) - 3,
                                  MPI_SUM, window));
    const int code = MPI_Rput(data, ONE, target, INT64_MAX, ONE, window, &request);
    FAILS_WITH(MPI_ERR_RMA_RANGE, exposure->dynamic ? MPI_Wait(&request, MPI_STATUS_IGNORE) : code);
    FAILS_WITH(MPI_ERR_RANK, MPI_Put(data, ONE, ranks, start, ONE, window));
    FAILS_WITH(MPI_ERR_RANK, MPI_Win_flush(ranks, window));
    FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Put(data, 2, MPI_INT, target, start, ONE, window));
    FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Get(data, ONE, target, start, 2, MPI_INT, window));
    FAILS_WITH(MPI_ERR_OP,
               MPI_Fetch_and_op(data, &fetched, MPI_FLOAT, target, start, MPI_BXOR, window));
    epoch_close(exposure, STYLE_LOCK);
    FAILS_WITH(exposure->dynamic ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR,
               MPI_Win_attach(window, exposure->buffer.data + 8, 8));
    FAILS_WITH(exposure->dynamic ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR,
               MPI_Win_detach(window, data));
    MPI_Type_free(&backwards);
}

static void a_bad_call_writes_nothing(void)
{
    buffer_t origin = buffer_create(MEMORY_DEVICE, LARGE * sizeof(int), 0);
    buffer_fill_ints(&origin, LARGE, 1, 1);
    for (int dynamic = 0; dynamic < 2; dynamic++) {
        exposure_t exposure = exposure_create(MEMORY_DEVICE, LARGE * sizeof(int), dynamic);
        SITUATION("dynamic is %d", dynamic);
        buffer_fill_ints(&exposure.buffer, LARGE, -1, 0);
        refuses_bad_epochs(&exposure, origin.data);
        refuses_bad_accesses(&exposure, origin.data);
        buffer_check_ints(&exposure.buffer, LARGE, -1, 0);
        buffer_check_ints(&origin, LARGE, 1, 1);
        exposure_free(&exposure);
    }
    MPI_Win window;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    SITUATION("one rank's window is longer than its allocation");
    FAILS_WITH(MPI_ERR_WIN, MPI_Win_create(origin.data, rank == 0 ? 64 * MIB : 8, 1, MPI_INFO_NULL,
                                           WORLD, &window));
    buffer_free(&origin);
}

/* For a job that has said that its windows are Open MPI's. */
static void device_memory_is_refused(void)
{
    buffer_t buffer = buffer_create(MEMORY_DEVICE, KIB, 0);
    exposure_t exposure = exposure_create(MEMORY_HOST, KIB, true);
    FAILS_WITH(MPI_ERR_BUFFER, MPI_Win_attach(exposure.window, buffer.data, KIB));
    exposure_free(&exposure);
    if (test_arguments[2] != NULL) {
        MPI_Win window;
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        FAILS_WITH(MPI_ERR_WIN, MPI_Win_create(buffer.data, rank == 0 ? KIB : 0, 1, MPI_INFO_NULL,
                                               WORLD, &window));
    }
    buffer_free(&buffer);
}

/* Each call gives right data or an error, and no rank waits for ever. */
static void driver_calls_fail(void)
{
    static const char *const functions[] = {"cuLaunchKernel", "cuMemcpyAsync", "cuIpcOpenMemHandle",
                                            "cuMemcpy2DAsync"};
    int succeeded = 0;
    for (unsigned turn = 0; turn < 12 * CULVERT_COUNT_OF(functions); turn++) {
        const char *function = functions[turn / 12];
        exposure_t exposure = exposure_create(turn % 2 == 0 ? MEMORY_DEVICE : MEMORY_POOL,
                                              LARGE * sizeof(int), false);
        buffer_t origin =
            buffer_create(turn % 4 < 2 ? MEMORY_DEVICE : MEMORY_HOST, LARGE * sizeof(int), 0);
        SITUATION("%s fails, in turn %u", function, turn);
        buffer_fill_ints(&exposure.buffer, LARGE, -1, 0);
        buffer_fill_ints(&origin, LARGE, 0, 1);
        epoch_open(&exposure, STYLE_LOCK);
        sim_fail(function, turn % 3, turn % 12 < 8 ? 1 : 1000, CUDA_ERROR_UNKNOWN);
        int failed = MPI_Put(origin.data, ALL, next_rank(), 0, ALL, exposure.window);
        failed |= MPI_Win_flush(next_rank(), exposure.window);
        failed |= MPI_Accumulate(origin.data, ALL, next_rank(), 0, ALL, MPI_SUM, exposure.window);
        failed |= MPI_Win_unlock(next_rank(), exposure.window);
        MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_BOR, WORLD);
        sim_fail(function, 0, 0, CUDA_SUCCESS);
        /* Every other call has a fallback. */
        CHECK(!failed || strcmp(function, "cuMemcpyAsync") == 0);
        if (!failed) {
            buffer_check_ints(&exposure.buffer, LARGE, 0, 2);
        }
        succeeded += !failed;
        buffer_free(&origin);
        exposure_free(&exposure);
    }
    CHECK(succeeded < 12 * (int)CULVERT_COUNT_OF(functions));
}

TEST_MAIN(CASE(all_ranks_contend, 0), CASE(accumulates_keep_their_order, 0),
          CASE(a_target_need_not_be_in_mpi, 0), CASE(a_full_gpu_is_no_obstacle, 0),
          CASE(threads_share_a_window, THREADS), CASE(a_bad_call_writes_nothing, 0),
          CASE(device_memory_is_refused, 0), CASE(driver_calls_fail, 0))
