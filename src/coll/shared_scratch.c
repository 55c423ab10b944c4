#include "coll/shared_scratch.h"

#include "peer/attach.h"
#include "peer/expose.h"

/* The copy engines need no context switch between a GPU and the host, but do within a GPU. */
static culvert_reason_t refuse_gpu(const culvert_parameters_t *parameters,
                                   const culvert_through_scratch_t *plan)
{
    if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC_BOUNCE)) {
        return CULVERT_REASON_SWITCHED_OFF;
    }
    uint64_t bytes = 0;
    for (int member = 0; member < plan->team->size; member++) {
        bytes = culvert_max(bytes, culvert_scratch_wanted(plan, member));
    }
    if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_STAGED)) {
        return CULVERT_REASON_NONE;
    }
    if (plan->takes_turns &&
        culvert_route_stages_in_turns(parameters->pipeline_size, bytes, plan->agreement->reduces)) {
        return CULVERT_REASON_TAKING_TURNS;
    }
    return plan->agreement->reduces && bytes <= parameters->eager_limit ? CULVERT_REASON_SMALL
                                                                        : CULVERT_REASON_NONE;
}

static bool offer_staging(culvert_shared_scratch_t *scratch, const culvert_task_t *task,
                          uint64_t wanted, culvert_scratch_offered_t *offer)
{
    culvert_staging_pool_t *pool = &task->core->staging_pool;
    offer->bytes = culvert_min(wanted, task->core->parameters.pipeline_size);
    if ((scratch->staging = culvert_staging_pool_take(pool, task->gpu, offer->bytes)) == NULL) {
        return false;
    }
    offer->staging.file = pool->file;
    offer->staging.offset = scratch->staging->offset;
    return true;
}

static bool offer_region(culvert_shared_scratch_t *scratch, const culvert_runner_t *runner,
                         uint64_t wanted, culvert_scratch_offered_t *offer)
{
    const culvert_task_t *task = runner->task;
    culvert_core_t *core = task->core;
    const uint64_t room = scratch->plan.agreement->of[runner->team->own]->room;
    culvert_export_t *export = NULL;
    scratch->has_region =
        room > 0 && culvert_bounces_reserve(&core->ipc_bounce, task->gpu, culvert_min(wanted, room),
                                            &scratch->region) == CULVERT_OK;
    bool offers = scratch->has_region &&
                  culvert_expose(core, &scratch->region.buffer, &offer->remote, &export) ==
                      CULVERT_REASON_NONE;
    for (int member = 0; offers && member < runner->team->size; member++) {
        offers =
            member == runner->team->own ||
            culvert_export_add_holder(export, culvert_member_name(runner, member)) == CULVERT_OK;
    }
    offer->bytes = offers ? scratch->region.buffer.bytes : 0;
    return offers;
}

static bool is_enough(const culvert_through_scratch_t *plan, const culvert_scratch_offered_t *offer,
                      int member)
{
    return offer->path == (plan->on_host ? CULVERT_PATH_STAGED : CULVERT_PATH_IPC_BOUNCE) &&
           offer->bytes >=
               culvert_min(culvert_scratch_wanted(plan, member), CULVERT_LEAST_SHARED_SCRATCH);
}

/* A blocking call makes its first copy while the offers travel, and the second exchange then serves
 * as the meeting after it. Returns false if that copy fails. */
static bool preload(culvert_shared_scratch_t *scratch, culvert_task_t *task)
{
    culvert_through_scratch_t *plan = &scratch->plan;
    const culvert_step_t copy = culvert_first_scratch_copy(plan);
    culvert_buffer_t target;
    culvert_buffer_t source;
    plan->is_preloaded = copy.bytes > 0 && task->runnable.run == NULL;
    return !plan->is_preloaded ||
           (culvert_task_classify_site(task, copy.target, copy.bytes, &target) == CULVERT_OK &&
            culvert_task_classify_site(task, copy.source, copy.bytes, &source) == CULVERT_OK &&
            culvert_engine_copy_now(&task->core->engine, &target, &source, copy.bytes) ==
                CULVERT_OK);
}

