#include "tools/info/finding.h"

#include <stdio.h>
#include <string.h>

void finding_explain(finding_t *finding, const char *cause, const char *cure)
{
    const char *end = strstr(cause, ". ");
    snprintf(finding->cause, sizeof finding->cause, "%.*s",
             (int)(end != NULL ? (size_t)(end - cause) : strlen(cause)), cause);
    snprintf(finding->cure, sizeof finding->cure, "%s", end != NULL ? end + 2 : cure);
}

bool finding_conclude(finding_t *finding, culvert_status_t status, const char *cure)
{
    finding->works = answer_of(status == CULVERT_OK);
    if (status != CULVERT_OK) {
        finding_explain(finding, culvert_cause(), cure);
    }
    return status == CULVERT_OK;
}
