/* Collectives among ranks that cannot map each other's buffers go through shared scratch. */
#include "calls.h"

#define CALLS "coll_culvert_scratch_calls"

/* Any fourth rank has plain memory. */
static buffer_t unmappable_buffer(int side, size_t bytes)
{
    static const memory_kind_t kinds[] = {MEMORY_POOL, MEMORY_VMM, MEMORY_MANAGED};
    return buffer_create(rank == 3 ? MEMORY_DEVICE : kinds[(rank + side) % CULVERT_COUNT_OF(kinds)],
                         bytes, 104 + 4 * side * (rank % 3));
}

static bool is_named(const call_t *call, const char *names)
{
    char word[32];
    snprintf(word, sizeof word, " %s ", call->collective->name);
    return strstr(names, word) != NULL;
}

/* The arguments are the ints in a block, the path or "messages", and perhaps the only calls to try.
 */
static void every_call_takes(void)
{
    const int count = (int)strtol(test_arguments[2], NULL, 10);
    const char *path = test_arguments[3];
    const bool by_messages = strcmp(path, "messages") == 0;
    const bool totals_only = test_arguments[4] != NULL;
    buffer_t send = unmappable_buffer(0, call_bytes(count, false, ranks));
    buffer_t receive = unmappable_buffer(1, call_bytes(count, false, ranks));
    for (size_t variant = 0; variant < collective_count * 2; variant++) {
        const bool in_place = variant >= collective_count;
        call_t call = {.collective = &collectives[variant - in_place * collective_count],
                       .form = (variant + in_place) % CULVERT_FORM_COUNT,
                       .comm = WORLD,
                       .root = (int)variant % ranks,
                       .in_place = in_place,
                       .count = count,
                       .seed = 2 * variant,
                       .send = &send,
                       .receive = &receive};
        if ((call.collective->traits & NEIGHBORS) || !call_is_possible(&call) ||
            (totals_only && !is_named(&call, " allreduce reduce "))) {
            continue;
        }
        SITUATION("%s, form %d, in place %d", call.collective->name, call.form, call.in_place);
        for (int round = call.form == CULVERT_FORM_PERSISTENT ? 0 : 1; round < 2; round++) {
            const unsigned long long before = counter(CALLS);
            path_taken("coll");
            call_start(&call);
            call_check(&call);
            if (by_messages) {
                CHECK_EQUAL(counter(CALLS), before);
            } else if (is_named(&call, " allreduce allgather ") ||
                       (!call.in_place && is_named(&call, " alltoall "))) {
                CHECK_EQUAL(counter(CALLS), before + 1);
                CHECK_PATH("coll", path);
            }
        }
        call_free(&call);
    }
    buffer_free(&receive);
    buffer_free(&send);
}

/* More are pending than there is scratch for, so some go by messages. */
static void many_calls_compete_for_it(void)
{
    enum {
        CALL_COUNT = 12,
        COUNT = 10000
    };
    buffer_t buffers[CALL_COUNT];
    MPI_Request requests[CALL_COUNT];
    counter(CALLS);
    for (int i = 0; i < CALL_COUNT; i++) {
        buffers[i] = local_buffer(MEMORY_POOL, COUNT * sizeof(int));
        buffer_fill_ints(&buffers[i], COUNT, i + rank, 1);
    }
    for (int i = 0; i < CALL_COUNT; i++) {
        MPI_Iallreduce(MPI_IN_PLACE, buffers[i].data, COUNT, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    }
    MPI_Waitall(CALL_COUNT, requests, MPI_STATUSES_IGNORE);
    CHECK(counter(CALLS) > 0);
    for (int i = 0; i < CALL_COUNT; i++) {
        buffer_check_ints(&buffers[i], COUNT, ranks * i + ranks * (ranks - 1) / 2, ranks);
        buffer_free(&buffers[i]);
    }
}

/* The root has returned, and starts a call with another rank, while the last still has to read. */
static void it_is_kept_for_a_slow_reader(void)
{
    const size_t bytes = strtoul(test_arguments[2], NULL, 10);
    const bool is_slow = rank == ranks - 1;
    MPI_Comm quick;
    setenv("CULVERT_SIM_DELAY_US", is_slow ? "50000" : "30", 1);
    CHECK(cuda_start(0));
    MPI_Comm_split(WORLD, is_slow, rank, &quick);
    buffer_t first = local_buffer(MEMORY_POOL, bytes);
    buffer_t second = local_buffer(MEMORY_POOL, bytes);
    const unsigned long long before = counter(CALLS);
    for (int round = 0; round < 3; round++) {
        buffer_fill(&first, bytes, round + 100 * rank);
        buffer_fill(&second, bytes, round + 10 + 100 * rank);
        MPI_Bcast(first.data, (int)bytes, MPI_BYTE, 0, WORLD);
        if (!is_slow) {
            MPI_Bcast(second.data, (int)bytes, MPI_BYTE, 0, quick);
            buffer_check(&second, bytes, round + 10);
        }
        buffer_check(&first, bytes, round);
    }
    CHECK_EQUAL(counter(CALLS) - before, is_slow ? 3 : 6);
    buffer_free(&first);
    buffer_free(&second);
    MPI_Comm_free(&quick);
}

TEST_MAIN(CASE(every_call_takes, 0), CASE(it_is_kept_for_a_slow_reader, NO_GPU),
          CASE(many_calls_compete_for_it, 0))
