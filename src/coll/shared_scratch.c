#include "coll/shared_scratch.h"

#include "peer/attach.h"
#include "peer/expose.h"

#include <stdlib.h>

/* This member's scratch. It is given back when the last of its users has ended. */
typedef struct culvert_own_scratch {
    culvert_completion_t user_ended;
    int users;
    culvert_core_t *core;
    culvert_region_t region;
    culvert_staging_buffer_t *staging; /* or else the region */
} own_scratch_t;

/* The copy engines need no context switch between a GPU and the host, but do within a GPU. */
static culvert_reason_t refuse_gpu(const culvert_parameters_t *parameters,
                                   const culvert_through_scratch_t *plan)
{
    if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC_BOUNCE)) {
        return CULVERT_REASON_SWITCHED_OFF;
    }
    uint64_t bytes = 0;
    int senders = 0;
    for (int member = 0; member < plan->team->size; member++) {
        const uint64_t wanted = culvert_scratch_wanted(plan, member);
        bytes = culvert_max(bytes, wanted);
        senders += wanted > 0;
    }
    if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_STAGED)) {
        return CULVERT_REASON_NONE;
    }
    if (plan->takes_turns &&
        culvert_route_stages_in_turns(parameters->pipeline_size, bytes, plan->agreement->reduces)) {
        return CULVERT_REASON_TAKING_TURNS;
    }
    const bool is_small =
        plan->agreement->reduces
            ? bytes <= parameters->eager_limit
            : senders == 1 &&
                  culvert_route_stages_small(parameters->eager_limit, bytes, plan->team->size - 1);
    return is_small ? CULVERT_REASON_SMALL : CULVERT_REASON_NONE;
}

static void on_user_ended(culvert_completion_t *completion, culvert_status_t status)
{
    (void)status;
    own_scratch_t *own = CULVERT_CONTAINER(completion, own_scratch_t, user_ended);
    if (--own->users > 0) {
        return;
    }
    if (own->staging != NULL) {
        culvert_staging_pool_release(&own->core->staging_pool, own->staging);
    } else {
        culvert_region_release(&own->region);
        own->core->last_bounce_release = culvert_now();
    }
    free(own);
}

/* Returns its bytes, which may be fewer than are wanted, or none. */
static uint64_t reserve(culvert_shared_scratch_t *scratch, const culvert_task_t *task,
                        uint64_t wanted)
{
    culvert_through_scratch_t *plan = &scratch->plan;
    culvert_core_t *core = task->core;
    const int member = plan->team->own;
    const uint64_t bytes = culvert_min(wanted, plan->on_host ? core->parameters.pipeline_size
                                                             : plan->agreement->of[member]->room);
    own_scratch_t *own = bytes > 0 ? malloc(sizeof *own) : NULL;
    if (own == NULL) {
        return 0;
    }
    *own = (own_scratch_t){.user_ended.done = on_user_ended, .users = 1, .core = core};
    if (plan->on_host
            ? (own->staging = culvert_staging_pool_take(&core->staging_pool, task->gpu, bytes)) ==
                  NULL
            : culvert_bounces_reserve(&core->ipc_bounce, task->gpu, bytes, &own->region) !=
                  CULVERT_OK) {
        free(own);
        return 0;
    }
    scratch->own = own;
    plan->addresses[member] =
        plan->on_host ? (uintptr_t)own->staging->data : own->region.buffer.view.base;
    return plan->on_host ? bytes : own->region.buffer.bytes;
}

/* Says how the others can map this member's scratch. */
static bool expose(const own_scratch_t *own, const culvert_runner_t *outer,
                   culvert_scratch_offered_t *offer)
{
    if (own->staging != NULL) {
        offer->staging.file = own->core->staging_pool.file;
        offer->staging.offset = own->staging->offset;
        return true;
    }
    culvert_export_t *export = NULL;
    bool exposed = culvert_expose(own->core, &own->region.buffer, &offer->remote, &export) ==
                   CULVERT_REASON_NONE;
    for (int member = 0; exposed && member < outer->team->size; member++) {
        exposed =
            member == outer->team->own ||
            culvert_export_add_holder(export, culvert_member_name(outer, member)) == CULVERT_OK;
    }
    return exposed;
}

static bool is_enough(const culvert_through_scratch_t *plan, const culvert_scratch_offered_t *offer,
                      int member)
{
    return offer->path == (plan->on_host ? CULVERT_PATH_STAGED : CULVERT_PATH_IPC_BOUNCE) &&
           offer->bytes >=
               culvert_min(culvert_scratch_wanted(plan, member), CULVERT_LEAST_SHARED_SCRATCH);
}

/* Starts the first copies. False if there is no memory for that. */
static bool start_opening(culvert_shared_scratch_t *scratch, culvert_task_t *task)
{
    culvert_plan_scratch_opening(&scratch->opening, &scratch->plan);
    if (culvert_schedule_finish(&scratch->opening) != CULVERT_OK ||
        culvert_runner_start(scratch->runner, task, &scratch->opening, NULL) != CULVERT_OK) {
        return false;
    }
    culvert_runner_advance(scratch->runner);
    return true;
}

