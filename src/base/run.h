/* The unit of a flattened datatype. Host code and kernels share this definition. */
#ifndef CULVERT_BASE_RUN_H
#define CULVERT_BASE_RUN_H

#include <stdint.h>

#define CULVERT_RUN_LEVELS 2

/* count[0] * count[1] blocks of `length` bytes, in packing order; level 0 varies fastest. */
typedef struct {
    uint64_t position; /* packed offset of the run within its element */
    int64_t offset;    /* where the first block lies, from the element's origin */
    uint64_t length;
    uint64_t count[CULVERT_RUN_LEVELS];
    int64_t stride[CULVERT_RUN_LEVELS];
} culvert_run_t;

#endif
