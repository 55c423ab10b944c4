/* Halo exchanges: one strided column, and the 26 faces, edges and corners of a cube. */
#include "base/util.h"
#include "tools/bench/bench.h"

#include <stdlib.h>

#define COLUMN_STRIDE 258
/* Side s lies at s % 3, s / 3 % 3 and s / 9 along the three axes, where 1 is the middle. */
#define SIDES 27
#define MIDDLE (SIDES / 2)
#define AXES 3

typedef struct {
    int width; /* of the cube, without its two layers of ghosts */
    int counts[SIDES];
    size_t places[SIDES + 1]; /* when they are packed */
    int type_count;
    MPI_Datatype types[2 * SIDES]; /* of each side's border, and of its ghosts */
} halo_t;

static void *prepare_column(const trial_t *trial)
{
    halo_t *halo = tool_allocate(sizeof *halo);
    MPI_Type_vector((int)(trial->row.bytes / sizeof(double)), 1, COLUMN_STRIDE, MPI_DOUBLE,
                    halo->types);
    MPI_Type_commit(&halo->types[halo->type_count++]);
    return halo;
}

static void release(const trial_t *trial)
{
    halo_t *halo = trial->state;
    while (halo->type_count > 0) {
        MPI_Type_free(&halo->types[--halo->type_count]);
    }
    free(halo);
}

static void column(const trial_t *trial)
{
    const int partner = 1 - trial->rank;
    MPI_Datatype type = ((const halo_t *)trial->state)->types[0];
    MPI_Sendrecv(trial->send, 1, type, partner, 0, trial->receive, 1, type, partner, 0, trial->comm,
                 MPI_STATUS_IGNORE);
}

static void column_floor(const trial_t *trial)
{
    if (trial->rank == 0) {
        bare_strided(trial, 2 * trial->row.bytes / sizeof(double), COLUMN_STRIDE * sizeof(double));
    }
    MPI_Barrier(trial->comm);
}

static float column_expected(const trial_t *trial, size_t index)
{
    return index / 2 % COLUMN_STRIDE == 0 ? from_partner(trial, index) : UNTOUCHED;
}

/* Rank 0 alone, so that ranks which share a GPU do not take turns. */
static void pack_column(const trial_t *trial)
{
    int position = 0;
    if (trial->rank == 0) {
        MPI_Pack(trial->send, 1, ((const halo_t *)trial->state)->types[0], trial->receive,
                 (int)trial->row.bytes, &position, trial->comm);
    }
}

static void pack_floor(const trial_t *trial)
{
    if (trial->rank == 0) {
        bare_strided(trial, trial->row.bytes / sizeof(double), COLUMN_STRIDE * sizeof(double));
    }
}

static float pack_expected(const trial_t *trial, size_t index)
{
    return trial->rank == 0 && index < (size_t)floats(trial)
               ? initial_value(0, index / 2 * 2 * COLUMN_STRIDE + index % 2)
               : UNTOUCHED;
}

/* Never the rank itself, however few there are. Opposite sides agree. */
static int neighbour(const trial_t *trial, int side)
{
    const int distance = 1 + (abs(side - MIDDLE) - 1) % (trial->ranks - 1);
    return (trial->rank + (side > MIDDLE ? distance : trial->ranks - distance)) % trial->ranks;
}

static void add_side(halo_t *halo, int side)
{
    const int width = halo->width;
    const int sizes[AXES] = {width + 2, width + 2, width + 2};
    int extents[AXES];
    int starts[2][AXES];
    halo->counts[side] = side != MIDDLE;
    for (int axis = 0, rest = side; axis < AXES; axis++, rest /= 3) {
        extents[axis] = rest % 3 == 1 ? width : 1;
        starts[0][axis] = rest % 3 == 2 ? width : 1;
        starts[1][axis] = starts[0][axis] + rest % 3 - 1;
        halo->counts[side] *= extents[axis];
    }
    halo->places[side + 1] = halo->places[side] + halo->counts[side];
    for (int ghosts = 0; ghosts < 2; ghosts++) {
        MPI_Datatype *type = &halo->types[halo->type_count++];
        MPI_Type_create_subarray(AXES, sizes, extents, starts[ghosts], MPI_ORDER_FORTRAN, MPI_FLOAT,
                                 type);
        MPI_Type_commit(type);
    }
}

