/*
 * Freed objects of one size, kept for the next use. In a process with threads, malloc usually takes
 * a lock, and that stalls until earlier stores to shared memory have landed. A list of all zeros is
 * empty. The caller serialises the calls.
 */
#ifndef CULVERT_BASE_FREE_LIST_H
#define CULVERT_BASE_FREE_LIST_H

#include <stdlib.h>

/* AddressSanitizer sees a use after free only if the object is freed. */
#ifdef __SANITIZE_ADDRESS__
#define CULVERT_FREE_LIST_MAX 0
#else
#define CULVERT_FREE_LIST_MAX 512
#endif

typedef struct {
    void *first; /* each holds the address of the next */
    int count;
} culvert_free_list_t;

/* NULL without memory. */
static inline void *culvert_free_list_get(culvert_free_list_t *list, size_t bytes)
{
    void **object = list->first;
    if (object == NULL) {
        return malloc(bytes);
    }
    list->first = *object;
    list->count--;
    return object;
}

static inline void culvert_free_list_put(culvert_free_list_t *list, void *object)
{
    if (list->count >= CULVERT_FREE_LIST_MAX) {
        free(object);
        return;
    }
    __builtin_memcpy(object, &list->first, sizeof list->first);
    list->first = object;
    list->count++;
}

static inline void culvert_free_list_clear(culvert_free_list_t *list)
{
    while (list->first != NULL) {
        void **object = list->first;
        list->first = *object;
        free(object);
    }
    list->count = 0;
}

#endif
