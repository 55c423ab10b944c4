/* Counts the bytes that kernels and copies move between GPUs, and to and from the host. */
#include "sim.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t traffic[SIM_HOST + 1][SIM_HOST + 1];

int sim_traffic_end(const sim_region_t *region)
{
    return region != NULL && region->memory != NULL ? region->memory->gpu : SIM_HOST;
}

void sim_traffic_add(int from, int to, uint64_t bytes)
{
    __atomic_fetch_add(&traffic[from][to], from != to ? bytes : 0, __ATOMIC_RELAXED);
}

uint64_t culvert_sim_traffic(int from, int to)
{
    return __atomic_load_n(&traffic[from < 0 ? SIM_HOST : from][to < 0 ? SIM_HOST : to],
                           __ATOMIC_RELAXED);
}

static void print_end(FILE *file, int end)
{
    if (end == SIM_HOST) {
        fputs("host ", file);
    } else {
        fprintf(file, "%d ", end);
    }
}

/* Each line is one write, so the processes of a job can share the file. */
__attribute__((destructor)) static void write_traffic(void)
{
    const char *path = getenv("CULVERT_SIM_TRAFFIC");
    if (path == NULL || *path == '\0' || !sim_settings.initialised) {
        return;
    }
    FILE *file = fopen(path, "ae");
    if (file == NULL) {
        dprintf(STDERR_FILENO, "simulated CUDA driver: CULVERT_SIM_TRAFFIC=%s: %m\n", path);
        return;
    }
    for (int from = 0; from <= SIM_HOST; from++) {
        for (int to = 0; to <= SIM_HOST; to++) {
            const uint64_t bytes = culvert_sim_traffic(from, to);
            if (bytes > 0) {
                print_end(file, from);
                print_end(file, to);
                fprintf(file, "%" PRIu64 "\n", bytes);
                fflush(file);
            }
        }
    }
    fclose(file);
}
