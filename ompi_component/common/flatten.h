/* Turns Open MPI's description of a committed datatype into a layout. */
#ifndef CULVERT_OMPI_FLATTEN_H
#define CULVERT_OMPI_FLATTEN_H

#include "ompi_config.h"

#include "base/layout.h"
#include "opal/datatype/opal_datatype.h"

/* If the type only repeats a part of itself, the layout's element is that part. */
culvert_status_t culvert_ompi_flatten(const opal_datatype_t *type, culvert_layout_t **layout);

#endif
