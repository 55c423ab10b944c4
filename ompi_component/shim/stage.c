#include "shim/stage.h"

#include <stdlib.h>

static shim_buffer_t host_side(const shim_stage_t *stage)
{
    return shim_buffer(stage->memory, stage->count, stage->type);
}

int shim_stage_open(shim_stage_t *stage, const char *call, shim_buffer_t user, bool filled)
{
    *stage = (shim_stage_t){.call = call, .user = user};
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    int result = REAL(Type_size_x)(user.type, &stage->bytes);
    stage->bytes *= user.count;
    if (result == MPI_SUCCESS &&
        (result = shim_compact(call, user.type, stage->bytes, &stage->count, &stage->type)) ==
            MPI_SUCCESS) {
        result = REAL(Type_commit)(&stage->type);
    }
    if (result == MPI_SUCCESS &&
        (result = REAL(Type_get_extent)(stage->type, &lower, &extent)) == MPI_SUCCESS &&
        (stage->memory = shim_allocate(call, stage->count * extent)) == NULL) {
        result = MPI_ERR_NO_MEM;
    }
    if (result == MPI_SUCCESS && filled) {
        result = culvert_shim_services->copy(call, host_side(stage), user, stage->bytes);
    }
    if (result != MPI_SUCCESS) {
        shim_stage_close(stage);
    }
    return result;
}

int shim_stage_hold_type(shim_stage_t *stage)
{
    /* MPI_Type_dup would call the user's attribute callbacks. */
    int result = REAL(Type_contiguous)(1, stage->user.type, &stage->held);
    if (result == MPI_SUCCESS && (result = REAL(Type_commit)(&stage->held)) == MPI_SUCCESS) {
        stage->user.type = stage->held;
    }
    return result;
}

int shim_stage_copy_back(const shim_stage_t *stage)
{
    return culvert_shim_services->copy(stage->call, stage->user, host_side(stage), stage->bytes);
}

void shim_stage_close(shim_stage_t *stage)
{
    shim_release_type(stage->type);
    shim_release_type(stage->held);
    free(stage->memory);
    *stage = (shim_stage_t){0};
}
