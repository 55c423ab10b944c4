/* A stream with its communicator, and buffers that are filled and read back in the stream's order.
 */
#ifndef CULVERT_TEST_ORDERED_H
#define CULVERT_TEST_ORDERED_H

#include "harness.h"

#include <culvert/mpix.h>

#define SUCCEEDS(call) CHECK_EQUAL(call, MPI_SUCCESS)

typedef struct {
    CUstream stream;
    MPI_Comm comm; /* it returns its errors */
    bool captures;
    CUgraphExec graph;
} ordered_t;

ordered_t ordered_create(void);
void ordered_free(ordered_t *ordered);

/* With `captures`, what comes between these two becomes a graph, in a mode that varies. */
void ordered_begin(ordered_t *ordered);
void ordered_end(ordered_t *ordered);
/* Launches the graph, if there is one, and waits for the stream outside MPI. */
void ordered_run(const ordered_t *ordered);

/* A buffer, and what it holds before and after. Those two are pinned. */
typedef struct {
    buffer_t buffer;
    allocation_t images;
    char *before;
    char *after;
} mirrored_t;

/* Every rank calls these two together. */
mirrored_t mirrored_create(memory_kind_t kind, size_t bytes, size_t offset);
void mirrored_free(mirrored_t *mirrored);
/* These two enqueue a copy of the whole buffer. */
void mirrored_upload(const mirrored_t *mirrored, const ordered_t *ordered);
void mirrored_download(const mirrored_t *mirrored, const ordered_t *ordered);
/* Sets `before` to small ints. */
void mirrored_fill(const mirrored_t *mirrored, uint64_t seed);

#endif