static void make_offer(culvert_shared_scratch_t *scratch, const culvert_runner_t *outer)
{
    culvert_through_scratch_t *plan = &scratch->plan;
    culvert_task_t *task = outer->task;
    const int own = outer->team->own;
    culvert_scratch_offered_t *offer = &scratch->offers[own];
    *offer = (culvert_scratch_offered_t){.path = plan->on_host ? CULVERT_PATH_STAGED
                                                               : CULVERT_PATH_IPC_BOUNCE};
    offer->bytes =
        task->gpu != NULL ? reserve(scratch, task, culvert_scratch_wanted(plan, own)) : 0;
    plan->bytes[own] = offer->bytes;
    plan->pinned = UINT64_C(1) << own;
    culvert_schedule_clear(&scratch->opening);
    scratch->is_opening =
        task->gpu != NULL && is_enough(plan, offer, own) && start_opening(scratch, task);
    if (!scratch->is_opening || (scratch->own != NULL && !expose(scratch->own, outer, offer))) {
        offer->path = 0;
    }
    culvert_team_exchange_send(
        &scratch->exchange, offer,
        offsetof(culvert_scratch_offered_t, remote) +
            (plan->on_host ? sizeof offer->staging : CULVERT_CONTIGUOUS_REMOTE_BYTES));
}

bool culvert_shared_scratch_start(culvert_shared_scratch_t *scratch, const culvert_runner_t *outer,
                                  const culvert_agreement_t *agreement, unsigned serial,
                                  culvert_runner_t *runner, culvert_schedule_t *schedule)
{
    culvert_through_scratch_t *plan = &scratch->plan;
    plan->team = outer->team;
    plan->agreement = agreement;
    plan->reduction = &outer->task->call->reduction;
    plan->reduce_kind = outer->schedule->steps[outer->round].reduce_kind;
    plan->takes_turns = culvert_members_take_turns(agreement);
    plan->signals = scratch->signals;
    if ((agreement->reduces && plan->reduction->layout != NULL) || culvert_prefers_messages(plan)) {
        return false;
    }
    /* The choice goes by what would cross PCIe. */
    plan->on_host = true;
    scratch->host_reason = refuse_gpu(&outer->task->core->parameters, plan);
    plan->on_host = scratch->host_reason != CULVERT_REASON_NONE;
    scratch->runner = runner;
    scratch->schedule = schedule;
    scratch->has_offers = false;
    culvert_team_exchange_begin(&scratch->exchange, outer, serial);
    make_offer(scratch, outer);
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

/* True once this member has mapped the offers and made its first copies, or has failed to. */
static bool get_ready(culvert_shared_scratch_t *scratch)
{
    culvert_team_exchange_t *exchange = &scratch->exchange;
    const int own = scratch->plan.team->own;
    uint8_t *has_mapped = &scratch->has_mapped[own];
    if (!scratch->has_offers &&
        culvert_team_exchange_receive(exchange, scratch->offers, sizeof *scratch->offers)) {
        scratch->has_offers = true;
        *has_mapped = scratch->offers[own].path != 0 && map_offers(scratch);
        scratch->outlasts_round =
            *has_mapped && culvert_plan_through_scratch(scratch->schedule, &scratch->plan);
    }
    if (scratch->is_opening && culvert_runner_advance(scratch->runner) == CULVERT_RUNNER_ENDED) {
        scratch->is_opening = false;
    }
    *has_mapped &= exchange->runner->task->status == CULVERT_OK;
    return scratch->has_offers && !scratch->is_opening;
}

bool culvert_shared_scratch_advance(culvert_shared_scratch_t *scratch)
{
    culvert_team_exchange_t *exchange = &scratch->exchange;
    const culvert_team_t *team = scratch->plan.team;
    if (!exchange->is_second) {
        if (!get_ready(scratch)) {
            return false;
        }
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
    if (!scratch->is_usable) {
        /* The messages will need the memory. */
        culvert_shared_scratch_release(scratch, exchange->runner->task->core);
        culvert_schedule_clear(scratch->schedule);
    }
    return true;
}

/* Tells those with scratch that this member has ended, and keeps its own until all have said so. A
 * failure leaves some scratch unused from then on. */
static void take_leave(const culvert_shared_scratch_t *scratch)
{
    const culvert_runner_t *outer = scratch->exchange.runner;
    const culvert_task_t *task = outer->task;
    culvert_team_messages_t *messages = task->group->coll->team_messages;
    culvert_team_message_t message = {culvert_team_envelope(task->group, task->number,
                                                            scratch->exchange.serial + 1, false,
                                                            outer->team->own),
                                      NULL, 0};
    for (int member = 0; member < outer->team->size; member++) {
        culvert_envelope_t theirs = message.envelope;
        theirs.source = member;
        if (member != outer->team->own && scratch->plan.bytes[member] > 0) {
            culvert_team_message_send(messages, culvert_member_name(outer, member), &message, NULL);
        }
        if (member != outer->team->own && scratch->own != NULL) {
            scratch->own->users++;
            culvert_team_message_ignore(messages, culvert_member_name(outer, member), theirs,
                                        &scratch->own->user_ended);
        }
    }
}

void culvert_shared_scratch_release(culvert_shared_scratch_t *scratch, culvert_core_t *core)
{
    if (scratch->is_usable && scratch->outlasts_round) {
        take_leave(scratch);
    }
    scratch->is_usable = false;
    while (scratch->mapping_count > 0) {
        culvert_mappings_release(&core->mappings, scratch->mappings[--scratch->mapping_count]);
    }
    if (scratch->own != NULL) {
        on_user_ended(&scratch->own->user_ended, CULVERT_OK);
        scratch->own = NULL;
    }
}
