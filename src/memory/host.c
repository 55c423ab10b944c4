#include "memory/host.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The heap's start never moves, and the stack never shrinks, so these hold for good. */
static struct {
    uintptr_t heap;
    const uintptr_t *heap_end;
    uintptr_t stack_low;
    uintptr_t stack_high;
} ranges;

_Thread_local culvert_host_range_t culvert_vouched_for[2];

void culvert_host_ranges_init(void)
{
    /* This is what glibc's sbrk(0) returns. UCX intercepts that call, which makes it slow. */
    ranges.heap_end = dlsym(RTLD_DEFAULT, "__curbrk");
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL) {
        return;
    }
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        char *rest = NULL;
        const uintptr_t low = strtoull(line, &rest, 16);
        const char *name = strpbrk(rest, "/[");
        if (name != NULL && strcmp(name, "[heap]\n") == 0 && ranges.heap == 0) {
            ranges.heap = low;
        } else if (name != NULL && strcmp(name, "[stack]\n") == 0) {
            ranges.stack_low = low;
            ranges.stack_high = strtoull(rest + 1, NULL, 16);
        }
    }
    free(line);
    fclose(maps);
}

bool culvert_is_heap_or_stack(uintptr_t address)
{
    return (address >= ranges.stack_low && address < ranges.stack_high) ||
           (ranges.heap != 0 && ranges.heap_end != NULL && address >= ranges.heap &&
            address < __atomic_load_n(ranges.heap_end, __ATOMIC_RELAXED));
}
