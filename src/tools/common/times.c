#include "tools/common/times.h"

#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

void sort_times(double *times, size_t count)
{
    qsort(times, count, sizeof times[0], compare);
}
