/* Ping-pongs of derived datatypes. A row's size is that of the packed data. */
#include "tools/bench/bench.h"

#include <stdlib.h>

#define VECTOR_BLOCK 2
#define VECTOR_STRIDE 8
#define INDEXED_SPREAD 4
/* A struct is one float, a gap of one, and the rest. */
#define STRUCT_FLOATS 8

static void *committed(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return type;
}

static void use_type(const trial_t *trial)
{
    round_trip(trial, 1, trial->state);
}

static void free_type(const trial_t *trial)
{
    MPI_Type_free(&(MPI_Datatype){trial->state});
}

static float arrived_if(const trial_t *trial, size_t index, bool is_in_type)
{
    return is_in_type ? from_partner(trial, index) : UNTOUCHED;
}

static void *make_vector(const trial_t *trial)
{
    MPI_Datatype type;
    MPI_Type_vector(floats(trial) / VECTOR_BLOCK, VECTOR_BLOCK, VECTOR_STRIDE, MPI_FLOAT, &type);
    return committed(type);
}

static float vector_result(const trial_t *trial, size_t index)
{
    return arrived_if(trial, index,
                      index % VECTOR_STRIDE < VECTOR_BLOCK &&
                          index / VECTOR_STRIDE < (size_t)floats(trial) / VECTOR_BLOCK);
}

static size_t place_of(size_t element)
{
    return element * INDEXED_SPREAD + ((uint32_t)element * 2654435761U >> 30) % 3;
}

static void *make_indexed(const trial_t *trial)
{
    MPI_Aint *places = tool_allocate(floats(trial) * sizeof *places);
    for (int i = 0; i < floats(trial); i++) {
        places[i] = (MPI_Aint)(place_of(i) * sizeof(float));
    }
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(floats(trial), 1, places, MPI_FLOAT, &type);
    free(places);
    return committed(type);
}

static float indexed_result(const trial_t *trial, size_t index)
{
    return arrived_if(trial, index, index == place_of(index / INDEXED_SPREAD));
}

static void *make_struct(const trial_t *trial)
{
    (void)trial;
    MPI_Datatype type;
    MPI_Type_indexed(2, (const int[]){1, STRUCT_FLOATS - 2}, (const int[]){0, 2}, MPI_FLOAT, &type);
    return committed(type);
}

static int structs_in(const trial_t *trial)
{
    return floats(trial) / (STRUCT_FLOATS - 1);
}

static void new_structs(const trial_t *trial)
{
    MPI_Datatype type;
    MPI_Type_contiguous(structs_in(trial), trial->state, &type);
    MPI_Type_commit(&type);
    round_trip(trial, 1, type);
    MPI_Type_free(&type);
}

static float structs_result(const trial_t *trial, size_t index)
{
    return arrived_if(trial, index,
                      index % STRUCT_FLOATS != 1 &&
                          index / STRUCT_FLOATS < (size_t)structs_in(trial));
}

#define WORK(...)                                                                                  \
    {                                                                                              \
        __VA_ARGS__, .pair = true, .calls = 2, .release = free_type                                \
    }

const work_t datatype_works[] = {
    WORK("vector", "pingpong of a vector, with 8 bytes in every 32",
         .spread = VECTOR_STRIDE / VECTOR_BLOCK, .prepare = make_vector, .run = use_type,
         .expected = vector_result),
    WORK("indexed", "pingpong of floats at irregular places", .spread = INDEXED_SPREAD,
         .prepare = make_indexed, .run = use_type, .expected = indexed_result),
    WORK("new_structs", "pingpong of an array of structs, whose type is made anew each time",
         .spread = 2, .prepare = make_struct, .run = new_structs, .expected = structs_result),
    {0}};
