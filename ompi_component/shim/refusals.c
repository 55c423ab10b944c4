/* The calls that cannot take device memory. Each fails before Open MPI has seen it. */
#include "shim/shim.h"

#include <pthread.h>

typedef struct {
    const char *text;
    int code; /* of the class MPI_ERR_BUFFER, with that text; 0 until it is needed */
} refusal_t;

static refusal_t one_sided = {
    .text = "Culvert does not support device memory in one-sided calls. Use host memory, or sends "
            "and receives"};
static refusal_t attaching = {
    .text = "the buffer for buffered sends cannot be device memory. Attach host memory; MPI_Bsend "
            "can still send from the device"};

/* A code of its own lets MPI_Error_string, and so a Python exception, tell the cause. */
static int refuse(refusal_t *refusal, const char *call)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    culvert_shim_services->complain(call, refusal->text);
    pthread_mutex_lock(&lock);
    if (refusal->code == 0 &&
        (REAL(Add_error_code)(MPI_ERR_BUFFER, &refusal->code) != MPI_SUCCESS ||
         REAL(Add_error_string)(refusal->code, refusal->text) != MPI_SUCCESS)) {
        refusal->code = MPI_ERR_BUFFER;
    }
    const int code = refusal->code;
    pthread_mutex_unlock(&lock);
    return code;
}

static int refuse_access(const char *call, MPI_Win window, MPI_Request *request)
{
    const int code = refuse(&one_sided, call);
    if (request != NULL) {
        *request = culvert_shim_services->no_request;
    }
    REAL(Win_call_errhandler)(window, code);
    return code;
}

INTERCEPT(Buffer_attach, (void *buffer, int bytes), (buffer, bytes))
{
    if (bytes <= 0 || !shim_is_device_address(buffer)) {
        return REAL(Buffer_attach)(buffer, bytes);
    }
    const int code = refuse(&attaching, "MPI_Buffer_attach");
    culvert_shim_services->raise("MPI_Buffer_attach", code);
    return code;
}

INTERCEPT(Win_create,
          (void *base, MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *window),
          (base, bytes, unit, info, comm, window))
{
    if (bytes <= 0 || window == NULL || !shim_is_device_address(base)) {
        return REAL(Win_create)(base, bytes, unit, info, comm, window);
    }
    *window = culvert_shim_services->no_window;
    return shim_raise(comm, refuse(&one_sided, "MPI_Win_create"));
}

INTERCEPT(Win_attach, (MPI_Win window, void *base, MPI_Aint bytes), (window, base, bytes))
{
    return bytes > 0 && shim_is_device_address(base) ? refuse_access("MPI_Win_attach", window, NULL)
                                                     : REAL(Win_attach)(window, base, bytes);
}

/* With MPI_NO_OP, the origin's arguments mean nothing. */
static bool is_device_operand(const void *origin, int count, MPI_Datatype type, MPI_Op op)
{
    return culvert_shim_services != NULL && op != culvert_shim_services->no_op &&
           shim_is_on_device(origin, count, type);
}

#define LIST(...) __VA_ARGS__
#define REFUSE(name, parameters, arguments, request, condition)                                    \
    INTERCEPT(name, parameters, arguments)                                                         \
    {                                                                                              \
        return (condition) ? refuse_access("MPI_" #name, window, request) : REAL(name) arguments;  \
    }
#define REFUSE_BOTH_FORMS(name, request_name, parameters, arguments, condition)                    \
    REFUSE(name, (LIST parameters, MPI_Win window), (LIST arguments, window), NULL, condition)     \
    REFUSE(request_name, (LIST parameters, MPI_Win window, MPI_Request * request),                 \
           (LIST arguments, window, request), request, condition)
#define TARGET_PARAMETERS int target, MPI_Aint offset, int target_count, MPI_Datatype target_type
#define TARGET_ARGUMENTS target, offset, target_count, target_type

REFUSE_BOTH_FORMS(Put, Rput, (const void *origin, int count, MPI_Datatype type, TARGET_PARAMETERS),
                  (origin, count, type, TARGET_ARGUMENTS), shim_is_on_device(origin, count, type))

REFUSE_BOTH_FORMS(Get, Rget, (void *origin, int count, MPI_Datatype type, TARGET_PARAMETERS),
                  (origin, count, type, TARGET_ARGUMENTS), shim_is_on_device(origin, count, type))

REFUSE_BOTH_FORMS(Accumulate, Raccumulate,
                  (const void *origin, int count, MPI_Datatype type, TARGET_PARAMETERS, MPI_Op op),
                  (origin, count, type, TARGET_ARGUMENTS, op),
                  is_device_operand(origin, count, type, op))

REFUSE_BOTH_FORMS(Get_accumulate, Rget_accumulate,
                  (const void *origin, int count, MPI_Datatype type, void *result, int result_count,
                   MPI_Datatype result_type, TARGET_PARAMETERS, MPI_Op op),
                  (origin, count, type, result, result_count, result_type, TARGET_ARGUMENTS, op),
                  is_device_operand(origin, count, type, op) ||
                      shim_is_on_device(result, result_count, result_type))

REFUSE(Fetch_and_op,
       (const void *origin, void *result, MPI_Datatype type, int target, MPI_Aint offset, MPI_Op op,
        MPI_Win window),
       (origin, result, type, target, offset, op, window), NULL,
       is_device_operand(origin, 1, type, op) || shim_is_on_device(result, 1, type))

REFUSE(Compare_and_swap,
       (const void *origin, const void *compare, void *result, MPI_Datatype type, int target,
        MPI_Aint offset, MPI_Win window),
       (origin, compare, result, type, target, offset, window), NULL,
       shim_is_on_device(origin, 1, type) || shim_is_on_device(compare, 1, type) ||
           shim_is_on_device(result, 1, type))
