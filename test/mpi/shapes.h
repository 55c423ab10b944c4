/* Random derived datatypes, and what MPI_Pack and MPI_Unpack make of them on the host. */
#ifndef CULVERT_TEST_SHAPES_H
#define CULVERT_TEST_SHAPES_H

#include "harness.h"

/* Enough elements of a type for `bytes`, and the memory that they span. */
typedef struct {
    MPI_Datatype type;
    int count;
    int bytes;
    MPI_Aint low;
    size_t span;
} shape_t;

/* Made of `unit` alone, with constructors nested `depth` deep. Its blocks do not overlap. */
MPI_Datatype random_type(uint64_t *seed, MPI_Datatype unit, int depth);
/* It commits the type. */
shape_t shape_of(MPI_Datatype type, int bytes);
/* The receiver's span after a message, if the two held the patterns of `seed` and `~seed`. The
 * caller frees it. */
unsigned char *expected_image(const shape_t *from, const shape_t *to, uint64_t seed);

#endif
