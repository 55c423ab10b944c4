#include "coll/allreduce.h"

#include "coll/executor.h"

#define BOUNCE_PATIENCE CULVERT_SECOND

typedef struct {
    culvert_team_t *team;
    const culvert_allreduce_t *call;
    culvert_buffer_t input;
    culvert_buffer_t output;
    culvert_route_t route; /* the slowest that any range took */
    culvert_export_t *exports[2];
    culvert_statement_t statements[CULVERT_TEAM_MAX];
} reduction_t;

/* One exchange of statements, and the launches that follow it. */
typedef struct {
    culvert_plan_t plan;
    uint64_t bytes;
    culvert_verdict_t verdicts[CULVERT_TEAM_MAX];
} round_t;

static bool has(uint64_t ranks, int rank)
{
    return (ranks >> rank) & 1;
}

static culvert_buffer_t part_of(culvert_buffer_t buffer, uint64_t offset)
{
    buffer.view.base += offset;
    buffer.bytes -= offset;
    return buffer;
}

static void fall_to(reduction_t *reduction, culvert_path_t path, culvert_reason_t reason)
{
    for (culvert_route_t *route = &reduction->route; route->path < path; route->path++) {
        route->refused[route->path] = route->path >= CULVERT_PATH_IPC ? reason : 0;
    }
}

static culvert_status_t stage(reduction_t *reduction, culvert_slice_t range,
                              culvert_reason_t reason)
{
    fall_to(reduction, CULVERT_PATH_STAGED, reason);
    return reduction->call->on_host(reduction->call->argument, range.offset, range.bytes, true);
}

static culvert_reason_t export_both(reduction_t *reduction, const culvert_buffer_t *input,
                                    const culvert_buffer_t *output, culvert_statement_t *statement)
{
    culvert_context_t *context = reduction->team->context;
    const culvert_reason_t refusal =
        culvert_max(culvert_buffer_refusal(input), culvert_buffer_refusal(output));
    if (refusal != CULVERT_REASON_NONE) {
        return refusal;
    }
    if (culvert_exports_find(&context->exports, input, &reduction->exports[0]) != CULVERT_OK ||
        culvert_exports_find(&context->exports, output, &reduction->exports[1]) != CULVERT_OK) {
        culvert_log(&context->log, CULVERT_LOG_FALLBACKS,
                    "a buffer cannot be exported (%s). Trying the next path.", culvert_cause());
        return CULVERT_REASON_EXPORT_FAILED;
    }
    statement->input_handle = *culvert_export_handle(reduction->exports[0]);
    statement->output_handle = *culvert_export_handle(reduction->exports[1]);
    return CULVERT_REASON_NONE;
}

/* Makes this rank's statement. The caller holds the lock. */
static culvert_statement_t *state(reduction_t *reduction, const culvert_buffer_t *input,
                                  const culvert_buffer_t *output, bool exportable)
{
    culvert_statement_t *statement = &reduction->statements[reduction->team->rank];
    *statement = (culvert_statement_t){.bytes = output->bytes,
                                       .gpu = output->gpu->uuid,
                                       .input = input->view.base,
                                       .output = output->view.base};
    statement->refusal = exportable && reduction->team->size > 1
                             ? export_both(reduction, input, output, statement)
                             : CULVERT_REASON_SWITCHED_OFF;
    return statement;
}

/* Executors keep their mappings, so they must hear when these buffers are freed. */
static void note_holders(reduction_t *reduction, uint64_t executors)
{
    const culvert_team_t *team = reduction->team;
    culvert_context_lock(team->context);
    for (executors &= ~(UINT64_C(1) << team->rank); executors != 0; executors &= executors - 1) {
        /* Without memory for this, the mapping stays until it is evicted. */
        const uint64_t name = team->names[__builtin_ctzll(executors)];
        culvert_export_add_holder(reduction->exports[0], name);
        culvert_export_add_holder(reduction->exports[1], name);
    }
    culvert_context_unlock(team->context);
}

static culvert_status_t agree(reduction_t *reduction, round_t *round)
{
    culvert_team_t *team = reduction->team;
    const culvert_status_t status = culvert_team_share(
        team, culvert_team_everyone(team), reduction->statements, sizeof(culvert_statement_t));
    if (status != CULVERT_OK) {
        return status;
    }
    round->plan = culvert_plan(reduction->statements, team->size);
    round->bytes = UINT64_MAX;
    for (int rank = 0; rank < team->size; rank++) {
        if (reduction->statements[rank].failed) {
            return CULVERT_FAIL(CULVERT_ERROR_PEER, "rank %d failed, and has said why", rank);
        }
        round->bytes = culvert_min(round->bytes, reduction->statements[rank].bytes);
    }
    return CULVERT_OK;
}

