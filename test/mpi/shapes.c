#include "shapes.h"

#define MOST_BLOCKS 6

static MPI_Aint extent_of(MPI_Datatype type)
{
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(type, &low, &extent);
    return extent;
}

/* Blocks of different types, in shuffled order, that do not overlap. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static MPI_Datatype random_struct(uint64_t *seed, MPI_Datatype unit, int depth)
{
    const int count = 2 + below(seed, 3);
    const int rotation = below(seed, count);
    int lengths[MOST_BLOCKS];
    MPI_Aint places[MOST_BLOCKS];
    MPI_Datatype types[MOST_BLOCKS];
    MPI_Aint next = -extent_of(unit) * below(seed, 9);
    for (int i = 0; i < count; i++) {
        const int slot = (i + rotation) % count;
        MPI_Aint low = 0;
        MPI_Aint extent = 0;
        types[slot] = random_type(seed, unit, depth);
        MPI_Type_get_extent(types[slot], &low, &extent);
        lengths[slot] = 1 + below(seed, 2);
        places[slot] = next - low;
        next += lengths[slot] * extent + below(seed, 3) * extent_of(unit);
    }
    MPI_Datatype type;
    MPI_Type_create_struct(count, lengths, places, types, &type);
    for (int i = 0; i < count; i++) {
        MPI_Type_free(&types[i]);
    }
    return type;
}

static MPI_Datatype derive(uint64_t *seed, MPI_Datatype inner, MPI_Aint gap)
{
    const int length = 1 + below(seed, 3);
    const int count = 2 + below(seed, 4);
    const int lengths[] = {length, 0, 1, 2};
    const int places[] = {9, 30, 0, 2 + below(seed, 5)};
    const int sizes[] = {3, 4, 2 + count};
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Datatype type;
    MPI_Type_get_extent(inner, &low, &extent);
    switch (below(seed, 6)) {
    case 0:
        MPI_Type_vector(count, length, length + below(seed, 4), inner, &type);
        break;
    case 1:
        MPI_Type_create_hvector(count, length, -length * extent - gap, inner, &type);
        break;
    case 2:
        MPI_Type_indexed(4, lengths, places, inner, &type);
        break;
    case 3:
        /* A subarray's bounds start at 0, whatever those of its element. */
        if (low == 0) {
            MPI_Type_create_subarray(
                3, sizes, (const int[]){2, length, count}, (const int[]){1, 1, 1},
                below(seed, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, inner, &type);
            break;
        }
        /* fall through */
    case 4:
        MPI_Type_create_resized(inner, low - gap, extent + 3 * gap, &type);
        break;
    default:
        MPI_Type_contiguous(count, inner, &type);
    }
    return type;
}

/* Open MPI takes the bounds of a struct from its resized members alone, so these are set anew. */
static MPI_Datatype with_true_bounds(MPI_Datatype type)
{
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Datatype bounded;
    MPI_Type_get_true_extent(type, &low, &extent);
    MPI_Type_create_resized(type, low, extent, &bounded);
    MPI_Type_free(&type);
    return bounded;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
MPI_Datatype random_type(uint64_t *seed, MPI_Datatype unit, int depth)
{
    MPI_Datatype type;
    if (depth == 0) {
        MPI_Type_contiguous(1 + below(seed, 4), unit, &type);
        return type;
    }
    if (below(seed, 5) == 0) {
        return with_true_bounds(random_struct(seed, unit, depth - 1));
    }
    MPI_Datatype inner = random_type(seed, unit, depth - 1);
    type = derive(seed, inner, below(seed, 3) * extent_of(unit));
    MPI_Type_free(&inner);
    return type;
}

shape_t shape_of(MPI_Datatype type, int bytes)
{
    shape_t shape = {.type = type};
    MPI_Aint width = 0;
    int size = 0;
    MPI_Type_commit(&shape.type);
    MPI_Type_size(type, &size);
    MPI_Type_get_true_extent(type, &shape.low, &width);
    shape.count = (bytes + size - 1) / size;
    shape.bytes = shape.count * size;
    shape.span = (size_t)(width + (shape.count - 1) * extent_of(type));
    return shape;
}

/* The message may end inside the receiver's last element, which MPI_Unpack cannot do. So the
 * receiver's own contents are packed, overlaid with the message, and unpacked again. */
unsigned char *expected_image(const shape_t *from, const shape_t *to, uint64_t seed)
{
    unsigned char *source = pattern(from->span, seed);
    unsigned char *image = pattern(to->span, ~seed);
    char *packed = checked_malloc(to->bytes);
    MPI_Pack(image - to->low, to->count, to->type, packed, to->bytes, &(int){0}, WORLD);
    MPI_Pack(source - from->low, from->count, from->type, packed, to->bytes, &(int){0}, WORLD);
    MPI_Unpack(packed, to->bytes, &(int){0}, image - to->low, to->count, to->type, WORLD);
    free(packed);
    free(source);
    return image;
}