bool culvert_shared_scratch_start(culvert_shared_scratch_t *scratch, const culvert_runner_t *runner,
                                  const culvert_agreement_t *agreement, unsigned serial)
{
    culvert_task_t *task = runner->task;
    const int own = runner->team->own;
    culvert_through_scratch_t *plan = &scratch->plan;
    plan->team = runner->team;
    plan->agreement = agreement;
    plan->reduction = &task->call->reduction;
    plan->reduce_kind = runner->schedule->steps[runner->round].reduce_kind;
    plan->takes_turns = culvert_members_take_turns(agreement);
    plan->signals = scratch->signals;
    plan->on_host = false;
    if ((agreement->reduces && plan->reduction->layout != NULL) || culvert_prefers_messages(plan)) {
        return false;
    }
    plan->on_host = true;
    scratch->host_reason = refuse_gpu(&task->core->parameters, plan);
    plan->on_host = scratch->host_reason != CULVERT_REASON_NONE;

    const uint64_t wanted = culvert_scratch_wanted(plan, own);
    culvert_scratch_offered_t *offer = &scratch->offers[own];
    *offer = (culvert_scratch_offered_t){0};
    if (task->gpu != NULL &&
        (wanted == 0 || (plan->on_host ? offer_staging(scratch, task, wanted, offer)
                                       : offer_region(scratch, runner, wanted, offer)))) {
        offer->path = plan->on_host ? CULVERT_PATH_STAGED : CULVERT_PATH_IPC_BOUNCE;
    }
    culvert_team_exchange_begin(&scratch->exchange, runner, serial);
    culvert_team_exchange_send(
        &scratch->exchange, offer,
        offsetof(culvert_scratch_offered_t, remote) +
            (plan->on_host ? sizeof offer->staging : CULVERT_CONTIGUOUS_REMOTE_BYTES));
    plan->bytes[own] = offer->bytes;
    plan->pinned = UINT64_C(1) << own;
    plan->addresses[own] =
        scratch->staging != NULL ? (uintptr_t)scratch->staging->data : offer->remote.base;
    scratch->has_mapped[own] = is_enough(plan, offer, own) && preload(scratch, task);
    return true;
}

/* The address of another member's scratch in this process, or 0. */
static uintptr_t map_offer(culvert_shared_scratch_t *scratch, int member)
{
    const culvert_runner_t *runner = scratch->exchange.runner;
    const culvert_task_t *task = runner->task;
    const culvert_scratch_offered_t *offer = &scratch->offers[member];
    culvert_peers_t *peers = task->group->coll->p2p->peers;
    const uint64_t name = culvert_member_name(runner, member);
    if (scratch->plan.on_host) {
        culvert_peer_t *peer = culvert_peer_find(peers, name);
        const void *data = peer != NULL
                               ? culvert_mapped_staging_at(&peer->staging, &offer->staging.file,
                                                           offer->staging.offset, offer->bytes)
                               : NULL;
        /* In a reduction, it is the processor that reads the others' scratch. */
        if (data != NULL && !scratch->plan.agreement->reduces &&
            culvert_peer_pin_staging(peer, task->gpu, data, offer->bytes)) {
            scratch->plan.pinned |= UINT64_C(1) << member;
        }
        return (uintptr_t)data;
    }
    culvert_view_t view = {.base = offer->remote.base};
    if (culvert_attach(peers, name, &offer->remote, task->gpu, &view, offer->bytes,
                       &scratch->mappings[scratch->mapping_count]) != CULVERT_OK) {
        culvert_log(&task->core->log, CULVERT_LOG_FALLBACKS,
                    "the scratch of process %u cannot be mapped (%s). Using messages.",
                    culvert_name_rank(name), culvert_cause());
        return 0;
    }
    scratch->mapping_count++;
    return view.base;
}

static bool map_offers(culvert_shared_scratch_t *scratch)
{
    culvert_through_scratch_t *plan = &scratch->plan;
    for (int member = 0; member < plan->team->size; member++) {
        plan->bytes[member] = scratch->offers[member].bytes;
        if (!is_enough(plan, &scratch->offers[member], member) ||
            (member != plan->team->own && plan->bytes[member] > 0 &&
             (plan->addresses[member] = map_offer(scratch, member)) == 0)) {
            return false;
        }
    }
    return true;
}

bool culvert_shared_scratch_advance(culvert_shared_scratch_t *scratch)
{
    culvert_team_exchange_t *exchange = &scratch->exchange;
    const culvert_team_t *team = scratch->plan.team;
    if (!exchange->is_second) {
        if (!culvert_team_exchange_receive(exchange, scratch->offers, sizeof *scratch->offers)) {
            return false;
        }
        scratch->has_mapped[team->own] = scratch->has_mapped[team->own] && map_offers(scratch);
        culvert_team_exchange_begin_second(exchange, UINT64_MAX);
        culvert_team_exchange_send(exchange, &scratch->has_mapped[team->own], 1);
    }
    if (!culvert_team_exchange_receive(exchange, scratch->has_mapped, 1) ||
        exchange->sends_pending > 0) {
        return false;
    }
    scratch->is_usable = true;
    for (int member = 0; member < team->size; member++) {
        scratch->is_usable &= scratch->has_mapped[member] != 0;
    }
    return true;
}

void culvert_shared_scratch_release(culvert_shared_scratch_t *scratch, culvert_core_t *core)
{
    scratch->is_usable = false;
    while (scratch->mapping_count > 0) {
        culvert_mappings_release(&core->mappings, scratch->mappings[--scratch->mapping_count]);
    }
    if (scratch->has_region) {
        culvert_region_release(&scratch->region);
        core->last_bounce_release = culvert_now();
        scratch->has_region = false;
    }
    if (scratch->staging != NULL) {
        culvert_staging_pool_release(&core->staging_pool, scratch->staging);
        scratch->staging = NULL;
    }
}
