/* The outcome in words: for the user, and as a file of MCA parameters. */
#ifndef CULVERT_TUNE_RESULTS_H
#define CULVERT_TUNE_RESULTS_H

#include "tools/tune/job.h"

#include <stdio.h>

/* Every line begins with `margin`. */
void results_print(FILE *stream, const char *margin, const job_t *job, const outcome_t *outcome);
void results_print_file(FILE *stream, const job_t *job, const outcome_t *outcome);

#endif
