/* Reduces arrays of 16-bit floats on the host as the kernels do: in float, with one rounding. */
#ifndef CULVERT_ENGINE_HALVES_H
#define CULVERT_ENGINE_HALVES_H

#include "engine/reduction.h"

#define CULVERT_HALVES_MAX 2048

/* The totals so far, of up to that many elements. The caller sets the first two fields. */
typedef struct {
    const culvert_reduction_t *reduction;
    size_t count;
    float totals[CULVERT_HALVES_MAX];
} culvert_halves_t;

/* Arrays need not be aligned. The first one starts the totals. */
void culvert_halves_add(culvert_halves_t *halves, const void *array, bool is_first);
void culvert_halves_round(const culvert_halves_t *halves, void *array);
/* Makes `reduction` one of such floats. */
void culvert_halves_describe(culvert_reduction_t *reduction, culvert_element_t element,
                             culvert_op_t op);

#endif
