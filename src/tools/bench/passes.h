/*
 * A machine's speed drifts, and a row can be slowed by the one before it. So the rows can be timed
 * in several passes, each in another order. This needs neither MPI nor a GPU.
 */
#ifndef CULVERT_BENCH_PASSES_H
#define CULVERT_BENCH_PASSES_H

#include <stdbool.h>
#include <stddef.h>

#define MOST_PASSES 100

typedef struct {
    double microseconds;
    double floor; /* 0: none */
    int ranks;
    bool right;
} result_t;

/* A row over all its passes. */
typedef struct {
    result_t typical;
    double fastest;
    double slowest;
} summary_t;

/* The same on every rank. The last pass is in the given order, so rows are printed as they end. */
void order_rows(size_t *order, size_t rows, size_t pass, size_t passes);
summary_t summarise(const result_t *results, size_t passes);

#endif
