#ifndef CULVERT_BASE_NON_TEMPORAL_H
#define CULVERT_BASE_NON_TEMPORAL_H

#include <stddef.h>

/* A memcpy whose stores pass the caches by, for one part of more data than they hold. It need not
 * read the target first, and so is up to twice as fast. The C library does that only in a call that
 * is itself so large. */
void culvert_copy_non_temporal(void *target, const void *source, size_t bytes);

#endif
