/* Operations and types are known by their handles, since the numeric ids change between releases.
 * Only mpi.h is included: with --with-ompi-source, the private headers do not know which Fortran
 * types the installation has. */
#include "common/kernels.h"

#include "engine/engine.h"

#include <float.h>

#define NO_KERNEL CULVERT_ELEMENT_COUNT

typedef enum {
    SIGNED,
    UNSIGNED,
    REAL,
    COMPLEX,
    SIGNED_AT, /* a value, and an int that says where it is */
    REAL_AT,
    REAL_PAIR, /* the same, with a place of the value's type */
    FAMILY_COUNT
} family_t;

/* The common ones come first. Open MPI takes REAL*16 for C's long double, which it rarely is, so it
 * and COMPLEX*32 are left to Open MPI's own arithmetic. */
static const struct {
    MPI_Datatype type;
    family_t family;
} types[] = {
    {MPI_DOUBLE, REAL},
    {MPI_FLOAT, REAL},
    {MPI_INT, SIGNED},
    {MPI_LONG, SIGNED},
    {MPI_LONG_LONG, SIGNED},
    {MPI_DOUBLE_PRECISION, REAL},
    {MPI_REAL, REAL},
    {MPI_INTEGER, SIGNED},
    {MPI_SHORT, SIGNED},
    {MPI_SIGNED_CHAR, SIGNED},
    {MPI_CHAR, SIGNED},
    {MPI_UNSIGNED, UNSIGNED},
    {MPI_UNSIGNED_LONG, UNSIGNED},
    {MPI_UNSIGNED_LONG_LONG, UNSIGNED},
    {MPI_UNSIGNED_SHORT, UNSIGNED},
    {MPI_UNSIGNED_CHAR, UNSIGNED},
    {MPI_INT8_T, SIGNED},
    {MPI_INT16_T, SIGNED},
    {MPI_INT32_T, SIGNED},
    {MPI_INT64_T, SIGNED},
    {MPI_UINT8_T, UNSIGNED},
    {MPI_UINT16_T, UNSIGNED},
    {MPI_UINT32_T, UNSIGNED},
    {MPI_UINT64_T, UNSIGNED},
    {MPI_AINT, SIGNED},
    {MPI_OFFSET, SIGNED},
    {MPI_COUNT, SIGNED},
    {MPI_BYTE, UNSIGNED},
    {MPI_C_BOOL, UNSIGNED},
    {MPI_CXX_BOOL, UNSIGNED},
    {MPI_LONG_DOUBLE, REAL},
    {MPI_C_FLOAT_COMPLEX, COMPLEX},
    {MPI_C_DOUBLE_COMPLEX, COMPLEX},
    {MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX},
    {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
    {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
    {MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX},
    {MPI_COMPLEX, COMPLEX},
    {MPI_DOUBLE_COMPLEX, COMPLEX},
    {MPI_SHORT_INT, SIGNED_AT},
    {MPI_2INT, SIGNED_AT},
    {MPI_LONG_INT, SIGNED_AT},
    {MPI_FLOAT_INT, REAL_AT},
    {MPI_DOUBLE_INT, REAL_AT},
    {MPI_LONG_DOUBLE_INT, REAL_AT},
    {MPI_2REAL, REAL_PAIR},
    {MPI_2DOUBLE_PRECISION, REAL_PAIR},
    {MPI_2INTEGER, SIGNED_AT},
#if defined MPI_INTEGER1 && defined MPI_INTEGER2 && defined MPI_INTEGER4 && defined MPI_INTEGER8
    {MPI_INTEGER1, SIGNED},
    {MPI_INTEGER2, SIGNED},
    {MPI_INTEGER4, SIGNED},
    {MPI_INTEGER8, SIGNED},
#endif
#if defined MPI_REAL4 && defined MPI_REAL8 && defined MPI_COMPLEX8 && defined MPI_COMPLEX16
    {MPI_REAL4, REAL},
    {MPI_REAL8, REAL},
    {MPI_COMPLEX8, COMPLEX},
    {MPI_COMPLEX16, COMPLEX},
#endif
#ifdef CULVERT_FORTRAN_TRUE_IS_ONE
    {MPI_LOGICAL, UNSIGNED},
#if defined MPI_LOGICAL1 && defined MPI_LOGICAL2 && defined MPI_LOGICAL4 && defined MPI_LOGICAL8
    {MPI_LOGICAL1, UNSIGNED},
    {MPI_LOGICAL2, UNSIGNED},
    {MPI_LOGICAL4, UNSIGNED},
    {MPI_LOGICAL8, UNSIGNED},
#endif
#endif
};

/* Where the compiler fuses multiply-adds, as on Arm, Open MPI's complex product has other bits than
 * the kernel's. All ranks must get the same, whichever of them reduce on the host. */
#ifdef __FP_FAST_FMA
#define HOST_FUSES_PRODUCTS true
#else
#define HOST_FUSES_PRODUCTS false
#endif

/* The element of a family whose value has 1, 2, 4, 8 or 16 bytes. */
static culvert_element_t element_of(family_t family, size_t bytes)
{
#define E(name) CULVERT_ELEMENT_##name
    static const culvert_element_t elements[FAMILY_COUNT][5] = {
        [SIGNED] = {E(INT8), E(INT16), E(INT32), E(INT64), NO_KERNEL},
        [UNSIGNED] = {E(UINT8), E(UINT16), E(UINT32), E(UINT64), NO_KERNEL},
        [REAL] = {NO_KERNEL, NO_KERNEL, E(FLOAT32), E(FLOAT64), E(FLOAT80)},
        [COMPLEX] = {NO_KERNEL, NO_KERNEL, E(COMPLEX32), E(COMPLEX64), E(COMPLEX80)},
        [SIGNED_AT] = {NO_KERNEL, E(INT16_INT), E(INT32_INT), E(INT64_INT), NO_KERNEL},
        [REAL_AT] = {NO_KERNEL, NO_KERNEL, E(FLOAT32_INT), E(FLOAT64_INT), E(FLOAT80_INT)},
        [REAL_PAIR] = {NO_KERNEL, NO_KERNEL, E(FLOAT32_PAIR), E(FLOAT64_PAIR), NO_KERNEL}};
    const size_t largest = LDBL_MANT_DIG == 64 ? 16 : 8;
    return __builtin_popcountll(bytes) == 1 && bytes <= largest
               ? elements[family][__builtin_ctzll(bytes)]
               : NO_KERNEL;
}

static culvert_element_t element_for(family_t family, size_t bytes, culvert_op_t op)
{
    const bool locates = op >= CULVERT_OP_MINLOC;
    switch (family) {
    case SIGNED:
    case UNSIGNED:
        return locates ? NO_KERNEL : element_of(family, bytes);
    case REAL:
        return op <= CULVERT_OP_MAX ? element_of(family, bytes) : NO_KERNEL;
    case COMPLEX:
        return op == CULVERT_OP_SUM                            ? element_of(REAL, bytes / 2)
               : op == CULVERT_OP_PROD && !HOST_FUSES_PRODUCTS ? element_of(COMPLEX, bytes / 2)
                                                               : NO_KERNEL;
    default:
        return locates ? element_of(family, family == REAL_PAIR ? bytes / 2 : bytes - sizeof(int))
                       : NO_KERNEL;
    }
}

const MPI_Op culvert_ompi_ops[CULVERT_OP_COUNT] = {
    [CULVERT_OP_SUM] = MPI_SUM,       [CULVERT_OP_PROD] = MPI_PROD,
    [CULVERT_OP_MIN] = MPI_MIN,       [CULVERT_OP_MAX] = MPI_MAX,
    [CULVERT_OP_LAND] = MPI_LAND,     [CULVERT_OP_LOR] = MPI_LOR,
    [CULVERT_OP_LXOR] = MPI_LXOR,     [CULVERT_OP_BAND] = MPI_BAND,
    [CULVERT_OP_BOR] = MPI_BOR,       [CULVERT_OP_BXOR] = MPI_BXOR,
    [CULVERT_OP_MINLOC] = MPI_MINLOC, [CULVERT_OP_MAXLOC] = MPI_MAXLOC};

culvert_op_t culvert_ompi_find_op(MPI_Op op)
{
    culvert_op_t which = 0;
    while (which < CULVERT_OP_COUNT && culvert_ompi_ops[which] != op) {
        which++;
    }
    return which;
}

void culvert_ompi_find_kernel(MPI_Op op, MPI_Datatype type, culvert_reduction_t *reduction)
{
    const culvert_op_t which_op = culvert_ompi_find_op(op);
    size_t which_type = 0;
    while (which_type < CULVERT_COUNT_OF(types) && types[which_type].type != type) {
        which_type++;
    }
    if (which_op < CULVERT_OP_COUNT && which_type < CULVERT_COUNT_OF(types)) {
        reduction->op = which_op;
        reduction->element = element_for(types[which_type].family, reduction->size, which_op);
        reduction->has_kernel = reduction->element != NO_KERNEL &&
                                reduction->extent % culvert_element_bytes(reduction->element) == 0;
    }
}
