/* MPI_Allreduce: what the kernels can do goes to src/coll, and the rest is staged. */
#include "coll/coll.h"

#include "coll/allreduce.h"

#include <float.h>

#define WIDTH(type) (sizeof(type) == 1 ? 0 : sizeof(type) == 2 ? 1 : sizeof(type) == 4 ? 2 : 3)
#define SIGNED(type) (CULVERT_ELEMENT_INT8 + WIDTH(type))
#define UNSIGNED(type) (CULVERT_ELEMENT_UINT8 + WIDTH(type))

typedef struct {
    culvert_allreduce_t core;
    bool in_place;
    ompi_datatype_t *type;
    ompi_op_t *op;
    ompi_communicator_t *comm;
    coll_module_t *module;
    int result; /* of the host algorithm */
} call_t;

/* By handle, since the numeric ids change between releases. The common ones come first. */
static bool find_element(const ompi_datatype_t *type, culvert_element_t *element)
{
    static const struct {
        MPI_Datatype type;
        culvert_element_t element;
    } elements[] = {
        {MPI_DOUBLE, CULVERT_ELEMENT_FLOAT64},
        {MPI_FLOAT, CULVERT_ELEMENT_FLOAT32},
        {MPI_INT, SIGNED(int)},
        {MPI_LONG, SIGNED(long)},
        {MPI_LONG_LONG, SIGNED(long long)},
        {MPI_SHORT, SIGNED(short)},
        {MPI_SIGNED_CHAR, CULVERT_ELEMENT_INT8},
        {MPI_UNSIGNED, UNSIGNED(unsigned)},
        {MPI_UNSIGNED_LONG, UNSIGNED(unsigned long)},
        {MPI_UNSIGNED_LONG_LONG, UNSIGNED(unsigned long long)},
        {MPI_UNSIGNED_SHORT, UNSIGNED(unsigned short)},
        {MPI_UNSIGNED_CHAR, CULVERT_ELEMENT_UINT8},
        {MPI_INT8_T, CULVERT_ELEMENT_INT8},
        {MPI_INT16_T, CULVERT_ELEMENT_INT16},
        {MPI_INT32_T, CULVERT_ELEMENT_INT32},
        {MPI_INT64_T, CULVERT_ELEMENT_INT64},
        {MPI_UINT8_T, CULVERT_ELEMENT_UINT8},
        {MPI_UINT16_T, CULVERT_ELEMENT_UINT16},
        {MPI_UINT32_T, CULVERT_ELEMENT_UINT32},
        {MPI_UINT64_T, CULVERT_ELEMENT_UINT64},
        {MPI_AINT, SIGNED(MPI_Aint)},
        {MPI_OFFSET, SIGNED(MPI_Offset)},
        {MPI_COUNT, SIGNED(MPI_Count)},
        {MPI_BYTE, CULVERT_ELEMENT_UINT8},
        {MPI_C_BOOL, CULVERT_ELEMENT_UINT8},
        {MPI_INTEGER, SIGNED(MPI_Fint)},
        {MPI_REAL, CULVERT_ELEMENT_FLOAT32},
        {MPI_DOUBLE_PRECISION, CULVERT_ELEMENT_FLOAT64},
#if LDBL_MANT_DIG == 64
        {MPI_LONG_DOUBLE, CULVERT_ELEMENT_FLOAT80},
#endif
    };
    for (size_t i = 0; i < CULVERT_COUNT_OF(elements); i++) {
        if (elements[i].type == type) {
            *element = elements[i].element;
            return culvert_element_bytes(*element) == type->super.size;
        }
    }
    return false;
}

static bool find_kernel(call_t *call)
{
    static const MPI_Op ops[] = {
        [CULVERT_OP_SUM] = MPI_SUM,   [CULVERT_OP_PROD] = MPI_PROD, [CULVERT_OP_MIN] = MPI_MIN,
        [CULVERT_OP_MAX] = MPI_MAX,   [CULVERT_OP_LAND] = MPI_LAND, [CULVERT_OP_LOR] = MPI_LOR,
        [CULVERT_OP_LXOR] = MPI_LXOR, [CULVERT_OP_BAND] = MPI_BAND, [CULVERT_OP_BOR] = MPI_BOR,
        [CULVERT_OP_BXOR] = MPI_BXOR};
    for (culvert_op_t op = 0; op < CULVERT_COUNT_OF(ops); op++) {
        if (ops[op] == call->op) {
            call->core.op = op;
            return find_element(call->type, &call->core.element) &&
                   (op <= CULVERT_OP_MAX || call->core.element < CULVERT_ELEMENT_FLOAT32);
        }
    }
    return false;
}

static culvert_status_t on_host(void *argument, uint64_t offset, uint64_t bytes, bool needs_staging)
{
    call_t *call = argument;
    const mca_coll_base_comm_coll_t *previous = &call->module->previous;
    const void *send = call->in_place ? MPI_IN_PLACE : (const char *)call->core.input + offset;
    void *receive = (char *)call->core.output + offset;
    const int count = (int)(bytes / call->type->super.size);
    call->result =
        needs_staging ? culvert_coll_staged_allreduce(send, receive, count, call->type, call->op,
                                                      call->comm, call->module, CULVERT_REASON_NONE)
                      : previous->coll_allreduce(send, receive, count, call->type, call->op,
                                                 call->comm, previous->coll_allreduce_module);
    return call->result == OMPI_SUCCESS ? CULVERT_OK : CULVERT_ERROR_PEER;
}

int culvert_coll_allreduce(const void *send, void *receive, int count, ompi_datatype_t *type,
                           ompi_op_t *op, ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    coll_module_t *module = culvert_coll_module(base);
    call_t call = {.core = {.input = send == MPI_IN_PLACE ? receive : send,
                            .output = receive,
                            .bytes = (uint64_t)count * type->super.size,
                            .on_host = on_host,
                            .argument = &call},
                   .in_place = send == MPI_IN_PLACE,
                   .type = type,
                   .op = op,
                   .comm = comm,
                   .module = module};
    /* MPI makes all of this the same on every rank. */
    if (module->refusal != CULVERT_REASON_NONE || count == 0 || !find_kernel(&call)) {
        return culvert_coll_staged_allreduce(
            send, receive, count, type, op, comm, module,
            module->refusal != CULVERT_REASON_NONE ? module->refusal : CULVERT_REASON_NO_KERNEL);
    }
    const culvert_status_t status = culvert_allreduce(&module->team, &call.core);
    return call.result != OMPI_SUCCESS ? call.result : culvert_ompi_fail("MPI_Allreduce", status);
}
