#include "coll/buffer_info.h"

#include <string.h>

/* So many elements keep a slice aligned, and are too few to be worth sharing between GPUs. */
#define SLICE_UNIT 1024

static culvert_reason_t checked(uint8_t reason)
{
    return reason < CULVERT_REASON_COUNT ? reason : CULVERT_REASON_EXPORT_FAILED;
}

static culvert_reason_t refusal_of(const culvert_buffer_info_t *info)
{
    return culvert_max(checked(info->refusal[CULVERT_SOURCES]),
                       checked(info->refusal[CULVERT_TARGETS]));
}

/* The first member of each GPU, unless another has buffers that only it can reach. */
static void choose_executor(culvert_agreement_t *agreement, int first)
{
    const culvert_buffer_info_t *const *of = agreement->of;
    uint64_t sharing = 0;
    int executor = first;
    for (int member = first; member < agreement->members; member++) {
        if (of[member]->veto == CULVERT_REASON_NONE &&
            memcmp(&of[member]->gpu, &of[first]->gpu, sizeof(culvert_uuid_t)) == 0) {
            sharing |= UINT64_C(1) << member;
            const bool better = refusal_of(of[executor]) == CULVERT_REASON_NONE &&
                                refusal_of(of[member]) != CULVERT_REASON_NONE;
            executor = better ? member : executor;
        }
    }
    agreement->executors |= UINT64_C(1) << executor;
    for (; sharing != 0; sharing &= sharing - 1) {
        const int member = __builtin_ctzll(sharing);
        const bool pulls = !agreement->reduces && of[member]->pulls &&
                           refusal_of(of[executor]) == CULVERT_REASON_NONE;
        agreement->executor_of[member] = (int8_t)(pulls ? member : executor);
        agreement->executors |= (uint64_t)pulls << member;
    }
}

void culvert_agree(culvert_agreement_t *agreement)
{
    culvert_reason_t veto = CULVERT_REASON_NONE;
    agreement->opted_out = false;
    agreement->executors = 0;
    memset(agreement->executor_of, -1, sizeof agreement->executor_of);
    for (int member = 0; member < agreement->members; member++) {
        const culvert_buffer_info_t *info = agreement->of[member];
        agreement->opted_out |= info->opted_out;
        veto = culvert_max(veto, checked(info->veto));
        if (info->veto == CULVERT_REASON_NONE && agreement->executor_of[member] < 0) {
            choose_executor(agreement, member);
        }
    }
    agreement->any_gpu = agreement->executors != 0;
    agreement->one_gpu =
        veto == CULVERT_REASON_NONE && __builtin_popcountll(agreement->executors) == 1;
    agreement->obstacle = veto;
    for (int member = 0; veto == CULVERT_REASON_NONE && member < agreement->members; member++) {
        if (!agreement->one_gpu || agreement->executor_of[member] != member) {
            agreement->obstacle =
                culvert_max(agreement->obstacle, refusal_of(agreement->of[member]));
        }
    }
    if (agreement->opted_out ||
        (agreement->reduces && agreement->obstacle != CULVERT_REASON_NONE)) {
        agreement->executors = 0;
    }
}

static bool reaches(const culvert_agreement_t *agreement, int executor, int member, int side)
{
    const culvert_buffer_info_t *info = agreement->of[member];
    return info->veto == CULVERT_REASON_NONE &&
           (member == executor || info->refusal[side] == CULVERT_REASON_NONE);
}

int culvert_executor_for(const culvert_agreement_t *agreement, int from, int to)
{
    const uint64_t bytes = agreement->of[from]->blocks[to][CULVERT_SOURCES].bytes;
    const int executor = (int)agreement->executor_of[to];
    return bytes > 0 && bytes == agreement->of[to]->blocks[from][CULVERT_TARGETS].bytes &&
                   reaches(agreement, executor, from, CULVERT_SOURCES) &&
                   reaches(agreement, executor, to, CULVERT_TARGETS)
               ? executor
               : -1;
}

culvert_elements_t culvert_slice_of(const culvert_agreement_t *agreement, int executor)
{
    const uint64_t count = agreement->of[executor]->count;
    const uint64_t index =
        __builtin_popcountll(agreement->executors & ((UINT64_C(1) << executor) - 1));
    const uint64_t share = culvert_round_up(
        culvert_divide_up(count, __builtin_popcountll(agreement->executors)), SLICE_UNIT);
    const uint64_t first = culvert_min(index * share, count);
    return (culvert_elements_t){first, culvert_min(share, count - first)};
}
