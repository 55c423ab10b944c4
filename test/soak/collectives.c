/* The step of several collectives at once, with messages passing while they are under way. */
#include "soak.h"

#define MOST_CALLS 5
/* Uneven blocks are up to two elements shorter. */
#define FEWEST_ELEMENTS 2

typedef struct {
    call_t call;
    const circle_t *circle;
    buffer_t send;
    buffer_t receive;
} pending_t;

static void plan_call(worker_t *worker, pending_t *pending)
{
    uint64_t *plan = &worker->plan;
    call_t *call = &pending->call;
    pending->circle = random_circle(worker);
    *call = (call_t){
        .comm = pending->circle->comm, .send = &pending->send, .receive = &pending->receive};
    do {
        call->collective = &collectives[below(plan, (int)collective_count)];
        call->in_place = below(plan, 3) == 0;
    } while (!call_is_possible(call));
    call->form = below(plan, CULVERT_FORM_COUNT);
    call->root = below(plan, pending->circle->roots);
    call->gaps = below(plan, 4) == 0;
    call->seed = next_random(plan) >> 8;
    call->count = FEWEST_ELEMENTS - 1 +
                  (int)random_size(plan, options.largest / call_bytes(0, call->gaps, ranks));
    const size_t bytes = call_bytes(call->count, call->gaps, ranks);
    pending->send = shelf_take(worker, bytes, sizeof(uint32_t));
    pending->receive = shelf_take(worker, bytes, sizeof(uint32_t));
}

static void announce_call(worker_t *worker, const pending_t *pending, const char *verb)
{
    const call_t *call = &pending->call;
    ANNOUNCE(worker, "%s a %s %s of %d elements%s%s on %s, root %d, from %s to %s memory", verb,
             culvert_form_name(call->form), call->collective->name, call->count,
             call->gaps ? " with gaps" : "", call->in_place ? " in place" : "",
             pending->circle->name, call->root, memory_kind_name(pending->send.kind),
             memory_kind_name(pending->receive.kind));
}

static void start(worker_t *worker, pending_t *pending)
{
    dawdle(worker);
    announce_call(worker, pending, "starting");
    call_start(&pending->call);
}

static void finish(worker_t *worker, pending_t *pending)
{
    announce_call(worker, pending, "finishing");
    call_check(&pending->call);
    worker->operations++;
    worker->bytes += pending->call.count * sizeof(uint32_t);
}

/* Each rank starts the persistent ones again in an order of its own, as MPI allows. */
static void repeat_persistent(worker_t *worker, pending_t *all, int count)
{
    const int first = below(&worker->whim, count);
    for (int turn = 0; turn < 2 * count; turn++) {
        pending_t *pending = &all[(first + turn) % count];
        if (pending->call.form == CULVERT_FORM_PERSISTENT) {
            (turn < count ? start : finish)(worker, pending);
        }
    }
}

void step_collectives(worker_t *worker)
{
    pending_t all[MOST_CALLS];
    const int count = 1 + below(&worker->plan, MOST_CALLS);
    for (int i = 0; i < count; i++) {
        plan_call(worker, &all[i]);
        start(worker, &all[i]);
    }
    if (below(&worker->plan, 4) == 0) {
        step_exchange(worker);
    }
    const int first = below(&worker->whim, count);
    for (int i = 0; i < count; i++) {
        finish(worker, &all[(first + i) % count]);
    }
    for (int repeats = below(&worker->plan, 3); repeats > 0; repeats--) {
        repeat_persistent(worker, all, count);
    }
    for (int i = 0; i < count; i++) {
        call_free(&all[i].call);
    }
}
