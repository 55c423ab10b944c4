/* Puts, gets and accumulates on a window of Culvert's own, as accesses of src/rma. */
#ifndef CULVERT_OMPI_OSC_ACCESS_H
#define CULVERT_OMPI_OSC_ACCESS_H

#include "osc/calls.h"
#include "osc/module.h"

int culvert_osc_access(ompi_win_t *win, const osc_call_t *call);
/* At the target, for the operator that the origin has named. */
culvert_status_t culvert_osc_describe(culvert_operator_t named, culvert_reduction_t *reduction);

#endif
