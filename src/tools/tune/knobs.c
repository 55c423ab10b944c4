#include "tools/tune/knobs.h"

#include "base/util.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
/* As docs/parameters.md gives them. */
#define TEAMS_PER_TREE_LIMIT 8
#define FIRST_USE_SCALE_OF_VMM 16

#define PROBE(name, who, kind, ...)                                                                \
    {                                                                                              \
        .work = #name, .party = PARTY_##who, .memory = MEMORY_##kind, __VA_ARGS__                  \
    }

const knob_t knobs[KNOB_COUNT] = {
    [KNOB_ONE_EXECUTOR] = {.framework = "pml",
                           .name = "one_executor",
                           .needs = "a rank that shares rank 0's GPU",
                           .values = {0, 1},
                           .sizes = {16 * KIB, 256 * KIB},
                           .probes = {PROBE(pingpong, SAME_GPU, DEVICE),
                                      PROBE(stream, SAME_GPU, DEVICE)}},
    /* Small messages from the default pool are always uploaded, since nobody can map it. */
    [KNOB_COPY_ENGINE_UPLOADS] = {.framework = "pml",
                                  .name = "copy_engine_uploads",
                                  .needs = "two ranks",
                                  .values = {0, 1},
                                  .sizes = {8, 4 * KIB},
                                  .probes = {PROBE(pingpong, SAME_NODE, DEVICE),
                                             PROBE(pingpong, SAME_NODE, POOL),
                                             PROBE(pingpong, OTHER_NODE, DEVICE)}},
    [KNOB_EAGER_LIMIT] = {.framework = "pml",
                          .name = "eager_limit",
                          .needs = "two ranks",
                          .values = {256, 256 * KIB},
                          .probes = {PROBE(pingpong, SAME_NODE, DEVICE),
                                     PROBE(stream, SAME_NODE, DEVICE),
                                     PROBE(pingpong, SAME_NODE, POOL),
                                     PROBE(pingpong, SAME_NODE, HOST),
                                     PROBE(pingpong, OTHER_NODE, DEVICE),
                                     PROBE(pingpong, OTHER_NODE, HOST)}},
    [KNOB_STAGING_LIMIT] = {.framework = "coll",
                            .name = "staging_limit",
                            .needs = "two ranks",
                            .values = {64, MIB},
                            .probes = {PROBE(bcast, ALL, DEVICE), PROBE(reduce, ALL, DEVICE),
                                       PROBE(bcast, ALL, DEVICE, .form = CULVERT_FORM_NON_BLOCKING),
                                       PROBE(allreduce, TEAMS, DEVICE), PROBE(bcast, ALL, HOST),
                                       PROBE(reduce, ALL, HOST)}},
    [KNOB_FIRST_USE_LIMIT] = {.framework = "pml",
                              .name = "first_use_limit",
                              .needs = "another rank on rank 0's node",
                              .values = {16 * KIB, 4 * MIB},
                              .probes = {PROBE(fresh, SAME_NODE, DEVICE),
                                         PROBE(fresh, SAME_NODE, VMM_FD,
                                               .scale = FIRST_USE_SCALE_OF_VMM)}},
    [KNOB_TREE_LIMIT] =
        {.framework = "coll",
         .name = "tree_limit",
         .needs = "several nodes",
         .values = {2 * KIB, 4 * MIB},
         .probes = {PROBE(allreduce, TEAMS, DEVICE), PROBE(bcast, TEAMS, DEVICE),
                    PROBE(allreduce, TEAMS, DEVICE, .form = CULVERT_FORM_NON_BLOCKING),
                    PROBE(allreduce, TEAMS, HOST, .form = CULVERT_FORM_NON_BLOCKING)}},
    [KNOB_PIPELINE_SIZE] = {.framework = "pml",
                            .name = "pipeline_size",
                            .needs = "messages that are staged",
                            .values = {32 * KIB, 8 * MIB},
                            .sizes = {MIB, 16 * MIB},
                            .probes = {PROBE(pingpong, STAGED, DEVICE)}},
    [KNOB_PIPELINE_DEPTH] = {.framework = "pml",
                             .name = "pipeline_depth",
                             .needs = "messages that are staged",
                             .values = {1, 32},
                             .sizes = {4 * MIB, 16 * MIB},
                             .probes = {PROBE(pingpong, STAGED, DEVICE)}},
    [KNOB_SEGMENT_SIZE] = {.framework = "coll",
                           .name = "segment_size",
                           .needs = "several nodes",
                           .values = {256 * KIB, 16 * MIB},
                           .sizes = {4 * MIB, 16 * MIB},
                           .probes = {PROBE(allreduce, TEAMS, DEVICE),
                                      PROBE(bcast, TEAMS, DEVICE)}},
    [KNOB_PEER_KERNEL_LIMIT] = {.framework = "pml",
                                .name = "peer_kernel_limit",
                                .needs = "a rank on another GPU of rank 0's node",
                                .values = {16 * KIB, 16 * MIB},
                                .probes = {PROBE(pingpong, OTHER_GPU, DEVICE),
                                           PROBE(stream, OTHER_GPU, DEVICE)}},
    [KNOB_NCCL] = {.framework = "coll",
                   .name = "nccl",
                   .needs = "NCCL, and a GPU for each rank",
                   .values = {0, 1},
                   .sizes = {MIB, 64 * MIB},
                   .probes = {PROBE(allreduce, NCCL, DEVICE), PROBE(allgather, NCCL, DEVICE)}}};

