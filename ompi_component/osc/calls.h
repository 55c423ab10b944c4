/* The ten one-sided calls that move data, in one shape. */
#ifndef CULVERT_OMPI_OSC_CALLS_H
#define CULVERT_OMPI_OSC_CALLS_H

#include "common/datatype.h"
#include "common/runtime.h"
#include "ompi/op/op.h"
#include "ompi/win/win.h"

typedef enum {
    OSC_PUT,
    OSC_GET,
    OSC_ACCUMULATE, /* this and the rest are atomic */
    OSC_GET_ACCUMULATE,
    OSC_FETCH_AND_OP,
    OSC_COMPARE_AND_SWAP
} osc_kind_t;

/* Its type is NULL if the call has no such buffer. */
typedef struct {
    const void *address;
    int count;
    ompi_datatype_t *type;
} osc_buffer_t;

enum {
    OSC_OPERAND,
    OSC_COMPARE,
    OSC_RESULT, /* also the buffer of a get */
    OSC_BUFFERS
};

typedef struct {
    const char *name;
    osc_kind_t kind;
    osc_buffer_t buffers[OSC_BUFFERS];
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t *type;
    ompi_op_t *op;            /* MPI_REPLACE for a put, and MPI_NO_OP for a get */
    ompi_request_t **request; /* NULL unless it is a request form */
} osc_call_t;

/* With MPI_NO_OP, the operand's arguments mean nothing. */
static inline bool culvert_osc_uses(const osc_call_t *call, int buffer)
{
    return call->buffers[buffer].type != NULL && (buffer != OSC_OPERAND || call->op != MPI_NO_OP);
}

/* The one predefined type that a type is made of, or NULL. */
static inline ompi_datatype_t *culvert_osc_element(ompi_datatype_t *type)
{
    return ompi_datatype_is_predefined(type)
               ? type
               : ompi_datatype_get_single_predefined_type_from_args(type);
}

/* Fills a module's ten slots. They give each call to access.h if the window is Culvert's own, and
 * otherwise to staging.h. */
void culvert_osc_take_calls(ompi_osc_base_module_t *module);

#endif
