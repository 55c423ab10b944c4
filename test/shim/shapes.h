/* Datatypes for the shim's tests, and buffers that are compared with a twin on the host. */
#ifndef CULVERT_TEST_SHAPES_H
#define CULVERT_TEST_SHAPES_H

#include "../mpi/harness.h"

/* Each holds a multiple of 4 bytes. */
typedef enum {
    SHAPE_PLAIN,
    SHAPE_STRIDED,
    SHAPE_BLOCK,  /* of a 3-D array */
    SHAPE_RECORD, /* of several basic types, out of order, with an empty and a derived member */
    SHAPE_PAIRS,  /* a predefined type with a gap */
    SHAPE_COUNT
} shape_name_t;

typedef struct {
    MPI_Datatype type; /* always derived, and committed */
    int count;
    size_t bytes; /* when packed */
    size_t span;
} shape_t;

shape_t shape_create(shape_name_t name);

/* A call is made on both, and Open MPI's work on the host says what is right. */
typedef struct {
    buffer_t buffer;
    unsigned char *host;
} twins_t;

twins_t twins_create(memory_kind_t kind, size_t bytes, uint64_t seed);
/* Checks that they are still the same, and frees them. */
void twins_finish(twins_t *twins);

#endif
