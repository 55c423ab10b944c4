/* NVTX ranges, in the domain "Culvert", for profilers such as Nsight Systems. Any thread may call
 * these, and a range may end on another thread than it began on. */
#ifndef CULVERT_BASE_TRACE_H
#define CULVERT_BASE_TRACE_H

#include <stdint.h>

typedef struct culvert_tracer culvert_tracer_t;
typedef uint64_t culvert_trace_t;

/* NULL unless a profiler is listening. It lasts as long as the process. */
culvert_tracer_t *culvert_tracer_find(void);
culvert_trace_t culvert_trace_begin(culvert_tracer_t *tracer, const char *name);
/* A range cannot be renamed, so its outcome is a mark at its end. */
void culvert_trace_end(culvert_tracer_t *tracer, culvert_trace_t trace, const char *outcome);

#endif
