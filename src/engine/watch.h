/*
 * A small download arrives some microseconds before the driver says so. Its target is first filled
 * with a marker, and once no byte holds that, all have arrived. If the data itself holds it, the
 * driver has the last word. Private to the engine.
 */
#ifndef CULVERT_ENGINE_WATCH_H
#define CULVERT_ENGINE_WATCH_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define CULVERT_MOST_WATCHED 64
#define CULVERT_UNWRITTEN 0xd7

static inline void culvert_watch_mark(void *target, uint64_t bytes)
{
    memset(target, CULVERT_UNWRITTEN, bytes);
}

static inline bool culvert_watch_has_arrived(const void *target, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes; i++) {
        if (__atomic_load_n((const uint8_t *)target + i, __ATOMIC_ACQUIRE) == CULVERT_UNWRITTEN) {
            return false;
        }
    }
    return true;
}

#endif