static culvert_status_t execute(reduction_t *reduction, round_t *round)
{
    culvert_team_t *team = reduction->team;
    const culvert_plan_t *plan = &round->plan;
    if (has(culvert_plan_mapped(plan, UINT64_MAX), team->rank)) {
        note_holders(reduction, plan->executors);
    }
    if (has(plan->executors, team->rank)) {
        const culvert_slice_t slice = culvert_plan_slice(plan, team->rank, round->bytes);
        round->verdicts[team->rank] =
            slice.bytes == 0
                ? (culvert_verdict_t){0}
                : culvert_execute(team, reduction->output.gpu, reduction->statements, slice,
                                  reduction->call->element, reduction->call->op);
    }
    const culvert_status_t status =
        culvert_team_share(team, plan->executors, round->verdicts, sizeof(culvert_verdict_t));
    for (int rank = 0; status == CULVERT_OK && rank < team->size; rank++) {
        if (has(plan->executors, rank) && round->verdicts[rank].failed) {
            return CULVERT_FAIL(CULVERT_ERROR_CUDA, "the kernel failed on rank %d", rank);
        }
    }
    return status;
}

/* Reserves a region for up to `bytes`. The caller holds the lock, which this drops to wait. */
static culvert_reason_t reserve(const reduction_t *reduction, uint64_t bytes,
                                culvert_region_t *region)
{
    culvert_context_t *context = reduction->team->context;
    if (!culvert_paths_contain(context->parameters.paths, CULVERT_PATH_IPC_BOUNCE)) {
        return CULVERT_REASON_SWITCHED_OFF;
    }
    const uint64_t deadline = culvert_now() + BOUNCE_PATIENCE;
    culvert_status_t status = CULVERT_OK;
    while ((status = culvert_bounces_reserve(&context->bounces, reduction->output.gpu, bytes,
                                             region)) == CULVERT_BUSY) {
        if (culvert_now() > deadline) {
            return CULVERT_REASON_BOUNCE_BUSY;
        }
        culvert_context_unlock(context);
        context->launcher.idle();
        culvert_context_lock(context);
    }
    if (status != CULVERT_OK) {
        culvert_log(&context->log, CULVERT_LOG_FALLBACKS,
                    "there is no bounce buffer (%s). Staging.", culvert_cause());
        return CULVERT_REASON_NO_BOUNCE_BUFFER;
    }
    return CULVERT_REASON_NONE;
}

/* States the start of `range`: in the bounce buffer if this rank is to bounce, else where it is. */
static void state_bounced(reduction_t *reduction, culvert_slice_t range, bool bounces,
                          culvert_region_t *region)
{
    culvert_context_t *context = reduction->team->context;
    const culvert_buffer_t input = part_of(reduction->input, range.offset);
    culvert_context_lock(context);
    culvert_reason_t veto = bounces ? reserve(reduction, range.bytes, region) : CULVERT_REASON_NONE;
    if (bounces && veto == CULVERT_REASON_NONE &&
        culvert_engine_copy_now(&context->engine, &region->buffer, &input, region->buffer.bytes) !=
            CULVERT_OK) {
        veto = CULVERT_REASON_MAPPING_FAILED;
    }
    culvert_statement_t *statement = NULL;
    if (bounces && veto == CULVERT_REASON_NONE) {
        statement = state(reduction, &region->buffer, &region->buffer, true);
        veto = statement->refusal;
    } else {
        /* The exports of the first statement cover this range too. */
        statement = &reduction->statements[reduction->team->rank];
        statement->input = input.view.base;
        statement->output = reduction->output.view.base + range.offset;
        statement->bytes = range.bytes;
    }
    statement->veto = veto;
    culvert_context_unlock(context);
}

static culvert_status_t unbounce(const reduction_t *reduction, const round_t *round,
                                 uint64_t offset, const culvert_region_t *region)
{
    culvert_engine_t *engine = &reduction->team->context->engine;
    culvert_status_t status = CULVERT_OK;
    for (int rank = 0; status == CULVERT_OK && rank < reduction->team->size; rank++) {
        if (has(round->plan.executors, rank) &&
            round->verdicts[rank].refusal == CULVERT_REASON_NONE) {
            const culvert_slice_t slice = culvert_plan_slice(&round->plan, rank, round->bytes);
            const culvert_buffer_t target = part_of(reduction->output, offset + slice.offset);
            const culvert_buffer_t source = part_of(region->buffer, slice.offset);
            status = culvert_engine_copy_now(engine, &target, &source, slice.bytes);
        }
    }
    return status;
}

