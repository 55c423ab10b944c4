#include "osc/calls.h"

#include "osc/access.h"
#include "osc/staging.h"

#define ORIGIN const void *address, int origin_count, ompi_datatype_t *origin_type
#define RESULT void *result, int result_count, ompi_datatype_t *result_type
#define TARGET int rank, ptrdiff_t displacement, int count, ompi_datatype_t *type
#define TARGET_FIELDS .rank = rank, .displacement = displacement, .count = count, .type = type

static int dispatch(ompi_win_t *win, const osc_call_t *call)
{
    return culvert_osc_is_own(win) ? culvert_osc_access(win, call) : culvert_osc_stage(win, call);
}

static int put_request(ORIGIN, TARGET, ompi_win_t *win, ompi_request_t **request)
{
    return dispatch(win, &(osc_call_t){.name = request != NULL ? "MPI_Rput" : "MPI_Put",
                                       .kind = OSC_PUT,
                                       .buffers[OSC_OPERAND] = {address, origin_count, origin_type},
                                       TARGET_FIELDS,
                                       .op = MPI_REPLACE,
                                       .request = request});
}

static int get_request(RESULT, TARGET, ompi_win_t *win, ompi_request_t **request)
{
    return dispatch(win, &(osc_call_t){.name = request != NULL ? "MPI_Rget" : "MPI_Get",
                                       .kind = OSC_GET,
                                       .buffers[OSC_RESULT] = {result, result_count, result_type},
                                       TARGET_FIELDS,
                                       .op = MPI_NO_OP,
                                       .request = request});
}

static int accumulate_request(ORIGIN, TARGET, ompi_op_t *op, ompi_win_t *win,
                              ompi_request_t **request)
{
    return dispatch(win,
                    &(osc_call_t){.name = request != NULL ? "MPI_Raccumulate" : "MPI_Accumulate",
                                  .kind = OSC_ACCUMULATE,
                                  .buffers[OSC_OPERAND] = {address, origin_count, origin_type},
                                  TARGET_FIELDS,
                                  .op = op,
                                  .request = request});
}

static int get_accumulate_request(ORIGIN, RESULT, TARGET, ompi_op_t *op, ompi_win_t *win,
                                  ompi_request_t **request)
{
    return dispatch(
        win, &(osc_call_t){.name = request != NULL ? "MPI_Rget_accumulate" : "MPI_Get_accumulate",
                           .kind = OSC_GET_ACCUMULATE,
                           .buffers[OSC_OPERAND] = {address, origin_count, origin_type},
                           .buffers[OSC_RESULT] = {result, result_count, result_type},
                           TARGET_FIELDS,
                           .op = op,
                           .request = request});
}

static int put(ORIGIN, TARGET, ompi_win_t *win)
{
    return put_request(address, origin_count, origin_type, rank, displacement, count, type, win,
                       NULL);
}

static int get(RESULT, TARGET, ompi_win_t *win)
{
    return get_request(result, result_count, result_type, rank, displacement, count, type, win,
                       NULL);
}

static int accumulate(ORIGIN, TARGET, ompi_op_t *op, ompi_win_t *win)
{
    return accumulate_request(address, origin_count, origin_type, rank, displacement, count, type,
                              op, win, NULL);
}

static int get_accumulate(ORIGIN, RESULT, TARGET, ompi_op_t *op, ompi_win_t *win)
{
    return get_accumulate_request(address, origin_count, origin_type, result, result_count,
                                  result_type, rank, displacement, count, type, op, win, NULL);
}

static int fetch_and_op(const void *address, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, ompi_op_t *op, ompi_win_t *win)
{
    const int count = 1;
    return dispatch(win, &(osc_call_t){.name = "MPI_Fetch_and_op",
                                       .kind = OSC_FETCH_AND_OP,
                                       .buffers[OSC_OPERAND] = {address, count, type},
                                       .buffers[OSC_RESULT] = {result, count, type},
                                       TARGET_FIELDS,
                                       .op = op});
}

static int compare_and_swap(const void *address, const void *compare, void *result,
                            ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                            ompi_win_t *win)
{
    const int count = 1;
    return dispatch(
        win, &(osc_call_t){
                 .name = "MPI_Compare_and_swap",
                 .kind = OSC_COMPARE_AND_SWAP,
                 .buffers = {{address, count, type}, {compare, count, type}, {result, count, type}},
                 TARGET_FIELDS,
                 .op = MPI_REPLACE});
}

void culvert_osc_take_calls(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_get = get;
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_rput = put_request;
    module->osc_rget = get_request;
    module->osc_raccumulate = accumulate_request;
    module->osc_rget_accumulate = get_accumulate_request;
}
