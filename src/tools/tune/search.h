/*
 * What culvert-tune decides. It knows the machine only through a stopwatch, so the same times give
 * the same result: on every rank, and in a unit test.
 *
 * Each knob is turned one step at a time for as long as that helps. The value reached is then timed
 * against the old one again, and at the end so is the whole set against the settings of the start.
 * Time that is then left goes to the knobs that ran out of theirs.
 */
#ifndef CULVERT_TUNE_SEARCH_H
#define CULVERT_TUNE_SEARCH_H

#include "tools/tune/knobs.h"

#define MOST_REPEATS 5
/* A value is kept if it takes at most this share of the time, over all its rows together, */
#define REQUIRED_RATIO 0.97
/* and no row takes more than this, which is as alike as two timings of one thing are. */
#define SAME_RATIO 1.02

typedef struct stopwatch stopwatch_t;

struct stopwatch {
    /* Microseconds, or 0 if the timing might not end by the deadline. */
    double (*time)(stopwatch_t *self, const settings_t *settings, task_t task, double deadline);
    /* Tells what comes next. KNOB_COUNT is the check of the whole set. */
    void (*announce)(stopwatch_t *self, knob_id_t knob);
    double now; /* seconds since the start, which `time` advances */
};

/* Timings of two settings, taken in turn. */
typedef struct {
    int rows;
    int repeats;
    task_t tasks[MOST_ROWS];
    double before[MOST_ROWS][MOST_REPEATS];
    double after[MOST_ROWS][MOST_REPEATS];
} comparison_t;

typedef enum {
    VERDICT_IRRELEVANT,
    VERDICT_NO_TIME,
    VERDICT_NO_GAIN,
    VERDICT_SLOWER_SOMEWHERE,
    VERDICT_FASTER
} verdict_t;

typedef struct {
    settings_t before;
    settings_t after;
    verdict_t verdicts[KNOB_COUNT];
    comparison_t evidence[KNOB_COUNT]; /* of those that are faster, from the last check */
} outcome_t;

double median_of(const double *values, int count);
/* One row's time after, over its time before. */
double row_ratio(const comparison_t *comparison, int row);
verdict_t judge(const comparison_t *comparison);

void search(stopwatch_t *stopwatch, const job_shape_t *shape, const settings_t *start,
            double seconds, outcome_t *outcome);

#endif
