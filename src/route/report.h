/* A job's tally, as a table for people or as JSON. The JSON's keys are a promise to users. */
#ifndef CULVERT_ROUTE_REPORT_H
#define CULVERT_ROUTE_REPORT_H

#include "route/tally.h"

#include <stdio.h>

#define CULVERT_OTHER_JOB UINT64_MAX

/* The messages between two ranks that took one path. */
typedef struct {
    unsigned long long from; /* or CULVERT_OTHER_JOB */
    unsigned long long to;
    unsigned long long path;
    culvert_volume_t volume;
} culvert_flow_t;

typedef struct {
    unsigned ranks;
    bool aborted; /* then the figures are those of `rank` alone, which called MPI_Abort */
    unsigned rank;
    unsigned long long launches;
    unsigned long long owners_found;
    unsigned long long nccl_calls;
    const culvert_tally_t *tally;
    const culvert_flow_t *flows; /* NULL unless they were asked for */
    size_t flow_count;
    const char *notes; /* whole lines */
} culvert_report_t;

void culvert_report_table(const culvert_report_t *report, FILE *stream);
void culvert_report_json(const culvert_report_t *report, FILE *stream);

#endif
