#include "coll/plan.h"

#include <string.h>

/* A multiple of every element's size, and too little to be worth sharing between GPUs. */
#define SLICE_UNIT 4096

static culvert_reason_t checked(uint8_t reason)
{
    return reason < CULVERT_REASON_COUNT ? reason : CULVERT_REASON_EXPORT_FAILED;
}

/* The lowest rank of each GPU, unless another has buffers that only it can reach. */
static uint64_t choose_executors(const culvert_statement_t *statements, int ranks)
{
    uint64_t executors = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int holder = -1;
        for (uint64_t left = executors; left != 0 && holder < 0; left &= left - 1) {
            const int other = __builtin_ctzll(left);
            if (memcmp(&statements[other].gpu, &statements[rank].gpu, sizeof(culvert_uuid_t)) ==
                0) {
                holder = other;
            }
        }
        if (holder < 0) {
            executors |= UINT64_C(1) << rank;
        } else if (statements[holder].refusal == CULVERT_REASON_NONE &&
                   statements[rank].refusal != CULVERT_REASON_NONE) {
            executors ^= UINT64_C(1) << holder | UINT64_C(1) << rank;
        }
    }
    return executors;
}

culvert_plan_t culvert_plan(const culvert_statement_t *statements, int ranks)
{
    culvert_plan_t plan = {.executors = choose_executors(statements, ranks)};
    const uint64_t mapped = culvert_plan_mapped(&plan, UINT64_MAX);
    culvert_reason_t veto = CULVERT_REASON_NONE;
    culvert_reason_t refusal = CULVERT_REASON_NONE;
    culvert_reason_t bounce_refusal = CULVERT_REASON_NONE;
    for (int rank = 0; rank < ranks; rank++) {
        const culvert_statement_t *statement = &statements[rank];
        veto = culvert_max(veto, checked(statement->veto));
        if (statement->refusal != CULVERT_REASON_NONE && ((mapped >> rank) & 1)) {
            plan.bouncers |= UINT64_C(1) << rank;
            refusal = culvert_max(refusal, checked(statement->refusal));
            bounce_refusal = culvert_max(bounce_refusal, checked(statement->bounce_refusal));
        }
    }
    const bool vetoed = veto != CULVERT_REASON_NONE;
    const culvert_end_t end = {.device = true, .refusal = vetoed ? veto : refusal};
    plan.route =
        culvert_route(&(culvert_route_facts_t){.paths = CULVERT_ALL_PATHS,
                                               .same_process = ranks == 1 && !vetoed,
                                               .eager_refusal = CULVERT_REASON_NOT_APPLICABLE,
                                               .bounce_refusal = vetoed ? veto : bounce_refusal,
                                               .sender = end,
                                               .receiver = end});
    return plan;
}

culvert_slice_t culvert_plan_slice(const culvert_plan_t *plan, int executor, uint64_t bytes)
{
    const uint64_t index = __builtin_popcountll(plan->executors & ((UINT64_C(1) << executor) - 1));
    const uint64_t share = culvert_round_up(
        culvert_divide_up(bytes, __builtin_popcountll(plan->executors)), SLICE_UNIT);
    const uint64_t offset = culvert_min(index * share, bytes);
    return (culvert_slice_t){offset, culvert_min(share, bytes - offset)};
}
