#include "window.h"

static MPI_Datatype shape_of(int message, bool strided)
{
    const int unit = 1 << message % 5;
    const int blocks = 1 + message * message % 97;
    MPI_Datatype row;
    MPI_Datatype shape;
    MPI_Type_create_hvector(blocks, unit * (1 + message % 3),
                            (MPI_Aint)unit * (strided && message % 4 != 0 ? 5 : 1 + message % 3),
                            MPI_BYTE, &row);
    MPI_Type_create_hvector(strided ? 1 + message % 2 : 1, 1, 8000, row, &shape);
    MPI_Type_free(&row);
    MPI_Type_commit(&shape);
    return shape;
}

void post_window(const buffer_t *buffer, bool sends, int peer, bool strided,
                 MPI_Request requests[WINDOW])
{
    for (int i = 0; i < WINDOW; i++) {
        MPI_Datatype shape = shape_of(i, strided);
        char *data = buffer->data + i * SPACING;
        const int count = strided ? 1 + i % 3 : 1;
        if (sends) {
            MPI_Isend(data, count, shape, peer, i, WORLD, &requests[i]);
        } else {
            MPI_Irecv(data, count, shape, peer, i, WORLD, &requests[i]);
        }
        MPI_Type_free(&shape);
    }
}

/* The same window between host buffers says what is to arrive, and what is to stay untouched. */
void check_window(const buffer_t *in, int from, bool strided)
{
    buffer_t source = {.data = (char *)pattern(in->bytes, from)};
    buffer_t expected = {.data = memset(checked_malloc(in->bytes), GUARD_BYTE, in->bytes)};
    MPI_Request requests[2 * WINDOW];
    post_window(&expected, false, rank, strided, requests);
    post_window(&source, true, rank, strided, requests + WINDOW);
    MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
    buffer_expect(in, expected.data, in->bytes);
    free(source.data);
    free(expected.data);
    path_taken("pml");
}

void load_kernels(const buffer_t *out, const buffer_t *in)
{
    MPI_Datatype gaps;
    MPI_Type_vector(2, 1, 2, MPI_BYTE, &gaps);
    MPI_Type_commit(&gaps);
    MPI_Sendrecv(out->data, 1, gaps, rank, 0, in->data, 1, gaps, rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&gaps);
}
