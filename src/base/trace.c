#include "base/trace.h"

#include <stddef.h>

/* A minimal installation of the CUDA toolkit lacks the header. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

static nvtxEventAttributes_t named(const char *name)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};
}

culvert_tracer_t *culvert_tracer_find(void)
{
    return (culvert_tracer_t *)nvtxDomainCreateA("Culvert");
}

culvert_trace_t culvert_trace_begin(culvert_tracer_t *tracer, const char *name)
{
    const nvtxEventAttributes_t event = named(name);
    return nvtxDomainRangeStartEx((nvtxDomainHandle_t)tracer, &event);
}

void culvert_trace_end(culvert_tracer_t *tracer, culvert_trace_t trace, const char *outcome)
{
    const nvtxEventAttributes_t event = named(outcome);
    nvtxDomainMarkEx((nvtxDomainHandle_t)tracer, &event);
    nvtxDomainRangeEnd((nvtxDomainHandle_t)tracer, trace);
}
#else
culvert_tracer_t *culvert_tracer_find(void)
{
    return NULL;
}

culvert_trace_t culvert_trace_begin(culvert_tracer_t *tracer, const char *name)
{
    (void)tracer, (void)name;
    return 0;
}

void culvert_trace_end(culvert_tracer_t *tracer, culvert_trace_t trace, const char *outcome)
{
    (void)tracer, (void)trace, (void)outcome;
}
#endif
