/* One thread's round: which step comes next, and what it says of itself. */
#include "soak.h"

#include <inttypes.h>
#include <stdarg.h>
#include <unistd.h>

#define STEPS_PER_ROUND 40

/* Each appears as often as it is to be drawn. */
static void (*const steps[])(worker_t *) = {
    step_exchange,    step_exchange,    step_exchange,       step_window,
    step_window,      step_shift,       step_funnel,         step_cancel,
    step_collectives, step_collectives, step_collectives,    step_collectives,
    step_collectives, step_collectives, shelf_replace_arena, circles_replace_one};

static uint64_t mix(uint64_t state, uint64_t value)
{
    return next_random(&state) ^ value;
}

void remark(worker_t *worker, const char *format, ...)
{
    const int used =
        SITUATION("seed %" PRIu64 ", round %" PRIu64 ", thread %d, step %d: ", options.seed,
                  worker->round, worker->index, worker->step);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(situation + used, sizeof situation - used, format, arguments);
    va_end(arguments);
    watchdog_note(worker->index, situation);
}

/* Without the seed, or runs would differ whatever they did. */
void add_remark_to_digest(worker_t *worker)
{
    for (const char *letter = strchr(situation, ':'); *letter != '\0'; letter++) {
        worker->digest = mix(worker->digest, (unsigned char)*letter);
    }
}

void dawdle(worker_t *worker)
{
    if (below(&worker->whim, 8) == 0) {
        usleep((useconds_t)random_size(&worker->whim, 8000));
    }
}

size_t random_size(uint64_t *state, size_t largest)
{
    const size_t power = (size_t)1 << below(state, 64 - __builtin_clzll(largest));
    const size_t size =
        below(state, 3) == 0 ? power + below(state, 3) - 1 : power + next_random(state) % power;
    return culvert_max(culvert_min(size, largest), 1);
}

/* Nothing carries over from earlier rounds, so that a run can begin with any. */
void worker_prepare(worker_t *worker, uint64_t round)
{
    worker->round = round;
    worker->step = 0;
    worker->next_tag = 0;
    worker->plan = mix(mix(mix(options.seed, round), worker->index), 0);
    worker->whim = mix(mix(worker->plan, rank), 0);
    circles_create(worker);
    shelf_stock(worker);
    watchdog_note(worker->index, NULL);
}

void worker_run(worker_t *worker)
{
    while (worker->step++ < STEPS_PER_ROUND) {
        if (options.faults) {
            faults_choose(worker);
        }
        dawdle(worker);
        steps[below(&worker->plan, CULVERT_COUNT_OF(steps))](worker);
        shelf_end_step(worker);
    }
    if (options.plant == PLANT_HANG && rank == 1) {
        ANNOUNCE(worker, "a receive that nobody sends to");
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, worker->home, MPI_STATUS_IGNORE);
    }
    watchdog_note(worker->index, NULL);
}

void worker_clear(worker_t *worker)
{
    shelf_clear(worker);
    circles_free(worker);
    watchdog_note(worker->index, NULL);
}
