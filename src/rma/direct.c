#include "rma/direct.h"

#include "peer/attach.h"

static bool map(culvert_direct_t *direct, culvert_peers_t *peers, culvert_window_member_t *member,
                culvert_buffer_t *target)
{
    const culvert_core_t *core = peers->core;
    if (member->refusal != CULVERT_REASON_NONE || target->gpu == NULL ||
        !culvert_paths_contain(core->parameters.paths, CULVERT_PATH_IPC)) {
        return false;
    }
    if (culvert_attach(peers, member->name, &member->remote, target->gpu, &target->view,
                       target->bytes, &direct->mapping) != CULVERT_OK) {
        culvert_log(&core->log, CULVERT_LOG_FALLBACKS,
                    "the window of process %u cannot be mapped (%s). Asking that process.",
                    culvert_name_rank(member->name), culvert_cause());
        member->refusal = CULVERT_REASON_MAPPING_FAILED;
        direct->mapping = NULL;
        return false;
    }
    return true;
}

bool culvert_direct_start(culvert_direct_t *direct, culvert_rma_task_t *task,
                          culvert_window_t *window, int rank, culvert_view_t view,
                          const culvert_buffer_t *origin, bool puts)
{
    culvert_core_t *core = window->rma->core;
    culvert_window_member_t *member = &window->members[rank];
    const bool is_own = rank == window->rank;
    /* The engine gives pool memory no stream writes, which another GPU's memory may not take. */
    culvert_buffer_t target = {.view = view,
                               .bytes = origin->bytes,
                               .kind = CULVERT_MEMORY_POOL,
                               .gpu = origin->gpu != NULL ? origin->gpu : window->own.gpu};
    direct->mapping = NULL;
    direct->path = is_own ? CULVERT_PATH_LOCAL : CULVERT_PATH_IPC;
    if (is_own ? culvert_core_classify(core, view, origin->bytes, &target) != CULVERT_OK
               : !map(direct, window->rma->p2p->peers, member, &target)) {
        return false;
    }
    culvert_place_t there = culvert_place_in(&target, 0);
    const culvert_place_t here = culvert_place_in(origin, 0);
    if (here.space != CULVERT_SPACE_DEVICE || there.space != CULVERT_SPACE_DEVICE ||
        origin->gpu != target.gpu) {
        culvert_rma_task_note(task,
                              culvert_engine_copy_now(&core->engine, puts ? &target : origin,
                                                      puts ? origin : &target, origin->bytes));
        return true;
    }
    if (!is_own && !culvert_uuid_equal(culvert_remote_home(&member->remote), &origin->gpu->uuid)) {
        there.space = CULVERT_SPACE_OTHER_GPU;
    }
    /* The progress thread may be the one that launches, and it cannot load the kernels. */
    culvert_engine_prepare(&core->engine, origin->gpu,
                           view.layout != NULL || origin->view.layout != NULL);
    const culvert_status_t status =
        culvert_engine_copy(&core->engine, origin->gpu, puts ? there : here, puts ? here : there,
                            origin->bytes, culvert_rma_job(task, &direct->job));
    task->pending += status == CULVERT_OK;
    culvert_rma_task_note(task, status);
    return true;
}

void culvert_direct_end(culvert_direct_t *direct, culvert_core_t *core)
{
    culvert_mappings_release(&core->mappings, direct->mapping);
    direct->mapping = NULL;
}
