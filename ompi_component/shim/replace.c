/* Sends a host copy of the buffer, and receives into the buffer itself. */
#include "shim/stage.h"

#include <stdlib.h>

/* With only one peer, Open MPI makes no copy. */
static bool needs_copy(const void *buffer, int count, MPI_Datatype type, int target, int source)
{
    return target != MPI_PROC_NULL && source != MPI_PROC_NULL &&
           shim_is_on_device(buffer, count, type);
}

INTERCEPT(Sendrecv_replace,
          (void *buffer, int count, MPI_Datatype type, int target, int send_tag, int source,
           int receive_tag, MPI_Comm comm, MPI_Status *status),
          (buffer, count, type, target, send_tag, source, receive_tag, comm, status))
{
    if (!needs_copy(buffer, count, type, target, source)) {
        return REAL(Sendrecv_replace)(buffer, count, type, target, send_tag, source, receive_tag,
                                      comm, status);
    }
    shim_stage_t stage;
    int result =
        shim_stage_open(&stage, "MPI_Sendrecv_replace", shim_buffer(buffer, count, type), true);
    if (result != MPI_SUCCESS) {
        return shim_raise(comm, result);
    }
    result = REAL(Sendrecv)(stage.memory, stage.count, stage.type, target, send_tag, buffer, count,
                            type, source, receive_tag, comm, status);
    shim_stage_close(&stage);
    return result;
}

#if OMPI_MAJOR_VERSION >= 5

static int copy_nothing(MPI_Datatype type, int key, void *state, void *value, void *copy,
                        int *copied)
{
    (void)type, (void)key, (void)state, (void)value, (void)copy;
    *copied = 0;
    return MPI_SUCCESS;
}

static int free_memory(MPI_Datatype type, int key, void *memory, void *state)
{
    (void)type, (void)key, (void)state;
    free(memory);
    return MPI_SUCCESS;
}

/* A send keeps its datatype alive, so memory that belongs to the type lasts just long enough. The
 * user can then have Open MPI's own request, with its errors and cancelling. */
static int give_memory_to_a_type(shim_stage_t *stage, MPI_Datatype *owner)
{
    int key = MPI_KEYVAL_INVALID;
    int result = REAL(Type_contiguous)(1, stage->type, owner);
    if (result == MPI_SUCCESS && (result = REAL(Type_commit)(owner)) == MPI_SUCCESS &&
        (result = REAL(Type_create_keyval)(copy_nothing, free_memory, &key, NULL)) == MPI_SUCCESS) {
        if ((result = REAL(Type_set_attr)(*owner, key, stage->memory)) == MPI_SUCCESS) {
            stage->memory = NULL;
        }
        REAL(Type_free_keyval)(&key);
    }
    return result;
}

INTERCEPT(Isendrecv_replace,
          (void *buffer, int count, MPI_Datatype type, int target, int send_tag, int source,
           int receive_tag, MPI_Comm comm, MPI_Request *request),
          (buffer, count, type, target, send_tag, source, receive_tag, comm, request))
{
    if (!needs_copy(buffer, count, type, target, source)) {
        return REAL(Isendrecv_replace)(buffer, count, type, target, send_tag, source, receive_tag,
                                       comm, request);
    }
    shim_stage_t stage;
    MPI_Datatype owner = NULL;
    int result =
        shim_stage_open(&stage, "MPI_Isendrecv_replace", shim_buffer(buffer, count, type), true);
    const void *copy = stage.memory;
    if (result == MPI_SUCCESS) {
        result = give_memory_to_a_type(&stage, &owner);
    }
    result = result != MPI_SUCCESS
                 ? shim_raise(comm, result)
                 : REAL(Isendrecv)(copy, stage.count, owner, target, send_tag, buffer, count, type,
                                   source, receive_tag, comm, request);
    shim_release_type(owner);
    shim_stage_close(&stage);
    return result;
}

#endif
