/* Many non-blocking collectives at once. */
#include "harness.h"

#include <limits.h>

/* The other ranks start all first, so the executor finds many ready at once. It returns the number
 * of launches. Sums and maxima cannot share one. */
static unsigned long long run_many(int count, bool reduces)
{
    int *started = shared_flags();
    const size_t each = 1031;
    buffer_t all = buffer_create(MEMORY_DEVICE, count * each * sizeof(int), 4);
    int *data = (int *)(void *)all.data;
    MPI_Request *requests = checked_malloc(count * sizeof(MPI_Request));
    int *expected = checked_malloc(all.bytes);
    buffer_fill_ints(&all, count * each, rank, 1);
    path_taken("coll");
    const unsigned long long before = counter("pml_culvert_launches");
    for (int other = 1; rank == 0 && other < ranks; other++) {
        await_flag(&started[other]);
    }
    for (int i = 0; i < count; i++) {
        const bool sums = i < count / 2;
        const int length = 1 + i * 37 % (int)each;
        if (reduces) {
            MPI_Iallreduce(MPI_IN_PLACE, data + i * each, length, MPI_INT, sums ? MPI_SUM : MPI_MAX,
                           WORLD, &requests[i]);
        } else {
            MPI_Ibcast(data + i * each, length, MPI_INT, ranks - 1, WORLD, &requests[i]);
        }
        for (int j = 0, at = i * (int)each; j < (int)each; j++, at++) {
            expected[at] = j >= length       ? at + rank
                           : reduces && sums ? at * ranks + ranks * (ranks - 1) / 2
                                             : at + ranks - 1;
        }
    }
    raise_flag(&started[rank]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    buffer_expect(&all, expected, all.bytes);
    free(expected);
    free(requests);
    buffer_free(&all);
    return counter("pml_culvert_launches") - before;
}

static void pending_collectives_share_launches(void)
{
    for (int reduces = 0; reduces < 2; reduces++) {
        const unsigned long long launches = run_many(200, reduces);
        SITUATION("%llu launches", launches);
        CHECK(rank == 0 ? launches > 0 && launches <= 50 : launches == 0);
        CHECK_PATH("coll", "ipc");
    }
}

static void a_failed_shared_launch_falls_back(void)
{
    sim_fail("cuLaunchKernel", 0, UINT_MAX, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    run_many(40, true);
    CHECK(strcmp(path_taken("coll"), "ipc") != 0);
    run_many(40, false);
    CHECK_PATH("coll", "ipc");
}

static void twenty_thousand_collectives_are_outstanding(void)
{
    run_many(20000, true);
}

TEST_MAIN(CASE(pending_collectives_share_launches, 0), CASE(a_failed_shared_launch_falls_back, 0),
          CASE(twenty_thousand_collectives_are_outstanding, 0))
