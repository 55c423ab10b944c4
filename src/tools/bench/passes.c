#include "tools/bench/passes.h"

#include "tools/common/times.h"

#include <stdlib.h>

void order_rows(size_t *order, size_t rows, size_t pass, size_t passes)
{
    unsigned short state[3] = {(unsigned short)pass, (unsigned short)pass, (unsigned short)pass};
    for (size_t row = 0; row < rows; row++) {
        const size_t place = pass + 1 < passes ? (size_t)nrand48(state) % (row + 1) : row;
        order[row] = place < row ? order[place] : row;
        order[place] = row;
    }
}

/* Where passes fall on two levels, a median would jump from one to the other. Sorts the times. */
static double mean_of_middle_half(double *times, size_t count)
{
    sort_times(times, count);
    const size_t dropped = (count + 1) / 4;
    double sum = 0;
    for (size_t i = dropped; i < count - dropped; i++) {
        sum += times[i];
    }
    return sum / (double)(count - 2 * dropped);
}

summary_t summarise(const result_t *results, size_t passes)
{
    double times[MOST_PASSES] = {0};
    double floors[MOST_PASSES] = {0};
    result_t typical = results[0];
    for (size_t pass = 0; pass < passes; pass++) {
        times[pass] = results[pass].microseconds;
        floors[pass] = results[pass].floor;
        typical.right &= results[pass].right;
    }
    typical.microseconds = mean_of_middle_half(times, passes);
    typical.floor = mean_of_middle_half(floors, passes);
    return (summary_t){typical, times[0], times[passes - 1]};
}
