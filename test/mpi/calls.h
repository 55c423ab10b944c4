/*
 * Every collective as a row of a table, and a reference for each that uses no collective: any rank
 * can work out any other's input from a seed.
 */
#ifndef CULVERT_TEST_CALLS_H
#define CULVERT_TEST_CALLS_H

#include "base/form.h"
#include "harness.h"

#define MOST_RANKS 9

typedef struct call call_t;

typedef struct {
    const char *name;
    void (*start)(call_t *call);
    unsigned traits;
} collective_t;

enum {
    FROM_ROOT = 1,
    TO_ROOT = 2,
    SENDS_EACH = 4, /* a block of its own to each rank */
    UNEVEN = 8,     /* with counts and displacements */
    REDUCES = 16,
    PREFIX = 32,
    EXCLUSIVE = 64,
    NEIGHBORS = 128,
    ONE_BUFFER = 256
};

extern const collective_t collectives[];
extern const size_t collective_count;

struct call {
    /* Set by the test. */
    const collective_t *collective;
    culvert_form_t form;
    /* A topology is Cartesian with one dimension, or a graph in which each of three or more ranks
     * lists the one before it and then the one after. */
    MPI_Comm comm;
    int root; /* in the root's own group, which is the one that holds world rank 0 */
    bool in_place;
    bool gaps; /* a type with gaps, and an operation of the test's own that does not commute */
    int count;
    uint64_t seed;
    const buffer_t *send;
    const buffer_t *receive;

    int own;
    int size;
    int peers;
    bool inter;
    int mpi_root;
    int world_ranks[MOST_RANKS]; /* of the peers */
    MPI_Datatype type;
    MPI_Op op;
    int counts[2][MOST_RANKS]; /* sent, and received */
    int places[2][MOST_RANKS];
    int byte_places[2][MOST_RANKS];
    MPI_Aint wide_places[2][MOST_RANKS];
    MPI_Datatype types[MOST_RANKS];
    MPI_Request request;
};

/* The size of buffer that calls of this count need. */
size_t call_bytes(int count, bool gaps, int peers);
/* Whether MPI has this collective in this way on the call's communicator. */
bool call_is_possible(const call_t *call);
/* Fills the buffers and starts it; a persistent one may be started again once it has been checked.
 */
void call_start(call_t *call);
/* Waits for it, and checks both buffers and the bytes round them. */
void call_check(call_t *call);
void call_free(call_t *call);

#endif