/* Reduces as much of the start of `range` as fits every bounce buffer. A failure to copy the result
 * back is this rank's alone, so it goes to `own_status` and the rank carries on with the others. */
static culvert_status_t bounce_round(reduction_t *reduction, culvert_slice_t range, bool bounces,
                                     round_t *round, culvert_status_t *own_status)
{
    culvert_context_t *context = reduction->team->context;
    culvert_region_t region;
    culvert_list_init(&region.link);
    culvert_statement_t *own = &reduction->statements[reduction->team->rank];
    const culvert_statement_t first = *own;
    culvert_export_t *const exports[] = {reduction->exports[0], reduction->exports[1]};
    state_bounced(reduction, range, bounces, &region);
    culvert_status_t status = agree(reduction, round);
    if (status == CULVERT_OK && round->bytes == 0) {
        status = CULVERT_FAIL(CULVERT_ERROR_PROTOCOL, "a rank offered an empty bounce buffer");
    }
    const bool runs = status == CULVERT_OK && round->plan.route.path == CULVERT_PATH_IPC;
    if (runs) {
        status = execute(reduction, round);
    }
    culvert_context_lock(context);
    if (runs && status == CULVERT_OK && bounces && *own_status == CULVERT_OK) {
        *own_status = unbounce(reduction, round, range.offset, &region);
    }
    culvert_region_release(&region);
    culvert_context_unlock(context);
    *own = first;
    reduction->exports[0] = exports[0];
    reduction->exports[1] = exports[1];
    return status;
}

static culvert_status_t bounce(reduction_t *reduction, culvert_slice_t range, uint64_t bouncers);

/* Gives each slice that its executor refused to the next path: first all ranks but a sole executor
 * bounce, in case it was their own memory that could not be mapped, and then they stage. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes one level down at most */
static culvert_status_t redo_refused(reduction_t *reduction, const round_t *round, uint64_t offset,
                                     uint64_t bouncers)
{
    const culvert_team_t *team = reduction->team;
    const uint64_t mapped = culvert_plan_mapped(&round->plan, culvert_team_everyone(team));
    culvert_status_t status = CULVERT_OK;
    for (int rank = 0; status == CULVERT_OK && rank < team->size; rank++) {
        if (!has(round->plan.executors, rank) ||
            round->verdicts[rank].refusal == CULVERT_REASON_NONE) {
            continue;
        }
        culvert_slice_t slice = culvert_plan_slice(&round->plan, rank, round->bytes);
        slice.offset += offset;
        if (round->verdicts[rank].refusal != CULVERT_REASON_MAPPING_FAILED) {
            status = stage(reduction, slice, CULVERT_REASON_KERNEL_FAILED);
        } else if (bouncers == mapped) {
            status = stage(reduction, slice, CULVERT_REASON_MAPPING_FAILED);
        } else {
            fall_to(reduction, CULVERT_PATH_IPC_BOUNCE, CULVERT_REASON_MAPPING_FAILED);
            status = bounce(reduction, slice, mapped);
        }
    }
    return status;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static culvert_status_t bounce(reduction_t *reduction, culvert_slice_t range, uint64_t bouncers)
{
    culvert_status_t status = CULVERT_OK;
    culvert_status_t own_status = CULVERT_OK;
    while (status == CULVERT_OK && range.bytes > 0) {
        round_t round;
        status = bounce_round(reduction, range, has(bouncers, reduction->team->rank), &round,
                              &own_status);
        if (status != CULVERT_OK) {
            break;
        }
        if (round.plan.route.path != CULVERT_PATH_IPC) {
            status = stage(reduction, range, round.plan.route.refused[CULVERT_PATH_IPC]);
            break;
        }
        status = redo_refused(reduction, &round, range.offset, bouncers);
        range = (culvert_slice_t){range.offset + round.bytes, range.bytes - round.bytes};
    }
    return status != CULVERT_OK ? status : own_status;
}

static culvert_status_t reduce_on_device(reduction_t *reduction)
{
    const culvert_slice_t all = {0, reduction->call->bytes};
    round_t round;
    culvert_status_t status = agree(reduction, &round);
    if (status != CULVERT_OK) {
        return status;
    }
    reduction->route = round.plan.route;
    if (round.plan.route.path == CULVERT_PATH_STAGED) {
        return stage(reduction, all, CULVERT_REASON_NONE);
    }
    for (int rank = 0; rank < reduction->team->size; rank++) {
        if (reduction->statements[rank].bytes != all.bytes) {
            return CULVERT_FAIL(CULVERT_ERROR_TRUNCATED, "rank %d gave another count", rank);
        }
    }
    if (round.plan.route.path == CULVERT_PATH_IPC_BOUNCE) {
        return bounce(reduction, all, round.plan.bouncers);
    }
    status = execute(reduction, &round);
    return status != CULVERT_OK ? status : redo_refused(reduction, &round, 0, 0);
}

static culvert_status_t classify(reduction_t *reduction)
{
    const culvert_allreduce_t *call = reduction->call;
    culvert_gpus_t *gpus = &reduction->team->context->gpus;
    culvert_status_t status = culvert_buffer_classify(gpus, culvert_view_of(call->output),
                                                      call->bytes, &reduction->output);
    reduction->input = reduction->output;
    if (status == CULVERT_OK && call->input != call->output) {
        status = culvert_buffer_classify(gpus, culvert_view_of(call->input), call->bytes,
                                         &reduction->input);
    }
    if (status == CULVERT_OK) {
        status = culvert_buffer_trim(&reduction->input, call->bytes);
    }
    return status != CULVERT_OK ? status : culvert_buffer_trim(&reduction->output, call->bytes);
}

static culvert_reason_t veto_of(const reduction_t *reduction)
{
    const culvert_buffer_t *input = &reduction->input;
    const culvert_buffer_t *output = &reduction->output;
    if (input->gpu == NULL || output->gpu == NULL) {
        return CULVERT_REASON_HOST_END;
    }
    if (input->gpu != output->gpu) {
        return CULVERT_REASON_TWO_GPUS;
    }
    return (input->view.base | output->view.base) % culvert_element_bytes(reduction->call->element)
               ? CULVERT_REASON_MISALIGNED
               : CULVERT_REASON_NONE;
}

static void state_first(reduction_t *reduction)
{
    const culvert_parameters_t *parameters = &reduction->team->context->parameters;
    const culvert_reason_t veto = veto_of(reduction);
    if (veto != CULVERT_REASON_NONE) {
        reduction->statements[reduction->team->rank] = (culvert_statement_t){.veto = veto};
        return;
    }
    culvert_statement_t *statement =
        state(reduction, &reduction->input, &reduction->output,
              culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC));
    if (!culvert_paths_contain(parameters->paths, CULVERT_PATH_IPC_BOUNCE)) {
        statement->bounce_refusal = CULVERT_REASON_SWITCHED_OFF;
    } else if (reduction->call->bytes <= parameters->eager_limit &&
               culvert_paths_contain(parameters->paths, CULVERT_PATH_STAGED)) {
        statement->bounce_refusal = CULVERT_REASON_SMALL;
    }
}

