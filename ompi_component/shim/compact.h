/*
 * Datatypes that list the same basic types as the user's, as external32 needs, but without the
 * gaps, so that a copy of a sparse type costs no more memory than its data.
 */
#ifndef CULVERT_SHIM_COMPACT_H
#define CULVERT_SHIM_COMPACT_H

#include "shim/shim.h"

/* Describes `bytes` of the type's data. It returns an MPI error code, and calls no error handler.
 */
int shim_compact(const char *call, MPI_Datatype type, MPI_Count bytes, int *count,
                 MPI_Datatype *compacted);
/* Does nothing to a predefined type. */
void shim_release_type(MPI_Datatype type);

#endif
