#include "memory/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The heap's start never moves, and the stack never shrinks, so these hold for good. */
static struct {
    uintptr_t heap;
    uintptr_t stack_low;
    uintptr_t stack_high;
} ranges;

void culvert_host_ranges_init(void)
{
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
    /* sbrk(0) makes no system call. It gives -1 on failure, which as a signed number is below all.
     */
    return (address >= ranges.stack_low && address < ranges.stack_high) ||
           (ranges.heap != 0 && address >= ranges.heap && (intptr_t)address < (intptr_t)sbrk(0));
}