static void *prepare_cube(const trial_t *trial)
{
    halo_t *halo = tool_allocate(sizeof *halo);
    for (size_t whole = 3; whole * whole * whole <= trial->count; whole++) {
        halo->width++;
    }
    if (halo->width == 0) {
        tool_abort("a cube needs at least %zu bytes", SIDES * sizeof(float));
    }
    for (int side = 0; side < SIDES; side++) {
        add_side(halo, side);
    }
    return halo;
}

static void exchange(const trial_t *trial, bool packed)
{
    const halo_t *halo = trial->state;
    MPI_Request requests[2 * SIDES];
    int count = 0;
    for (int ghosts = 1; ghosts >= 0; ghosts--) {
        for (int side = 0; side < SIDES; side++) {
            float *data =
                (ghosts ? trial->receive : trial->send) + (packed ? halo->places[side] : 0);
            const int elements = packed ? halo->counts[side] : 1;
            MPI_Datatype type = packed ? MPI_FLOAT : halo->types[2 * side + ghosts];
            if (side != MIDDLE && ghosts) {
                MPI_Irecv(data, elements, type, neighbour(trial, side), SIDES - 1 - side,
                          trial->comm, &requests[count++]);
            } else if (side != MIDDLE) {
                MPI_Isend(data, elements, type, neighbour(trial, side), side, trial->comm,
                          &requests[count++]);
            }
        }
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static void packed(const trial_t *trial)
{
    exchange(trial, true);
}

static void subarrays(const trial_t *trial)
{
    exchange(trial, false);
}

static void cube_floor(const trial_t *trial)
{
    const halo_t *halo = trial->state;
    if (trial->rank == 0) {
        bare_move(trial, halo->places[SIDES] * sizeof(float) * trial->ranks, 1, 1);
    }
    MPI_Barrier(trial->comm);
}

static float packed_expected(const trial_t *trial, size_t index)
{
    const halo_t *halo = trial->state;
    for (int side = 0; side < SIDES; side++) {
        if (index < halo->places[side + 1]) {
            return initial_value(neighbour(trial, side),
                                 halo->places[SIDES - 1 - side] + index - halo->places[side]);
        }
    }
    return UNTOUCHED;
}

static float subarrays_expected(const trial_t *trial, size_t index)
{
    const size_t width = ((const halo_t *)trial->state)->width;
    size_t source = 0;
    size_t stride = 1;
    int side = 0;
    for (int weight = 1; weight < SIDES; weight *= 3) {
        const size_t at = index % (width + 2);
        side += weight * ((at > 0) + (at > width));
        source += stride * (at == 0 ? width : at > width ? 1 : at);
        stride *= width + 2;
        index /= width + 2;
    }
    return index > 0 || side == MIDDLE ? UNTOUCHED : initial_value(neighbour(trial, side), source);
}

const work_t halo_works[] = {
    {"halo", "sendrecv of doubles with a stride of 258", true, 1, COLUMN_STRIDE, column,
     column_floor, column_expected, prepare_column, .release = release},
    {"pack", "MPI_Pack of the same doubles, on rank 0", true, 1, COLUMN_STRIDE, pack_column,
     pack_floor, pack_expected, prepare_column, .release = release},
    {"neighbours", "the 26 packed sides of a cube of floats of this size", false, 1, 0, packed,
     cube_floor, packed_expected, prepare_cube, .release = release},
    {"subarrays", "the same, in place as subarray types", false, 1, 0, subarrays, cube_floor,
     subarrays_expected, prepare_cube, .release = release},
    {0}};