static bool can_run(const probe_t *probe, const job_shape_t *shape)
{
    if (probe->work == NULL || (probe->memory == MEMORY_HOST && !shape->host)) {
        return false;
    }
    return probe->party < PARTY_ALL     ? shape->partners[probe->party] != 0
           : probe->party == PARTY_NCCL ? shape->nccl
                                        : probe->party == PARTY_ALL || shape->teams > 1;
}

bool knob_matters(knob_id_t knob, const job_shape_t *shape)
{
    bool any = false;
    for (int i = 0; i < MOST_PROBES; i++) {
        any |= can_run(&knobs[knob].probes[i], shape);
    }
    return any;
}

bool knob_step(knob_id_t knob, uint64_t value, bool upwards, uint64_t *next)
{
    bool found = false;
    for (uint64_t candidate = knobs[knob].values.lowest; candidate <= knobs[knob].values.highest;
         candidate = culvert_max(2 * candidate, 1)) {
        if (upwards ? candidate > value && !found : candidate < value) {
            *next = candidate;
            found = true;
        }
    }
    return found;
}

/* Both ends and some sizes between, in whole floats and ascending order. */
static int spread_sizes(uint64_t first, uint64_t last, uint64_t *sizes)
{
    first = culvert_round_up(first, sizeof(float));
    last = culvert_max(last / sizeof(float) * sizeof(float), first);
    unsigned shift = 2;
    while (last >> shift * (MOST_SIZES - 1) > first) {
        shift++;
    }
    int count = 0;
    sizes[count++] = first;
    for (int i = MOST_SIZES - 2; i >= 0; i--) {
        const uint64_t size = (last >> shift * i) / sizeof(float) * sizeof(float);
        if (size > first) {
            sizes[count++] = size;
        }
    }
    return count;
}

int knob_tasks(knob_id_t knob, uint64_t one, uint64_t other, const job_shape_t *shape,
               task_t *tasks)
{
    const knob_t *row = &knobs[knob];
    /* The user may have started from a limit that no buffer could reach. */
    const uint64_t high = culvert_min(culvert_max(one, other), 4 * row->values.highest);
    const uint64_t teams =
        knob == KNOB_TREE_LIMIT ? culvert_divide_up(shape->teams, TEAMS_PER_TREE_LIMIT) : 1;
    int count = 0;
    for (const probe_t *probe = row->probes; probe < row->probes + MOST_PROBES; probe++) {
        if (!can_run(probe, shape)) {
            continue;
        }
        uint64_t sizes[MOST_SIZES];
        const uint64_t scale = teams * culvert_max(probe->scale, 1);
        const int size_count =
            row->sizes.highest > 0
                ? spread_sizes(row->sizes.lowest, row->sizes.highest, sizes)
                : spread_sizes((culvert_min(one, other) + 1) * scale, high * scale, sizes);
        for (int i = 0; i < size_count; i++) {
            tasks[count++] = (task_t){probe, sizes[i]};
        }
    }
    return count;
}
