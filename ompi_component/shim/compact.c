#include "shim/compact.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
    int integers;
    int addresses;
    int types; /* none in a predefined type */
    int combiner;
} envelope_t;

static int read_envelope(MPI_Datatype type, envelope_t *envelope)
{
    return REAL(Type_get_envelope)(type, &envelope->integers, &envelope->addresses,
                                   &envelope->types, &envelope->combiner);
}

void shim_release_type(MPI_Datatype type)
{
    envelope_t envelope;
    if (type != NULL && read_envelope(type, &envelope) == MPI_SUCCESS && envelope.types > 0) {
        REAL(Type_free)(&type);
    }
}

/* Puts the blocks one behind the other. */
static int join(int count, const int *lengths, const MPI_Datatype *types, MPI_Aint *offsets,
                MPI_Datatype *joined)
{
    int result = MPI_SUCCESS;
    MPI_Aint end = 0;
    for (int i = 0; result == MPI_SUCCESS && i < count; i++) {
        MPI_Aint lower = 0;
        MPI_Aint extent = 0;
        result = REAL(Type_get_extent)(types[i], &lower, &extent);
        offsets[i] = end;
        end += lengths[i] * extent;
    }
    return result != MPI_SUCCESS ? result
                                 : REAL(Type_create_struct)(count, lengths, offsets, types, joined);
}

/* MPI_Type_contiguous, for a count that does not fit an int. */
static int repeat(MPI_Count count, MPI_Datatype type, MPI_Datatype *repeated)
{
    const int lengths[] = {(int)(count / INT_MAX), (int)(count % INT_MAX)};
    MPI_Datatype types[] = {NULL, type};
    MPI_Aint offsets[2];
    int result = REAL(Type_contiguous)(INT_MAX, type, &types[0]);
    if (result == MPI_SUCCESS) {
        result = join(2, lengths, types, offsets, repeated);
        shim_release_type(types[0]);
    }
    return result;
}

/* NOLINTBEGIN(misc-no-recursion): datatypes are trees. */
static int find_unit(const char *call, MPI_Datatype type, MPI_Datatype *unit);

/* The unit is as small as can be, since ROMIO fails in a non-blocking read that ends within one. */
int shim_compact(const char *call, MPI_Datatype type, MPI_Count bytes, int *count,
                 MPI_Datatype *compacted)
{
    MPI_Datatype unit = NULL;
    MPI_Count unit_bytes = 0;
    int result = find_unit(call, type, &unit);
    if (result == MPI_SUCCESS && (result = REAL(Type_size_x)(unit, &unit_bytes)) == MPI_SUCCESS) {
        if (bytes / unit_bytes <= INT_MAX) {
            *count = (int)(bytes / unit_bytes);
            *compacted = unit;
            return MPI_SUCCESS;
        }
        *count = 1;
        result = repeat(bytes / unit_bytes, unit, compacted);
    }
    shim_release_type(unit);
    return result;
}

/* It overwrites `lengths` and `offsets`. */
static int compact_struct(const char *call, int count, int *lengths, MPI_Aint *offsets,
                          const MPI_Datatype *parts, MPI_Datatype *compacted)
{
    MPI_Datatype *members = shim_allocate(call, count * sizeof(MPI_Datatype));
    int result = members != NULL ? MPI_SUCCESS : MPI_ERR_NO_MEM;
    int used = 0;
    for (int i = 0; result == MPI_SUCCESS && i < count; i++) {
        MPI_Count bytes = 0;
        if ((result = REAL(Type_size_x)(parts[i], &bytes)) == MPI_SUCCESS && bytes > 0 &&
            (result = shim_compact(call, parts[i], bytes * lengths[i], &lengths[used],
                                   &members[used])) == MPI_SUCCESS) {
            used++;
        }
    }
    if (result == MPI_SUCCESS) {
        result = join(used, lengths, members, offsets, compacted);
    }
    while (used > 0) {
        shim_release_type(members[--used]);
    }
    free(members);
    return result;
}

/* Every constructor but the struct's repeats one type, so a type that is not empty repeats either a
 * predefined one or a struct. */
static int find_unit(const char *call, MPI_Datatype type, MPI_Datatype *unit)
{
    envelope_t envelope;
    int result = read_envelope(type, &envelope);
    if (result != MPI_SUCCESS || envelope.types == 0) {
        *unit = result == MPI_SUCCESS ? type : NULL;
        return result;
    }
    MPI_Datatype *parts = shim_allocate(call, envelope.types * sizeof(MPI_Datatype) +
                                                  envelope.addresses * sizeof(MPI_Aint) +
                                                  envelope.integers * sizeof(int));
    if (parts == NULL) {
        return MPI_ERR_NO_MEM;
    }
    MPI_Aint *addresses = (MPI_Aint *)(parts + envelope.types);
    int *integers = (int *)(addresses + envelope.addresses);
    result = REAL(Type_get_contents)(type, envelope.integers, envelope.addresses, envelope.types,
                                     integers, addresses, parts);
    if (result == MPI_SUCCESS) {
        result = envelope.types == 1
                     ? find_unit(call, parts[0], unit)
                     : compact_struct(call, envelope.types, integers + 1, addresses, parts, unit);
        for (int i = 0; i < envelope.types; i++) {
            shim_release_type(parts[i]);
        }
    }
    free(parts);
    return result;
}
/* NOLINTEND(misc-no-recursion) */
