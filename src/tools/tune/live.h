/* The parameters of the Culvert that this job runs on. A failure ends the job. */
#ifndef CULVERT_TUNE_LIVE_H
#define CULVERT_TUNE_LIVE_H

#include <stdbool.h>
#include <stdint.h>

/* False if the job does not run on Culvert. */
bool live_open(void);
/* A name has no prefix: "eager_limit". */
uint64_t live_get(const char *name);
/* Every rank calls it, with nothing pending. */
void live_set(const char *name, uint64_t value);

#endif
