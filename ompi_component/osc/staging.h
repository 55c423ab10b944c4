/*
 * Device buffers for the origins of a window that one of Open MPI's components keeps. That
 * component is given a host copy, which lives until a call completes the access. Host buffers go
 * straight to it, unless it would reduce 16-bit floats as integers.
 */
#ifndef CULVERT_OMPI_OSC_STAGING_H
#define CULVERT_OMPI_OSC_STAGING_H

#include "osc/calls.h"

/* Keeps the module's slots, and takes over those that complete accesses. */
int culvert_osc_add_staging(ompi_win_t *win);
int culvert_osc_stage(ompi_win_t *win, const osc_call_t *call);

#endif
