#include "coll/expose.h"

#include "peer/expose.h"
#include "peer/owner_search.h"

#include <string.h>

/* The driver maps another process's allocation with small pages, unless its size is a multiple of
 * this. */
#define LARGE_PAGE 65536
/* Without MPS, each further executor costs a context switch. So the buffers of at most this many
 * ranks count towards coll_culvert_small_page_limit. */
#define SLICED_SHARES 8

static uintptr_t address_of(const culvert_runner_t *runner, culvert_site_t site)
{
    return (uintptr_t)culvert_view_pointer(culvert_scratch_resolve(&runner->scratch, site).view);
}

static culvert_reason_t export_side(const culvert_task_t *task, const culvert_buffer_t *buffer,
                                    culvert_buffer_info_t *info, int side)
{
    culvert_export_t *export = NULL;
    culvert_remote_t remote;
    culvert_owner_search_note_use(task->group->coll->p2p->peers, buffer);
    const culvert_reason_t refusal =
        culvert_paths_contain(task->core->parameters.paths, CULVERT_PATH_IPC)
            ? culvert_expose(task->core, buffer, &remote, &export)
            : CULVERT_REASON_SWITCHED_OFF;
    if (refusal == CULVERT_REASON_NONE) {
        info->side[side].handle = remote.handle;
        info->owners[side] = remote.owner;
    }
    return refusal;
}

/* Returns why no kernel can use the side. If it is invalid, a message will report that. */
static culvert_reason_t expose_side(const culvert_task_t *task, culvert_buffer_info_t *info,
                                    int side, culvert_exposed_t *exposed)
{
    const culvert_view_t view = {.base = info->side[side].address};
    const uint64_t bytes = info->side[side].bytes;
    culvert_buffer_t buffer;
    if (bytes == 0) {
        return CULVERT_REASON_NONE;
    }
    if (culvert_task_classify(task, view, bytes, &buffer) != CULVERT_OK) {
        return CULVERT_REASON_SEVERAL_ALLOCATIONS;
    }
    if (buffer.gpu == NULL) {
        return CULVERT_REASON_HOST_END;
    }
    if (exposed->gpu != NULL && exposed->gpu != buffer.gpu) {
        return CULVERT_REASON_TWO_GPUS;
    }
    const culvert_reason_t refusal = export_side(task, &buffer, info, side);
    /* Only an export has checked what lies beyond the first reservation of virtual memory. */
    if (refusal != CULVERT_REASON_NONE &&
        view.base + bytes - buffer.allocation > buffer.allocation_bytes) {
        return CULVERT_REASON_SEVERAL_ALLOCATIONS;
    }
    info->refusal[side] = refusal;
    exposed->sides[side] = buffer;
    exposed->gpu = buffer.gpu;
    return CULVERT_REASON_NONE;
}

static culvert_reason_t expose_operands(const culvert_runner_t *runner, const culvert_step_t *step,
                                        culvert_buffer_info_t *info, culvert_exposed_t *exposed)
{
    const culvert_reduction_t *reduction = &runner->task->call->reduction;
    const uint64_t counts[CULVERT_SIDES] = {info->count, info->kept};
    const culvert_site_t sites[CULVERT_SIDES] = {step->source, step->target};
    culvert_reason_t veto = reduction->has_kernel ? CULVERT_REASON_NONE : CULVERT_REASON_NO_KERNEL;
    for (int side = 0; veto == CULVERT_REASON_NONE && side < CULVERT_SIDES && counts[side] > 0;
         side++) {
        info->side[side].address = address_of(runner, sites[side]);
        info->side[side].bytes = culvert_reduction_reach(reduction, counts[side]).high;
        veto = expose_side(runner->task, info, side, exposed);
        if (veto == CULVERT_REASON_NONE &&
            info->side[side].address % culvert_element_alignment(reduction->element) != 0) {
            veto = CULVERT_REASON_MISALIGNED;
        }
    }
    return veto;
}

