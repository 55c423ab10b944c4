/* How a job learns why the PML does not start. The entry and the library each have a copy. */
#ifndef CULVERT_OMPI_REFUSAL_H
#define CULVERT_OMPI_REFUSAL_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CULVERT_REFUSAL_DELAY_SECONDS 10

/* Rank 0 speaks for all, and its failure ends the job. The others speak only if it did not fail.
 * Open MPI's help system would do this, but some builds lose its messages in an abort. */
static inline void culvert_ompi_explain_refusal(const char *cause)
{
    const char *rank = getenv("PMIX_RANK");
    if (rank != NULL && strcmp(rank, "0") != 0) {
        sleep(CULVERT_REFUSAL_DELAY_SECONDS);
    }
    dprintf(STDERR_FILENO, "culvert: cannot start: %s.\n", cause);
}

#endif
