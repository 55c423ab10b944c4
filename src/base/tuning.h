/*
 * What libmca_common_culvert.so offers culvert-tune, which finds it with dlsym. It is not public.
 * A name is that of a field of culvert_parameters_t.
 */
#ifndef CULVERT_BASE_TUNING_H
#define CULVERT_BASE_TUNING_H

#include "base/status.h"

#include <stdint.h>

/* CULVERT_ERROR_UNSUPPORTED if the job does not run on Culvert. */
culvert_status_t culvert_ompi_get_parameter(const char *name, uint64_t *value);

/*
 * Changes one of the few parameters that nothing remembers between operations. All ranks must do so
 * between two barriers, with one thread in MPI, no request active and no persistent one left.
 * CULVERT_BUSY if a transfer is still ending: make progress, and call it again.
 */
culvert_status_t culvert_ompi_set_parameter(const char *name, uint64_t value);

#endif
