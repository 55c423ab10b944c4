/* What is known of one capability: what the machine claims, and what happened when it was tried. */
#ifndef CULVERT_INFO_FINDING_H
#define CULVERT_INFO_FINDING_H

#include "base/status.h"

#include <stdbool.h>

/* The version of the JSON's keys. New keys do not change it. */
#define INFO_FORMAT 1

typedef enum {
    ANSWER_UNKNOWN, /* nothing claims it either way, or it was not tried */
    ANSWER_NO,
    ANSWER_YES
} answer_t;

typedef struct {
    answer_t claimed;
    answer_t works;
    char cause[CULVERT_CAUSE_BYTES]; /* empty if nothing is wrong */
    char cure[CULVERT_CAUSE_BYTES];
} finding_t;

static inline answer_t answer_of(bool yes)
{
    return yes ? ANSWER_YES : ANSWER_NO;
}

/* The library gives a cure as the second sentence of a cause. `cure` serves if there is none. */
void finding_explain(finding_t *finding, const char *cause, const char *cure);
/* Takes the outcome of a trial, and the recorded cause of its failure. Returns whether it works. */
bool finding_conclude(finding_t *finding, culvert_status_t status, const char *cure);

#endif
