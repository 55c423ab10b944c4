/* Packing and unpacking, with either buffer on the device, or both. Each begins by having Open MPI
 * pack no elements, which checks the arguments and touches nothing. */
#include "shim/stage.h"

typedef struct {
    const char *name;
    bool unpacks;
    shim_buffer_t typed;
    const char *packed;
    MPI_Aint capacity;
} packing_t;

static bool touches_device(const packing_t *packing, MPI_Aint position)
{
    const shim_buffer_t *typed = &packing->typed;
    return packing->packed != NULL && typed->count > 0 && position >= 0 &&
           position < packing->capacity &&
           (shim_is_on_device(typed->address, typed->count, typed->type) ||
            shim_is_device_address(packing->packed + position));
}

/* Packed data is the plain bytes, so this is one copy, which stays on the GPU if both ends are. */
static int convert(const packing_t *packing, int *position, MPI_Comm comm)
{
    const shim_buffer_t typed = packing->typed;
    MPI_Count bytes = 0;
    int result = REAL(Pack)(typed.address, 0, typed.type, (void *)packing->packed,
                            (int)packing->capacity, position, comm);
    if (result != MPI_SUCCESS || (result = REAL(Type_size_x)(typed.type, &bytes)) != MPI_SUCCESS) {
        return result;
    }
    if (bytes > (packing->capacity - *position) / typed.count) {
        return shim_raise(comm, MPI_ERR_TRUNCATE);
    }
    bytes *= typed.count;
    const shim_buffer_t packed = shim_bytes(packing->packed + *position, bytes);
    result = culvert_shim_services->copy(packing->name, packing->unpacks ? typed : packed,
                                         packing->unpacks ? packed : typed, bytes);
    *position += result == MPI_SUCCESS ? (int)bytes : 0;
    return shim_raise(comm, result);
}

INTERCEPT(Pack,
          (const void *data, int count, MPI_Datatype type, void *packed, int capacity,
           int *position, MPI_Comm comm),
          (data, count, type, packed, capacity, position, comm))
{
    const packing_t packing = {"MPI_Pack", false, shim_buffer(data, count, type), packed, capacity};
    return position != NULL && touches_device(&packing, *position)
               ? convert(&packing, position, comm)
               : REAL(Pack)(data, count, type, packed, capacity, position, comm);
}

INTERCEPT(Unpack,
          (const void *packed, int capacity, int *position, void *data, int count,
           MPI_Datatype type, MPI_Comm comm),
          (packed, capacity, position, data, count, type, comm))
{
    const packing_t packing = {"MPI_Unpack", true, shim_buffer(data, count, type), packed,
                               capacity};
    return position != NULL && touches_device(&packing, *position)
               ? convert(&packing, position, comm)
               : REAL(Unpack)(packed, capacity, position, data, count, type, comm);
}

static int raise_own(const packing_t *packing, int code)
{
    if (code != MPI_SUCCESS) {
        culvert_shim_services->raise(packing->name, code);
    }
    return code;
}

/* Open MPI changes the representation, between host copies of both buffers. */
static int convert_staged(const packing_t *packing, const char *representation, shim_stage_t *typed,
                          shim_stage_t *packed)
{
    MPI_Aint used = 0;
    const int result = packing->unpacks
                           ? REAL(Unpack_external)(representation, packed->memory, packed->bytes,
                                                   &used, typed->memory, typed->count, typed->type)
                           : REAL(Pack_external)(representation, typed->memory, typed->count,
                                                 typed->type, packed->memory, packed->bytes, &used);
    packed->bytes = used;
    return result != MPI_SUCCESS
               ? result
               : raise_own(packing, shim_stage_copy_back(packing->unpacks ? typed : packed));
}

static int convert_external(const packing_t *packing, const char *representation,
                            MPI_Aint *position)
{
    const shim_buffer_t user = packing->typed;
    MPI_Aint bytes = 0;
    int result = REAL(Pack_external)(representation, user.address, 0, user.type,
                                     (void *)packing->packed, packing->capacity, position);
    if (result == MPI_SUCCESS) {
        result = REAL(Pack_external_size)(representation, (int)user.count, user.type, &bytes);
    }
    if (result != MPI_SUCCESS || bytes == 0) {
        return result;
    }
    if (bytes > packing->capacity - *position) {
        return raise_own(packing, MPI_ERR_TRUNCATE);
    }
    shim_stage_t typed = {0};
    shim_stage_t packed = {0};
    result = shim_stage_open(&typed, packing->name, user, !packing->unpacks);
    if (result == MPI_SUCCESS) {
        result = shim_stage_open(&packed, packing->name,
                                 shim_bytes(packing->packed + *position, bytes), packing->unpacks);
    }
    result = result != MPI_SUCCESS ? raise_own(packing, result)
                                   : convert_staged(packing, representation, &typed, &packed);
    *position += result == MPI_SUCCESS ? packed.bytes : 0;
    shim_stage_close(&typed);
    shim_stage_close(&packed);
    return result;
}

INTERCEPT(Pack_external,
          (const char representation[], const void *data, int count, MPI_Datatype type,
           void *packed, MPI_Aint capacity, MPI_Aint *position),
          (representation, data, count, type, packed, capacity, position))
{
    const packing_t packing = {"MPI_Pack_external", false, shim_buffer(data, count, type), packed,
                               capacity};
    return position != NULL && touches_device(&packing, *position)
               ? convert_external(&packing, representation, position)
               : REAL(Pack_external)(representation, data, count, type, packed, capacity, position);
}

INTERCEPT(Unpack_external,
          (const char representation[], const void *packed, MPI_Aint capacity, MPI_Aint *position,
           void *data, int count, MPI_Datatype type),
          (representation, packed, capacity, position, data, count, type))
{
    const packing_t packing = {"MPI_Unpack_external", true, shim_buffer(data, count, type), packed,
                               capacity};
    return position != NULL && touches_device(&packing, *position)
               ? convert_external(&packing, representation, position)
               : REAL(Unpack_external)(representation, packed, capacity, position, data, count,
                                       type);
}
