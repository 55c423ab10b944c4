/* Many small messages at once, from one buffer into another. */
#ifndef CULVERT_TEST_WINDOW_H
#define CULVERT_TEST_WINDOW_H

#include "harness.h"

#define LAUNCHES "pml_culvert_launches"
#define WINDOW 52
/* Message i starts at i * SPACING. Its size and alignment vary, and if `strided`, its shape. */
#define SPACING (48 * KIB)

void post_window(const buffer_t *buffer, bool sends, int peer, bool strided,
                 MPI_Request requests[WINDOW]);
/* Its sender filled its buffer with the seed `from`, and this one held only guard bytes. */
void check_window(const buffer_t *in, int from, bool strided);
/* By a strided message to itself, which changes the first bytes of `in`. */
void load_kernels(const buffer_t *out, const buffer_t *in);

#endif