/* The caller holds the lock, which this drops. */
static culvert_status_t reduce_on_host(culvert_team_t *team, const culvert_allreduce_t *call)
{
    static const uint8_t veto = CULVERT_REASON_HOST_END; /* a statement's first field */
    culvert_responder_t responder = {.answer = {culvert_team_envelope(team), &veto, sizeof veto}};
    culvert_responder_start(team->context, &responder);
    culvert_context_unlock(team->context);
    /* The result depends on every rank, so all statements have been answered when this returns. */
    const culvert_status_t status = call->on_host(call->argument, 0, call->bytes, false);
    culvert_context_lock(team->context);
    culvert_responder_stop(&responder);
    culvert_context_unlock(team->context);
    return status;
}

culvert_status_t culvert_allreduce(culvert_team_t *team, const culvert_allreduce_t *call)
{
    culvert_context_t *context = team->context;
    /* Not cleared: it is large, and a host-only call reads none of it. */
    reduction_t reduction;
    reduction.team = team;
    reduction.call = call;
    culvert_team_begin(team);
    culvert_context_lock(context);
    culvert_status_t status = classify(&reduction);
    if (status == CULVERT_OK && reduction.input.gpu == NULL && reduction.output.gpu == NULL) {
        return reduce_on_host(team, call);
    }
    reduction.exports[0] = NULL;
    reduction.exports[1] = NULL;
    if (status != CULVERT_OK) {
        culvert_context_unlock(context);
        reduction.statements[team->rank] = (culvert_statement_t){.failed = true};
        culvert_team_share(team, culvert_team_everyone(team), reduction.statements,
                           sizeof(culvert_statement_t));
        return status;
    }
    state_first(&reduction);
    culvert_context_unlock(context);
    status = reduce_on_device(&reduction);
    if (status == CULVERT_OK) {
        culvert_context_lock(context);
        culvert_context_tally(context, CULVERT_TRAFFIC_COLLECTIVES, &reduction.route, call->bytes);
        culvert_context_unlock(context);
    }
    return status;
}
