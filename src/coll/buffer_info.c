#include "coll/buffer_info.h"

#include <string.h>

/* So many elements keep a slice aligned, and are too few to be worth sharing between GPUs. */
#define SLICE_UNIT 1024
/* Below this for each, relays would only add mappings. */
#define SMALLEST_RELAYED_SLICE (64 * UINT64_C(1024))

static culvert_reason_t checked(uint8_t reason)
{
    return reason < CULVERT_REASON_COUNT ? reason : CULVERT_REASON_EXPORT_FAILED;
}

static culvert_reason_t refusal_of(const culvert_buffer_info_t *info)
{
    return culvert_max(checked(info->refusal[CULVERT_SOURCES]),
                       checked(info->refusal[CULVERT_TARGETS]));
}

static bool is_same_gpu(const culvert_buffer_info_t *a, const culvert_buffer_info_t *b)
{
    return memcmp(&a->gpu, &b->gpu, sizeof a->gpu) == 0;
}

/* The first member of each GPU, unless another has buffers that only it can reach. */
static void choose_executor(culvert_agreement_t *agreement, int first)
{
    const culvert_buffer_info_t *const *of = agreement->of;
    uint64_t sharing = 0;
    int executor = first;
    for (int member = first; member < agreement->members; member++) {
        if (of[member]->veto == CULVERT_REASON_NONE && is_same_gpu(of[member], of[first])) {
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

static bool reaches(const culvert_agreement_t *agreement, int executor, int member, int side)
{
    const culvert_buffer_info_t *info = agreement->of[member];
    return info->veto == CULVERT_REASON_NONE &&
           (member == executor || info->refusal[side] == CULVERT_REASON_NONE) &&
           !culvert_members_contain(agreement->of[executor]->unreachable, member);
}

static uint64_t find_relays(const culvert_agreement_t *agreement)
{
    const culvert_buffer_info_t *const *of = agreement->of;
    int sender = 0;
    while (sender < agreement->members - 1 && of[sender]->side[CULVERT_SOURCES].bytes == 0) {
        sender++;
    }
    const uint64_t bytes = of[sender]->side[CULVERT_SOURCES].bytes;
    uint64_t relays = 0;
    for (int member = 0; member < agreement->members; member++) {
        const bool receives = of[member]->side[CULVERT_SOURCES].bytes == 0 &&
                              of[member]->blocks[sender][CULVERT_TARGETS].bytes == bytes &&
                              of[sender]->blocks[member][CULVERT_SOURCES].bytes == bytes;
        if (of[member]->veto != CULVERT_REASON_NONE ||
            refusal_of(of[member]) != CULVERT_REASON_NONE || (member != sender && !receives)) {
            return 0;
        }
        if (!is_same_gpu(of[member], of[sender])) {
            relays |= UINT64_C(1) << agreement->executor_of[member];
        }
    }
    const uint64_t count = __builtin_popcountll(relays);
    return count > 1 && bytes / count >= SMALLEST_RELAYED_SLICE ? relays : 0;
}

uint64_t culvert_block_bytes(const culvert_agreement_t *agreement, int from, int to)
{
    const uint64_t bytes = agreement->of[from]->blocks[to][CULVERT_SOURCES].bytes;
    return bytes == agreement->of[to]->blocks[from][CULVERT_TARGETS].bytes ? bytes : 0;
}

bool culvert_members_take_turns(const culvert_agreement_t *agreement)
{
    for (int member = 1; member < agreement->members; member++) {
        for (int other = 0; agreement->of[member]->sliced && other < member; other++) {
            if (is_same_gpu(agreement->of[member], agreement->of[other])) {
                return true;
            }
        }
    }
    return false;
}

/* Whether some block can be mapped at neither end, so that its message would be bounced. */
static bool has_unmappable_block(const culvert_agreement_t *agreement)
{
    for (int from = 0; from < agreement->members; from++) {
        for (int to = 0; agreement->of[from]->refusal[CULVERT_SOURCES] != CULVERT_REASON_NONE &&
                         to < agreement->members;
             to++) {
            if (to != from && agreement->of[to]->refusal[CULVERT_TARGETS] != CULVERT_REASON_NONE &&
                culvert_block_bytes(agreement, from, to) > 0) {
                return true;
            }
        }
    }
    return false;
}

void culvert_agree(culvert_agreement_t *agreement)
{
    culvert_reason_t veto = CULVERT_REASON_NONE;
    agreement->opted_out = false;
    uint64_t unreachable = 0;
    agreement->executors = 0;
    memset(agreement->executor_of, -1, sizeof agreement->executor_of);
    for (int member = 0; member < agreement->members; member++) {
        const culvert_buffer_info_t *info = agreement->of[member];
        agreement->opted_out |= info->opted_out;
        unreachable |= info->unreachable;
        veto = culvert_max(veto, checked(info->veto));
        if (info->veto == CULVERT_REASON_NONE && agreement->executor_of[member] < 0) {
            choose_executor(agreement, member);
        }
    }
    agreement->any_gpu = agreement->executors != 0;
    agreement->one_gpu =
        veto == CULVERT_REASON_NONE && __builtin_popcountll(agreement->executors) == 1;
    agreement->obstacle =
        veto == CULVERT_REASON_NONE && unreachable != 0 ? CULVERT_REASON_NO_PEER_ACCESS : veto;
    for (int member = 0; veto == CULVERT_REASON_NONE && member < agreement->members; member++) {
        if (!agreement->one_gpu || agreement->executor_of[member] != member) {
            agreement->obstacle =
                culvert_max(agreement->obstacle, refusal_of(agreement->of[member]));
        }
    }
    agreement->shares_scratch = agreement->obstacle != CULVERT_REASON_NONE &&
                                veto == CULVERT_REASON_NONE && unreachable == 0 &&
                                !agreement->opted_out &&
                                (agreement->reduces || has_unmappable_block(agreement));
    if (agreement->opted_out || agreement->shares_scratch ||
        (agreement->reduces && agreement->obstacle != CULVERT_REASON_NONE)) {
        agreement->executors = 0;
    }
    agreement->relays =
        !agreement->reduces && unreachable == 0 && __builtin_popcountll(agreement->executors) > 2
            ? find_relays(agreement)
            : 0;
}

uint64_t culvert_executors_for(const culvert_agreement_t *agreement, int from, int to)
{
    const int executor = (int)agreement->executor_of[to];
    if (executor < 0 || agreement->shares_scratch ||
        culvert_block_bytes(agreement, from, to) == 0 ||
        !reaches(agreement, executor, from, CULVERT_SOURCES) ||
        !reaches(agreement, executor, to, CULVERT_TARGETS)) {
        return 0;
    }
    return agreement->relays != 0 ? agreement->relays : UINT64_C(1) << executor;
}

uint64_t culvert_elements_reduced(const culvert_agreement_t *agreement)
{
    uint64_t count = agreement->scatters ? 0 : agreement->of[0]->count;
    for (int member = 0; agreement->scatters && member < agreement->members; member++) {
        count += agreement->of[member]->kept;
    }
    return count;
}

culvert_elements_t culvert_slice_of(uint64_t count, uint64_t executors, int executor)
{
    const uint64_t index = __builtin_popcountll(executors & ((UINT64_C(1) << executor) - 1));
    const uint64_t share =
        culvert_round_up(culvert_divide_up(count, __builtin_popcountll(executors)), SLICE_UNIT);
    const uint64_t first = culvert_min(index * share, count);
    return (culvert_elements_t){first, culvert_min(share, count - first)};
}
