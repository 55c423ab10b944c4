/* A window of Culvert's own, as Open MPI's module: its life, and the calls that synchronise it. */
#ifndef CULVERT_OMPI_OSC_MODULE_H
#define CULVERT_OMPI_OSC_MODULE_H

#include "common/runtime.h"
#include "ompi/win/win.h"
#include "rma/window.h"

/* The arguments of a call that makes a window. */
typedef struct {
    ompi_win_t *win;
    void **base; /* NULL for a dynamic window */
    size_t bytes;
    int unit;
    ompi_communicator_t *comm;
    opal_info_t *info;
    int flavor;
} osc_creation_t;

/* All ranks call it, and all succeed or fail. It leaves out the slots of calls.h. */
int culvert_osc_create(const osc_creation_t *new);
bool culvert_osc_is_own(const ompi_win_t *win);
culvert_window_t *culvert_osc_window(const ompi_win_t *win);

#endif
