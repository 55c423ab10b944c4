#include "engine/halves.h"

#include "engine/kernels/half.h"

/* Loops over a constant length are vectorised at -O2. */
#define LANES 16
#define EACH_LANE(count, index)                                                                    \
    for (size_t start = 0; start < (count); start += LANES)                                        \
        for (size_t lane = 0, index = start; lane < LANES; lane++, index++)

_Static_assert(CULVERT_HALVES_MAX % LANES == 0, "the last lanes have room");

static void widen(const culvert_halves_t *halves, const void *array, float *restrict values)
{
    const size_t count = halves->count;
    uint16_t bits[CULVERT_HALVES_MAX];
    memcpy(bits, array, count * sizeof *bits);
    memset(bits + count, 0, (-count % LANES) * sizeof *bits);
    if (halves->reduction->element == CULVERT_ELEMENT_FLOAT16) {
        EACH_LANE(count, i)
        {
            values[i] = culvert_float16_widen(bits[i]);
        }
    } else {
        EACH_LANE(count, i)
        {
            values[i] = culvert_bfloat16_widen(bits[i]);
        }
    }
}

void culvert_halves_add(culvert_halves_t *halves, const void *array, bool is_first)
{
    const size_t count = halves->count;
    float *totals = halves->totals;
    float values[CULVERT_HALVES_MAX];
    widen(halves, array, is_first ? totals : values);
    if (is_first) {
        return;
    }
    switch (halves->reduction->op) {
    case CULVERT_OP_SUM:
        EACH_LANE(count, i)
        {
            totals[i] += values[i];
        }
        break;
    case CULVERT_OP_PROD:
        EACH_LANE(count, i)
        {
            totals[i] *= values[i];
        }
        break;
    case CULVERT_OP_MIN:
        EACH_LANE(count, i)
        {
            totals[i] = values[i] < totals[i] ? values[i] : totals[i];
        }
        break;
    default:
        EACH_LANE(count, i)
        {
            totals[i] = totals[i] < values[i] ? values[i] : totals[i];
        }
    }
}

void culvert_halves_round(const culvert_halves_t *halves, void *array)
{
    const size_t count = halves->count;
    uint16_t bits[CULVERT_HALVES_MAX];
    if (halves->reduction->element == CULVERT_ELEMENT_FLOAT16) {
        EACH_LANE(count, i)
        {
            bits[i] = culvert_float16_round(halves->totals[i]);
        }
    } else {
        EACH_LANE(count, i)
        {
            bits[i] = culvert_bfloat16_round(halves->totals[i]);
        }
    }
    memcpy(array, bits, count * sizeof *bits);
}

static void combine(const culvert_reduction_t *reduction, uintptr_t left, uintptr_t right,
                    uint64_t count)
{
    culvert_halves_t halves = {.reduction = reduction};
    for (uint64_t done = 0; done < count; done += CULVERT_HALVES_MAX) {
        halves.count = culvert_min(count - done, CULVERT_HALVES_MAX);
        culvert_halves_add(&halves, (const uint16_t *)left + done, true);
        culvert_halves_add(&halves, (const uint16_t *)right + done, false);
        culvert_halves_round(&halves, (uint16_t *)right + done);
    }
}

void culvert_halves_describe(culvert_reduction_t *reduction, culvert_element_t element,
                             culvert_op_t op)
{
    *reduction = (culvert_reduction_t){.size = sizeof(uint16_t),
                                       .extent = sizeof(uint16_t),
                                       .commutative = true,
                                       .has_kernel = true,
                                       .is_half = true,
                                       .element = element,
                                       .op = op,
                                       .combine = combine};
}
