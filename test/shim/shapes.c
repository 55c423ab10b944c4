#include "shapes.h"

static MPI_Datatype make_record(void)
{
    MPI_Datatype members[] = {MPI_DOUBLE, MPI_SHORT, NULL, NULL, MPI_FLOAT};
    MPI_Type_vector(3, 2, 5, MPI_CHAR, &members[2]);
    MPI_Type_contiguous(0, MPI_INT, &members[3]);
    MPI_Datatype record;
    MPI_Type_create_struct(5, (int[]){2, 1, 1, 1, 1}, (MPI_Aint[]){40, 8, 16, 12, 64}, members,
                           &record);
    MPI_Type_free(&members[2]);
    MPI_Type_free(&members[3]);
    return record;
}

shape_t shape_create(shape_name_t name)
{
    shape_t shape = {.count = 1};
    switch (name) {
    case SHAPE_PLAIN:
        MPI_Type_dup(MPI_INT, &shape.type);
        shape.count = 5001;
        break;
    case SHAPE_STRIDED:
        MPI_Type_vector(100, 3, 7, MPI_DOUBLE, &shape.type);
        shape.count = 2;
        break;
    case SHAPE_BLOCK:
        MPI_Type_create_subarray(3, (int[]){9, 10, 11}, (int[]){4, 5, 6}, (int[]){1, 2, 3},
                                 MPI_ORDER_C, MPI_FLOAT, &shape.type);
        break;
    case SHAPE_RECORD:
        shape.type = make_record();
        shape.count = 13;
        break;
    default:
        MPI_Type_contiguous(11, MPI_DOUBLE_INT, &shape.type);
        shape.count = 3;
    }
    int bytes = 0;
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    MPI_Type_commit(&shape.type);
    MPI_Type_size(shape.type, &bytes);
    MPI_Type_get_extent(shape.type, &lower, &extent);
    shape.bytes = (size_t)bytes * shape.count;
    shape.span = lower + extent * shape.count;
    return shape;
}

twins_t twins_create(memory_kind_t kind, size_t bytes, uint64_t seed)
{
    const twins_t twins = {local_buffer(kind, bytes), pattern(bytes, seed)};
    buffer_write(&twins.buffer, twins.host, bytes);
    return twins;
}

void twins_finish(twins_t *twins)
{
    buffer_expect(&twins->buffer, twins->host, twins->buffer.bytes);
    buffer_free(&twins->buffer);
    free(twins->host);
}
