/* The running job: its shape, and a stopwatch on it. Every rank makes every call. */
#ifndef CULVERT_TUNE_JOB_H
#define CULVERT_TUNE_JOB_H

#include "tools/tune/search.h"

/* What the largest timing of a probe took in all, from which the next is foreseen. */
typedef struct {
    const probe_t *probe;
    uint64_t bytes;
    double seconds;
} cost_t;

typedef struct {
    stopwatch_t stopwatch;
    job_shape_t shape;
    settings_t settings; /* those in force */
    int rank;
    int ranks;
    int nodes;
    char host[72];
    char gpu[128];
    double seconds;
    uint64_t start;
    cost_t costs[KNOB_COUNT * MOST_PROBES];
    /* Of the progress line. */
    const char *activity;
    bool redraws;
    int second_shown;
} job_t;

/* The clock has been running since `start`, and there are `seconds` in all. */
void job_open(job_t *job, uint64_t start, double seconds, bool host_buffers);
void job_close(job_t *job);

#endif
