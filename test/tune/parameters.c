/* Parameters take effect when culvert-tune changes them, and when they come from its file. */
#include "../mpi/harness.h"

#include "tools/tune/live.h"

#include <inttypes.h>

/* Returns the path. Nobody can map this kind of memory, so size alone decides. */
static const char *send_once(size_t bytes)
{
    buffer_t own = local_buffer(MEMORY_POOL, bytes);
    buffer_fill(&own, bytes, rank);
    path_taken("pml");
    MPI_Request request;
    buffer_t other = local_buffer(MEMORY_POOL, bytes);
    buffer_fill(&other, bytes, 2);
    MPI_Irecv(other.data, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD, &request);
    MPI_Send(own.data, (int)bytes, MPI_BYTE, 1 - rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_check(&other, bytes, 1 - rank);
    buffer_free(&other);
    buffer_free(&own);
    return path_taken("pml");
}

/* Pinned pieces of the old size would be too small, or be unpinned with the wrong one. */
static void changed_while_running(void)
{
    CHECK(live_open());
    for (size_t bytes = 4 * KIB; bytes <= 256 * KIB; bytes *= 4) {
        live_set("eager_limit", bytes);
        live_set("pipeline_size", bytes);
        CHECK_EQUAL(live_get("pipeline_size"), bytes);
        CHECK(strcmp(send_once(bytes), "eager") == 0);
        CHECK(strcmp(send_once(bytes + 1), "staged") == 0);
        CHECK(strcmp(send_once(5 * bytes), "staged") == 0);
    }
}

/* Prints the parameters named after the case, and the path of a message of 16 KiB. */
static void show(void)
{
    CHECK(live_open());
    const char *path = send_once(16 * KIB);
    for (char **name = &test_arguments[2]; rank == 0 && *name != NULL; name++) {
        printf("%s=%" PRIu64 " ", *name, live_get(*name));
    }
    if (rank == 0) {
        printf("path=%s\n", path);
    }
}

TEST_MAIN(CASE(changed_while_running, 0), CASE(show, 0))
