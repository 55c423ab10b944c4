/*
 * Freed objects of one size, kept for the next use. In a process with threads, malloc takes a lock
 * for all but a few objects, and that waits for every store to shared memory before it. All zeros
 * is empty. The caller serialises the calls.
 */
#ifndef CULVERT_BASE_SPARES_H
#define CULVERT_BASE_SPARES_H

#include <stdlib.h>

/* AddressSanitizer sees a use after free only if the object is freed. */
#ifdef __SANITIZE_ADDRESS__
#define CULVERT_MOST_SPARES 0
#else
#define CULVERT_MOST_SPARES 512
#endif

typedef struct {
    void *first; /* each holds the address of the next */
    int count;
} culvert_spares_t;

/* NULL without memory. */
static inline void *culvert_spares_take(culvert_spares_t *spares, size_t bytes)
{
    void **object = spares->first;
    if (object == NULL) {
        return malloc(bytes);
    }
    spares->first = *object;
    spares->count--;
    return object;
}

static inline void culvert_spares_give(culvert_spares_t *spares, void *object)
{
    if (spares->count >= CULVERT_MOST_SPARES) {
        free(object);
        return;
    }
    __builtin_memcpy(object, &spares->first, sizeof spares->first);
    spares->first = object;
    spares->count++;
}

static inline void culvert_spares_free(culvert_spares_t *spares)
{
    while (spares->first != NULL) {
        void **object = spares->first;
        spares->first = *object;
        free(object);
    }
    spares->count = 0;
}

#endif
