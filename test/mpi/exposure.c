#include "exposure.h"

exposure_t exposure_create(memory_kind_t kind, size_t bytes, bool dynamic)
{
    exposure_t exposure = {.buffer = buffer_create(kind, bytes, 96),
                           .starts = checked_malloc(ranks * sizeof(MPI_Aint)),
                           .dynamic = dynamic};
    MPI_Aint start = 0;
    if (dynamic) {
        SUCCEEDS(MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &exposure.window));
        SUCCEEDS(MPI_Win_attach(exposure.window, exposure.buffer.data, (MPI_Aint)bytes));
        MPI_Get_address(exposure.buffer.data, &start);
    } else {
        SUCCEEDS(MPI_Win_create(exposure.buffer.data, (MPI_Aint)bytes, 1, MPI_INFO_NULL, WORLD,
                                &exposure.window));
    }
    MPI_Win_set_errhandler(exposure.window, MPI_ERRORS_RETURN);
    MPI_Allgather(&start, 1, MPI_AINT, exposure.starts, 1, MPI_AINT, WORLD);
    return exposure;
}

void exposure_free(exposure_t *exposure)
{
    MPI_Barrier(WORLD);
    if (exposure->dynamic) {
        SUCCEEDS(MPI_Win_detach(exposure->window, exposure->buffer.data));
    }
    SUCCEEDS(MPI_Win_free(&exposure->window));
    buffer_free(&exposure->buffer);
    free(exposure->starts);
}

static void open_for(int (*open)(MPI_Group, int, MPI_Win), int member, MPI_Win window)
{
    MPI_Group all;
    MPI_Group one;
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &member, &one);
    SUCCEEDS(open(one, 0, window));
    MPI_Group_free(&one);
    MPI_Group_free(&all);
}

void epoch_open(const exposure_t *exposure, style_t style)
{
    MPI_Win window = exposure->window;
    if (style == STYLE_FENCE) {
        SUCCEEDS(MPI_Win_fence(MPI_MODE_NOPRECEDE, window));
    } else if (style == STYLE_GROUPS) {
        open_for(MPI_Win_post, previous_rank(), window);
        open_for(MPI_Win_start, next_rank(), window);
    } else {
        MPI_Barrier(WORLD);
        SUCCEEDS(style == STYLE_LOCK
                     ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), 0, window)
                     : MPI_Win_lock_all(style == STYLE_UNCHECKED ? MPI_MODE_NOCHECK : 0, window));
    }
}

void epoch_close(const exposure_t *exposure, style_t style)
{
    MPI_Win window = exposure->window;
    if (style == STYLE_FENCE) {
        SUCCEEDS(MPI_Win_fence(MPI_MODE_NOSUCCEED, window));
    } else if (style == STYLE_GROUPS) {
        SUCCEEDS(MPI_Win_complete(window));
        SUCCEEDS(MPI_Win_wait(window));
    } else {
        SUCCEEDS(style == STYLE_LOCK ? MPI_Win_unlock(next_rank(), window)
                                     : MPI_Win_unlock_all(window));
        MPI_Barrier(WORLD);
    }
}