/* Exposes the contiguous blocks of one direction, as parts of one buffer. */
static void expose_blocks(const culvert_runner_t *runner, int side, culvert_buffer_info_t *info,
                          culvert_exposed_t *exposed)
{
    const culvert_action_t other =
        side == CULVERT_SOURCES ? CULVERT_STEP_RECEIVE : CULVERT_STEP_SEND;
    uintptr_t low = UINTPTR_MAX;
    uintptr_t high = 0;
    for (size_t i = runner->round; i < runner->next; i++) {
        const culvert_step_t *step = &runner->schedule->steps[i];
        const culvert_site_t site = side == CULVERT_SOURCES ? step->source : step->target;
        const int member = culvert_step_member(step, runner->team);
        if (member >= 0 && step->action != other && site.view.layout == NULL) {
            const uintptr_t address = address_of(runner, site);
            info->blocks[member][side] = (culvert_extent_t){address, step->bytes};
            low = culvert_min(low, address);
            high = culvert_max(high, address + step->bytes);
        }
    }
    info->side[side].address = low;
    info->side[side].bytes = high > low ? high - low : 0;
    const bool usable = expose_side(runner->task, info, side, exposed) == CULVERT_REASON_NONE;
    for (int member = 0; member < runner->team->size; member++) {
        culvert_extent_t *block = &info->blocks[member][side];
        *block = usable && block->bytes > 0 ? (culvert_extent_t){block->offset - low, block->bytes}
                                            : (culvert_extent_t){0};
    }
}

/* Once the tables of small pages outgrow the GPU's cache, looking them up bounds the speed. A copy
 * by its receiver has only its source in such pages, and is then a third faster. */
static bool has_too_many_small_pages(const culvert_runner_t *runner,
                                     const culvert_buffer_info_t *info, const culvert_gpu_t *gpu)
{
    const uint64_t limit = runner->task->core->parameters.small_page_limit;
    uint64_t each = UINT64_MAX;
    for (int side = 0; side < CULVERT_SIDES; side++) {
        const culvert_handle_t *handle = &info->side[side].handle;
        const bool small = handle->kind == CULVERT_HANDLE_LEGACY && handle->bytes % LARGE_PAGE != 0;
        each = culvert_min(each, small ? info->side[side].bytes : 0);
    }
    const uint64_t shares =
        culvert_min(runner->team->size, gpu->sliced ? SLICED_SHARES : INT32_MAX);
    return CULVERT_SIDES * each * shares > limit;
}

void culvert_expose_round(const culvert_runner_t *runner, culvert_buffer_info_t *info,
                          culvert_exposed_t *exposed)
{
    const culvert_task_t *task = runner->task;
    const culvert_step_t *step = &runner->schedule->steps[runner->round];
    exposed->gpu = NULL;
    exposed->sides[CULVERT_SOURCES].bytes = 0;
    exposed->sides[CULVERT_TARGETS].bytes = 0;
    info->eager_limit = (uint32_t)task->core->parameters.eager_limit;
    info->room = culvert_scratch_limit(task->core) -
                 (runner->scratch.on_device ? runner->schedule->scratch_bytes : 0);
    if (step->action == CULVERT_STEP_TEAM_REDUCE) {
        info->count = step->bytes / task->call->reduction.size;
        info->kept = step->target_bytes / task->call->reduction.size;
        info->first = step->first;
    }
    if (task->status == CULVERT_OK && task->on_device && step->action == CULVERT_STEP_TEAM_REDUCE) {
        info->veto = expose_operands(runner, step, info, exposed);
    } else if (task->status == CULVERT_OK && task->on_device) {
        /* Targets come first, since a copy is made by their GPU. */
        expose_blocks(runner, CULVERT_TARGETS, info, exposed);
        expose_blocks(runner, CULVERT_SOURCES, info, exposed);
    }
    if (exposed->gpu != NULL) {
        info->gpu = exposed->gpu->uuid;
        info->unreachable = task->group->unreachable;
        info->sliced = exposed->gpu->sliced;
        info->pulls = has_too_many_small_pages(runner, info, exposed->gpu);
    } else if (info->veto == CULVERT_REASON_NONE) {
        info->veto = CULVERT_REASON_HOST_END;
    }
    if (info->veto == CULVERT_REASON_HOST_END) {
        info->veto = culvert_runner_host_reason(runner);
    }
}

void culvert_expose_to_executors(const culvert_runner_t *runner,
                                 const culvert_agreement_t *agreement,
                                 const culvert_exposed_t *exposed)
{
    const culvert_team_t *team = runner->team;
    const uint64_t others = agreement->executors & ~(UINT64_C(1) << team->own);
    for (int side = 0; others != 0 && side < CULVERT_SIDES; side++) {
        culvert_export_t *export = NULL;
        culvert_remote_t remote;
        if (exposed->sides[side].bytes > 0 &&
            agreement->of[team->own]->refusal[side] == CULVERT_REASON_NONE) {
            culvert_expose(runner->task->core, &exposed->sides[side], &remote, &export);
        }
        for (uint64_t left = export != NULL ? others : 0; left != 0; left &= left - 1) {
            /* Without memory for this, the mapping stays until it is evicted. */
            culvert_export_add_holder(export, culvert_member_name(runner, __builtin_ctzll(left)));
        }
    }
}
