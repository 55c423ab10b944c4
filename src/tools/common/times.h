/* Sorting of measured times. This needs neither MPI nor a GPU. */
#ifndef CULVERT_TOOLS_TIMES_H
#define CULVERT_TOOLS_TIMES_H

#include <stddef.h>

/* The shortest first. */
void sort_times(double *times, size_t count);

#endif
