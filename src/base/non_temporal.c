#include "base/non_temporal.h"

#include "base/util.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

#define LINE 64
#define PAGE 4096
/* The processor's prefetchers stop at the end of a page, so several are read at once. */
#define BATCH ((size_t)4 * PAGE)

static void copy_batch(char *target, const char *source)
{
    for (size_t first = 0; first < PAGE; first += LINE) {
        for (size_t line = first; line < BATCH; line += PAGE) {
#pragma GCC unroll 4
            for (size_t i = 0; i < LINE; i += sizeof(__m128i)) {
                _mm_stream_si128((void *)(target + line + i),
                                 _mm_loadu_si128((const void *)(source + line + i)));
            }
        }
    }
}

void culvert_copy_non_temporal(void *target, const void *source, size_t bytes)
{
    size_t done = culvert_min(bytes, -(uintptr_t)target % LINE);
    memcpy(target, source, done);
    for (; bytes - done >= BATCH; done += BATCH) {
        copy_batch((char *)target + done, (const char *)source + done);
    }
    /* No later store, such as a request's completion, may be seen before these. */
    _mm_sfence();
    memcpy((char *)target + done, (const char *)source + done, bytes - done);
}
#else
void culvert_copy_non_temporal(void *target, const void *source, size_t bytes)
{
    memcpy(target, source, bytes);
}
#endif
